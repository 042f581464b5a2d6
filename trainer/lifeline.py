"""Ties the trainer to one writer of the log: the one that started it."""

import contextlib
import fcntl
import os
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

from events.log.blobs import Blobs
from events.log.client import Client, WriterGone, connect
from events.log.writer import Writer
from projections.trainer_tie import VARIABLE, writer_identity


@contextlib.contextmanager
def join_own_writer(folder: Path) -> Iterator[Writer]:
    """The process ends the moment that writer does, and no request ever reaches a later one."""

    def connect_to_own() -> socket.socket:
        connection = connect(folder)
        if writer_identity(folder) != identity:
            connection.close()
            raise ConnectionError("another has taken its place")
        return connection

    try:
        identity = os.environ.get(VARIABLE) or writer_identity(folder)
        line = connect_to_own()
    except OSError:
        raise WriterGone(f"{folder} has no run going. `replica run` starts the trainer itself.") from None
    threading.Thread(target=_end_with, args=(line,), daemon=True).start()
    with (
        (folder / ".trainer.lock").open("w") as lock,
        contextlib.closing(Writer(Client(connect_to_own), Blobs(folder / "blobs"))) as writer,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)  # a trainer can outlive a launcher that was killed
        yield writer


def _end_with(line: socket.socket) -> None:
    with contextlib.suppress(OSError):
        line.recv(1)
    os._exit(1)
