"""The trainer's loop. Rank 0 follows the log, and tells the other ranks what it finds there."""

import os
import sys
import time
from pathlib import Path

import torch

from events.log.seam import new_records
from events.log.writer import Writer
from events.training import BatchClosed, ProbeMade, StepSkipped, StepTaken
from projections.batch import Batch, build_batch
from projections.ledger import Ledger
from projections.stability import collapse_warning
from projections.tensorboard import Mirror
from trainer.checkpoint import predecessor, restore, to_bytes
from trainer.conditions import blueprint_of, machine, recipe_at
from trainer.probe import make_probe
from trainer.sharding import Ranks
from trainer.step import Learner, figures

NOTHING_TO_LEARN = "no rollout has an advantage"
NOT_FINITE = "the gradient was not finite"


def lead(log: Writer, folder: Path, ranks: Ranks) -> None:
    ledger = Ledger.of(log)
    start = ledger.start
    train, _ = recipe_at(start, 1)
    _share_cores()
    blueprint = blueprint_of(start)
    probing = start.settings.agent.provider == "vllm" and not log.events(ProbeMade)
    ranks.tell((blueprint, probing))
    learner = Learner(blueprint, ranks)
    if probing and (probe := make_probe(learner, log.blobs)):
        log.append(probe)
    restore(learner, log.blobs, *predecessor(ledger, ledger.version + 1))
    ranks.copy_first(learner.state)
    mirror = Mirror(folder / "tensorboard", ledger.steps.values()) if train.tensorboard else None
    after = 0
    for step in range(ledger.version + 1, train.steps + 1):
        while step not in ledger.closed:
            for record in new_records(log, [BatchClosed], after):
                after = record.seq
                ledger.apply(record.event)
        event = _take(learner, log, ledger, build_batch(log, ledger.closed[step]))
        ledger.apply(event)
        if isinstance(event, StepTaken) and (warning := collapse_warning(ledger.steps.values())):
            print(warning, file=sys.stderr)
        if isinstance(event, StepSkipped) and event.reason == NOT_FINITE:
            print(f"Warning: step {step} was skipped, since {NOT_FINITE}.", file=sys.stderr)
        log.append(event)
        if mirror:
            mirror.add(event)
    if mirror:
        mirror.close()
    ranks.tell(None)


def assist(ranks: Ranks) -> None:
    _share_cores()
    blueprint, probing = ranks.tell()
    learner = Learner(blueprint, ranks)
    if probing:
        make_probe(learner, None)
    ranks.copy_first(learner.state)
    while work := ranks.tell():
        learner.step(*work)


def _share_cores() -> None:
    """Torch's threads collapse when they outnumber the free cores, and rollouts need the other half."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // 2))


def _take(learner: Learner, log: Writer, ledger: Ledger, batch: Batch) -> StepTaken | StepSkipped:
    began, metrics = time.monotonic(), None
    if batch.teaches:
        metrics = learner.step(
            *learner.ranks.tell((batch.trajectories, *recipe_at(ledger.start, batch.step)))
        )
    if metrics is None:
        reason = NOT_FINITE if batch.teaches else NOTHING_TO_LEARN
        return StepSkipped(
            step=batch.step, batch_digest=batch.digest, mean_reward=batch.mean_reward, reason=reason
        )
    return StepTaken(
        step=batch.step,
        batch_digest=batch.digest,
        adapter_hash=log.blobs.put(to_bytes(learner.adapter, learner.network.info)),
        optimizer_hash=log.blobs.put(to_bytes(learner.moments, learner.network.info)),
        mean_reward=batch.mean_reward,
        duration_s=round(time.monotonic() - began, 3),
        machine=machine(learner),
        **figures(batch, metrics),
    )
