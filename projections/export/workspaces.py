"""Snapshots as folders that are safe to enter: no link leads out, and git finds nothing to run."""

import errno
import functools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from events.errors import BadInput
from events.log.blobs import Blobs
from events.log.reader import Source
from events.training import BlobsPruned
from events.workspace import File
from projections.snapshot import checked_blob, snapshot_files

_HOME = "/home/agent"
_GIT_OBEYS = re.compile(r"(?<![^/])(config|config\.worktree|commondir|hooks)(?![^/])", re.IGNORECASE)
_UNSAFE = re.compile(r"\0|(^|/)\.{0,2}(/|$)" + (r"|[\\:]" if os.name == "nt" else ""))
_SAVED = Path(__file__).with_suffix(".sql").read_text("utf-8")


def write_workspaces(source: Source, folder: Path, rollout: str | None) -> str:
    """One rollout's /home/agent is `folder` itself. Otherwise each rollout gets a folder in it."""
    manifests = {row[0]: row[1] for row in source.query(_SAVED, rollout).rows}
    if not manifests:
        raise BadInput("No such workspace is saved yet. A rollout's is saved when it ends.")
    pruned = {digest for event in source.events(BlobsPruned) for digest in event.digests}
    notes: Counter[str] = Counter()
    for name, manifest in manifests.items():
        home = folder if rollout else folder / re.sub(r"^\.", "%2E", quote(name, safe=" "))
        home.mkdir(exist_ok=bool(rollout))
        notes.update(_write(snapshot_files(source.blobs, manifest), source.blobs, pruned, home))
    lines = [f"{len(manifests):,} workspace{'s' * (len(manifests) != 1)}."]
    return "\n".join(lines + [f"{note}: {count:,}." for note, count in notes.items()])


def _write(files: Mapping[str, File], blobs: Blobs, pruned: set[str], home: Path) -> Iterator[str]:
    """Gives a note for each file that is left out or renamed."""
    # Git takes any folder with a HEAD for a repository, and runs what its settings and hooks name.
    repositories = {name[:-4] for name in map(str.lower, files) if f"/{name}".endswith("/head")}
    folders, written = {str(home)}, dict[str, str]()
    # Links come last, and each names a file or folder that is already here.
    for name, file in sorted(files.items(), key=lambda item: item[1].kind == "link"):
        path = f"{home}/{_disarmed(name, repositories)}"
        linked = written.get(_target(file)) if file.kind == "link" else None
        if not file.stored:
            yield "Files left out, since the snapshot has only their hash"
        elif file.digest in pruned and not blobs.path(file.digest).exists():
            yield "Files left out, since training pruned them"
        elif file.kind == "link" and not linked:
            yield "Links left out, since they name no file or folder of the workspace"
        elif _UNSAFE.search(name) or not _create(path, file, linked, blobs, folders):
            yield "Names left out, since no file here can have them"
        else:
            if posixpath.basename(path) != posixpath.basename(name):
                yield "Git settings and hooks renamed to end in .disabled"
            if not linked:
                written[f"{_HOME}/{name}"] = path


def _target(link: File) -> str:
    return posixpath.normpath(posixpath.join(_HOME, posixpath.dirname(link.path), link.target))


def _disarmed(name: str, repositories: set[str]) -> str:
    return _GIT_OBEYS.sub(
        lambda found: found[0] + ".disabled" * (name[: found.start()].lower() in repositories), name
    )


def _create(path: str, file: File, linked: str | None, blobs: Blobs, folders: set[str]) -> bool:
    """False where a name is too long or taken. Only `folders`, which were made here, are ever entered."""
    missing, folder = [], path if file.kind == "folder" else posixpath.dirname(path)
    while folder not in folders:
        missing.append(folder)
        folder = posixpath.dirname(folder)
    try:
        for folder in reversed(missing):
            os.mkdir(folder)
            folders.add(folder)
        if linked:
            os.symlink(os.path.relpath(linked, posixpath.dirname(path)), path)
        elif file.kind == "file":
            mode = 0o755 if file.executable else 0o644
            with open(path, "xb", opener=functools.partial(os.open, mode=mode)) as out:
                out.write(checked_blob(blobs, file.digest))
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENAMETOOLONG):
            raise
        return False
    return True
