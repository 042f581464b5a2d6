"""The calls into Linux that `os` lacks."""

import ctypes
import os

PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36

libc = ctypes.PyDLL(None, use_errno=True)  # PyDLL keeps the interpreter's lock, which `clone` needs
_prctl = libc.prctl
_prctl.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong, ctypes.c_ulong]


def checked(result: int, what: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
    return result


def prctl(option: int, value: int | bytes) -> None:
    checked(_prctl(option, value, 0, 0, 0), "prctl")


def read(path: str) -> bytes:
    """A small file of the kernel's. Nothing, if its process has gone."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 14)
        finally:
            os.close(descriptor)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def write(path: str, text: str, *, create: bool = False) -> None:
    flags = os.O_WRONLY | os.O_NONBLOCK | (os.O_CREAT | os.O_TRUNC if create else 0)
    descriptor = os.open(path, flags, 0o644)
    try:
        os.write(descriptor, os.fsencode(text))
    finally:
        os.close(descriptor)


def process_fields(pid: int | str) -> list[bytes]:
    """/proc/PID/stat from its third field on: state, parent, group, session and so on."""
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
