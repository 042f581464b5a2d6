"""JSON as servers and programs write it."""

import json
from typing import TypeVar

import msgspec

from events.catalog import encode

T = TypeVar("T")


def load(data: bytes | bytearray, shape: type[T]) -> T:
    """A string that was cut inside a character has half a surrogate pair, which msgspec alone refuses."""
    try:
        return msgspec.json.decode(data, type=shape)
    except ValueError:
        return msgspec.json.decode(encode(json.loads(data.decode(errors="replace"))), type=shape)
