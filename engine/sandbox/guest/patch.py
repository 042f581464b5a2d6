"""`apply_patch`: a patch applies whole or not at all."""

import contextlib
import os
import stat

from .arguments import Arguments, absolute
from .files import read_whole
from .hunks import updated
from .output import Refusal, explain
from .patch_format import added_text, parse, update_of

_LARGEST_FILE = 16 << 20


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
                plan.move(change.path, target, updated(plan.read(change.path), hunks, change.path))
            summary.append(f"{change.kind} {target}")
        plan.commit()
    except (Refusal, OSError, UnicodeError) as error:
        raise Refusal(f"{explain(error).removeprefix('Error: ')}\nNo file was changed.") from None
    return "\n".join(summary) + "\n"


class _Plan:
    """The files as the patch leaves them, held in memory until all of it is known to fit."""

    def __init__(self) -> None:
        self._files: dict[str, bytes | None] = {}
        self._modes: dict[str, int | None] = {}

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
            self._modes[key] = self._mode(key)
        self._files[key] = text.encode(errors="surrogateescape")

    def move(self, path: str, target: str, text: str) -> None:
        source, destination = self._followed(path), self._followed(target)
        self.write(target, text)
        if source != destination:
            self._modes[destination] = self._mode(source)
            self.delete(path)

    def delete(self, path: str) -> None:
        key = _name_of(path)
        on_disk = os.path.islink(key) or (os.path.exists(key) and not os.path.isdir(key))
        if not (self._files[key] is not None if key in self._files else on_disk):
            raise Refusal(f"cannot delete {path}: there is no such file.")
        self._files[key] = None
        self._modes.pop(key, None)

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
                    if (mode := self._modes.get(path)) is not None:
                        os.chmod(path, mode)
            undo.pop_all()
        for aside in set_aside:
            os.unlink(aside)

    def _mode(self, key: str) -> int | None:
        return self._modes.get(key) if key in self._files else stat.S_IMODE(os.stat(key).st_mode)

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
