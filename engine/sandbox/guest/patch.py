"""`apply_patch`: a patch applies whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Callable

from .arguments import Arguments, absolute
from .files import read_whole
from .output import Refusal, explain
from .patch_format import Hunk, added_text, parse, update_of

_LARGEST_FILE = 16 << 20
_PLAIN = str.maketrans(
    dict.fromkeys("‐‑‒–—―−", "-")
    | dict.fromkeys("‘’‚‛", "'")
    | dict.fromkeys("“”„‟", '"')
    | dict.fromkeys("\u00a0\u2002\u2003\u2009\u202f\u3000", " ")
)
# From exact to loose: the first that finds the lines is used.
_LIKENESSES: list[Callable[[str], str]] = [
    lambda line: line.removesuffix("\r"),
    str.rstrip,
    str.strip,
    lambda line: line.translate(_PLAIN).strip(),
]


def apply_patch(arguments: Arguments) -> str:
    plan, summary = _Plan(), ["Success. Updated the following files:"]
    try:
        for change in parse(arguments.text("input")):
            target = change.path
            if change.kind == "A":
                plan.write(target, added_text(change.body))
            elif change.kind == "D":
                plan.delete(target)
            else:
                target, hunks = update_of(change)
                plan.move(change.path, target, _updated(plan.read(change.path), hunks, change.path))
            summary.append(f"{change.kind} {target}")
        plan.commit()
    except (Refusal, OSError) as error:
        raise Refusal(f"{explain(error).removeprefix('Error: ')}\nNo file was changed.") from None
    return "\n".join(summary) + "\n"


def _updated(text: str, hunks: list[Hunk], path: str) -> str:
    lines = text.removesuffix("\n").split("\n") if text else []
    ending = "\r" if lines and lines[0].endswith("\r") else ""
    if lines and not text.endswith("\n"):
        lines[-1] = lines[-1].removesuffix("\r") + ending
    result: list[str] = []
    appended: list[str] = []
    done = searched = 0
    for hunk in hunks:
        for anchor in hunk.anchors:
            if (found := _find(lines, [anchor], searched, False)) is None:
                raise Refusal(f"failed to find the context {anchor!r} in {path}.")
            searched = found + 1
        edits = hunk.lines
        old = [edit[1:] for edit in edits if edit[0] != "+"]
        if not old:
            appended += [edit[1:] + ending for edit in edits]
            continue
        start = _find(lines, old, searched, hunk.at_end)
        while start is None and edits[-1] == " " and len(old) > 1:  # blank lines that only space the patch
            edits, old = edits[:-1], old[:-1]
            start = _find(lines, old, searched, hunk.at_end)
        if start is None:
            raise Refusal("\n".join([f"failed to find these lines in {path}, after any earlier hunk:", *old]))
        result += lines[done:start]
        done = start
        for edit in edits:
            result += [edit[1:] + ending] if edit[0] == "+" else [lines[done]] if edit[0] == " " else []
            done += edit[0] != "+"
        searched = done
    return "".join(f"{line}\n" for line in result + lines[done:] + appended)


def _find(lines: list[str], wanted: list[str], start: int, at_end: bool) -> int | None:
    start = max(start, len(lines) - len(wanted)) if at_end else start
    for like in _LIKENESSES:
        text = "\n".join(["", *map(like, lines[start:]), ""])
        if (position := text.find("\n".join(["", *map(like, wanted), ""]))) >= 0:
            return start + text.count("\n", 0, position)
    return None


class _Plan:
    """The files as the patch leaves them, held in memory until all of it is known to fit."""

    def __init__(self) -> None:
        self._files: dict[str, bytes | None] = {}
        self._modes: dict[str, int] = {}

    def read(self, path: str) -> str:
        key = self._followed(path)
        data = self._files[key] if key in self._files else read_whole(key, _LARGEST_FILE)
        if data is None:
            raise Refusal(f"{path} was removed earlier in this patch.")
        return data.decode(errors="surrogateescape")

    def write(self, path: str, text: str) -> None:
        key = self._followed(path)
        if key not in self._files and os.path.exists(key):
            if not os.path.isfile(key):
                raise Refusal(f"{path} is not a regular file.")
            self._modes[key] = stat.S_IMODE(os.stat(key).st_mode)
        self._files[key] = text.encode(errors="surrogateescape")

    def move(self, path: str, target: str, text: str) -> None:
        source, destination = self._followed(path), self._followed(target)
        self.write(target, text)
        if source != destination:
            if os.path.exists(source):
                self._modes[destination] = stat.S_IMODE(os.stat(source).st_mode)
            self.delete(path)

    def delete(self, path: str) -> None:
        key = _name_of(path)
        on_disk = os.path.islink(key) or (os.path.exists(key) and not os.path.isdir(key))
        if not (self._files[key] is not None if key in self._files else on_disk):
            raise Refusal(f"cannot delete {path}: there is no such file.")
        self._files[key] = None

    def commit(self) -> None:
        set_aside = []
        with contextlib.ExitStack() as undo:
            for path in self._files:
                if os.path.lexists(path):
                    set_aside.append(aside := f"{os.path.dirname(path)}/.patch-{os.urandom(8).hex()}")
                    os.rename(path, aside)
                    undo.callback(os.rename, aside, path)
            for path, data in self._files.items():
                if data is not None:
                    _make_folders(os.path.dirname(path), undo)
                    with open(path, "xb") as file:
                        undo.callback(os.unlink, path)
                        file.write(data)
                    if path in self._modes:
                        os.chmod(path, self._modes[path])
            undo.pop_all()
        for aside in set_aside:
            os.unlink(aside)

    def _followed(self, path: str) -> str:
        key = _name_of(path)
        return key if key in self._files else os.path.realpath(key)


def _name_of(path: str) -> str:
    folder, name = os.path.split(absolute(path))
    if name in ("", ".", ".."):
        raise Refusal(f"{path!r} is not the name of a file.")
    return os.path.join(os.path.realpath(folder), name)


def _make_folders(folder: str, undo: contextlib.ExitStack) -> None:
    missing = []
    while not os.path.lexists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    for path in reversed(missing):
        os.mkdir(path)
        undo.callback(os.rmdir, path)
