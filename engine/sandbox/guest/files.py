"""The tools that read: `read_file`, `list_dir` and `view_image`."""

import contextlib
import io
import itertools
import os
import stat
from collections.abc import Iterable, Iterator

from .arguments import WORKDIR, Arguments
from .output import LONGEST_RESULT, Refusal

SMALL_FILE = 1 << 20
_LARGEST_IMAGE = 64 << 20
_LONGEST_LINE, _CUT = 2000, " [... the line goes on]"
_MOST_LINES = LONGEST_RESULT // 2  # more cannot fit in a result


def regular_size(path: str) -> int:
    """Opening a pipe or a device could wait for ever, and reading one might never end."""
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        return status.st_size
    if stat.S_ISDIR(status.st_mode):
        raise Refusal(f"{path} is a folder. Use list_dir.")
    raise Refusal(f"{path} is a pipe, socket or device, not a regular file. Use shell, with a timeout.")


def open_regular(path: str) -> io.BufferedReader:
    return io.BufferedReader(io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK)))


def _read(path: str, size: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(descriptor, size or SMALL_FILE)  # the files in /proc claim to be empty
    finally:
        os.close(descriptor)


def read_whole(path: str, most: int) -> bytes:
    if (size := regular_size(path)) > most:
        raise Refusal(f"{path} is larger than the {most >> 20} MiB that this tool takes. Use shell.")
    return _read(path, size)


def read_file(path: str, size: int, offset: int, limit: int) -> str:
    start = _read(path, min(size, SMALL_FILE))
    if start.find(0, 0, 8192) >= 0:
        raise Refusal(f"{path} is not text. Read it with a program, through shell.")
    lines: Iterable[str]
    if size > SMALL_FILE:
        lines = _lines(path, offset - 1)
    else:
        lines = as_text(start).split("\n")[offset - 1 : offset + limit] if start else []
    shown = [
        f"L{number}: {line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + _CUT}"
        for number, line in zip(range(offset, offset + min(limit, _MOST_LINES) + 1), lines, strict=False)
    ]
    return _page(shown, offset, limit) or _nothing_at(offset, f"{path} is empty.")


def _lines(path: str, skip: int) -> Iterator[str]:
    with open_regular(path) as file:
        while (block := file.read(SMALL_FILE)) and (count := block.count(b"\n")) < skip:
            skip -= count
        file.seek(-len(block.split(b"\n", skip)[-1]), os.SEEK_CUR)
        while line := file.readline(4 * _LONGEST_LINE + 4):
            rest = line
            while rest and not rest.endswith(b"\n"):
                rest = file.readline(1 << 16)
            yield as_text(line)


def as_text(data: bytes) -> str:
    return (
        data.decode(errors="replace")
        .removeprefix("\ufeff")
        .replace("\r\n", "\n")
        .removesuffix("\n")
        .replace("\0", "\ufffd")
    )


def _page(lines: list[str], offset: int, limit: int) -> str:
    """As many of `lines` as `limit` and a result's length allow, and where to go on if that is not all."""
    page = "\n".join(lines[:limit])
    if len(page) > LONGEST_RESULT - 100:
        page = page[: page.rindex("\n", 0, LONGEST_RESULT - 100)]
        limit = page.count("\n") + 1
    return page if len(lines) <= limit else f"{page}\n[There is more: go on with offset {offset + limit}.]"


def _nothing_at(offset: int, empty: str) -> str:
    if offset > 1:
        raise Refusal(f"`offset` {offset} is past the end.")
    return empty


def list_dir(arguments: Arguments) -> str:
    path = arguments.path("dir_path", WORKDIR)
    offset, limit = arguments.count("offset", 1), arguments.count("limit", 200)
    entries = _entries(path, "", min(arguments.count("depth", 2), 100))
    page = _page(list(itertools.islice(entries, offset - 1, offset + min(limit, _MOST_LINES))), offset, limit)
    return page or _nothing_at(offset, f"{path} is empty.")


def _entries(folder: str, prefix: str, depth: int) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        is_folder = entry.is_dir(follow_symlinks=False)
        yield (prefix + entry.name).replace("\n", "\\n") + (
            "/" if is_folder else "@" if entry.is_symlink() else ""
        )
        if is_folder and depth > 1 and entry.name != ".git":
            with contextlib.suppress(OSError):
                yield from _entries(entry.path, f"{prefix}{entry.name}/", depth - 1)


def view_image(arguments: Arguments) -> tuple[str, bytes]:
    path = arguments.path("path")
    if image := read_whole(path, _LARGEST_IMAGE):
        return f"The image {path}:", image
    raise Refusal(f"{path} is empty.")
