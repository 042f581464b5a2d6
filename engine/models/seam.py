"""What the engine asks of a model.

A provider's module has `open_model(settings, blobs, work)`, an async context manager that gives a `Model`.
It makes each request once and raises one of the errors below, or `Stopped` for a wrong key, a wrong
model name or exhausted credit. Retries, prices and the cost cap belong to `Caller`.
"""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal, Protocol, Self, runtime_checkable

import msgspec

from events.conversation import Message, Stop
from events.event import Usage
from events.settings import ModelSettings


class Tool(msgspec.Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema


Weights = Literal["base", "latest"] | int  # of a policy; a number is a version that is being kept


class Request(msgspec.Struct, frozen=True, kw_only=True):
    settings: ModelSettings  # of the table that asks, for its effort, context and dialect
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    max_tokens: int
    key: str = ""  # the same for all of a conversation's requests
    seed: int = 0
    temperature: float = 1.0
    weights: Weights = "base"
    # Lasts as long as the conversation, whose messages only grow, and may be emptied at any time.
    memo: dict[str, Any] = {}


class Reply(msgspec.Struct, frozen=True):
    message: Message
    usage: Usage  # the tokens; `Caller` adds the role, the model and the cost
    stop: Stop = "done"
    duration_s: float = 0.0


class Failed(Exception):
    usage: Usage | None = None  # of a reply that came, and is paid for, but cannot be used

    def billed(self, usage: Usage) -> Self:
        self.usage = usage
        return self


class Unavailable(Failed):
    """Try again: an outage, a rate limit, a time-out, or an answer that makes no sense.

    `suspect` marks a failure that this very request might be causing, such as HTTP 500.
    """

    def __init__(self, reason: str, retry_after: float | None = None, *, suspect: bool = False) -> None:
        super().__init__(reason)
        self.retry_after = retry_after
        self.suspect = suspect


class Rejected(Failed):
    """This one request was refused, and would be again."""


class ContextOverflow(Rejected):
    """The prompt does not fit the model."""


class Model(Protocol):
    async def reply(self, request: Request) -> Reply: ...


@runtime_checkable
class Policy(Protocol):
    """A trainable model: its replies carry `Tokens`, and it serves adapters, given as blobs."""

    revision: str  # of the base weights

    async def serve(self, version: int, adapter: Path | None) -> None:
        """Make this version "latest", for rollouts in flight too. None is the base model."""
        ...

    def keep(self, version: int, adapter: Path | None) -> AbstractAsyncContextManager[None]:
        """Serve this version by its number for as long as the context lasts."""
        ...


@runtime_checkable
class Rater(Protocol):
    """A model whose token probabilities can be read."""

    async def rate(
        self, messages: Sequence[Message], openings: Sequence[str], options: Sequence[str]
    ) -> list[list[float]]:
        """For a reply of the base model that starts with each opening, each option's probability of
        coming next, scaled to sum to 1. An option is one token. Raises `ContextOverflow`."""
        ...
