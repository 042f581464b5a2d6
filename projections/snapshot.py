"""Reading what a rollout left behind. A run may come from elsewhere, so no blob is taken on trust."""

import hashlib

import msgspec

from events.errors import BadInput, Stopped
from events.log.blobs import Blobs
from events.workspace import File, read_manifest


def checked_blob(blobs: Blobs, digest: str) -> bytes:
    """The content must be the one that named it, so a link put in a blob's place leads nowhere."""
    path = blobs.path(digest)
    if path.is_file() and hashlib.sha256(data := path.read_bytes()).hexdigest() == digest:
        return data
    raise Stopped(f"Blob {digest} is missing or changed. Run `replica audit`, or copy the run again.")


def snapshot_files(blobs: Blobs, manifest: str) -> dict[str, File]:
    """By path, in the order of a listing."""
    try:
        files = read_manifest(checked_blob(blobs, manifest))
    except msgspec.DecodeError:
        raise BadInput(f"Blob {manifest} is not a list of files. Run `replica audit`.") from None
    return {file.path: file for file in sorted(files, key=lambda file: file.path.split("/"))}
