"""Frames between the engine and a guest: two lengths, a JSON list, and a body of raw bytes."""

import json
import struct
from collections.abc import Iterator
from typing import Any

_LENGTHS = struct.Struct("!II")
LARGEST_FRAME = 80 << 20

Frame = tuple[list[Any], bytes]


def pack(head: list[Any], body: bytes = b"") -> bytes:
    encoded = json.dumps(head).encode()
    return _LENGTHS.pack(len(encoded), len(body)) + encoded + body


class Frames:
    """Cuts a stream of bytes into frames. Anything else raises ValueError."""

    def __init__(self) -> None:
        self._buffer = bytearray()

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
            head, body = json.loads(buffer[_LENGTHS.size : middle].decode()), bytes(buffer[middle:end])
            del buffer[:end]
            if not isinstance(head, list) or not head:
                raise ValueError("the frame has no head")
            yield head, body
