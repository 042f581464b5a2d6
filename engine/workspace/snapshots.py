"""A workspace kept as a list of files and their blobs."""

import collections
import contextlib
import hashlib
import heapq
import itertools
import os
import stat
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from engine.sandbox.guest import tree
from engine.sandbox.seam import HOME, WorkspaceLost
from engine.workspace.home import is_reachable
from events.log.blobs import Blobs
from events.settings import SandboxSettings, size_in_bytes
from events.workspace import File

MOST_ENTRIES = 100_000
_LONGEST_PATH, DEEPEST = 1024, 100
_WRITERS = 16
_FIRST = ("task/plot.png", "task/writeup.md")


def snapshot(home: Path, blobs: Blobs, settings: SandboxSettings) -> list[File]:
    """List the workspace and store its files: the plot and write-up, then the task's, smallest first."""
    if not home.is_dir():
        raise WorkspaceLost(f"{home} is gone.")
    found = _listing(str(home))
    first = {*_FIRST, *(_linked_from(home, name) for name in _FIRST)}
    found |= {name: os.lstat(home / name) for name in first if name and is_reachable(home, name)}
    largest, room = size_in_bytes(settings.snapshot_file), size_in_bytes(settings.snapshot_total)
    to_hash = size_in_bytes(settings.disk)
    files, sources = [], {}
    for name in sorted(found, key=lambda n: (n not in first, not n.startswith("task/"), found[n].st_size, n)):
        status, path, size = found[name], f"{home}/{name}", found[name].st_size
        if stat.S_ISDIR(status.st_mode):
            files.append(File(_printable(name), "folder"))
        elif stat.S_ISLNK(status.st_mode):
            files.append(File(_printable(name), "link", target=_printable(os.readlink(path))))
        elif stat.S_ISREG(status.st_mode):
            if not status.st_mode & stat.S_IRUSR:
                os.chmod(path, stat.S_IMODE(status.st_mode) | stat.S_IRUSR)
            stored, digest = size <= min(largest, room), ""
            # A sparse giant costs the agent nothing and would take hours to hash.
            if stored or size <= min(to_hash, max(largest, 100 * 512 * status.st_blocks)):
                digest, to_hash = _digest(path, size), to_hash - size
            if stored:
                room -= size
                sources[digest] = path
            files.append(File(_printable(name), "file", size, bool(status.st_mode & 0o100), digest, stored))
    _store(sources, blobs)
    return sorted(files, key=lambda file: file.path)


def _store(sources: Mapping[str, str], blobs: Blobs) -> None:
    """Each new blob waits for the disk, so many wait side by side. `sources` are paths by digest."""

    def put(digest: str) -> None:
        if not blobs.has(digest):
            blobs.put_file(Path(sources[digest]))

    if len(sources) <= _WRITERS:
        list(map(put, sources))
    else:
        with ThreadPoolExecutor(_WRITERS) as writers:
            list(writers.map(put, sources))


def _listing(home: str) -> dict[str, os.stat_result]:
    """Past the cap the fullest folders give way, so a data set or an environment cannot push out the code."""
    with contextlib.closing(_entries(home)) as entries:
        found = dict(itertools.islice(entries, MOST_ENTRIES + 1))
    if len(found) <= MOST_ENTRIES:
        return found
    fullness = collections.Counter(folder for name, _ in _entries(home) for folder in _folders_above(name))

    def rank(entry: tuple[str, os.stat_result]) -> tuple[bool, list[int]]:
        return entry[0].partition("/")[0] != "task", [fullness[each] for each in _folders_above(entry[0])]

    return dict(heapq.nsmallest(MOST_ENTRIES, _entries(home), key=rank))


def _folders_above(name: str) -> Iterator[str]:
    return itertools.accumulate(name.split("/")[:-1], "{}/{}".format)


def _entries(home: str) -> Generator[tuple[str, os.stat_result], None, None]:
    with contextlib.suppress(PermissionError):
        os.chmod(home, stat.S_IMODE(os.stat(home).st_mode) | stat.S_IRWXU)
    for entry in tree.walk(home):
        if len(entry.folders) <= DEEPEST:
            name = "/".join([*entry.folders, entry.name])
            if len(os.fsencode(name)) <= _LONGEST_PATH:
                yield name, entry.status


def _linked_from(home: Path, name: str) -> str:
    if not (is_reachable(home, name) and os.path.islink(home / name)):
        return ""
    return _target_of(name, os.readlink(home / name))


def stored_digest(files: Sequence[File], name: str) -> str | None:
    """The blob of the file at `name`, which may be a link to another file of the snapshot."""
    found = {file.path: file for file in files}
    file = found.get(name)
    for _ in range(8):
        if file and file.kind == "link":
            file = found.get(_target_of(file.path, file.target))
    return file.digest if file and file.kind == "file" and file.stored else None


def _target_of(link: str, target: str) -> str:
    return os.path.normpath(os.path.join(HOME, os.path.dirname(link), target)).removeprefix(f"{HOME}/")


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _digest(path: str, size: int) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
        hashed = hashlib.sha256()
        while chunk := file.read(min(size + 1, 1 << 18)):
            hashed.update(chunk)
        return hashed.hexdigest()
