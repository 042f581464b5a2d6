"""The writer's socket, through which other processes append, follow and query."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from events.errors import BadInput, Stopped
from events.log import wire
from events.log.blobs import Blobs
from events.log.store import Store

_decode = msgspec.msgpack.Decoder(wire.Request).decode


class Server:
    """`admit` decides, before anything is read from it, whether a connection is served."""

    def __init__(self, store: Store, blobs: Blobs, admit: Callable[[socket.socket], bool] = bool) -> None:
        self._store = store
        self._blobs = blobs
        self._admit = admit
        self._closed = False
        self._serials: dict[str, int] = {}
        self._committing = threading.Lock()
        self._connections: set[socket.socket] = set()

    @contextlib.contextmanager
    def listening(self, listener: socket.socket) -> Iterator[None]:
        listener.listen(128)
        thread = threading.Thread(target=self._accept, args=(listener,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            with self._committing:  # from here on, nothing that came this way can enter the log
                self._closed = True
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            for connection in list(self._connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):  # the listener was shut down
            while True:
                connection, _ = listener.accept()
                self._connections.add(connection)
                threading.Thread(target=self._converse, args=(connection,), daemon=True).start()

    def _converse(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, msgspec.DecodeError):
            try:
                for answer in (
                    self._answers(_decode(wire.receive(connection))) if self._admit(connection) else ()
                ):
                    wire.send(connection, answer)
            except (BadInput, Stopped) as error:
                wire.send(connection, wire.Answer(error=str(error), bad_input=isinstance(error, BadInput)))
        self._connections.discard(connection)

    def _answers(self, request: wire.Request) -> Iterator[wire.Answer]:
        match request:
            case wire.Commit(sender, serial, entries):
                with self._committing:
                    if self._closed:
                        raise Stopped("The log no longer listens here.")
                    if serial > self._serials.get(sender, 0):
                        self._store.commit(entries)
                        self._serials[sender] = serial
            case wire.Query(sql, parameters):
                for page in self._store.pages(sql, parameters):
                    # JSON has no limit on integers, which a sum in DuckDB can pass.
                    yield wire.Answer(msgspec.json.encode(page), more=True)
            case wire.Wait(after, types, seconds):
                yield wire.Answer(self._store.wait(after, types, seconds), more=True)
            case wire.PutBlob(data):
                yield wire.Answer(self._blobs.put(data), more=True)
            case wire.GetBlob(digest, whole) if self._blobs.has(digest):
                yield wire.Answer(self._blobs.get(digest) if whole else b"", more=True)
        yield wire.Answer()


@contextlib.contextmanager
def serve(folder: Path, store: Store, blobs: Blobs) -> Iterator[None]:
    path = folder / wire.SOCKET
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with wire.address(folder) as address:
            listener.bind(address)
        os.chmod(path, 0o600)
        try:
            with Server(store, blobs).listening(listener):
                yield
        finally:
            path.unlink(missing_ok=True)
