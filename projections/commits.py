"""The git history in a snapshot. No git process runs, and no git setting or hook is read."""

import difflib
import functools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from events.log.blobs import Blobs
from events.workspace import File
from projections.git_objects import Objects, Unreadable
from projections.snapshot import checked_blob

MOST_COMMITS, MOST_CHANGES = 500, 200
_GIT = "task/.git/"
_SHA = re.compile("[0-9a-f]{40}")
_ENTRY = re.compile(rb"([0-7]{5,6}) ([^\0]+)\0(.{20})", re.DOTALL)
_FOLDER, _SUBMODULE = b"40000", b"160000"


class Commit(NamedTuple):
    sha: str
    tree: str
    parents: tuple[str, ...]
    time: int  # seconds since 1970, by the agent's word
    message: str


class Change(NamedTuple):
    path: str
    before: str | None  # git blobs
    after: str | None


class Repository:
    """The one in the task's folder. Methods raise `Unreadable`; each instance has one budget of work."""

    def __init__(self, files: Mapping[str, File], blobs: Blobs) -> None:
        self._digests = {
            path.removeprefix(_GIT): file.digest
            for path, file in files.items()
            if path.startswith(_GIT) and file.kind == "file" and file.stored
        }
        self._blobs, self._read = blobs, functools.cache(self._file)
        self.objects = Objects(self._digests, self._read)

    def history(self) -> Iterator[Commit]:
        """From HEAD back, each commit before its parents where their times allow."""
        seen = set(filter(None, [self._head()]))
        waiting = [self.commit(sha) for sha in seen]
        for _ in range(MOST_COMMITS):
            if not waiting:
                return
            waiting.remove(commit := max(waiting, key=lambda commit: commit.time))
            yield commit
            waiting += [self.commit(sha) for sha in commit.parents if sha not in seen]
            seen.update(commit.parents)
        if waiting:
            raise Unreadable(f"only the newest {MOST_COMMITS} commits are listed")

    def commit(self, sha: str) -> Commit:
        header, _, message = self.objects.get(sha, "commit").decode(errors="replace").partition("\n\n")
        header = header[:4096]
        if not (tree := re.match(f"tree ({_SHA.pattern})", header)):
            raise Unreadable(f"commit {sha[:10]} is damaged")
        parents = re.findall(f"^parent ({_SHA.pattern})$", header, re.MULTILINE)[:8]
        time = re.search(r"^committer .* ([0-9]{1,10}) \S+$", header, re.MULTILINE)
        return Commit(sha, tree[1], tuple(parents), int(time[1]) if time else 0, message[:4000].strip())

    def changes(self, commit: Commit) -> Iterator[Change]:
        """Against its first parent."""
        before = self.commit(commit.parents[0]).tree if commit.parents else None
        for count, change in enumerate(self._changes("", before, commit.tree)):
            if count == MOST_CHANGES:
                raise Unreadable(f"only the first {MOST_CHANGES} files are listed")
            yield change

    def content(self, sha: str | None) -> bytes:
        return self.objects.get(sha, "blob") if sha else b""

    def diff(self, change: Change) -> list[str] | None:
        """The lines of a unified diff, or None for bytes that are no text."""
        contents = self.content(change.before), self.content(change.after)
        if any(b"\0" in content for content in contents):
            return None
        if max(map(len, contents)) > 200_000:
            raise Unreadable("it is too large to show")
        old, new = (content.decode(errors="replace").splitlines() for content in contents)
        self.objects.spend(max(len(old) * len(new) * 2, (len(old) + len(new)) * 1000))
        return list(difflib.unified_diff(old, new, lineterm=""))[2:]

    def _file(self, name: str) -> bytes:
        if not self._blobs.path(self._digests[name]).exists():
            raise Unreadable(f"the run no longer has .git/{name}")
        return checked_blob(self._blobs, self._digests[name])

    def _text(self, name: str) -> str:
        return self._read(name)[: 1 << 20].decode(errors="replace").strip() if name in self._digests else ""

    def _head(self) -> str | None:
        head = self._text("HEAD")
        if (ref := head.removeprefix("ref: ")) != head:
            packed = (line[:40] for line in self._text("packed-refs").split("\n") if line[41:] == ref)
            head = self._text(ref) or next(packed, "")
        return head if _SHA.fullmatch(head) else None

    def _tree(self, sha: str | None) -> dict[tuple[str, bool], str]:
        """Each entry's object, by its name and whether it is a folder."""
        data, entries, at = self.objects.get(sha, "tree") if sha else b"", {}, 0
        while entry := _ENTRY.match(data, at):
            self.objects.spend(512)
            if entry[1] != _SUBMODULE:
                entries[entry[2][:255].decode(errors="replace"), entry[1] == _FOLDER] = entry[3].hex()
            at = entry.end()
        return entries

    def _changes(self, folder: str, before: str | None, after: str | None) -> Iterator[Change]:
        if folder.count("/") > 50:
            raise Unreadable("its folders are nested too deeply")
        old, new = self._tree(before), self._tree(after)
        for key in sorted(key for key in old | new if old.get(key) != new.get(key)):
            name, is_folder = key
            if is_folder:
                yield from self._changes(f"{folder}{name}/", old.get(key), new.get(key))
            else:
                yield Change(folder + name, old.get(key), new.get(key))
