"""The log as another process sees it, through the writer's socket."""

import itertools
import socket
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from events.errors import BadInput, Stopped
from events.log import wire
from events.log.chain import Entry
from events.log.store import QUERY_SECONDS, Table


class WriterGone(Stopped):
    """No writer answers."""


def connect(folder: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with wire.address(folder) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


class Client:
    """A `Store` that makes one connection for each request. `commit` is called from one thread."""

    def __init__(self, connect: Callable[[], socket.socket]) -> None:
        self._connect = connect
        self._sender = uuid.uuid4().hex
        self._serials = itertools.count(1)

    def commit(self, entries: Sequence[Entry]) -> None:
        request = wire.Commit(self._sender, next(self._serials), list(entries))
        try:
            list(self.ask(request))
        except WriterGone:
            list(self.ask(request))  # perhaps only the answer was lost; the serial makes this safe

    def pages(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Table]:
        for page in self.ask(wire.Query(sql, list(parameters))):
            yield Table(*msgspec.json.decode(page))

    def wait(self, after: int, types: Sequence[str], seconds: float) -> bool:
        (arrived,) = self.ask(wire.Wait(after, list(types), seconds))
        return bool(arrived)

    def ask(self, request: wire.Request) -> Iterator[Any]:
        try:
            with self._connect() as connection:
                connection.settimeout(2 * QUERY_SECONDS)
                wire.send(connection, request)
                while (answer := msgspec.msgpack.decode(wire.receive(connection), type=wire.Answer)).more:
                    yield answer.value
        except OSError as error:
            raise WriterGone(f"The log's writer does not answer ({error}).") from None
        if answer.error is not None:
            raise (BadInput if answer.bad_input else Stopped)(answer.error)
