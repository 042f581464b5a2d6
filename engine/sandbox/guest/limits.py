"""The limits that the guest keeps by watching: disk always, and memory where no control group does."""

import contextlib
import os
import resource
import signal
import time
from collections.abc import Iterator

from . import kernel, tree
from .arguments import HOME
from .processes import Processes, living, send
from .reactor import Reactor

_TICK = 0.25
_OVERDRAFT = 1 << 16  # the largest file that a command can write while the disk is over its limit


class Watchdog:
    """Awake only while commands run, so an idle sandbox costs nothing."""

    def __init__(self, reactor: Reactor, processes: Processes, disk: int, memory: int | None) -> None:
        self._reactor, self._processes = reactor, processes
        self._disk, self._memory = disk, memory
        self._used = 0
        self._awake = self._measuring = self._warned = False

    def allow_what_is_there(self) -> None:
        """Or an agent could fill its workspace, and so leave its judge no room to work."""
        self._disk += sum(_sizes())

    def before_command(self) -> str | None:
        """Set the command's file limit, and say so if the disk is over its own."""
        if self._used > self._disk:
            self._used = sum(_sizes())
        full = self._used > self._disk
        self._processes.limits[resource.RLIMIT_FSIZE] = _OVERDRAFT if full else self._disk
        if self._memory and not self._awake:
            self._awake = True
            self._reactor.after(_TICK, self._check_memory)
        if not self._measuring:
            self._measuring = True
            self._reactor.after(2 * _TICK, self._check_disk)
        return self._disk_note() if full else None

    def _disk_note(self) -> str:
        return f"[{HOME} and /tmp hold more than the disk limit of {self._disk >> 20} MiB. Delete files.]"

    def _check_disk(self) -> None:
        sizes, total, spent = _sizes(), 0, 0.0

        def step() -> None:
            nonlocal total, spent
            started = time.monotonic()
            for size in sizes:
                total += size
                if time.monotonic() - started > 0.02:
                    spent += 0.02
                    return self._reactor.after(0, step)
            growing = total > max(self._disk, self._used + _OVERDRAFT)
            if growing:
                self._end_commands()
            self._used, self._warned = total, growing
            self._measuring = bool(living())
            if self._measuring:
                self._reactor.after(2 * _TICK + 20 * spent, self._check_disk)
            return None

        step()

    def _end_commands(self) -> None:
        """A coding agent that the engine runs survives its commands, unless the growth goes on."""
        self._tell(self._disk_note())
        spared = {pid for pid, process in self._processes.running.items() if process.is_the_engines}
        if self._warned or not spared:
            return send(-1, signal.SIGKILL)
        for pid, fields in living().items():
            if int(fields[2]) not in spared:
                send(pid, signal.SIGKILL)
        return None

    def _check_memory(self) -> None:
        assert self._memory
        resident = {pid: int(fields[21]) * resource.getpagesize() for pid, fields in living().items()}
        # Resident sizes count shared pages many times, so the slower, exact sizes have the last word.
        if sum(resident.values()) > self._memory:
            exact = {pid: _proportional_size(pid, size) for pid, size in resident.items()}
            while sum(exact.values()) > self._memory:
                largest = max(exact, key=exact.__getitem__)
                self._tell(f"[A process was killed at the memory limit of {self._memory >> 20} MiB.]")
                send(largest, signal.SIGKILL)
                del exact[largest]
        self._awake = bool(resident)
        if self._awake:
            self._reactor.after(_TICK, self._check_memory)

    def _tell(self, note: str) -> None:
        for process in self._processes.running.values():
            if note not in process.notes:
                process.notes.append(note)


def _proportional_size(pid: int, resident: int) -> int:
    fields = kernel.read(f"/proc/{pid}/smaps_rollup").partition(b"\nPss:")[2].split()
    return int(fields[0]) << 10 if fields else resident


def _sizes() -> Iterator[int]:
    seen = set()
    for status in _files():
        if status.st_nlink == 1 or (status.st_dev, status.st_ino) not in seen:
            yield max(status.st_blocks * 512, 512)
        if status.st_nlink != 1:
            seen.add((status.st_dev, status.st_ino))


def _files() -> Iterator[os.stat_result]:
    for top in (HOME, "/tmp"):
        yield from (entry.status for entry in tree.walk(top))
    devices = {os.stat(HOME).st_dev, os.stat("/tmp").st_dev}
    for pid in living():  # a deleted file takes room for as long as it is open
        with contextlib.suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                status = os.stat(f"/proc/{pid}/fd/{name}")
                if status.st_nlink == 0 and status.st_dev in devices:
                    yield status
