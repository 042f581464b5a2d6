"""A conversation between a model and its tools: the agent's, or that of one try at a draw."""

from collections.abc import Iterable
from typing import Any, Literal

from events.event import RolloutEvent, Usage, Value

AGENT = "agent"
EndReason = Literal[
    "finished", "time_limit", "turn_limit", "context_overflow", "turn_too_long", "refused", "inference_error"
]
Stop = Literal["done", "length", "refused"]


class ToolCall(Value, frozen=True):
    id: str
    name: str
    arguments: str  # as the model wrote them: JSON, if all went well


class Tokens(Value, frozen=True):
    """One turn of a trainable policy, exactly as the sampler saw it."""

    prompt: tuple[int, ...]  # only the ids added since the previous turn's last sampled id
    sampled: tuple[int, ...]
    logprobs: tuple[float, ...]  # one for each sampled id
    version: int  # of the weights; 0 is where training starts


class Message(Value, frozen=True):
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    images: tuple[str, ...] = ()  # PNG blobs
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # of the call that a tool message answers
    native: Any = None  # what the provider wants back unchanged, such as signed reasoning
    tokens: Tokens | None = None


class Limits(Value, frozen=True, kw_only=True):
    seconds: float
    turns: int | None = None
    context_tokens: int
    turn_tokens: int


class ConversationEvent(RolloutEvent, frozen=True, kw_only=True):
    actor: str  # AGENT, or "judge/NAME/DRAW/TRY"
    elapsed: float = 0.0  # seconds on the actor's own clock, which stops for outages and crashes


class ConversationOpened(ConversationEvent, frozen=True, kw_only=True):
    messages: tuple[Message, ...]
    tools: tuple[str, ...]
    limits: Limits
    answer_tool: str | None = None  # the conversation is over when a call of this tool succeeds

    def blobs(self) -> Iterable[str]:
        return [image for message in self.messages for image in message.images]


class TurnTaken(ConversationEvent, frozen=True, kw_only=True):
    """One reply of the model. It is on disk before its tools run."""

    turn: int
    message: Message
    stop: Stop = "done"
    prompt_digest: str  # runs over every message and id that the model was sent
    usage: Usage
    duration_s: float = 0.0


class ToolReturned(ConversationEvent, frozen=True, kw_only=True):
    turn: int
    position: int
    name: str
    output: str
    ok: bool = True
    images: tuple[str, ...] = ()
    started_job: bool = False
    duration_s: float = 0.0

    def blobs(self) -> Iterable[str]:
        return self.images


class NoticeGiven(ConversationEvent, frozen=True, kw_only=True):
    """The harness spoke: a job has ended, or an answer is still owed."""

    text: str


class ConversationEnded(ConversationEvent, frozen=True, kw_only=True):
    brief = ("reason", "elapsed")

    reason: EndReason
    detail: str = ""
