"""Process 1 of a sandbox: it serves one engine at a time, and ends the sandbox when none comes back."""

import contextlib
import os
import signal
import socket
from functools import partial
from typing import Any

from . import kernel
from .arguments import HOME
from .calls import Calls
from .commands import Commands
from .reactor import Reactor
from .relay import Relay
from .wire import REQUESTS, Frames, pack


def read_setup(engine: socket.socket) -> dict[str, Any]:
    """The first frame of the first connection."""
    frames = Frames({("setup", dict)})
    while data := engine.recv(1 << 16):
        for head, _ in frames.feed(data):
            return dict(head[1])
    raise SystemExit


def shield() -> None:
    """Commands can neither trace the guest nor, since process 1 ignores unhandled signals, signal it."""
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
    kernel.prctl(kernel.PR_SET_NAME, b"replica-guest")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.umask(0o022)
    with contextlib.suppress(OSError):  # a waking guest then lets the engine finish serving the others
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class Server:
    """Any error that escapes ends the guest and so the sandbox, which the engine starts again."""

    def __init__(self, listener: socket.socket, setup: dict[str, Any]) -> None:
        self._listener, self._linger = listener, setup["linger"]
        self._reactor = Reactor()
        self._calls = Calls(Commands(self._reactor, setup), self._send, setup["successor"])
        self._hello = pack(["hello", os.urandom(8).hex(), os.stat(HOME).st_ino])
        self._engine: socket.socket | None = None
        self._unsent, self._backed_up = bytearray(), False
        if setup["gateway"]:
            Relay(self._reactor, *setup["gateway"])

    def serve(self, engine: socket.socket) -> None:
        self._reactor.on_readable(self._listener.fileno(), lambda: self._attach(self._listener.accept()[0]))
        self._attach(engine)
        self._reactor.run()

    def _attach(self, engine: socket.socket) -> None:
        self._detach()
        self._reactor.cancel(_end)
        self._engine = engine
        engine.setblocking(False)
        self._reactor.on_readable(engine.fileno(), partial(self._receive, engine, Frames(REQUESTS)))
        self._send(self._hello)

    def _detach(self) -> None:
        if self._engine:
            self._reactor.forget(self._engine.fileno())
            self._engine.close()
            self._engine = None
            self._unsent.clear()
            self._calls.engine_gone()
            self._reactor.after(self._linger, _end)

    def _receive(self, engine: socket.socket, frames: Frames) -> None:
        try:
            data = engine.recv(1 << 16)
            if not data:
                return self._detach()
            for (kind, *fields), body in frames.feed(data):
                getattr(self._calls, kind)(body, *fields)
        except BlockingIOError:
            pass
        except (ConnectionError, ValueError):
            self._detach()
        return None

    def _send(self, frame: bytes) -> None:
        if self._engine and frame:
            self._unsent += frame
            self._flush()

    def _flush(self) -> None:
        assert self._engine
        try:
            del self._unsent[: self._engine.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # the calls that this engine sent before it died are still read and run
        if self._unsent or self._backed_up:
            self._backed_up = bool(self._unsent)
            self._reactor.on_writable(self._engine.fileno(), self._flush if self._unsent else None)


def _end() -> None:
    os._exit(0)  # the kernel kills every process of a namespace whose first has gone
