"""An event as a row of `schema.sql`, and the hash that ties each row to the one before."""

import hashlib
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import msgspec

from events.catalog import TYPE_NAMES, decode, encode
from events.conversation import TurnTaken
from events.event import Event

E = TypeVar("E", bound=Event)
GENESIS = "0" * 64
COLUMNS = (
    *("type", "data", "brief", "rollout_id", "attempt", "actor", "turn", "position", "name", "duration_s"),
    *("policy_version", "role", "input_tokens", "output_tokens", "cost_usd"),
)
Entry = tuple[Any, ...]  # a row's COLUMNS: all but `seq`, `time` and `hash`

_NO_USAGE = (None, None, None, None)
_pack = msgspec.msgpack.encode


def entry(event: Event) -> Entry:
    """The event's row. Raises on an event that could not be read back, such as one with a NaN."""
    return stored(event)[1]


def stored(event: E) -> tuple[E, Entry]:
    """The event exactly as a replay will read it, and its row."""
    data = encode(event)
    read = cast(E, decode(data))
    return read, (TYPE_NAMES[type(event)], data.decode(), *copies(read))


def copies(event: Event) -> Entry:
    """The columns that repeat parts of `data`. Most take the event's field of the same name."""
    usage = getattr(event, "usage", None)
    tokens = event.message.tokens if isinstance(event, TurnTaken) else None
    return (
        encode({name: getattr(event, name) for name in event.brief}).decode() if event.brief else None,
        getattr(event, "rollout_id", None),
        getattr(event, "attempt", None),
        getattr(event, "actor", None),
        getattr(event, "turn", None),
        getattr(event, "position", None),
        getattr(event, "name", None),
        getattr(event, "duration_s", None),
        tokens.version if tokens else None,
        *((usage.role, usage.input_tokens, usage.output_tokens, usage.cost_usd) if usage else _NO_USAGE),
    )


def link(previous: str, row: Sequence[Any]) -> str:
    """The hash of a row without its own hash, with `time` in microseconds since 1970."""
    return hashlib.sha256(previous.encode() + _pack(row)).hexdigest()


def is_faithful(event: Event, row: Sequence[Any]) -> bool:
    """Whether a stored row's columns say what its `data` does."""
    kind, data, brief, *others = row
    right_brief, *right_others = copies(event)
    if kind != TYPE_NAMES[type(event)] or others != right_others:
        return False
    if brief == right_brief:
        return True
    # A brief from an earlier release lacks the settings that were added since.
    fields = msgspec.json.decode(brief or "{}", type=dict)
    return tuple(fields) == event.brief and decode(encode(msgspec.json.decode(data) | fields)) == event
