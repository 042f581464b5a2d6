"""`audit --retrain`: each gradient step again, from its logged predecessor."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from events.errors import BadInput
from events.log.reader import Source
from events.run import RunStarted
from events.training import StepSkipped, StepTaken
from projections.audit import Audit
from projections.batch import Batch, build_batch
from projections.ledger import Ledger
from trainer.checkpoint import predecessor, restore, to_bytes
from trainer.conditions import blueprint_of, machine, recipe_at
from trainer.sharding import Ranks
from trainer.step import Learner, figures

# The largest relative error of an update that another machine's rounding explains. Adam's first step is
# the gradient's sign, which magnifies rounding. An unrelated update has an error near 1.4.
TOLERANCE = {"float32": 0.05, "bfloat16": 0.5}


def retrain(source: Source, result: Audit) -> None:
    ledger = Ledger.of(source)
    again = _Again(source, ledger)
    threads, pruned = torch.get_num_threads(), 0
    try:
        for seq, start, logged in _steps(source):
            batch = build_batch(source, ledger.closed[logged.step])
            before = predecessor(ledger, logged.step)
            made = logged.adapter_hash if isinstance(logged, StepTaken) else None
            if isinstance(logged, StepSkipped) and not batch.teaches:
                continue
            if any(digest and not source.blobs.path(digest).exists() for digest in (*before, made)):
                pruned += 1
            elif problem := again.check(start, logged, batch, before):
                result.fail(f"Event {seq} (step {logged.step}): {problem}.")
    except BadInput as error:
        result.fail(f"The steps cannot be taken again. {error}")
    finally:
        torch.set_num_threads(threads)
    if again.identical:
        result.notes.append(f"Steps taken again with an identical adapter: {again.identical}.")
    if again.errors:
        result.notes.append(
            f"Steps taken again on another kind of machine: {len(again.errors)}. "
            f"The largest relative error of an update is {max(again.errors):.2g}."
        )
    if pruned:
        result.unchecked.append(f"{pruned} of the steps, whose adapter or predecessor the run pruned")


def _steps(source: Source) -> Iterator[tuple[int, RunStarted, StepTaken | StepSkipped]]:
    """Each with the start under whose settings it was taken."""
    start = None
    for seq, _, event in source.records(RunStarted, StepTaken, StepSkipped):
        if isinstance(event, RunStarted):
            start = event
        elif start and isinstance(event, StepTaken | StepSkipped):
            yield seq, start, event


class _Again:
    def __init__(self, source: Source, ledger: Ledger) -> None:
        self._blobs, self._ledger = source.blobs, ledger
        self._learners: dict[str | None, Learner] = {}  # by type; one at most
        self.identical = 0
        self.errors: list[float] = []

    def check(
        self,
        start: RunStarted,
        logged: StepTaken | StepSkipped,
        batch: Batch,
        before: tuple[str | None, str | None],
    ) -> str | None:
        """What is wrong with the step, if anything."""
        theirs = logged.machine if isinstance(logged, StepTaken) else {}
        torch.set_num_threads(int(theirs.get("threads", 1)))
        dtype = theirs.get("dtype", start.settings.agent.dtype)
        if dtype not in self._learners or None in before:
            self._learners.clear()
            self._learners[dtype] = Learner(blueprint_of(self._ledger.start, dtype), Ranks())
        learner = self._learners[dtype]
        restore(learner, self._blobs, *before)
        earlier = {name: weight.detach().to("cpu", copy=True) for name, weight in learner.adapter.items()}
        metrics = learner.step(batch.trajectories, *recipe_at(start, logged.step)) if batch.teaches else None
        if isinstance(logged, StepSkipped):
            return "it was skipped, yet its gradient is finite" if metrics else None
        if metrics is None:
            return "it was taken, yet its batch gives no finite gradient"
        return self._compare(learner, logged, figures(batch, metrics), earlier)

    def _compare(
        self, learner: Learner, logged: StepTaken, ours: dict[str, Any], earlier: dict[str, Tensor]
    ) -> str | None:
        info, tolerance = learner.network.info, TOLERANCE[learner.network.blueprint.dtype]
        adapter, moments = (
            _digest(to_bytes(tensors, info)) for tensors in (learner.adapter, learner.moments)
        )
        exact = machine(learner) == logged.machine and learner.ranks.device.type == "cpu"
        if adapter != logged.adapter_hash:
            error = _relative_error(learner.adapter, self._blobs.path(logged.adapter_hash), earlier)
            if exact or not error <= tolerance:
                return (
                    f"its adapter does not follow from its batch (the update's relative error is {error:.2g})"
                )
            self.errors.append(error)
        if moments != logged.optimizer_hash:
            blob = self._blobs.path(logged.optimizer_hash)
            if exact or (blob.exists() and not _moments_error(learner, blob) <= tolerance):
                return "its optimiser's state does not follow from its batch"
        for name, value in ours.items():
            theirs = getattr(logged, name)
            margin = 0.0 if exact or isinstance(value, int) else tolerance
            if theirs != value and (
                None in (theirs, value) or abs(theirs - value) > margin * max(abs(value), 0.1)
            ):
                return f"its {name} is {theirs}, but the step gives {value}"
        self.identical += adapter == logged.adapter_hash
        return None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _moments_error(learner: Learner, blob: Path) -> float:
    """Of the worst kind of state, since the kinds differ in size by orders of magnitude."""
    kinds = {name.rpartition(".")[2] for name in learner.moments}
    parts = ({n: t for n, t in learner.moments.items() if n.endswith(f".{kind}")} for kind in kinds)
    return max(_relative_error(part, blob, {}) for part in parts)


def _relative_error(ours: Mapping[str, Tensor], blob: Path, origin: Mapping[str, Tensor]) -> float:
    """The distance from the blob's tensors to ours, over the distance from `origin` to ours."""
    try:
        theirs = safetensors.torch.load_file(blob)
    except safetensors.SafetensorError:
        return math.inf
    apart = moved = 0.0
    for name, tensor in ours.items():
        if name not in theirs or theirs[name].shape != tensor.shape:
            return math.inf
        values = tensor.detach().cpu().double()
        apart += float((values - theirs[name]).square().sum())
        moved += float((values - origin.get(name, 0)).square().sum())
    if not apart:
        return 0.0
    return math.sqrt(apart / moved) if moved and math.isfinite(apart) else math.inf
