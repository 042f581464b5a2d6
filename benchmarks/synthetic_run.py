"""Writes a made-up run of any size that passes the audit, for timing whatever reads a log.

    python -m benchmarks.synthetic_run OUT --rollouts 50000 --turns 7 --steps 625

No model, sandbox or trainer runs. A rollout has 2 * turns + draws + 3 events, and with --weighted
four more for each draw.
"""

import argparse
import hashlib
import itertools
import random
import signal
import subprocess
import tempfile
import threading
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec

from events.conversation import (
    AGENT,
    ConversationEnded,
    ConversationOpened,
    Limits,
    Message,
    Tokens,
    ToolCall,
    ToolReturned,
    TurnTaken,
)
from events.event import Event, RolloutEvent, Usage
from events.judging import DIMENSIONS, MAIN, DrawEnded, GroupScored
from events.log.blobs import Blobs
from events.log.chain import entry
from events.log.writer import Writer, open_writer
from events.rollout import GroupPlanned, RolloutStarted, WorkspaceSaved
from events.run import FORMAT, RunFinished, RunStarted
from events.settings import AgentSettings, JudgeSettings, Settings, TrainSettings
from events.task import RubricAdopted, TaskAdded, TaskInfo
from events.training import BatchClosed, StepTaken
from events.workspace import File
from projections import batch, conversation
from projections.adapter import METADATA_KEY, AdapterInfo
from projections.ledger import Ledger
from projections.rewards import Outcome, score_group
from projections.verdict import parse_verdict
from projections.views import VIEWS

EXAMPLES = sorted((Path(__file__).parents[1] / "engine/quickstart/tasks").glob("*/gold.png"))
WORDS = "the loss error falls rises with step size seed baseline curve matches paper run plot data fit"
RUBRIC = "Score how well the error falls."
_GUIDE = hashlib.sha256(RUBRIC.encode()).hexdigest()[:16]
_LIMITS = Limits(seconds=3600.0, context_tokens=131072, turn_tokens=16384)
_IDS = tuple(random.Random(0).choices(range(150_000), k=50_000))
_LOGPROBS = tuple(-number / 70_001 for number in _IDS)
TOPICS = ("optimisation", "vision", "language", "reinforcement learning")


@dataclass(frozen=True)
class Shape:
    rollouts: int = 80  # rounded down to whole groups and batches
    group: int = 8
    turns: int = 4
    draws: int = 3
    steps: int = 0  # 0: an evaluation, with a task for each group
    tasks: int = 200  # the most that a training run has
    agent: str = "synthetic"
    skill: float = 0.5  # the mean score, which training raises by 0.2
    seed: int = 0
    tokens: int = 4  # sampled in a turn of training. Its prompt has three times as many more
    files: int = 0  # of a workspace, beside the plot and write-up. With any, it has a git history
    weighted: bool = False  # the judge weights turns, so each draw has a conversation
    finished: bool = True


def together(stories: Iterable[Iterator[Event]]) -> Generator[Event, None, list[Any]]:
    """An event of each in turn, as rollouts in flight log them. Returns what each returned."""
    going = dict(enumerate(stories))
    results: list[Any] = [None] * len(going)
    while going:
        for at, story in list(going.items()):
            try:
                yield next(story)
            except StopIteration as stop:
                results[at] = stop.value
                del going[at]
    return results


