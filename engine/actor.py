"""The agent, or one try of a judge, as a harness records what it does."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, TypedDict

from engine.clock import Clock
from engine.models.seam import Reply
from engine.sandbox.seam import Result
from events.conversation import (
    AGENT,
    ConversationEnded,
    ConversationOpened,
    EndReason,
    Limits,
    Message,
    NoticeGiven,
    ToolReturned,
    TurnTaken,
)
from events.event import RolloutEvent
from events.log.chain import stored
from events.log.seam import Log
from projections.conversation import Conversation, prompt_digest
from projections.rollout import Rollout, evolve


class Outdated(Exception):
    """A judge's conversation in the log was begun on other instructions than it would get now."""


class Ids(TypedDict):
    rollout_id: str
    attempt: int


class _Stamp(Ids):
    actor: str
    elapsed: float


class LiveRollout:
    """A rollout's state, kept equal to the fold of its events in the log."""

    def __init__(self, log: Log, state: Rollout) -> None:
        self.log = log
        self.state = state

    @property
    def ids(self) -> Ids:
        return {"rollout_id": self.state.started.rollout_id, "attempt": self.state.started.attempt}

    def queue(self, event: RolloutEvent) -> Future[None]:
        """The event has its place in the log, and is on disk no later than any that follows it."""
        read, row = stored(event)
        self.state = evolve(self.state, read)
        return self.log.writer.submit([row])

    async def record(self, event: RolloutEvent) -> None:
        await self.log.durable(self.queue(event))


class Actor:
    def __init__(self, rollout: LiveRollout, name: str) -> None:
        self.rollout = rollout
        self.name = name
        past = rollout.state.conversations.get(name)
        self.memo: dict[str, Any] = {}  # for the model: see `Request.memo`
        self.resumed = past is not None
        self.clock = Clock(past.elapsed if past else 0.0)

    @property
    def role(self) -> str:
        return AGENT if self.name == AGENT else "judge"

    @property
    def conversation(self) -> Conversation:
        return self.rollout.state.conversations[self.name]

    @property
    def seconds_left(self) -> float:
        return max(self.conversation.opened.limits.seconds - self.clock.elapsed, 0.0)

    async def open(
        self,
        messages: Sequence[Message],
        tools: Sequence[str],
        limits: Limits,
        answer_tool: str | None = None,
    ) -> None:
        """Begin the conversation, unless the log has it already. The clock starts here."""
        if not self.resumed:
            self.clock = Clock()
            await self.rollout.record(
                ConversationOpened(
                    **self._stamp(),
                    messages=tuple(messages),
                    tools=tuple(tools),
                    limits=limits,
                    answer_tool=answer_tool,
                )
            )
        elif self.name != AGENT and (
            (self.conversation.opened.messages, self.conversation.opened.tools)
            != (tuple(messages), tuple(tools))
        ):
            raise Outdated("the judge's settings or its rubric changed during this try")
        self.clock = Clock(self.conversation.elapsed)

    async def take_turn(self, reply: Reply) -> None:
        tokens = reply.message.tokens
        await self.rollout.record(
            TurnTaken(
                **self._stamp(),
                turn=self.conversation.turns,
                message=reply.message,
                stop=reply.stop,
                prompt_digest=prompt_digest(self.conversation, tokens.prompt if tokens else ()),
                usage=reply.usage,
                duration_s=reply.duration_s,
            )
        )

    async def receive(self, position: int, result: Result, images: tuple[str, ...] = ()) -> None:
        """The result of one of the last turn's calls. The guest keeps it, so we need not await the disk."""
        self.rollout.queue(
            ToolReturned(
                **self._stamp(),
                turn=self.conversation.turns - 1,
                position=position,
                name=self.conversation.calls[position].name,
                output=result.output,
                ok=result.ok,
                images=images,
                started_job=result.started_job,
                duration_s=result.duration_s,
            )
        )

    async def hear(self, text: str) -> None:
        await self.rollout.record(NoticeGiven(**self._stamp(), text=text))

    async def end(self, reason: EndReason, detail: str = "") -> None:
        await self.rollout.record(ConversationEnded(**self._stamp(), reason=reason, detail=detail))

    def _stamp(self) -> _Stamp:
        return {**self.rollout.ids, "actor": self.name, "elapsed": self.clock.elapsed}
