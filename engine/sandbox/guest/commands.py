"""The tools that start processes: `shell` and its jobs, and the engine's own programs."""

import contextlib
import errno
import os
import warnings  # noqa: F401 - `execvpe` imports it, which would cost every command the time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from . import kernel
from .arguments import WORKDIR, Arguments
from .clock import Clock
from .environment import environment
from .limits import Watchdog
from .output import Clip, Refusal, bounded
from .processes import Process, Processes, Sink
from .reactor import Reactor

DEFAULT_TIMEOUT_MS = 600_000
RESTARTED = "The sandbox was started again. Your files are kept, but every process and job has ended."
_TOOL_SECONDS = 60

Answer = Callable[[str, bool], None]


class Job:
    def __init__(self, name: str) -> None:
        self.name = name
        self.output = Clip()
        self.process: Process
        self.seen = False
        self.on_end: list[Callable[[], None]] = []

    def report(self) -> str:
        ended = self.process.code is not None
        self.seen |= ended
        state = f"has ended. {_outcome(self.process)}" if ended else "is still running."
        return f"Job {self.name} {state}\n{self.output.text()}"


def _outcome(process: Process) -> str:
    if process.timed_out:
        line = "Timed out: the command and its children were ended."
    elif process.code == 137:
        line = "Exit code: 137 (killed, by a signal or at the memory limit)"
    else:
        line = f"Exit code: {process.code}"
    return "\n".join([line, *process.notes])


class Commands:
    def __init__(self, reactor: Reactor, setup: dict[str, Any]) -> None:
        self._setup, self.clock = setup, Clock(reactor)
        self._processes = Processes(reactor, self.clock)
        self._processes.limits |= {int(kind): most for kind, most in setup["rlimits"].items()}
        self._watchdog = Watchdog(reactor, self._processes, setup["disk"], setup["watch_memory"])
        self._jobs: dict[str, Job] = {}
        self._waiting: list[Callable[[], None]] = []
        self._used = False
        self._check_devices()

    def _check_devices(self) -> None:
        for path in self._setup["device_files"]:
            os.close(os.open(path, os.O_RDONLY))

    @cached_property
    def _environment(self) -> dict[str, str]:
        return environment(self._setup["env"], self._setup["trusted"])

    @property
    def has_unseen_jobs(self) -> bool:
        return not all(job.seen for job in self._jobs.values())

    def shell(self, arguments: Arguments, answer: Answer) -> str | None:
        """Answers when the command has ended. For a background job it returns the id instead."""
        argv, workdir = arguments.argv("command"), arguments.path("workdir", WORKDIR)
        if arguments.flag("background"):
            # The agent may still hold the ids of an earlier guest's jobs.
            job = Job(
                f"job-{len(self._jobs) + 1}" + (f"-{os.urandom(2).hex()}" if self._setup["successor"] else "")
            )
            seconds = arguments.count("timeout_ms", 10**15) / 1000
            job.process = self.run(argv, workdir, [job.output.add], seconds, lambda _: self._job_ended(job))
            self._jobs[job.name] = job
            return job.name
        output = Clip()
        seconds = min(arguments.count("timeout_ms", DEFAULT_TIMEOUT_MS) / 1000, self.clock.time_left)

        def ended(process: Process) -> None:
            answer(f"{_outcome(process)}\n{output.text()}", process.code == 0)

        self.run(argv, workdir, [output.add], seconds, ended)
        return None

    def run(
        self,
        argv: list[str],
        workdir: str,
        sinks: list[Sink],
        seconds: float,
        on_exit: Callable[[Process], None],
        stdin: bytes = b"",
    ) -> Process:
        try:
            self._check_devices()
        except OSError:
            os._exit(1)  # a container can lose its GPU while it runs; the engine starts another
        if self._setup["trusted"] and not self._used:
            self._watchdog.allow_what_is_there()
        self._used = True
        self.clock.publish()
        note = self._watchdog.before_command()
        work = partial(_execute, argv, workdir, self._environment)
        process = self._processes.start(work, sinks, seconds, on_exit, stdin)
        process.notes += [note] if note else []
        return process

    def apart(self, tool: Callable[[], str], answer: Answer) -> None:
        """Run a tool in a child, because its work has no bound: a huge tree, or a pattern that backtracks."""
        chunks: list[bytes] = []

        def work() -> None:
            with open(1, "wb") as output:
                output.write(bounded(tool()))

        def ended(process: Process) -> None:
            text = b"".join(chunks).decode(errors="replace")
            if process.timed_out:
                text = "Error: this took too long. Ask for less, or use a simpler pattern."
            answer(text or f"Error: the tool was killed. {_outcome(process)}", process.code == 0)

        self._processes.start(work, [chunks.append], min(_TOOL_SECONDS, self.clock.time_left), ended)

    def job_output(self, arguments: Arguments, answer: Answer) -> None:
        answer(self._job(arguments).report(), True)

    def kill_job(self, arguments: Arguments, answer: Answer) -> None:
        job = self._job(arguments)
        if job.process.code is not None:
            return answer(job.report(), True)
        job.on_end.append(lambda: answer(job.report(), True))
        job.process.notes.append("[Ended by kill_job.]")
        return job.process.kill()

    def next_job_end(self, answer: Answer) -> None:
        """The answer is not ok when there is nothing to wait for, or no time."""

        def look(last: bool = False) -> None:
            unseen = [job for job in self._jobs.values() if not job.seen]
            ended = next((job for job in unseen if job.process.code is not None), None)
            if ended or last or not unseen:
                self._waiting.remove(look)
                self.clock.cancel(give_up)
                answer(ended.report() if ended else "", ended is not None)

        give_up = partial(look, True)
        self._waiting.append(look)
        self.clock.after(self.clock.time_left, give_up)
        look()

    def _job_ended(self, job: Job) -> None:
        for callback in job.on_end + self._waiting:
            callback()

    def _job(self, arguments: Arguments) -> Job:
        name = arguments.text("job_id").strip()
        if job := self._jobs.get(name) or self._jobs.get(f"job-{name}"):
            return job
        known = f"The jobs are: {', '.join(self._jobs) or 'none'}."
        raise Refusal(
            f"there is no job {name[:100]!r}. {RESTARTED + ' ' if self._setup['successor'] else ''}{known}"
        )


def _execute(argv: list[str], workdir: str, env: dict[str, str]) -> None:
    if workdir == WORKDIR:
        with contextlib.suppress(OSError):
            os.mkdir(WORKDIR)  # the agent may have removed it
    try:
        os.chdir(workdir)
    except OSError as error:
        raise Refusal(f"cannot work in {workdir}: {error.strerror}. Give another `workdir`.") from None
    try:
        try:
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            if error.errno != errno.E2BIG or argv[:2] not in (["bash", "-c"], ["bash", "-lc"]):
                raise
        # Linux takes 128 KiB in one argument, and a script with a long here-document is more.
        script = kernel.memory_file(os.fsencode(argv[2]))
        login = ["-l"] if argv[1] == "-lc" else []
        os.execvpe("bash", ["bash", *login, f"/dev/fd/{script}", *argv[4:]], env)
    except (OSError, ValueError) as error:
        os.write(2, bounded(f"Cannot run {argv[0]!r}: {getattr(error, 'strerror', error)}.\n"))
        os._exit(127)
