"""The calls into Linux that `os` lacks, in every Python or in those that conda and uv install."""

import ctypes
import os

PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _CLOSE_RANGE = 424, 434, 436

libc = ctypes.PyDLL(None, use_errno=True)  # PyDLL keeps the interpreter's lock, which `clone` needs
_prctl, _syscall = libc.prctl, libc.syscall
_prctl.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong, ctypes.c_ulong]


def checked(result: int, what: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
    return result


def syscall(number: int, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments))
    return int(_syscall(*words))


def memory_file(data: bytes) -> int:
    descriptor = checked(libc.memfd_create(b"replica", 0), "memfd_create")
    os.pwrite(descriptor, data, 0)
    return descriptor


def close_from(first: int) -> None:
    if syscall(_CLOSE_RANGE, first, 2**31 - 1, 0) < 0:
        os.closerange(first, os.sysconf("SC_OPEN_MAX"))


def kill_and_watch(pid: int) -> int:
    """A descriptor that becomes readable when the process has ended."""
    process = checked(syscall(_PIDFD_OPEN, pid, 0), "pidfd_open")
    syscall(_PIDFD_SEND_SIGNAL, process, 9, 0, 0)
    return process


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
