"""The engine's end of a guest's socket."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from engine.sandbox.guest.wire import REPLIES, Frame, Frames

Listener = Callable[[Frame | None], None]


@contextlib.contextmanager
def short_address(path: Path) -> Iterator[str]:
    """An address for `path` that fits the 108 bytes of a unix socket's."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def listen(path: Path) -> socket.socket:
    with short_address(path) as address, contextlib.ExitStack() as undo:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(address)
        listener = undo.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        listener.listen()
        undo.pop_all()
        return listener


class Connection(asyncio.Protocol):
    """Hands each frame to whoever listens for its call, and None to all of them when the guest has gone."""

    def __init__(self) -> None:
        self.hello: asyncio.Future[Frame | None] = asyncio.get_running_loop().create_future()
        self.listeners: dict[str, list[Listener]] = {}
        self.is_open = True
        self.patient_until = 0.0  # on the loop's clock; no guest counts as silent before then
        self.transport: asyncio.Transport
        self._frames = Frames(REPLIES)

    @classmethod
    async def to(cls, path: Path) -> "Connection":
        with short_address(path) as address, contextlib.ExitStack() as undo:
            end = undo.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
            end.connect(address)
            undo.pop_all()
        transport, connection = await asyncio.get_running_loop().create_unix_connection(cls, sock=end)
        connection.transport = transport
        return connection

    def data_received(self, data: bytes) -> None:
        try:
            for frame in self._frames.feed(data):
                if not self.hello.done():
                    self.hello.set_result(frame)
                else:
                    for listener in self.listeners.get(frame[0][1], ()):
                        listener(frame)
        except ValueError:
            self.close()

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        if not self.hello.done():
            self.hello.set_result(None)
        for listeners in self.listeners.values():
            for listener in listeners:
                listener(None)

    def close(self) -> None:
        self.is_open = False
        self.transport.abort()

    @contextlib.contextmanager
    def asking(self, call_id: str, frame: bytes, listener: Listener, patience: float) -> Iterator[None]:
        """Send a request. A guest that is still silent after `patience` seconds counts as broken."""
        listeners = self.listeners.setdefault(call_id, [])
        listeners.append(listener)
        loop = asyncio.get_running_loop()

        timer: asyncio.TimerHandle

        def overdue() -> None:
            nonlocal timer
            if loop.time() < self.patient_until:
                timer = loop.call_later(5, overdue)
            else:
                self.close()

        timer = loop.call_later(patience, overdue)
        try:
            self.transport.write(frame)
            yield
        finally:
            timer.cancel()
            listeners.remove(listener)
            if not listeners:
                del self.listeners[call_id]