class Story:
    """The events of one run. Every decision in them comes from the product's own projections."""

    def __init__(self, shape: Shape, blobs: Blobs) -> None:
        self.shape, self.blobs, self.ledger = shape, blobs, Ledger()
        self.random = random.Random(shape.seed)
        self.sentences = [
            " ".join(self.random.choices(WORDS.split(), k=24)).capitalize() + "." for _ in range(999)
        ]
        self.plots = [blobs.put_file(path) for path in EXAMPLES]
        self.workspaces = [self._workspace(plot) for plot in self.plots[: 1 if shape.files else None]]
        self.tokens: dict[str, str] = {}

    def events(self) -> Iterator[Event]:
        shape, groups = self.shape, max(self.shape.rollouts // self.shape.group, 1)
        for event in self._opening(min(groups, shape.tasks) if shape.steps else groups, groups):
            self.ledger.apply(event)
            yield event
        if not shape.steps:
            plans = [self.ledger.plan_evaluation(task_id, shape.group) for task_id in self.ledger.start.tasks]
            yield from plans
            for start in range(0, len(plans), 10):
                yield from together(map(self._group, plans[start : start + 10]))
        for step in range(1, shape.steps + 1):
            yield from self._step(step)
        if shape.finished:
            yield RunFinished()

    def _text(self, sentences: int = 1) -> str:
        return " ".join(self.random.choices(self.sentences, k=sentences))

    def _tokens(self, version: int) -> Tokens:
        count, at = self.shape.tokens, self.random.randrange(len(_IDS) - 4 * self.shape.tokens)
        prompt, sampled = _IDS[at + count : at + 4 * count], _IDS[at : at + count]
        return Tokens(prompt, sampled, _LOGPROBS[at : at + count], version)

    def _workspace(self, plot: str) -> dict[str, str]:
        writeup = self.blobs.put(self._text(4).encode())
        files = [
            File(f"task/{name}", size=self.blobs.path(digest).stat().st_size, digest=digest)
            for name, digest in (("plot.png", plot), ("writeup.md", writeup))
        ]
        if self.shape.files:
            files = self._committed(files)
        return {"manifest": self.blobs.put(msgspec.json.encode(files)), "plot": plot, "writeup": writeup}

    def _committed(self, results: list[File]) -> list[File]:
        with tempfile.TemporaryDirectory() as home:
            git = ["git", "-C", f"{home}/task", "-c", "user.name=a", "-c", "user.email=a@example.org"]
            for at in range(self.shape.files):
                (path := Path(home, f"task/data/{at // 2000}/{at}.txt")).parent.mkdir(
                    parents=True, exist_ok=True
                )
                path.write_text(f"{at}: {self._text(2)}")
            for file in results:
                Path(home, file.path).write_bytes(self.blobs.get(file.digest))
            for command in ("init -q", "add .", "-c gc.auto=0 commit -qm Results", "gc -q"):
                subprocess.run([*git, *command.split()], check=True)
            return [self._file(Path(home), path) for path in sorted(Path(home).rglob("*")) if path.is_file()]

    def _file(self, home: Path, path: Path) -> File:
        """Stored without waiting for the disk."""
        blob = self.blobs.path(hashlib.sha256(data := path.read_bytes()).hexdigest())
        blob.parent.mkdir(exist_ok=True)
        blob.write_bytes(data)
        return File(str(path.relative_to(home)), size=len(data), digest=blob.name)

    def _opening(self, tasks: int, groups: int) -> Iterator[Event]:
        shape, paper = self.shape, self.blobs.put_file(EXAMPLES[0].with_name("paper.pdf"))
        names = [f"paper{at // 2}-fig{at % 2 + 1}" for at in range(tasks)]
        train = TrainSettings(steps=shape.steps, tasks_per_step=max(groups // (shape.steps or 1), 1))
        settings = Settings(
            rollouts_per_task=shape.group,
            agent=AgentSettings(name=shape.agent, model="vllm/synthetic"),
            judge=JudgeSettings(
                model="openai/synthetic", harness="tools" if shape.weighted else "single", draws=shape.draws
            ),
            train=train if shape.steps else None,
        )
        for at, name in enumerate(names):
            split = "train" if shape.steps or at // 2 % 5 else "test"
            info = TaskInfo(
                paper=f"paper{at // 2}", year=2010 + at // 2 % 16, topic=TOPICS[at // 2 % 4], split=split
            )
            caption, gold = f"Figure {at % 2 + 1}: The error falls.", self.plots[at % len(self.plots)]
            yield TaskAdded(task_id=name, version=1, info=info, caption=caption, paper=paper, gold=gold)
            yield RubricAdopted(task_id=name, judge=MAIN, text=RUBRIC)
        yield RunStarted(format=FORMAT, settings=settings, tasks=tuple(names), prompts={}, versions={})

    def _step(self, step: int) -> Iterator[Event]:
        plans, noise = self.ledger.plan_batch(step), self.random.uniform
        for plan in plans:
            self.ledger.apply(plan)
            yield plan
        scored = yield from together(map(self._group, plans))
        yield BatchClosed(step=step, groups=tuple(plan.group for plan in plans))
        info = AdapterInfo(model="synthetic", revision="0", rank=1, alpha=1, targets=())
        header = msgspec.json.encode({"__metadata__": {METADATA_KEY: msgspec.json.encode(info).decode()}})
        yield StepTaken(
            step=step,
            batch_digest=batch.batch_digest(scored, self.tokens),
            adapter_hash=self.blobs.put(len(header).to_bytes(8, "little") + header),
            optimizer_hash=self.blobs.put(b"no optimiser"),
            mean_reward=batch.mean_reward(scored),
            loss=noise(-0.01, 0.01),
            kl=0.02 * step / self.shape.steps * noise(0.9, 1.1),
            entropy=0.6 - 0.2 * step / self.shape.steps + noise(-0.02, 0.02),
            js_divergence=noise(2e-4, 4e-4),
            masked_share=noise(0, 0.002),
            clipped_share=0.0,
            grad_norm=noise(0.2, 0.5),
            staleness=0,
            tokens=len(self.tokens) * self.shape.turns * self.shape.tokens,
        )
        self.tokens.clear()

    def _group(self, plan: GroupPlanned) -> Iterator[Event]:
        ease = random.Random(plan.task_id).gauss(0, 0.12)
        mean = self.shape.skill + ease + 0.2 * (plan.step or 0) / (self.shape.steps or 1)
        rollouts = [self._rollout(plan, name, self.random.gauss(mean, 0.1)) for name in plan.rollout_ids]
        outcomes = yield from together(rollouts)
        scored: GroupScored = score_group(plan.group, self.shape.draws, outcomes)
        yield scored
        return scored

    def _rollout(self, plan: GroupPlanned, name: str, quality: float) -> Iterator[RolloutEvent]:
        ids: dict[str, Any] = {"rollout_id": name, "attempt": 1}
        about = {key: getattr(plan, key) for key in ("group", "task_id", "task_version", "purpose", "step")}
        yield RolloutStarted(**ids, **about, agent=self.shape.agent)
        state = yield from self._conversation(ids | {"actor": AGENT}, plan.step)
        self.tokens[name] = batch.tokens_digest(state.tokens)
        yield WorkspaceSaved(**ids, **self.random.choice(self.workspaces))
        verdicts = []
        for draw in range(self.shape.draws):
            seen = self.random.gauss(quality, 0.05)
            scores = (round(min(max(self.random.gauss(seen, 0.08), 0.0), 1.0), 2) for _ in DIMENSIONS)
            answer: dict[str, Any] = {
                "scores": dict(zip(DIMENSIONS, scores, strict=True)),
                "rationale": self._text(3),
            }
            actor, turns = f"judge/{MAIN}/{draw}/0", self.shape.turns * self.shape.weighted
            arguments = msgspec.json.encode(answer | {"turn_weights": [*range(turns, 0, -1)]}).decode()
            verdicts.append(parse_verdict(arguments, turns))
            if turns:
                yield from _submission(ids | {"actor": actor}, arguments)
            yield DrawEnded(**ids, actor=actor, judge=MAIN, draw=draw, verdict=verdicts[-1], rubric=_GUIDE)
        return Outcome(name, state.turn_tokens, tuple(verdicts))

    def _conversation(self, ids: dict[str, Any], step: int | None) -> Iterator[RolloutEvent]:
        opening = (Message("system", "You are a scientist."), Message("user", "Replicate the figure."))
        yield (event := ConversationOpened(**ids, messages=opening, tools=("shell",), limits=_LIMITS))
        state, elapsed = conversation.evolve(None, event), 0.0
        for turn in range(self.shape.turns):
            last, elapsed = turn == self.shape.turns - 1, elapsed + self.random.uniform(5, 90)
            tokens = self._tokens(step - 1) if step else None
            calls = () if last else (ToolCall(f"call_{turn}", "shell", '{"command": "python plot.py"}'),)
            spent = {"input_tokens": 900 * (turn + 1), "output_tokens": self.random.randrange(20, 400)}
            event = TurnTaken(
                **ids,
                elapsed=elapsed,
                turn=turn,
                message=Message(
                    "assistant", self._text(), reasoning=self._text(), calls=calls, tokens=tokens
                ),
                prompt_digest=conversation.prompt_digest(state, tokens.prompt if tokens else ()),
                usage=Usage(role="agent", model="synthetic", **spent, cost_usd=spent["output_tokens"] * 1e-5),
                duration_s=2.5,
            )
            result = {
                "turn": turn,
                "position": 0,
                "name": "shell",
                "output": self._text(2 + self.shape.tokens // 10),
                "duration_s": 1.5,
            }
            ended = ConversationEnded(**ids, elapsed=elapsed, reason="finished")
            for happened in (event, ended if last else ToolReturned(**ids, elapsed=elapsed, **result)):
                state = conversation.evolve(state, happened)
                yield happened
        return state


def _submission(ids: dict[str, Any], arguments: str) -> Iterator[RolloutEvent]:
    """A judge that answers in its first turn."""
    tool, opening = "submit_verdict", (Message("user", RUBRIC),)
    yield (
        opened := ConversationOpened(**ids, messages=opening, tools=(tool,), limits=_LIMITS, answer_tool=tool)
    )
    yield TurnTaken(
        **ids,
        turn=0,
        message=Message("assistant", calls=(ToolCall("call", tool, arguments),)),
        prompt_digest=conversation.prompt_digest(conversation.evolve(None, opened), ()),
        usage=Usage(role="judge", model="synthetic", input_tokens=9000, output_tokens=300, cost_usd=0.01),
    )
    yield ToolReturned(**ids, turn=0, position=0, name=tool, output="Accepted.")
    yield ConversationEnded(**ids, reason="finished")


def append(writer: Writer, events: Iterable[Event]) -> None:
    """Makes each batch of events while the last is being stored."""
    entries, commit = map(entry, events), None
    while some := list(itertools.islice(entries, 8192)):
        if commit:
            commit.result()
        commit = writer.submit(some)
    if commit:
        commit.result()


def write_run(folder: Path, **shape: Any) -> Path:
    """The keywords are the fields of `Shape`."""
    with open_writer(folder, VIEWS) as writer:
        append(writer, Story(Shape(**shape), writer.blobs).events())
    return folder


def keep_going(folder: Path, shape: Shape) -> None:
    """Writes the first half of the run and prints a line. Then come 300 events a second, until SIGTERM."""
    stop = threading.Event()
    with open_writer(folder, VIEWS) as writer:
        events = Story(shape, writer.blobs).events()
        each = 2 * shape.turns + shape.draws * (5 if shape.weighted else 1) + 3
        append(writer, itertools.islice(events, shape.rollouts // 2 * each))
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        print("going", flush=True)
        while not stop.wait(0.1):
            writer.append(*itertools.islice(events, 30))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="OUT")
    for option in fields(Shape)[:-2]:
        parser.add_argument(f"--{option.name}", type=option.type, default=option.default)
    parser.add_argument("--weighted", action="store_true")
    parser.add_argument("--going", action="store_true", help=keep_going.__doc__)
    options = vars(parser.parse_args())
    if (folder := options.pop("folder")).exists():
        parser.error(f"{folder} exists")
    if options.pop("going"):
        keep_going(folder, Shape(**options))
    else:
        write_run(folder, **options)
