"""Large things, stored once under their SHA-256."""

import hashlib
import io
import os
import re
import tempfile
from pathlib import Path
from typing import BinaryIO

from events.errors import BadInput

_DIGEST = re.compile("[0-9a-f]{64}")


class Blobs:
    """The `blobs/` folder of a log. Every method blocks, and a blob is durable once it is named."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, digest: str) -> Path:
        if not _DIGEST.fullmatch(digest):
            raise BadInput(f"{digest!r} is not the name of a blob.")
        return self.folder / digest[:2] / digest

    def has(self, digest: str) -> bool:
        """Asking makes a blob young again, so that it is not pruned before an event has named it."""
        try:
            os.utime(self.path(digest))
        except FileNotFoundError:
            return False
        return True

    def get(self, digest: str) -> bytes:
        return self.path(digest).read_bytes()

    def put(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        return digest if self.has(digest) else self.put_stream(io.BytesIO(data))

    def put_file(self, path: Path) -> str:
        with path.open("rb") as file:
            return self.put_stream(file)

    def put_stream(self, source: BinaryIO) -> str:
        self.folder.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=self.folder, prefix=".partial-")
        try:
            hashed = hashlib.sha256()
            with open(descriptor, "wb") as copy:
                while chunk := source.read(1 << 20):
                    hashed.update(chunk)
                    copy.write(chunk)
                target = self.path(hashed.hexdigest())
                if not self.has(target.name):
                    copy.flush()
                    os.fchmod(descriptor, 0o644)
                    os.fsync(descriptor)
                    target.parent.mkdir(exist_ok=True)
                    os.replace(partial, target)
                    _sync(target.parent)
            return target.name
        finally:
            Path(partial).unlink(missing_ok=True)

    def is_sound(self, digest: str) -> bool:
        """Whether the blob is here and still has the content that named it."""
        try:
            with self.path(digest).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == digest
        except (FileNotFoundError, BadInput):
            return False


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
