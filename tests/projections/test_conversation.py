import tempfile
from pathlib import Path

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import loop, prompts
from engine.actor import Actor, LiveRollout
from engine.budget import Budget
from engine.harness import Brief
from engine.models.seam import Reply
from engine.sandbox.seam import Result
from events.conversation import AGENT, Limits, Message, ToolCall
from events.event import RolloutEvent, Usage
from events.log.seam import open_log
from events.rollout import RolloutStarted
from events.settings import ModelSettings
from projections import rollout
from projections.conversation import next_action

texts = st.text(st.characters(), max_size=8)  # with halves of surrogate pairs
calls = st.builds(ToolCall, texts, st.sampled_from(["shell", "nothing"]), texts)
replies = st.builds(
    Reply,
    st.builds(
        Message, st.just("assistant"), texts, calls=st.lists(calls, max_size=3).map(tuple), native=st.none()
    ),
    st.builds(Usage, input_tokens=st.integers(0, 1000), output_tokens=st.integers(0, 105)),
    st.sampled_from(["done"] * 8 + ["length", "refused"]),
    st.floats(0, 20),
)


class Watched(LiveRollout):
    """Keeps the live state as it is at each append."""

    def __init__(self, log, state):
        super().__init__(log, state)
        self.history = [state]

    def queue(self, event):
        commit = super().queue(event)
        self.history.append(self.state)
        return commit


class World:
    """The models and the sandbox, saying whatever hypothesis draws."""

    def __init__(self, data):
        self.data, self.budget = data, Budget()

    def __getitem__(self, settings):
        return self

    async def reply(self, request, role):
        return self.data.draw(replies)

    async def call(self, call_id, name, arguments, seconds_left, resumed):
        for _ in range(self.data.draw(st.integers(0, 3))):
            await anyio.lowlevel.checkpoint()
        return Result(f"{call_id} {self.data.draw(texts)}", started_job=self.data.draw(st.booleans()))

    async def next_job_end(self, call_id, seconds_left):
        return self.data.draw(st.none() | texts)


@settings(max_examples=60)
@given(st.data())
def test_the_replayed_state_equals_the_live_state_at_every_prefix(data):
    limits = Limits(seconds=60, turns=6, context_tokens=1000, turn_tokens=100)
    brief = Brief(
        settings=ModelSettings(),
        messages=(Message("user", "Go."),),
        tools=prompts.tools("shell"),
        limits=limits,
    )
    started = RolloutStarted(
        rollout_id="r", attempt=1, task_id="t", task_version=1, agent="a", purpose="evaluation"
    )

    async def roll_out(folder):
        async with open_log(folder, {}) as log:
            await log.append(started)
            live = Watched(log, rollout.Rollout(started))
            await loop.drive(Actor(live, AGENT), brief, World(data), World(data))
            return live.history, await log.events(RolloutEvent)

    with tempfile.TemporaryDirectory() as folder:
        history, events = anyio.run(roll_out, Path(folder))
    assert [rollout.fold(events[: count + 1])["r"] for count in range(len(events))] == history
    ended = history[-1].agent
    assert (next_action(ended), ended.turns <= 6) == (None, True)
    answered = [
        message.text.split(" ")[0]
        for message in ended.messages
        if message.role == "tool" and message.text[0].isdigit()
    ]
    assert answered == sorted(answered)
