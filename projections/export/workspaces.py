"""Snapshots as folders that are safe to enter: no link leads out, and git finds nothing to run."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from events.errors import BadInput
from events.log.blobs import Blobs
from events.log.reader import Source
from events.training import BlobsPruned
from events.workspace import File
from projections.snapshot import checked_blob, snapshot_files

_HOME = "/home/agent"
_GIT_OBEYS = ("config", "config.worktree", "commondir", "hooks")
_UNSAFE = re.compile(r"\0|(^|/)\.{0,2}(/|$)" + (r"|[\\:]" if os.name == "nt" else ""))
_SAVED = (
    "SELECT rollout_id, brief ->> 'manifest' FROM events JOIN attempts USING (rollout_id, attempt) "
    "WHERE type = 'workspace_saved' AND coalesce(rollout_id = ?, purpose <> 'derived') ORDER BY events.seq"
)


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
        notes += _write(snapshot_files(source.blobs, manifest), source.blobs, pruned, home)
    lines = [f"{len(manifests):,} workspace{'s' * (len(manifests) != 1)}."]
    return "\n".join(lines + [f"{note}: {count:,}." for note, count in notes.items()])


def _write(files: Mapping[str, File], blobs: Blobs, pruned: set[str], home: Path) -> Counter[str]:
    notes: Counter[str] = Counter()
    # Git takes any folder with a HEAD for a repository, and runs what its settings and hooks name.
    repositories = {path.parent for path in map(PurePosixPath, map(str.lower, files)) if path.name == "head"}
    written: dict[str, Path] = {}
    # Links come last, and each names a file or folder that is already here.
    for name, file in sorted(files.items(), key=lambda item: item[1].kind == "link"):
        target = posixpath.normpath(posixpath.join(_HOME, posixpath.dirname(name), file.target))
        linked = written.get(posixpath.relpath(target, _HOME))
        path = home / _disarmed(PurePosixPath(name), repositories)
        if not file.stored:
            notes["Files left out, since the snapshot has only their hash"] += 1
        elif file.digest in pruned and not blobs.path(file.digest).exists():
            notes["Files left out, since training pruned them"] += 1
        elif file.kind == "link" and not linked:
            notes["Links left out, since they name no file or folder of the workspace"] += 1
        elif _UNSAFE.search(name) or not _is_free(path, home):
            notes["Names left out, since no file here can have them"] += 1
        else:
            if path.name != posixpath.basename(name):
                notes["Git settings and hooks renamed to end in .disabled"] += 1
            if file.kind == "link" and linked:
                path.symlink_to(os.path.relpath(linked, path.parent))
                continue
            if file.kind == "folder":
                path.mkdir()
            else:
                path.touch(0o755 if file.executable else 0o644, exist_ok=False)
                path.write_bytes(checked_blob(blobs, file.digest))
            written[name] = path
    return notes


def _disarmed(path: PurePosixPath, repositories: set[PurePosixPath]) -> str:
    parts = []
    for at, part in enumerate(path.parts):
        obeyed = (
            part.lower() in _GIT_OBEYS and PurePosixPath("/".join(path.parts[:at]).lower()) in repositories
        )
        parts.append(f"{part}.disabled" if obeyed else part)
    return "/".join(parts)


def _is_free(path: Path, home: Path) -> bool:
    """Makes the folders above `path`, unless a link or a file is in their way."""
    for part in path.relative_to(home).parts:
        if len(os.fsencode(part)) > 255 or home.is_symlink() or home.is_file():
            return False
        home.mkdir(exist_ok=True)
        home /= part
    return not os.path.lexists(path)
