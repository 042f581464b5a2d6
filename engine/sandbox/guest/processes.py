"""The guest's children: started, listened to, and ended with all that they started."""

import contextlib
import errno
import os
import resource
import signal
from collections.abc import Callable
from functools import partial

from . import kernel
from .clock import Clock
from .output import Refusal, explain
from .reactor import Reactor

Sink = Callable[[bytes], None]


def living() -> dict[int, list[bytes]]:
    """The fields of each process in the sandbox but the guest."""
    found = {int(pid): kernel.process_fields(pid) for pid in os.listdir("/proc") if pid.isdigit()}
    return {pid: fields for pid, fields in found.items() if pid != os.getpid() and fields}


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


class Process:
    def __init__(self, pid: int, on_exit: Callable[["Process"], None]) -> None:
        self.pid = pid
        self.on_exit = on_exit
        self.pipes: dict[int, Sink] = {}
        self.code: int | None = None
        self.timed_out = self.is_the_engines = False
        self.notes: list[str] = []

    def time_out(self) -> None:
        self.timed_out = True
        self.kill()

    def kill(self) -> None:
        """A command adopts its orphans while it lives, so even a daemon is still its descendant."""
        send(self.pid, signal.SIGSTOP)
        send(-self.pid, signal.SIGSTOP)
        doomed = {self.pid}
        for _ in range(100):
            children: dict[int, list[int]] = {}
            for pid, fields in living().items():
                children.setdefault(int(fields[1]), []).append(pid)
            family = [self.pid]
            for pid in family:
                family += children.pop(pid, [])
            if doomed.issuperset(family):
                break
            for pid in set(family) - doomed:
                send(pid, signal.SIGKILL)
            doomed.update(family)
        send(-self.pid, signal.SIGKILL)
        send(self.pid, signal.SIGKILL)


class Processes:
    def __init__(self, reactor: Reactor, clock: Clock) -> None:
        self.running: dict[int, Process] = {}
        self.limits: dict[int, int] = {resource.RLIMIT_CORE: 0}
        self._reactor, self._clock = reactor, clock
        self._wakeup = -1

    def start(
        self,
        work: Callable[[], None],
        sinks: list[Sink],
        seconds: float,
        on_exit: Callable[[Process], None],
        stdin: bytes = b"",
    ) -> Process:
        """Run `work` in a child. With one sink, standard output and standard error share it."""
        self._listen_for_exits()
        source = kernel.memory_file(stdin) if stdin else os.open(os.devnull, os.O_RDONLY)
        pipes = [os.pipe() for _ in sinks]
        try:
            if (pid := os.fork()) == 0:
                self._be_child(work, [source, pipes[0][1], pipes[-1][1]])
        except OSError as error:
            for reader, _ in pipes:
                os.close(reader)
            if error.errno in (errno.EAGAIN, errno.ENOMEM):
                if not self.running:  # no tool could end the strays that use up the limit
                    send(-1, signal.SIGKILL)
                    raise Refusal(
                        "stray processes had filled the sandbox, and were ended. Try again."
                    ) from None
                raise Refusal(
                    "the sandbox is at its limit of processes or memory. End a job first."
                ) from None
            raise
        finally:
            for descriptor in [source, *(writer for _, writer in pipes)]:
                os.close(descriptor)
        process = self.running[pid] = Process(pid, on_exit)
        for (reader, _), sink in zip(pipes, sinks, strict=True):
            os.set_blocking(reader, False)
            process.pipes[reader] = sink
            self._reactor.on_readable(reader, partial(self._read, process, reader))
        self._clock.after(seconds, process.time_out)
        return process

    def _be_child(self, work: Callable[[], None], standard: list[int]) -> None:
        code = 1
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            for target, descriptor in enumerate(standard):
                os.dup2(descriptor, target)
            kernel.close_from(3)
            os.setsid()
            os.nice(5)
            kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
            kernel.prctl(kernel.PR_SET_DUMPABLE, 1)
            with contextlib.suppress(OSError):  # short of memory, the kernel takes a command, not the guest
                kernel.write("/proc/self/oom_score_adj", "1000")
            for kind, most in self.limits.items():
                hard = resource.getrlimit(kind)[1]
                resource.setrlimit(kind, (most if hard < 0 else min(most, hard),) * 2)
            work()
            code = 0
        except (Refusal, OSError, UnicodeError) as error:
            os.write(2, explain(error).encode(errors="replace"))
        finally:
            os._exit(code)

    def _read(self, process: Process, reader: int) -> None:
        try:
            data = os.read(reader, 1 << 20)  # all that a pipe can hold
        except BlockingIOError:
            return
        if not data:
            process.pipes.pop(reader, None)
            self._reactor.forget(reader)
            os.close(reader)
        elif sink := process.pipes.get(reader):
            sink(data)

    def _listen_for_exits(self) -> None:
        if self._wakeup < 0:
            self._wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
            signal.signal(signal.SIGCHLD, lambda *_: None)
            self._reactor.on_readable(self._wakeup, self._reap)

    def _reap(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._wakeup, 1 << 16)
        for _ in range(1000):
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if pid == 0:
                return
            if process := self.running.pop(pid, None):
                for reader in list(process.pipes):
                    self._read(process, reader)
                process.pipes.clear()  # what its children write from now on is read and dropped
                self._clock.cancel(process.time_out)
                code = os.waitstatus_to_exitcode(status)
                process.code = code if code >= 0 else 128 - code
                process.on_exit(process)
        self._reactor.after(0, self._reap)  # a storm of orphans must not starve the calls
