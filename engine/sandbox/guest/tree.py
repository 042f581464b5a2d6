"""Walking a folder that an agent has filled: to any depth, through any mode, and never through a link."""

import contextlib
import os
import stat
from collections.abc import Generator
from typing import NamedTuple

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Entry(NamedTuple):
    """Valid until the walk goes on."""

    parent: int  # a descriptor of the folder that holds it
    folders: list[str]  # from the top of the walk down to that folder
    name: str
    status: os.stat_result


def walk(top: str, needs: int = stat.S_IRUSR | stat.S_IXUSR) -> Generator[Entry, None, None]:
    """A folder's files, then each of its folders after that folder's content.

    A folder that lacks the mode bits in `needs` is given them. Read-only mounts are left out, since
    they are not the agent's.
    """
    try:
        status = os.lstat(top)
        here = _enter(top, status, None, needs)
    except OSError:
        return
    folders: list[str] = []
    above: list[tuple[os.stat_result, list[tuple[str, os.stat_result]]]] = []
    try:
        while True:
            waiting = []
            for name in os.listdir(here):
                try:
                    found = os.lstat(name, dir_fd=here)
                except OSError:
                    continue
                if not stat.S_ISDIR(found.st_mode):
                    yield Entry(here, folders, name, found)
                else:
                    waiting.append((name, found))
            # One descriptor serves any depth: the way back is "..", checked against where we came from.
            while True:
                if waiting:
                    name, found = waiting.pop()
                    try:
                        inner = _enter(name, found, here, needs)
                    except OSError:
                        continue
                    os.close(here)
                    above.append((status, waiting))
                    folders.append(name)
                    here, status = inner, found
                    break
                if not above:
                    return
                outer = os.open("..", _FOLDER, dir_fd=here)
                os.close(here)
                here, left = outer, status
                status, waiting = above.pop()
                if not os.path.samestat(os.fstat(here), status):
                    return
                yield Entry(here, folders, folders.pop(), left)
    except (FileNotFoundError, PermissionError):
        return  # a running command changed the tree under the walk
    finally:
        os.close(here)


def _enter(name: str, status: os.stat_result, parent: int | None, needs: int) -> int:
    if stat.S_ISDIR(status.st_mode) and ~status.st_mode & needs:
        with contextlib.suppress(OSError):
            os.chmod(name, status.st_mode | needs, dir_fd=parent)
    descriptor = os.open(name, _FOLDER, dir_fd=parent)
    if parent is not None and os.statvfs(descriptor).f_flag & ~os.statvfs(parent).f_flag & os.ST_RDONLY:
        os.close(descriptor)
        raise PermissionError(name)
    return descriptor


def remove(path: str) -> None:
    """Remove whatever is at `path`, if anything."""
    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        return
    for entry in walk(path, stat.S_IRWXU):
        (os.rmdir if stat.S_ISDIR(entry.status.st_mode) else os.unlink)(entry.name, dir_fd=entry.parent)
    os.rmdir(path)


def hand_over(top: str, user: int, group: int) -> None:
    """Give a tree to the sandbox's user. The top goes last, and so marks the work as done."""
    if os.lstat(top).st_uid != user:
        for entry in walk(top):
            os.chown(entry.name, user, group, dir_fd=entry.parent, follow_symlinks=False)
        os.chown(top, user, group, follow_symlinks=False)


def make_mount_point(top: str, relative: str, *, folder: bool) -> None:
    """Make `top/relative` a real folder or file, with no link on the way, whatever was planted there."""
    owner = os.stat(top)
    path, names = top, relative.strip("/").split("/")
    for depth, name in enumerate(names, 1):
        os.chmod(path, os.stat(path).st_mode | stat.S_IRWXU)
        path = f"{path}/{name}"
        wants_folder = folder or depth < len(names)
        if os.path.islink(path) or not (os.path.isdir if wants_folder else os.path.isfile)(path):
            remove(path)
            (os.mkdir if wants_folder else os.mknod)(path, 0o755)
            os.chown(path, owner.st_uid, owner.st_gid)
