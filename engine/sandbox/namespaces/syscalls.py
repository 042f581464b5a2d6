"""Namespaces, mounts and capabilities."""

import ctypes
import os
import signal
import struct

from ..guest.kernel import checked, libc, prctl, syscall

MOUNT, CGROUP, UTS, IPC, USER, PID, NET = (1 << bit for bit in (17, 25, 26, 27, 28, 29, 30))
READ_ONLY, NOSUID, NODEV, BIND, RECURSIVE, PRIVATE = 1, 2, 4, 1 << 12, 1 << 14, 1 << 18

# The numbers of clone, pivot_root and keyctl, which have no usable wrapper in the C library.
NUMBERS = {"x86_64": (56, 155, 250), "aarch64": (220, 41, 219), "ppc64le": (120, 203, 271)}
_CLONE, _PIVOT_ROOT, _KEYCTL = NUMBERS.get(os.uname().machine, (-1, -1, -1))
_MOUNT_SETATTR = 442
_mount, _unshare, _umount2, _capset = libc.mount, libc.unshare, libc.umount2, libc.capset


def clone(namespaces: int) -> int:
    """Like `os.fork` in a process with one thread, but the child is already process 1: one fork, not two."""
    return checked(syscall(_CLONE, namespaces | signal.SIGCHLD, 0, 0, 0, 0), "clone")


def unshare(namespaces: int) -> None:
    checked(_unshare(namespaces), "unshare")


def mount(source: str, target: str, kind: str = "", flags: int = NOSUID | NODEV, options: str = "") -> None:
    paths = map(os.fsencode, (source, target, kind))
    checked(_mount(*paths, ctypes.c_ulong(flags), options.encode()), f"mount {source} on {target}")


def bind(source: str, target: str) -> None:
    mount(source, target, flags=BIND | RECURSIVE)


def make_read_only(path: str) -> None:
    """With everything mounted below it, which a plain remount would leave writable."""
    current_folder, recursive, attributes = -100, 0x8000, struct.pack("4Q", READ_ONLY | NOSUID, 0, 0, 0)
    result = syscall(
        _MOUNT_SETATTR, current_folder, os.fsencode(path), recursive, attributes, len(attributes)
    )
    checked(result, "mount_setattr")


def pivot_root(root: str) -> None:
    os.chdir(root)
    checked(syscall(_PIVOT_ROOT, b".", b"."), "pivot_root")
    checked(_umount2(b".", 2), "umount")
    os.chdir("/")


def leave_session_keyring() -> None:
    syscall(_KEYCTL, 1, 0)  # where this call is forbidden, it is forbidden to the agent too


def keep_capabilities_across_setuid() -> None:
    prctl(28, 1 << 2)


def drop_capabilities() -> None:
    prctl(38, 1)  # no_new_privs: no program can bring them back
    checked(_capset(ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24)), "capset")
