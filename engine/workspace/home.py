"""The folder that becomes /home/agent: made, looked into, and removed."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from engine.sandbox.guest import tree


def create(home: Path, files: Mapping[str, bytes | Path]) -> None:
    """A new workspace in place of whatever was at `home`. A name that ends in "/" is a folder."""
    remove(home)
    (home / "task").mkdir(parents=True)
    for name, content in files.items():
        path = f"{home}/{name}"
        if not os.path.isdir(os.path.dirname(path)):
            os.makedirs(os.path.dirname(path))
        if name.endswith("/"):
            continue
        if isinstance(content, bytes):
            with open(path, "wb", buffering=max(len(content), 2)) as file:
                file.write(content)
        else:
            shutil.copyfile(content, path)
        if name.endswith((".sh", ".py")):
            os.chmod(path, 0o755)


def remove(folder: Path) -> None:
    tree.remove(str(folder))


def is_reachable(home: Path, name: str) -> bool:
    """Whether `name` exists under `home` with no link on the way to it."""
    path = str(home)
    for part in name.split("/"):
        if part in ("", ".", "..") or (path != str(home) and os.path.islink(path)):
            return False
        path = f"{path}/{part}"
    return os.path.lexists(path)
