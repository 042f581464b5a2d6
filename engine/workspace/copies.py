"""A snapshot made into a workspace again, for a judge."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from engine.sandbox.seam import HOME
from engine.workspace.home import create, is_reachable
from engine.workspace.snapshots import DEEPEST
from events.errors import BadInput
from events.log.blobs import Blobs
from events.workspace import File

# What a manifest can cause by naming one path twice, or a file under a file. A full disk is not among them.
_CLASHES = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ENOENT)


def restore(files: Sequence[File], blobs: Blobs, home: Path, original: Path | None = None) -> None:
    """A copy of a snapshot in place of whatever was at `home`. Files with no blob come from `original`."""
    create(home, {})
    safe = [file for file in files if _is_safe(file.path)]
    copies: dict[int, Path] = {}
    # Links come after all folders and files, so nothing is ever written through one.
    for folder in sorted(
        {file.path if file.kind == "folder" else os.path.dirname(file.path) for file in safe}
    ):
        with _skipping_clashes():
            os.makedirs(home / folder, exist_ok=True)
    for file in safe:
        if file.kind == "file" and (source := _source(file, blobs, original)):
            with _skipping_clashes():
                status = source.stat()
                if file.stored or status.st_ino not in copies:
                    _copy(source, home / file.path, 0o755 if file.executable else 0o644)
                    copies[status.st_ino] = home / file.path
                else:  # or a thousand hard links to one large file would fill the disk
                    os.link(copies[status.st_ino], home / file.path)
    links = {f"{HOME}/{file.path}": file.target for file in safe if file.kind == "link"}
    for file in safe:
        folder = os.path.dirname(file.path)
        if (
            file.kind == "link"
            and "\0" not in file.target
            and not _may_reach_judge(f"{HOME}/{file.path}", links)
            and (home / folder).resolve() == home.resolve() / folder
        ):
            with _skipping_clashes():
                os.symlink(file.target, home / file.path)


def _may_reach_judge(link: str, links: Mapping[str, str]) -> bool:
    """Whether a link, followed inside a judge's sandbox, could pass the gold plot off as the agent's file."""
    place, ahead, hops = "/", link.split("/")[::-1], 0
    while ahead:
        part = ahead.pop()
        if part == ".." and not f"{place}/".startswith(("/home/", "//")):
            return True  # the system's own links decide where this leads
        step = os.path.normpath(os.path.join(place, part))
        if step in (f"{HOME}/judge", "/proc", "/dev", "/tmp", "/run", "/var") or hops > 40:
            return True
        if step in links:
            hops += 1
            ahead += links[step].split("/")[::-1]
            step = "/" if links[step].startswith("/") else place
        place = step
    return False


def _is_safe(name: str) -> bool:
    parts = name.split("/")
    return "\0" not in name and len(parts) <= 2 * DEEPEST and not {"", ".", ".."}.intersection(parts)


@contextlib.contextmanager
def _skipping_clashes() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (*_CLASHES, errno.EMLINK):
            raise


def _source(file: File, blobs: Blobs, original: Path | None) -> Path | None:
    with contextlib.suppress(BadInput):
        if file.stored and (blob := blobs.path(file.digest)).exists():
            return blob
    if (
        original
        and is_reachable(original, file.path)
        and stat.S_ISREG(os.lstat(original / file.path).st_mode)
    ):
        return original / file.path
    return None


def _copy(source: Path, target: Path, mode: int) -> None:
    """Holes stay holes."""
    with source.open("rb", buffering=0) as old, target.open("xb", buffering=0) as new:
        os.fchmod(new.fileno(), mode)
        size, position = os.fstat(old.fileno()).st_size, 0
        while position < size:
            try:
                position = old.seek(position, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                break
            end = old.seek(position, os.SEEK_HOLE)
            new.seek(position)
            position += os.sendfile(new.fileno(), old.fileno(), position, end - position)
        new.truncate(size)
