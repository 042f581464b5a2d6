"""Each call of the engine's, run once and remembered by its id."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from . import files
from .arguments import Arguments
from .commands import RESTARTED, Answer, Commands
from .grep import grep_files
from .output import Clip, Refusal, bounded, explain
from .patch import apply_patch
from .processes import Process
from .wire import pack

INTERRUPTED = f"Error: this call was interrupted, and may have run in part or not at all. {RESTARTED}"
_TOOLS = "shell, apply_patch, read_file, list_dir, grep_files, job_output, kill_job"
_REMEMBERED_BYTES = 16 << 20
_LONGEST_STREAM = 128 << 20


class Calls:
    def __init__(self, commands: Commands, send: Callable[[bytes], None], successor: bool) -> None:
        self._commands, self._send = commands, send
        self._results: dict[str, bytes] = {}  # empty while the call runs
        self._kept: dict[str, int] = {}
        self._kept_bytes = 0
        self._streams: dict[str, list[bytes]] = {}
        self._listened: set[str] = set()
        # A guest that took another's place cannot tell whether a call it never saw has run.
        self._knows_all = not successor

    def engine_gone(self) -> None:
        self._listened.clear()
        self._commands.clock.hold(until_next_call=True)

    def hold(self, body: bytes) -> None:
        self._commands.clock.hold()

    def release(self, body: bytes, seconds_left: float) -> None:
        self._commands.clock.release(seconds_left)

    def call(self, body: bytes, call_id: str, name: str, seconds_left: float, resumed: bool) -> None:
        if self._is_known(call_id, seconds_left):
            return
        answer = partial(self._answer, call_id, time.monotonic())
        if resumed and not self._knows_all:
            answer(INTERRUPTED, False)
            return
        self._knows_all = True
        try:
            self._run(name, Arguments(body.decode(errors="surrogatepass")), answer)
        except (Refusal, OSError, UnicodeError) as error:
            answer(explain(error), False)
        except RecursionError:
            answer("Error: the path leads through too many links.", False)

    def next_job_end(self, body: bytes, call_id: str, seconds_left: float) -> None:
        if not self._is_known(call_id, seconds_left):
            self._commands.next_job_end(partial(self._answer, call_id, time.monotonic()))

    def stream(self, stdin: bytes, call_id: str, argv: list[str], seconds_left: float, workdir: str) -> None:
        self._commands.clock.set_time_left(seconds_left)
        self._listened.add(call_id)
        if call_id in self._streams:
            for frame in self._streams[call_id]:
                self._send(frame)
            return
        frames = self._streams[call_id] = []
        errors, size = Clip(8000), 0

        def emit(head: list[Any], body: bytes) -> None:
            frames.append(pack(head, body))
            if call_id in self._listened:
                self._send(frames[-1])

        def collect(data: bytes) -> None:
            nonlocal size
            size += len(data)
            if size <= _LONGEST_STREAM:
                emit(["output", call_id], data)
            elif size - len(data) <= _LONGEST_STREAM:
                process.notes.append(f"[Ended after {_LONGEST_STREAM >> 20} MiB of output.]")
                process.kill()

        def ended(process: Process) -> None:
            code = None if process.timed_out else process.code
            emit(["exit", call_id, code], bounded("\n".join([errors.text(), *process.notes])))

        try:
            process = self._commands.run(argv, workdir, [collect, errors.add], seconds_left, ended, stdin)
            process.is_the_engines = True
        except (Refusal, OSError) as error:
            emit(["exit", call_id, 126], bounded(explain(error)))

    def _is_known(self, call_id: str, seconds_left: float) -> bool:
        self._commands.clock.set_time_left(seconds_left)
        if call_id not in self._results:
            self._results[call_id] = b""
            return False
        self._send(self._results[call_id])
        return True

    def _run(self, name: str, arguments: Arguments, answer: Callable[..., None]) -> None:
        commands = self._commands
        if name == "read_file":
            self._read_file(arguments, answer)
        elif name == "shell":
            if job := commands.shell(arguments, answer):
                answer(f"Started in the background, with job_id {job}", True, started_job=True)
        elif name == "apply_patch":
            answer(apply_patch(arguments), True)  # in the guest itself, so a turn's patches apply in order
        elif name in ("list_dir", "grep_files"):
            commands.apart(partial(files.list_dir if name == "list_dir" else grep_files, arguments), answer)
        elif name in ("job_output", "kill_job"):
            getattr(commands, name)(arguments, answer)
        elif name == "view_image":
            text, image = files.view_image(arguments)
            answer(text, True, image=image)
        else:
            raise Refusal(f"there is no tool {name[:100]!r}. The tools are {_TOOLS}.")

    def _read_file(self, arguments: Arguments, answer: Answer) -> None:
        path = arguments.path("file_path")
        size = files.regular_size(path)
        read = partial(
            files.read_file, path, size, arguments.count("offset", 1), arguments.count("limit", 2000)
        )
        if size <= files.SMALL_FILE:
            answer(read(), True)
        else:
            self._commands.apart(read, answer)

    def _answer(
        self, call_id: str, started: float, text: str, ok: bool, started_job: bool = False, image: bytes = b""
    ) -> None:
        output = bounded(text)
        facts = [ok, time.monotonic() - started, started_job, self._commands.has_unseen_jobs]
        frame = pack(["result", call_id, *facts, len(output)], output + image)
        self._send(frame)
        if image:
            del self._results[call_id]  # looking again does no harm, and images are large
            return
        self._results[call_id] = frame
        self._kept[call_id] = len(frame)
        self._kept_bytes += len(frame)
        while self._kept_bytes > _REMEMBERED_BYTES:
            oldest = next(iter(self._kept))
            self._kept_bytes -= self._kept.pop(oldest)
            gone = b"This call has run, but its output is no longer kept."
            self._results[oldest] = pack(["result", oldest, False, 0.0, False, True, len(gone)], gone)
