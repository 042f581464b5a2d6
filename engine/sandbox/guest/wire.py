"""Frames between the engine and a guest: two lengths, a JSON list, and a body of raw bytes."""

import json
import math
import struct
from collections.abc import Iterator
from typing import Any

_LENGTHS = struct.Struct("!II")
# NaN and infinity would wreck the clock. They stay text, and so fit no field that takes a number.
_DECODER = json.JSONDecoder(
    parse_constant=str, parse_float=lambda text: text if math.isinf(float(text)) else float(text)
)
LARGEST_FRAME = 80 << 20

Frame = tuple[list[Any], bytes]
Shapes = set[tuple[object, ...]]  # a head's kind, and the types of its fields

REQUESTS: Shapes = {
    ("hold",),
    ("release", float),  # seconds left
    ("call", str, str, float, bool),  # id, tool, seconds left, resumed
    ("next_job_end", str, float),  # id, seconds left
    ("stream", str, list, float, str),  # id, words, seconds left, folder
}
REPLIES: Shapes = {
    ("hello", str, int),  # the guest's identity, the workspace's inode
    ("failed", str),
    ("result", str, bool, float, bool, bool, int),  # id, ok, seconds, started a job, has jobs, bytes of text
    ("output", str),
    ("exit", str, int),
    ("exit", str, type(None)),
}


def pack(head: list[Any], body: bytes = b"") -> bytes:
    encoded = json.dumps(head).encode()
    return _LENGTHS.pack(len(encoded), len(body)) + encoded + body


class Frames:
    """Cuts a stream of bytes into frames. Anything else raises ValueError."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes, self._buffer = shapes, bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTHS.size:
            head_size, body_size = _LENGTHS.unpack_from(buffer)
            middle = _LENGTHS.size + head_size
            end = middle + body_size
            if end > LARGEST_FRAME:
                raise ValueError("the frame is too large")
            if len(buffer) < end:
                return
            try:
                head = _DECODER.decode(buffer[_LENGTHS.size : middle].decode())
                is_known = (head[0], *map(type, head[1:])) in self._shapes
            except (LookupError, TypeError, RecursionError):
                is_known = False
            if not is_known:
                raise ValueError("the frame has an unknown head")
            body = bytes(buffer[middle:end])
            del buffer[:end]
            yield head, body
