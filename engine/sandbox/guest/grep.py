"""`grep_files`: the files that hold a match, newest first, as the Codex CLI's tool gives them."""

import contextlib
import fnmatch
import itertools
import os
import re
import warnings
from collections.abc import Iterator

from .arguments import WORKDIR, Arguments
from .files import SMALL_FILE, as_text, open_regular, regular_size
from .output import Refusal

_MOST_BRACES = 5
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "_0-9A-Za-z",
    "xdigit": "0-9A-Fa-f",
}
_CLASS = r"\[:(\^?\w+):\]"


def grep_files(arguments: Arguments) -> str:
    pattern = _compiled(arguments.text("pattern"))
    top, limit = os.path.normpath(arguments.path("path", WORKDIR)), arguments.count("limit", 100)
    globs = _expand(arguments.text("include", "") or "*")
    found = []
    for path in _files_under(top):
        if any(fnmatch.fnmatchcase(path, glob) for glob in globs):
            with contextlib.suppress(OSError), open_regular(path) as file:
                blocks = iter(lambda: file.read(1 << 16) + file.readline(SMALL_FILE), b"")
                lines = itertools.chain.from_iterable(as_text(block).split("\n") for block in blocks)
                if b"\0" not in file.peek(1) and any(map(pattern.search, lines)):
                    found.append((-os.fstat(file.fileno()).st_mtime, path))
    paths = [path for _, path in sorted(found)]
    more = [f"[{len(paths) - limit} more files match.]"] if len(paths) > limit else []
    return "\n".join(paths[:limit] + more) or "No matches found."


def _compiled(pattern: str) -> re.Pattern[str]:
    """Models write `[[:digit:]]` as for grep, which Python would take for something else."""

    def ranges(found: re.Match[str]) -> str:
        if found[1] and found[1] not in _POSIX_CLASSES:
            raise Refusal(f"`pattern` has the class {found[0]}. The classes are {', '.join(_POSIX_CLASSES)}.")
        return _POSIX_CLASSES[found[1]] if found[1] else found[0]

    def spelled_out(found: re.Match[str]) -> str:
        return found[0][0] + re.sub(rf"\\.|{_CLASS}", ranges, found[0][1:])

    escape_or_set = rf"\\.|\[\^?\]?(?:\\.|{_CLASS}|[^]\\])*\]?"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # or a hint about a later Python would be part of the result
            return re.compile(re.sub(escape_or_set, spelled_out, pattern))
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        raise Refusal(f"`pattern` is not a valid regular expression in Python: {error}.") from None


def _expand(glob: str) -> list[str]:
    """`**/*.{py,md}` as patterns for whole paths."""
    if glob.count("{") > _MOST_BRACES:
        raise Refusal(f"`include` takes at most {_MOST_BRACES} pairs of braces.")
    if braces := re.fullmatch(r"(.*?)\{([^{}]*)\}(.*)", glob):
        return [each for choice in braces[2].split(",") for each in _expand(braces[1] + choice + braces[3])]
    glob = glob.removeprefix("./").removeprefix("**/").replace("**/", "*")
    return [glob if glob.startswith("/") else f"*/{glob}"]


def _files_under(top: str) -> Iterator[str]:
    if not os.path.isdir(top):
        regular_size(top)
        yield top
        return
    folders = [top]
    while folders:
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(folders.pop())):
                if entry.is_file(follow_symlinks=False):
                    yield entry.path
                elif entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                    folders.append(entry.path)
