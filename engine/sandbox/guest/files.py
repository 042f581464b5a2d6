"""The tools that read: `read_file`, `list_dir`, `grep_files` and `view_image`."""

import contextlib
import fnmatch
import io
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator

from .arguments import WORKDIR, Arguments
from .output import LONGEST_RESULT, Refusal

SMALL_FILE = 1 << 20
_LARGEST_IMAGE = 64 << 20
_LONGEST_LINE = 2000


def open_regular(path: str) -> io.BufferedReader:
    """Opening a pipe or a device could wait for ever, and reading one might never end."""
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise Refusal(f"{path} is a folder. Use list_dir.")
    if not stat.S_ISREG(mode):
        raise Refusal(f"{path} is a pipe, socket or device, not a regular file. Use shell, with a timeout.")
    return io.BufferedReader(io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK)))


def read_whole(path: str, most: int) -> bytes:
    with open_regular(path) as file:
        data = file.read(min(os.fstat(file.fileno()).st_size, most) + 1) or b""
    if len(data) > most:
        raise Refusal(f"{path} is larger than the {most >> 20} MiB that this tool takes. Use shell.")
    return data


def read_file(arguments: Arguments, most_bytes: int | None = None) -> str:
    path = arguments.path("file_path")
    offset, limit = arguments.count("offset", 1), arguments.count("limit", 2000)
    with open_regular(path) as file:
        if b"\0" in file.peek(1):
            raise Refusal(f"{path} is not text. Read it with a program, through shell.")
        source = io.BytesIO(file.read(most_bytes) or b"") if most_bytes else file
        lines = itertools.islice(enumerate(_lines(source), 1), offset - 1, None)
        shown = (f"L{number}: {_text(line)}" for number, line in lines)
        return _page(shown, offset, limit) or _nothing_at(offset, f"{path} is empty.")


def _lines(file: io.BufferedIOBase) -> Iterator[bytes]:
    while line := file.readline(4 * _LONGEST_LINE + 4):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(1 << 16)
        yield line


def _text(line: bytes) -> str:
    text = line.decode(errors="replace").rstrip("\r\n").replace("\0", "\ufffd")
    return text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]} [... the line goes on]"


def _page(lines: Iterable[str], offset: int, limit: int) -> str:
    page: list[str] = []
    room = LONGEST_RESULT - 100
    for line in lines:
        room -= len(line) + 1
        if len(page) == limit or room < 0:
            page.append(f"[There is more: go on with offset {offset + len(page)}.]")
            break
        page.append(line)
    return "\n".join(page)


def _nothing_at(offset: int, empty: str) -> str:
    if offset > 1:
        raise Refusal(f"`offset` {offset} is past the end.")
    return empty


def list_dir(arguments: Arguments) -> str:
    path = arguments.path("dir_path", WORKDIR)
    offset, limit = arguments.count("offset", 1), arguments.count("limit", 200)
    entries = _entries(path, "", min(arguments.count("depth", 2), 100))
    page = _page(itertools.islice(entries, offset - 1, None), offset, limit)
    return page or _nothing_at(offset, f"{path} is empty.")


def _entries(folder: str, prefix: str, depth: int) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        is_folder = entry.is_dir(follow_symlinks=False)
        yield prefix + entry.name + ("/" if is_folder else "@" if entry.is_symlink() else "")
        if is_folder and depth > 1 and entry.name != ".git":
            with contextlib.suppress(OSError):
                yield from _entries(entry.path, f"{prefix}{entry.name}/", depth - 1)


def grep_files(arguments: Arguments) -> str:
    """The files that hold a match, newest first, as the Codex CLI's tool gives them."""
    try:
        pattern = re.compile(arguments.text("pattern"))
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        raise Refusal(f"`pattern` is not a valid regular expression: {error}.") from None
    top, limit = os.path.normpath(arguments.path("path", WORKDIR)), arguments.count("limit", 100)
    globs = _expand(arguments.text("include", "") or "*")
    found = []
    if not os.path.isdir(top):
        open_regular(top).close()
    for path in _files_under(top) if os.path.isdir(top) else [top]:
        if any(fnmatch.fnmatchcase(path, glob) for glob in globs):
            with contextlib.suppress(OSError, Refusal), open_regular(path) as file:
                lines = iter(lambda: file.readline(SMALL_FILE), b"")
                texts = (line.decode(errors="replace").rstrip("\r\n") for line in lines)
                if b"\0" not in file.peek(1) and any(map(pattern.search, texts)):
                    found.append((-os.fstat(file.fileno()).st_mtime, path))
    paths = [path for _, path in sorted(found)]
    more = [f"[{len(paths) - limit} more files match.]"] if len(paths) > limit else []
    return "\n".join(paths[:limit] + more) or "No matches found."


def _expand(glob: str) -> list[str]:
    """`**/*.{py,md}` as patterns for whole paths."""
    if braces := re.fullmatch(r"(.*?)\{([^{}]*)\}(.*)", glob):
        return [each for choice in braces[2].split(",") for each in _expand(braces[1] + choice + braces[3])]
    glob = glob.removeprefix("./").removeprefix("**/").replace("**/", "*")
    return [glob if glob.startswith("/") else f"*/{glob}"]


def _files_under(top: str) -> Iterator[str]:
    folders = [top]
    while folders:
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(folders.pop())):
                if entry.is_file(follow_symlinks=False):
                    yield entry.path
                elif entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                    folders.append(entry.path)


def view_image(arguments: Arguments) -> tuple[str, bytes]:
    path = arguments.path("path")
    if image := read_whole(path, _LARGEST_IMAGE):
        return f"The image {path}:", image
    raise Refusal(f"{path} is empty.")
