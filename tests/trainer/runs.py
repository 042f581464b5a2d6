"""A log with made-up rollouts, written as the engine would, for a real trainer to follow."""

import contextlib
import os
import random
import socket
import subprocess
import sys
import time

from msgspec.structs import replace

from events.conversation import AGENT, ConversationOpened, Limits, Message, TurnTaken
from events.event import Usage
from events.judging import Verdict
from events.log.writer import open_writer
from events.rollout import RolloutStarted
from events.run import FORMAT, RunStarted
from events.settings import AgentSettings, Settings
from events.training import BatchClosed, StepSkipped, StepTaken
from projections.adapter import base_revision
from projections.rewards import Outcome, score_group
from projections.views import VIEWS
from tests.lab import ROOT
from tests.trainer.batches import TRAIN, make_turns, on_cpu
from trainer.follow import lead

ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}


@contextlib.contextmanager
def started(folder, model, provider="local", **train):
    agent = AgentSettings(model=f"{provider}/{model}", dtype="float32", temperature=0.9)
    settings = Settings(agent=agent, train=replace(TRAIN, **train))
    versions = {"base_revision": base_revision(agent)}
    with open_writer(folder, VIEWS) as log:
        log.append(RunStarted(format=FORMAT, settings=settings, tasks=(), prompts={}, versions=versions))
        yield log


def close_batch(log, step, scores=(0.1, 0.9, 0.4)):
    rng, group, outcomes = random.Random(step), f"s{step}", []
    prompt, limits = rng.choices(range(300), k=40), Limits(seconds=1, context_tokens=999, turn_tokens=99)
    events = []
    for index, score in enumerate(scores):
        turns, who = (
            make_turns(rng, prompt, version=max(0, step - 2)),
            {"rollout_id": f"{group}.{index}", "attempt": 0},
        )
        events.append(RolloutStarted(**who, task_id="t", task_version=0, agent="a", purpose="training"))
        events.append(ConversationOpened(**who, actor=AGENT, messages=(), tools=(), limits=limits))
        for turn, tokens in enumerate(turns):
            message = Message("assistant", tokens=tokens)
            events.append(
                TurnTaken(**who, actor=AGENT, turn=turn, message=message, prompt_digest="", usage=Usage())
            )
        outcomes.append(
            Outcome(who["rollout_id"], tuple(len(t.sampled) for t in turns), (Verdict(score=score),))
        )
    log.append(*events, score_group(group, 1, outcomes), BatchClosed(step=step, groups=(group,)))


def steps_of(log):
    return log.events(StepTaken, StepSkipped)


def train_here(folder, model, batches, **train):
    """Close these batches, and run the trainer's loop in this process up to the last of them."""
    with started(folder, model, steps=max(batches), **train) as log:
        for step in batches:
            close_batch(log, step)
        lead(log, folder, on_cpu())
        return steps_of(log)


def start_trainer(folder, launcher=(sys.executable,), **environment):
    command, environment = [*launcher, "-m", "trainer", folder], os.environ | ENVIRONMENT | environment
    return subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True)


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ("--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}")
    return (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *place)


def wait_until(condition):
    deadline = time.monotonic() + 400
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
