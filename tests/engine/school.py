"""A training run in this process: real log, sandboxes, judge and audit, with a pretend policy and trainer."""

import contextlib
import json
import sys
import types

import anyio

from engine import training
from engine.config import load_settings
from engine.models.seam import Reply
from engine.run import Run
from events.conversation import Message, Tokens, ToolCall
from events.event import Usage
from events.log.reader import Reader
from events.log.seam import Log
from events.training import BatchClosed, StepSkipped, StepTaken
from projections.audit import audit
from projections.batch import build_batch
from projections.ledger import Ledger
from tests.joined_log import join_writer
from tests.lab import make_task

CONFIG = """
rollouts_per_task = 2
concurrency = 32
agent = { model = "local/pretend", max_turns = 1 }
judge = { harness = "command", command = "cat score || echo 0", draws = 1 }
sandbox = { kind = "local", network = "none", gpu = "none" }

[train]
steps = 3
tasks_per_step = 1
max_staleness = 0
"""
METRICS = ("loss", "kl", "entropy", "js_divergence", "masked_share", "clipped_share", "grad_norm")


class School:
    """`act(request)` gives each turn's shell command. `before_step(step)` may hold the trainer up."""

    revision = "pretend"

    def __init__(self, folder, monkeypatch):
        self.folder, self.out, self.tasks = folder, folder / "run", folder / "tasks"
        self.config = folder / "train.toml"
        self.config.write_text(CONFIG)
        for name in "abc":
            make_task(self.tasks / name, caption=f"Caption {name}.")
        make_task(self.tasks / "held", split="test")
        self.adapters = {"base": (0, None)}
        self.seen = {}  # each rollout's adapter, as its text
        monkeypatch.setitem(sys.modules, "engine.models.local", types.SimpleNamespace(open_model=self._open))
        monkeypatch.setattr(training, "supervise", self._train)

    async def act(self, request):
        return ""

    async def before_step(self, step):
        pass

    def run(self, *changes, out=None):
        try:
            Run(load_settings(self.config, changes), out or self.out).go()
        finally:
            assert audit(Reader(out or self.out)).problems == []

    def sql(self, query, out=None):
        return [tuple(row) for row in Reader(out or self.out).query(query).rows]

    def column(self, query, out=None):
        return [value for (value,) in self.sql(query, out)]

    async def reply(self, request):
        name, more = request.key.removesuffix("/agent"), await self.act(request)
        version, self.seen[name] = self.adapters[request.weights]
        command = f"echo 0.{name[-1]} > score; {more}"
        call = ToolCall("call", "shell", json.dumps({"command": command}))
        message = Message("assistant", calls=(call,), tokens=Tokens((1,), (2,), (-1.0,), version))
        return Reply(message, Usage(input_tokens=1, output_tokens=1))

    async def serve(self, version, adapter, name="latest"):
        self.adapters[name] = version, adapter and adapter.read_text().strip()

    @contextlib.asynccontextmanager
    async def keep(self, version, adapter):
        await self.serve(version, adapter, version)
        yield
        del self.adapters[version]

    @contextlib.asynccontextmanager
    async def _open(self, *_):
        yield self

    async def _train(self, folder, settings):
        with join_writer(folder) as writer:
            ledger, log = Ledger.of(writer), Log(writer)
            closings = log.follow(BatchClosed)
            for step in range(ledger.version + 1, settings.train.steps + 1):
                while step not in ledger.closed:
                    ledger.apply((await anext(closings)).event)
                await self.before_step(step)
                batch = await anyio.to_thread.run_sync(build_batch, writer, ledger.closed[step])
                await log.append(_step(batch, log.blobs))


def _step(batch, blobs):
    known = {"step": batch.step, "batch_digest": batch.digest, "mean_reward": batch.mean_reward}
    if not batch.teaches:
        return StepSkipped(**known, reason="nothing to learn")
    adapter, state = (blobs.put(f"{kind} {batch.step}".encode()) for kind in ("adapter", "state"))
    numbers = dict.fromkeys(METRICS, 0.0) | {"staleness": 0, "tokens": 1}
    return StepTaken(**known, **numbers, adapter_hash=adapter, optimizer_hash=state)
