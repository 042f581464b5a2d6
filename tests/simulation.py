"""Simulated runs whose truth is known: a test says what each judge scores, and no model is called."""

import io
import json
import random
from dataclasses import dataclass, field

import msgspec
from PIL import Image

from events.conversation import (
    AGENT,
    ConversationEnded,
    ConversationOpened,
    Limits,
    Message,
    ToolCall,
    ToolReturned,
    TurnTaken,
)
from events.event import Usage
from events.judging import MAIN, DrawEnded, JudgeAdded, Scores, Verdict
from events.log.writer import open_writer
from events.rollout import GroupPlanned, RolloutStarted, WorkspaceSaved
from events.run import FORMAT, RunFinished, RunStarted
from events.settings import JudgeSettings, ModelSettings, Settings
from events.task import TaskAdded, TaskInfo
from events.training import StepTaken
from events.workspace import File
from projections.rewards import Outcome, score_group
from projections.stages import merge
from projections.views import VIEWS
from tests.lab import EXAMPLE

TURNS = (
    ("read_file", {"file_path": "coding_agent.py"}),
    ("shell", {"command": "python coding_agent.py 'Draw it.'"}),
    ("shell", {"command": "cat coding_agent.py"}),
    None,
)


def _small_plot():
    Image.new("RGB", (8, 6), "teal").save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def tasks(papers, each=1, **info):
    """Paper n is from 2000 + n."""
    return {
        f"p{n}-fig{figure}": {"paper": f"p{n}", "year": 2000 + n, "topic": "ab"[n % 2], **info}
        for n in range(papers)
        for figure in range(each)
    }


@dataclass
class Draw:
    task: str
    info: TaskInfo
    index: int  # of the rollout in its group
    number: int
    step: int | None
    purpose: str

    def noise(self, spread, *keys):
        return random.Random(repr((self.task, *keys))).gauss(0, spread)


@dataclass
class Simulation:
    """`score` and each of `judges` take a `Draw`, and give a score, or None for a draw that failed."""

    score: object
    tasks: dict = field(default_factory=lambda: tasks(2))
    agent: str = "a"
    size: int = 2
    draws: int = 1
    judges: dict = field(default_factory=dict)
    writer: str | None = None  # of the other judges' own rubrics
    settings: dict = field(default_factory=dict)
    rubric: object = lambda task: "rubric"
    weights: tuple | None = None
    dimensions: bool = True
    steps: int = 0  # each takes `batch` of the training tasks in turn
    batch: int = 2
    evaluate_at: tuple = (None,)
    pending: tuple = ()  # groups that are still going
    files: dict = field(default_factory=dict)
    said: str = "Next."
    cost: float | None = 0.25

    def write(self, folder):
        with open_writer(folder, VIEWS) as writer:
            writer.append(*self._events(writer.blobs))
        return folder

    def _events(self, blobs):
        base = {
            "agent": {"name": self.agent, "model": "openai/secret-model"},
            "judge": {"model": "openai/judge", "draws": self.draws},
            "train": {"steps": self.steps} if self.steps else None,
        }
        settings = msgspec.convert(merge(base, self.settings), Settings)
        yield RunStarted(format=FORMAT, settings=settings, tasks=tuple(self.tasks), prompts={}, versions={})
        self.infos = {name: TaskInfo(**info) for name, info in self.tasks.items()}
        paper, gold = (blobs.put_file(EXAMPLE / name) for name in ("paper.pdf", "gold.png"))
        files = {"plot.png": _small_plot(), "writeup.md": b"It fell.", **self.files}
        listed = [
            File(f"task/{name}", size=len(data), digest=blobs.put(data)) for name, data in files.items()
        ]
        self.saved = {
            "manifest": blobs.put(msgspec.json.encode(listed)),
            "plot": listed[0].digest,
            "writeup": listed[1].digest,
        }
        for name, info in self.infos.items():
            yield TaskAdded(
                task_id=name, version=1, info=info, caption=f"Caption of {name}.", paper=paper, gold=gold
            )
        for name in self.judges:
            yield JudgeAdded(
                judge=name,
                settings=JudgeSettings(model=f"openai/{name}"),
                rubric=self.writer and ModelSettings(model=self.writer),
            )
        training = [name for name, info in self.infos.items() if self.steps and info.split == "train"]
        for step in range(1, self.steps + 1):
            for slot in range((step - 1) * self.batch, step * self.batch):
                yield from self._group(f"s{step}.{slot}", training[slot % len(training)], "training", step)
            unknown = dict.fromkeys(
                ("mean_reward", "loss", "kl", "masked_share", "clipped_share", "grad_norm")
            )
            hashes = dict.fromkeys(("batch_digest", "adapter_hash", "optimizer_hash"), gold)
            yield StepTaken(
                step=step,
                entropy=1 / step,
                js_divergence=step * 1e-4,
                staleness=0,
                tokens=1,
                **unknown,
                **hashes,
            )
        for step in self.evaluate_at:
            for name in (name for name in self.tasks if name not in training):
                yield from self._group(f"eval{step}.{name}" if step else name, name, "evaluation", step)
        if not self.pending:
            yield RunFinished()

    def _group(self, group, task, purpose, step):
        about = {"group": group, "task_id": task, "task_version": 1, "purpose": purpose, "step": step}
        yield (plan := GroupPlanned(**about, size=self.size))
        outcomes = []
        for index, name in enumerate(plan.rollout_ids):
            ids = {"rollout_id": name, "attempt": 1}
            yield RolloutStarted(**ids, **about, agent=self.agent)
            yield from self._conversation(ids | {"actor": AGENT})
            yield WorkspaceSaved(**ids, **self.saved)
            draws = [
                self._draw(ids, judge, score, Draw(task, self.infos[task], index, number, step, purpose))
                for judge, score in {MAIN: self.score, **self.judges}.items()
                for number in range(self.draws if judge == MAIN else self.draws or 1)
            ]
            yield from draws
            verdicts = tuple(draw.verdict for draw in draws if draw.judge == MAIN and draw.verdict)
            outcomes.append(Outcome(name, (10,) * len(TURNS), verdicts))
        if group not in self.pending:
            yield score_group(group, self.draws, outcomes)

    def _conversation(self, ids):
        limits = Limits(seconds=60, context_tokens=999, turn_tokens=99)
        opening = (Message("system", "You are secret-model."), Message("user", "Replicate it."))
        yield ConversationOpened(**ids, messages=opening, tools=(), limits=limits)
        usage = Usage(role="agent", model="secret-model", output_tokens=10, cost_usd=self.cost)
        for turn, call in enumerate(TURNS):
            calls = (ToolCall("toolu_1", call[0], json.dumps(call[1])),) if call else ()
            yield TurnTaken(
                **ids,
                turn=turn,
                message=Message("assistant", self.said, calls=calls),
                prompt_digest="",
                usage=usage,
            )
            if call:
                yield ToolReturned(**ids, turn=turn, position=0, name=call[0], output="Fine.")
        yield ConversationEnded(**ids, reason="finished")

    def _draw(self, ids, judge, score, draw):
        verdict = None
        if (value := score(draw)) is not None:
            value = min(max(value, 0.0), 1.0)
            reach = min(value, 1 - value, 0.1)
            scores = Scores(value + reach, value, value, value, value - reach) if self.dimensions else None
            verdict = Verdict(score=value, scores=scores, turn_weights=self.weights, rationale=self.said)
        return DrawEnded(
            **ids,
            actor=f"judge/{judge}/{draw.number}/0",
            judge=judge,
            draw=draw.number,
            verdict=verdict,
            rubric=self.rubric(draw.task),
        )
