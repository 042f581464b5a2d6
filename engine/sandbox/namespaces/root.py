"""The file system that all local sandboxes share, built once, and each sandbox's own mounts on it."""

import os
from typing import Any

from ..guest import kernel, tree
from ..guest.arguments import HOME, OWN_FOLDERS
from . import syscalls
from .syscalls import bind, mount

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")


def build(layout: dict[str, Any]) -> None:
    root = layout["root"]
    mount("none", "/", flags=syscalls.RECURSIVE | syscalls.PRIVATE)
    mount("tmpfs", root, "tmpfs", options="mode=755")
    for folder in ("/proc", "/sys", "/tmp", HOME, "/run/replica", "/dev/shm", "/dev/pts"):
        os.makedirs(root + folder)
    for inside, outside in [*layout["mounts"], *((f"/dev/{name}",) * 2 for name in _DEVICES)]:
        if outside is None:
            _mask(root + inside)
        else:
            _bind_new(outside, root + inside)
    for inside, text in layout["files"].items():
        os.makedirs(os.path.dirname(root + inside), exist_ok=True)
        kernel.write(root + inside, text, create=True)
        os.chmod(root + inside, 0o755 if text.startswith("#!") else 0o644)
    for inside, target in layout["links"].items():
        if not os.path.lexists(root + inside):
            os.makedirs(os.path.dirname(root + inside), exist_ok=True)
            os.symlink(target, root + inside)
    syscalls.make_read_only(root)


def enter(layout: dict[str, Any], setup: dict[str, Any]) -> None:
    """Add this sandbox's own mounts, in its own mount namespace, and leave the machine's behind."""
    root, (user, group) = layout["root"], layout["owner"]
    # A shared mount that lies under one of the sandbox's own is about to be covered, and is put back on top.
    covered = {inside: os.open(root + inside, os.O_PATH) for inside in layout["covered"]}
    read_only = {inside: f"/proc/self/fd/{descriptor}" for inside, descriptor in covered.items()}
    read_only |= setup["read_only"]
    if setup["device_files"]:
        mount("sysfs", f"{root}/sys", "sysfs", syscalls.READ_ONLY | syscalls.NOSUID | syscalls.NODEV)
    for inside in sorted(read_only):
        if not inside.startswith(OWN_FOLDERS):
            _add_to_shared(root, inside, read_only.pop(inside))
    for path in setup["device_files"]:
        _add_to_shared(root, path, path)
    home, scratch = f"{setup['folder']}/home", f"{setup['folder']}/tmp"
    os.makedirs(scratch, exist_ok=True)
    for path in (home, scratch, *setup["hand_over"]):
        tree.hand_over(path, user, group)
    bind(home, root + HOME)
    bind(scratch, f"{root}/tmp")
    mount("tmpfs", f"{root}/run/replica", "tmpfs", options=f"size=1m,mode=755,uid={user},gid={group}")
    mount("tmpfs", f"{root}/dev/shm", "tmpfs", options=f"size={setup['shared_memory']}")
    mount("devpts", f"{root}/dev/pts", "devpts", syscalls.NOSUID, "newinstance,ptmxmode=666,max=64")
    for inside, outside in sorted(read_only.items()):
        top = next(top for top in OWN_FOLDERS if inside.startswith(top))
        tree.make_mount_point(root + top, inside.removeprefix(top), folder=os.path.isdir(outside))
        bind(outside, root + inside)
        syscalls.make_read_only(root + inside)
    for inside in setup["masks"]:
        _mask(root + inside)
        syscalls.make_read_only(root + inside)
    for descriptor in covered.values():
        os.close(descriptor)
    mount("proc", f"{root}/proc", "proc")
    syscalls.pivot_root(root)


def _add_to_shared(root: str, inside: str, outside: str) -> None:
    """The shared folder above `inside` is read-only, so a private one with the same entries replaces it."""
    top = root + inside
    while not os.path.exists(top):
        top = os.path.dirname(top)
    if top != root + inside:
        shared = os.open(top, os.O_RDONLY)
        mount("tmpfs", top, "tmpfs", options="mode=755")
        for name in os.listdir(shared):
            if os.path.islink(source := f"/proc/self/fd/{shared}/{name}"):
                os.symlink(os.readlink(source), f"{top}/{name}")
            else:
                _bind_new(source, f"{top}/{name}")
        os.close(shared)
    _bind_new(outside, root + inside)
    syscalls.make_read_only(top)


def _mask(path: str) -> None:
    if os.path.isdir(path):
        mount("tmpfs", path, "tmpfs", options="mode=755")
    elif os.path.exists(path):
        bind(os.devnull, path)


def _bind_new(source: str, target: str) -> None:
    if not os.path.lexists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        (os.mkdir if os.path.isdir(source) else os.mknod)(target, 0o755)
    bind(source, target)
