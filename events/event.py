"""What every event has in common."""

import re
from collections.abc import Iterable
from typing import ClassVar

import msgspec


def _snake_case(name: str) -> str:
    return re.sub("(?<!^)(?=[A-Z])", "_", name.rpartition(".")[2]).lower()


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """A part of an event. Defaults are not stored, so a released default never changes."""


class Event(Value, frozen=True, kw_only=True, tag=_snake_case):
    """Something that happened. Its `type` in the log is the class's name in snake case."""

    # Fields that are copied to the small `brief` column, so that views need not read `data`.
    brief: ClassVar[tuple[str, ...]] = ()

    def blobs(self) -> Iterable[str]:
        """The blobs that this event names."""
        return ()


class RolloutEvent(Event, frozen=True, kw_only=True):
    """Something that happened in one attempt at a rollout."""

    rollout_id: str
    attempt: int


class Usage(Value, frozen=True, kw_only=True):
    """The tokens of one model call. An event with a `usage` field fills the log's cost columns."""

    role: str | None = None  # whose bill it is; None where the gateway's events hold the bill
    model: str = ""
    input_tokens: int = 0  # cached ones included
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0  # reasoning included
    cost_usd: float | None = None  # None: the price is unknown
