"""Git's loose and packed objects, read from bytes that an agent wrote, within a fixed amount of work.

Dulwich cannot do this: it believes the sizes in a pack, so a delta of 3 KB makes it build 200 MB.
"""

import io
import struct
import zlib
from collections.abc import Callable, Collection

LARGEST_OBJECT = 8 << 20
BUDGET = 128 << 20  # bytes that one `Objects` may unpack in all
_LEAST_COST = 8 << 10  # of an object, so that many tiny ones also use the budget up
_DEEPEST_DELTA = 100
_KINDS = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}


class Unreadable(Exception):
    """An object is missing, damaged or too large."""


class Objects:
    """`read` gives the file at one of `names`, which are relative to `.git`."""

    def __init__(self, names: Collection[str], read: Callable[[str], bytes]) -> None:
        self._names, self._read = names, read
        self._packs = [
            name.removesuffix(".idx")
            for name in names
            if name.startswith("objects/pack/") and name.endswith(".idx") and f"{name[:-4]}.pack" in names
        ][:64]
        self._left = BUDGET

    def get(self, sha: str, kind: str) -> bytes:
        try:
            found, data = self._object(sha, 0)
        except (zlib.error, struct.error, LookupError, ValueError, OverflowError):
            raise Unreadable(f"object {sha[:10]} is damaged") from None
        if found != kind:
            raise Unreadable(f"object {sha[:10]} is no {kind}")
        return data

    def spend(self, size: int) -> None:
        self._left -= size
        if size > LARGEST_OBJECT or self._left < 0:
            raise Unreadable("it is too large to show")

    def _object(self, sha: str, depth: int) -> tuple[str, bytes]:
        if (loose := f"objects/{sha[:2]}/{sha[2:]}") in self._names:
            header, _, data = self._inflate(io.BytesIO(self._read(loose))).partition(b"\0")
            return header.partition(b" ")[0].decode(), data
        for pack in self._packs:
            if offset := _offset(self._read(f"{pack}.idx"), bytes.fromhex(sha)):
                return self._packed(self._read(f"{pack}.pack"), offset, depth)
        raise Unreadable(f"object {sha[:10]} is not in the snapshot")

    def _packed(self, pack: bytes, offset: int, depth: int) -> tuple[str, bytes]:
        if depth > _DEEPEST_DELTA:
            raise ValueError("a chain of deltas does not end")
        stream = io.BytesIO(pack)
        stream.seek(offset)
        number = _varint(stream)[0] >> 4 & 7
        if number in _KINDS:
            return _KINDS[number], self._inflate(stream)
        if number == 7:
            kind, source = self._object(stream.read(20).hex(), depth + 1)
        else:
            back = -1
            for digit in _varint(stream):
                back = (back + 1) << 7 | digit
            kind, source = self._packed(pack, offset - back, depth + 1)
        return kind, self._patch(source, io.BytesIO(self._inflate(stream)))

    def _inflate(self, stream: io.BytesIO) -> bytes:
        inflater, data = zlib.decompressobj(), bytearray()
        while not inflater.eof:
            if not (chunk := stream.read(_LEAST_COST)):
                raise ValueError("cut short")
            data += (more := inflater.decompress(chunk, LARGEST_OBJECT + 1))
            self.spend(max(len(more), _LEAST_COST))
            if len(data) > LARGEST_OBJECT:
                raise Unreadable("it is too large to show")
        return bytes(data)

    def _patch(self, source: bytes, delta: io.BytesIO) -> bytes:
        _varint(delta), _varint(delta)  # the sizes before and after, which are not to be believed
        data = bytearray()
        while byte := delta.read(1):
            if (code := byte[0]) & 0x80:
                fields = bytes(delta.read(1)[0] if code >> bit & 1 else 0 for bit in range(7))
                start = int.from_bytes(fields[:4], "little")
                piece = source[start : start + (int.from_bytes(fields[4:], "little") or 0x10000)]
            else:
                piece = delta.read(code)
            self.spend(max(len(piece), 256))
            data += piece
            if len(data) > LARGEST_OBJECT:
                raise Unreadable("it is too large to show")
        return bytes(data)


def _varint(stream: io.BytesIO) -> list[int]:
    """The seven-bit digits of a number, as they are stored."""
    digits = []
    for _ in range(10):
        digits.append((byte := stream.read(1)[0]) & 0x7F)
        if byte < 0x80:
            return digits
    raise ValueError("a number does not end")


def _offset(index: bytes, sha: bytes) -> int | None:
    """Where a pack holds an object, by its index of version 2."""
    counts, names = (0, *struct.unpack_from(">256I", index, 8)), 8 + 4 * 256
    at = index.find(sha, names + 20 * counts[sha[0]], names + 20 * counts[sha[0] + 1])
    if at < 0:
        return None
    return int(struct.unpack_from(">I", index, names + 24 * counts[-1] + 4 * ((at - names) // 20))[0])
