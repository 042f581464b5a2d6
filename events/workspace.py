"""What a snapshot of a workspace holds. Its manifest is a blob: a JSON list of `File`."""

from typing import Literal

import msgspec


class File(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str  # relative to /home/agent
    kind: Literal["file", "folder", "link"] = "file"
    size: int = 0
    executable: bool = False
    digest: str = ""
    stored: bool = True  # False past the size cap: the file is listed, and no blob holds it
    target: str = ""  # of a link, as written


def read_manifest(data: bytes) -> list[File]:
    return msgspec.json.decode(data, type=list[File])
