"""A workspace on the engine's side: made, kept as a snapshot, copied for a draw, and removed.

Every function blocks, and none may be called while a sandbox runs on the folder.
"""

import collections
import contextlib
import errno
import hashlib
import heapq
import itertools
import os
import shutil
import stat
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from engine.sandbox.guest import tree
from engine.sandbox.seam import HOME, WorkspaceLost
from events.errors import BadInput
from events.log.blobs import Blobs
from events.settings import SandboxSettings, size_in_bytes
from events.workspace import File

MOST_ENTRIES = 100_000
_LONGEST_PATH, _DEEPEST = 1024, 100
_WRITERS = 16
_FIRST = ("task/plot.png", "task/writeup.md")
# What a manifest can cause by naming one path twice, or a file under a file. A full disk is not among them.
_CLASHES = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ENOENT)


def create(home: Path, files: Mapping[str, bytes | Path]) -> None:
    """A new workspace in place of whatever was at `home`. A name that ends in "/" is a folder."""
    remove(home)
    (home / "task").mkdir(parents=True)
    for name, content in files.items():
        path = f"{home}/{name}"
        if not os.path.isdir(os.path.dirname(path)):
            os.makedirs(os.path.dirname(path))
        if name.endswith("/"):
            continue
        if isinstance(content, bytes):
            with open(path, "wb", buffering=max(len(content), 2)) as file:
                file.write(content)
        else:
            shutil.copyfile(content, path)
        if name.endswith((".sh", ".py")):
            os.chmod(path, 0o755)


def remove(folder: Path) -> None:
    tree.remove(str(folder))


def snapshot(home: Path, blobs: Blobs, settings: SandboxSettings) -> list[File]:
    """List the workspace and store its files: the plot and write-up, then the task's, smallest first."""
    if not home.is_dir():
        raise WorkspaceLost(f"{home} is gone.")
    found = _listing(str(home))
    first = {*_FIRST, *(_linked_from(home, name) for name in _FIRST)}
    found |= {name: os.lstat(home / name) for name in first if name and _is_reachable(home, name)}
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
        if len(entry.folders) <= _DEEPEST:
            name = "/".join([*entry.folders, entry.name])
            if len(os.fsencode(name)) <= _LONGEST_PATH:
                yield name, entry.status


def _is_reachable(home: Path, name: str) -> bool:
    """Whether `name` exists under `home` with no link on the way to it."""
    path = str(home)
    for part in name.split("/"):
        if part in ("", ".", "..") or (path != str(home) and os.path.islink(path)):
            return False
        path = f"{path}/{part}"
    return os.path.lexists(path)


def _linked_from(home: Path, name: str) -> str:
    if not (_is_reachable(home, name) and os.path.islink(home / name)):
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
    return "\0" not in name and len(parts) <= 2 * _DEEPEST and not {"", ".", ".."}.intersection(parts)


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
        and _is_reachable(original, file.path)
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
