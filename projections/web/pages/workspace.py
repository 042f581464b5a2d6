"""A rollout's files and commits, and the blobs that pages show."""

import posixpath
import re
from collections import Counter
from typing import Any

from events.errors import BadInput
from events.workspace import File
from projections.commits import Change, Commit, Repository
from projections.git_objects import Unreadable
from projections.snapshot import checked_blob, snapshot_files
from projections.web.pages.rollout import Attempt
from projections.web.routes import NotFound, Response, image_type, untrusted_file
from projections.web.watched import Visit

MOST_LISTED, LARGEST_TEXT, LARGEST_DOWNLOAD = 1000, 200_000, 512 << 20


def _snapshot(visit: Visit, rollout_id: str) -> tuple[Attempt, dict[str, File]]:
    attempt = Attempt.outline(visit, rollout_id)
    saved = attempt.workspace
    return attempt, snapshot_files(visit.reader.blobs, saved.manifest) if saved else {}


def files(visit: Visit, rollout_id: str) -> Response:
    """A folder's listing, beside the file in it that the address names."""
    attempt, everything = _snapshot(visit, rollout_id)
    path = visit.query.get("path", "task").strip("/")
    chosen = everything.get(path) if path in everything and everything[path].kind != "folder" else None
    folder = posixpath.dirname(path) if chosen else path
    prefix, inside, sizes = f"{folder}/".lstrip("/"), {}, Counter[str]()
    for name, file in everything.items():
        if name.startswith(prefix):
            child, deeper, _ = name.removeprefix(prefix).partition("/")
            inside[child] = File(prefix + child, "folder") if deeper else file
            sizes[child] += file.size
    shown: dict[str, Any] = {"text": None, "image": False}
    kept = (
        chosen and chosen.kind == "file" and chosen.stored and visit.reader.blobs.path(chosen.digest).exists()
    )
    if chosen and kept:
        data = _blob(visit, chosen.digest)
        shown["image"] = bool(image_type(data))
        if b"\0" not in data[:LARGEST_TEXT] and not data.startswith(b"%PDF"):
            shown["text"] = data[:LARGEST_TEXT].decode("utf-8-sig", errors="replace")
    listing = sorted(inside.items(), key=lambda item: (item[1].kind != "folder", item[0]))
    return visit.page(
        "files.html",
        attempt=attempt,
        folder=folder.split("/") if folder else [],
        listing=listing[:MOST_LISTED],
        unlisted=max(len(listing) - MOST_LISTED, 0),
        sizes=sizes,
        chosen=chosen,
        kept=kept,
        cut=chosen and chosen.size > LARGEST_TEXT,
        **shown,
    )


def commits(visit: Visit, rollout_id: str) -> Response:
    """The history, beside the changes of the commit that the address names, or else the newest."""
    attempt, everything = _snapshot(visit, rollout_id)
    history: list[Commit] = []
    changes, notes = [], []
    try:
        for commit in Repository(everything, visit.reader.blobs).history():
            history.append(commit)  # what came before a fault is still shown
    except Unreadable as error:
        notes.append(f"The history ends early: {error}.")
    wanted = visit.query.get("commit", "")
    if chosen := next((commit for commit in history if commit.sha.startswith(wanted)), None):
        repository = Repository(everything, visit.reader.blobs)
        try:
            for change in repository.changes(chosen):
                changes.append(_shown(repository, change))
        except Unreadable as error:
            notes.append(f"The list of changes ends early: {error}.")
    return visit.page(
        "commits.html", attempt=attempt, history=history, chosen=chosen, changes=changes, notes=notes
    )


def _shown(repository: Repository, change: Change) -> dict[str, Any]:
    shown: dict[str, Any] = {"change": change, "lines": [], "note": "", "image": False}
    try:
        if (lines := repository.diff(change)) is not None:
            return shown | {"lines": lines[:1000], "note": "The rest is not shown." * (len(lines) > 1000)}
        if image_type(repository.content(change.after or change.before)):
            return shown | {"image": True}
        return shown | {"note": "It is not text."}
    except Unreadable as error:
        return shown | {"note": f"Not shown: {error}."}


def committed_file(visit: Visit, rollout_id: str, sha: str) -> Response:
    try:
        return untrusted_file(Repository(_snapshot(visit, rollout_id)[1], visit.reader.blobs).content(sha))
    except Unreadable as error:
        raise NotFound(f"The file cannot be read: {error}.") from None


def blob(visit: Visit, digest: str) -> Response:
    name = re.sub(r"[\x00-\x1f/\\]", "_", visit.query.get("name") or digest)
    file = untrusted_file(_blob(visit, digest), name)
    return Response(file.body, file.content_type, headers={**file.headers, "Cache-Control": "max-age=86400"})


def _blob(visit: Visit, digest: str) -> bytes:
    path = visit.reader.blobs.path(digest)
    if not path.is_file():
        raise NotFound(f"This run has no blob {digest}.")
    if path.stat().st_size > LARGEST_DOWNLOAD:
        raise BadInput("This file is too large for the viewer. Use `replica export`.")
    return checked_blob(visit.reader.blobs, digest)
