"""How the engine tells the trainer which writer of the log it belongs to."""

from pathlib import Path

from events.log.wire import SOCKET

VARIABLE = "REPLICA_WRITER"
REFUSED = 2  # the exit status of a trainer that would end the same way if started again


def writer_identity(folder: Path) -> str:
    """Each writer makes its socket anew."""
    status = (folder / SOCKET).stat()
    return f"{status.st_ino}:{status.st_mtime_ns}"
