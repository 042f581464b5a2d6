"""A port on the sandbox's loopback that leads to the gateway's unix socket."""

import contextlib
import socket
from functools import partial

from .reactor import Reactor

_MOST_CONNECTIONS = 256


class Relay:
    def __init__(self, reactor: Reactor, port: int, gateway: str) -> None:
        self._reactor, self._gateway = reactor, gateway
        self._listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._listener.bind(("127.0.0.1", port))
        self._listener.listen(1024)
        self._open: set[socket.socket] = set()
        self._drained: set[socket.socket] = set()
        reactor.on_readable(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            inner, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        inner.setblocking(False)
        inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outer = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._open |= {inner, outer}
        if len(self._open) >= 2 * _MOST_CONNECTIONS:
            self._reactor.on_readable(self._listener.fileno(), None)
        self._connect(inner, outer)

    def _connect(self, inner: socket.socket, outer: socket.socket) -> None:
        try:
            outer.connect(self._gateway)
        except OSError:  # its queue is full, or the engine has crashed and the next one will listen there
            self._reactor.after(0.25, partial(self._connect, inner, outer))
        else:
            self._write(inner, outer, b"")
            self._write(outer, inner, b"")

    def _read(self, source: socket.socket, target: socket.socket) -> None:
        try:
            data = source.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._reactor.on_readable(source.fileno(), None)
        if data:
            self._write(source, target, data)
        else:
            with contextlib.suppress(OSError):
                target.shutdown(socket.SHUT_WR)
            self._end(source, target)

    def _write(self, source: socket.socket, target: socket.socket, data: bytes) -> None:
        """Nothing more is read from `source` until `target` has taken all of `data`."""
        self._reactor.on_writable(target.fileno(), None)
        try:
            data = data[target.send(data) :] if data else data
        except BlockingIOError:
            pass
        except OSError:  # what `target` said before it hung up is still passed on
            return self._end(source, target)
        if data:
            return self._reactor.on_writable(target.fileno(), partial(self._write, source, target, data))
        return self._reactor.on_readable(source.fileno(), partial(self._read, source, target))

    def _end(self, source: socket.socket, target: socket.socket) -> None:
        self._drained.add(source)
        if target in self._drained:
            self._close(source, target)

    def _close(self, *ends: socket.socket) -> None:
        for end in ends:
            self._reactor.forget(end.fileno())
            self._open.discard(end)
            self._drained.discard(end)
            end.close()
        self._reactor.on_readable(self._listener.fileno(), self._accept)
