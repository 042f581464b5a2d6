"""One HTTP request from a sandbox, and its answer. Each connection carries one."""

import asyncio
import contextlib
from collections.abc import Mapping
from http import HTTPStatus

import h11

from events.catalog import encode

LARGEST_BODY = 128 << 20
_PATIENCE = 60.0  # with a client that neither sends nor reads


class Refused(Exception):
    """The gateway's own answer, with a reason that the agent can act on."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Gone(Exception):
    """The client has hung up, or speaks no HTTP."""


def _fitting(size: int) -> int:
    if size > LARGEST_BODY:
        raise Refused(
            413, f"A request may hold {LARGEST_BODY >> 20} MiB at most. Send fewer or smaller images."
        )
    return size


class Exchange:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.method = self.target = ""
        self.headers: dict[str, str] = {}
        self.answered = False
        self._parser = h11.Connection(h11.SERVER)

    @property
    def is_abandoned(self) -> bool:
        return self.reader.at_eof() or self.writer.is_closing()

    @property
    def unread(self) -> bytes:
        """What came after the head and has been taken from the socket."""
        return self._parser.trailing_data[0]

    @property
    def size(self) -> int:
        """The most that the body may hold. One that is announced as too large is refused here, unread."""
        chunked = "transfer-encoding" in self.headers
        return LARGEST_BODY if chunked else _fitting(int(self.headers.get("content-length", 0)))

    async def read_head(self) -> None:
        if not isinstance(request := await self._next(), h11.Request):
            raise Gone
        self.method, self.target = request.method.decode(), request.target.decode("latin-1")
        self.headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}

    async def read_body(self) -> bytearray:
        if self._parser.they_are_waiting_for_100_continue:
            await self.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        while isinstance(part := await self._next(), h11.Data):
            body += part.data
            _fitting(len(body))
        return body

    async def _next(self) -> object:
        try:
            while (event := self._parser.next_event()) is h11.NEED_DATA:
                async with asyncio.timeout(_PATIENCE):
                    self._parser.receive_data(await self.reader.read(1 << 18))
        except (h11.RemoteProtocolError, OSError):
            raise Gone from None
        return event

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.answered = True
        phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
        lines = [f"HTTP/1.1 {status} {phrase}", "connection: close", *map(": ".join, headers.items())]
        await self.send("\r\n".join([*lines, "", ""]).encode("latin-1", "replace"))

    async def send(self, data: bytes) -> None:
        """Never fails: a reply that nobody waits for is still read to its end, where its cost is."""
        try:
            if not self.writer.is_closing():
                self.writer.write(data)
                async with asyncio.timeout(_PATIENCE):
                    await self.writer.drain()
        except OSError:
            self.writer.transport.abort()

    async def answer(self, status: int, body: bytes, kind: str = "application/json", **more: str) -> None:
        await self.start(status, {"content-type": kind, "content-length": str(len(body)), **more})
        await self.send(body)

    async def refuse(self, refusal: Refused) -> None:
        """In a shape that the SDKs of all three providers can read."""
        error = {"type": "invalid_request_error", "code": refusal.status, "message": f"Gateway: {refusal}"}
        challenge = {"proxy-authenticate": 'Basic realm="sandbox"'} if refusal.status == 407 else {}
        await self.answer(refusal.status, encode({"type": "error", "error": error}), **challenge)
        # A client that is still sending would take our hanging up for a broken connection.
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_PATIENCE):
                while await asyncio.wait_for(self.reader.read(1 << 18), 2):
                    pass
