"""The log from another machine: the same protocol over TCP, for those who know a secret."""

import contextlib
import functools
import hmac
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from events.log import wire
from events.log.blobs import Blobs
from events.log.client import Client
from events.log.server import Server
from events.log.writer import Writer

_HANDSHAKE_SECONDS = 20
_CACHE_SECONDS = 3600


class Door(NamedTuple):
    host: str
    port: int
    secret: bytes  # never sent through the door itself


@contextlib.contextmanager
def open_door(writer: Writer, host: str) -> Iterator[Door]:
    """Once this context is left, nothing more comes through this door."""
    secret = secrets.token_bytes(32)

    def admit(connection: socket.socket) -> bool:
        connection.settimeout(_HANDSHAKE_SECONDS)
        connection.sendall(challenge := secrets.token_bytes(32))
        return hmac.compare_digest(wire.read(connection, 32), hmac.digest(secret, challenge, "sha256"))

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with Server(writer, writer.blobs, admit).listening(listener):
            yield Door(host, listener.getsockname()[1], secret)


def knock(door: Door) -> socket.socket:
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(socket.create_connection(door[:2], _HANDSHAKE_SECONDS))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(hmac.digest(door.secret, wire.read(connection, 32), "sha256"))
        stack.pop_all()
    return connection


class RemoteBlobs(Blobs):
    """Blobs are stored beside the log. `folder` only caches those that this machine has read lately."""

    def __init__(self, client: Client, folder: Path) -> None:
        super().__init__(folder)
        self._client = client
        self._cache = Blobs(folder)
        self._swept = time.time()

    def has(self, digest: str) -> bool:
        return bool(list(self._client.ask(wire.GetBlob(digest, whole=False))))

    def path(self, digest: str) -> Path:
        if (path := self._cache.path(digest)).exists():
            path.touch()
        else:
            self._sweep()
            for data in self._client.ask(wire.GetBlob(digest, whole=True)):
                self._cache.put(data)
        return path

    def put_stream(self, source: BinaryIO) -> str:
        (digest,) = self._client.ask(wire.PutBlob(source.read()))
        return str(digest)

    def _sweep(self) -> None:
        if (cutoff := time.time() - _CACHE_SECONDS) > self._swept:
            self._swept = time.time()
            for path in self.folder.glob("*/*"):
                if path.stat().st_mtime < cutoff:
                    path.unlink()


@contextlib.contextmanager
def join_remote(door: Door, cache: Path) -> Iterator[Writer]:
    client = Client(functools.partial(knock, door))
    with contextlib.closing(Writer(client, RemoteBlobs(client, cache))) as writer:
        yield writer
