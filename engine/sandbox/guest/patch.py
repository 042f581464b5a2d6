"""`apply_patch`: a patch applies whole or not at all."""

import contextlib
import os
import stat

from .arguments import Arguments, absolute
from .files import read_whole
from .hunks import updated
from .output import Refusal, explain
from .patch_format import Change, added_text, parse, update_of

_LARGEST_FILE = 16 << 20


def apply_patch(arguments: Arguments) -> str:
    try:
        with contextlib.ExitStack() as undo:
            edits = _Edits(undo)
            summary = [f"{each.kind} {edits.apply(each)}\n" for each in parse(arguments.text("input"))]
            undo.pop_all()
    except (Refusal, OSError, UnicodeError) as error:
        raise Refusal(f"{explain(error).removeprefix('Error: ')}\nNo file was changed.") from None
    for aside in edits.set_aside:
        os.unlink(aside)
    return "".join(["Success. Updated the following files:\n", *summary])


class _Edits:
    """Each change meets the files as the one before left them. An old file is only set aside, for `undo`."""

    def __init__(self, undo: contextlib.ExitStack) -> None:
        self._undo = undo
        self.set_aside: list[str] = []

    def apply(self, change: Change) -> str:
        """Gives the path at which the file ends up."""
        if change.kind == "A":
            self._write(_followed(change.path), added_text(change.body))
        elif change.kind == "D":
            self._delete(change.path)
        else:
            target, hunks = update_of(change)
            source, destination = _followed(change.path), _followed(target)
            text = read_whole(source, _LARGEST_FILE).decode(errors="surrogateescape")
            self._write(destination, updated(text, hunks, change.path), os.stat(source).st_mode)
            if source != destination:
                self._delete(change.path)
            return target
        return change.path

    def _write(self, path: str, text: str, mode: int | None = None) -> None:
        if os.path.lexists(path):
            if not os.path.isfile(path):
                raise Refusal(f"{path} is not a regular file.")
            mode = mode or os.stat(path).st_mode
            self._delete(path)
        self._make_folders(os.path.dirname(path))
        with open(path, "xb") as file:
            self._undo.callback(os.unlink, path)
            file.write(text.encode(errors="surrogateescape"))
        if mode:
            os.chmod(path, stat.S_IMODE(mode))

    def _delete(self, path: str) -> None:
        name = _name_of(path)
        if not os.path.lexists(name) or stat.S_ISDIR(os.lstat(name).st_mode):
            raise Refusal(f"cannot delete {path}: there is no such file.")
        self.set_aside.append(aside := f"{os.path.dirname(name)}/.patch-{os.urandom(8).hex()}")
        os.rename(name, aside)
        self._undo.callback(os.rename, aside, name)

    def _make_folders(self, folder: str) -> None:
        missing = []
        while not os.path.lexists(folder):
            missing.append(folder)
            folder = os.path.dirname(folder)
        for path in reversed(missing):
            os.mkdir(path)
            self._undo.callback(os.rmdir, path)


def _name_of(path: str) -> str:
    """`path` with every link followed but its last part."""
    folder, name = os.path.split(absolute(path))
    if name in ("", ".", ".."):
        raise Refusal(f"{path!r} is not the name of a file.")
    return os.path.join(os.path.realpath(folder), name)


def _followed(path: str) -> str:
    return os.path.realpath(_name_of(path))
