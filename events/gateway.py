"""What left a sandbox through the gateway."""

from events.conversation import Message
from events.event import RolloutEvent, Usage


class HostContacted(RolloutEvent, frozen=True, kw_only=True):
    """The proxy was asked for a host. Each actor's first request for it is logged."""

    actor: str
    host: str
    port: int
    allowed: bool


class ModelCalled(RolloutEvent, frozen=True, kw_only=True):
    """One request from a sandbox to a hosted model. It holds the bill.

    `usage.role` is "coding_agent", "experiments", or the actor's role when a coding agent is its harness.
    Requests of the coding agent and of a harness's subagents also hold one step of their conversation.
    """

    actor: str
    turn: int  # the actor's latest, which is the one whose tool call made the request; -1 before the first
    path: str
    status: int = 200  # 0: the reply was cut off
    usage: Usage
    estimated: bool = False  # the provider reported no tokens, so they were guessed from the sizes
    duration_s: float = 0.0
    thread: str = ""  # the same for all the steps of one conversation
    heard: tuple[Message, ...] = ()  # the prompt or the tool results that came since the model last spoke
    reply: Message | None = None


class RequestRefused(RolloutEvent, frozen=True, kw_only=True):
    """The gateway kept a request from a provider. Each actor's first for a reason is logged."""

    actor: str
    path: str
    reason: str
