"""A patch's hunks, found in a file's text and applied to it."""

import bisect
import functools
import itertools
from collections.abc import Callable

from .output import Refusal
from .patch_format import Hunk

_BOM = "\ufeff"
_PLAIN = str.maketrans(
    dict.fromkeys("‐‑‒–—―−", "-")
    | dict.fromkeys("‘’‚‛", "'")
    | dict.fromkeys("“”„‟", '"')
    | dict.fromkeys([*map(chr, range(0x2002, 0x200B)), *"\u00a0\u202f\u205f\u3000", _BOM], " ")
)
# From exact to loose: the first that finds the lines is used.
_LIKENESSES: list[Callable[[str], str]] = [
    lambda line: line.removesuffix("\r"),
    str.rstrip,
    str.strip,
    lambda line: line.translate(_PLAIN).strip(),
]


def updated(text: str, hunks: list[Hunk], path: str) -> str:
    """Other lines keep their bytes, and new ones end as the first line does."""
    mark, text = _BOM if text.startswith(_BOM) else "", text.removeprefix(_BOM)
    lines = text.removesuffix("\n").split("\n") if text else []
    ending = "\r" if lines and lines[0].endswith("\r") else ""
    if lines and not text.endswith("\n"):
        lines[-1] = lines[-1].removesuffix("\r") + ending
    find = _finder(lines)
    result: list[str] = []
    appended: list[str] = []
    done = searched = 0
    for hunk in hunks:
        for anchor in hunk.anchors:
            if (found := find([anchor], searched, False)) is None:
                raise Refusal(f"failed to find the context {anchor!r} in {path}.")
            searched = found + 1
        if all(edit[0] == "+" for edit in hunk.lines):
            appended += [edit[1:] + ending for edit in hunk.lines]
            continue
        for edits in _readings(hunk.lines):
            old = [edit[1:] for edit in edits if edit[0] != "+"]
            if old and (start := find(old, searched, hunk.at_end)) is not None:
                break
        else:
            old = [edit[1:] for edit in hunk.lines if edit[0] != "+"]
            raise Refusal("\n".join([f"failed to find these lines in {path}, after any earlier hunk:", *old]))
        result += lines[done:start]
        done = start
        for edit in edits:
            result += [edit[1:] + ending] if edit[0] == "+" else [lines[done]] if edit[0] == " " else []
            done += edit[0] != "+"
        searched = done
    return mark + "".join(f"{line}\n" for line in result + lines[done:] + appended).removeprefix(mark)


def _readings(edits: list[str]) -> list[list[str]]:
    """Blank lines at a hunk's end may be the file's, or the last or all of them may only space the patch."""
    blanks = len(list(itertools.takewhile(" ".__eq__, reversed(edits))))
    return [edits[: len(edits) - dropped] for dropped in sorted({0, min(blanks, 1), blanks})]


class _Likeness:
    """A file's lines as `like` sees them. It is made once, so that many hunks cost little more than one."""

    def __init__(self, lines: list[str], like: Callable[[str], str]) -> None:
        self._like, lines = like, list(map(like, lines))
        self._text, self._present = "\n".join(["", *lines, ""]), set(lines)
        self._breaks = list(itertools.accumulate((len(line) + 1 for line in lines), initial=0))

    def find(self, wanted: list[str], start: int) -> int | None:
        wanted = list(map(self._like, wanted))
        if not self._present.issuperset(wanted):  # or each loose hunk would first pass over the whole file
            return None
        position = self._text.find("\n".join(["", *wanted, ""]), self._breaks[start])
        return bisect.bisect_left(self._breaks, position) if position >= 0 else None


def _finder(lines: list[str]) -> Callable[[list[str], int, bool], int | None]:
    likeness = functools.cache(functools.partial(_Likeness, lines))

    def find(wanted: list[str], start: int, at_end: bool) -> int | None:
        start = max(start, len(lines) - len(wanted)) if at_end else start
        places = (likeness(like).find(wanted, start) for like in _LIKENESSES)
        return next((place for place in places if place is not None), None)

    return find
