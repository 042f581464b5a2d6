"""A sandbox of either kind as the engine sees it: a guest that is started, reached again, or replaced."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import anyio

from engine.sandbox.connection import Connection, listen
from engine.sandbox.guest.calls import INTERRUPTED
from engine.sandbox.guest.commands import RESTARTED
from engine.sandbox.guest.wire import LARGEST_FRAME, Frame, pack
from engine.sandbox.marks import Marks
from engine.sandbox.seam import WORKDIR, Exit, Result, Spec, WorkspaceLost
from events.errors import Stopped

_NO_SPACE = "No space left on device"
_GRACE = 30.0
_START_SECONDS = 300.0
_LARGEST_INPUT = LARGEST_FRAME // 2
_TOO_LARGE = f"Error: the input is larger than the {_LARGEST_INPUT >> 20} MiB that a sandbox takes at once."


class Host(Protocol):
    """What differs between the kinds of sandbox."""

    starting: asyncio.Semaphore

    def setup(self, spec: Spec) -> dict[str, Any]:
        """What the guest is told first."""
        ...

    async def start(self, spec: Spec, listener: socket.socket) -> None:
        """Start a guest that serves `listener`."""
        ...

    async def limit(self, folder: Path) -> None:
        """Apply the limits that can wait for the first command."""
        ...

    async def stop(self, folder: Path) -> None:
        """End every process of the sandbox in `folder`, whichever engine started it."""
        ...


@contextlib.asynccontextmanager
async def open_guest(host: Host, spec: Spec) -> AsyncIterator["Guest"]:
    guest = Guest(host, spec)
    try:
        await guest.connect()
        yield guest
    finally:
        with anyio.CancelScope(shield=True):
            await guest.close()


class Guest:
    def __init__(self, host: Host, spec: Spec) -> None:
        self._host, self._spec = host, spec
        self._address = spec.folder / "guest.sock"
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._identity = ""
        self._inherited = self._held = self._limited = False
        self._marks = Marks(spec.folder)

    async def call(
        self, call_id: str, name: str, arguments: str, seconds_left: float, *, resumed: bool = False
    ) -> Result:
        body = arguments.encode(errors="surrogatepass")
        if len(body) > _LARGEST_INPUT:
            return Result(f"{_TOO_LARGE} Split the work into several calls.", ok=False)
        connection = await self.connect(for_commands=name != "read_file")
        result = None
        if self._inherited or not resumed:
            request = pack(["call", call_id, name[:200], _seconds(seconds_left), resumed], body)
            result = await self._ask(connection, call_id, request, seconds_left)
        result = result or Result(INTERRUPTED, ok=False)
        if not result.ok and RESTARTED in result.output:
            self._marks.claim_lost_jobs(call_id)
        if name != "read_file":
            self._check_disk(result.output)
        return result

    async def next_job_end(self, call_id: str, seconds_left: float) -> str | None:
        request = pack(["next_job_end", call_id, _seconds(seconds_left)])
        while True:
            connection = await self.connect()
            if self._marks.claim_lost_jobs(call_id):
                return RESTARTED
            if result := await self._ask(connection, call_id, request, seconds_left):
                return result.output if result.ok else None

    def hold(self) -> None:
        self._held = True
        self._tell_clock(["hold"], float("inf"))

    def release(self, seconds_left: float) -> None:
        self._held = False
        self._tell_clock(["release", _seconds(seconds_left)], _seconds(seconds_left) + _GRACE)

    def _tell_clock(self, head: list[Any], patience: float) -> None:
        if self._connection and self._connection.is_open and self._connection.hello.done():
            self._connection.patient_until = asyncio.get_running_loop().time() + patience
            self._connection.transport.write(pack(head))

    def _check_disk(self, output: str) -> None:
        """A full machine is not the agent's fault, so it must not become a result that costs reward."""
        with contextlib.suppress(FileNotFoundError):
            disk = os.statvfs(self._spec.folder)
            # A program that was refused room has often freed some again, by deleting what it had written.
            margin = min(1 << 30, disk.f_blocks * disk.f_frsize // 20) if _NO_SPACE in output else 1 << 18
            if (disk.f_blocks and disk.f_bavail * disk.f_frsize < margin) or (
                disk.f_files and not disk.f_favail
            ):
                raise Stopped(
                    f"The disk under {self._spec.folder} is full. Free some room and run this again."
                )

    async def stream(
        self,
        call_id: str,
        argv: Sequence[str],
        seconds_left: float,
        *,
        stdin: str = "",
        workdir: str = WORKDIR,
    ) -> AsyncIterator[str | Exit]:
        head = ["stream", call_id, list(argv), _seconds(seconds_left), workdir]
        request, unfinished, end = pack(head, stdin.encode(errors="replace")), bytearray(), None
        if len(request) > _LARGEST_INPUT:
            yield Exit(126, _TOO_LARGE)
            return
        connection = await self.connect(for_commands=True)
        frames: asyncio.Queue[Frame | None] = asyncio.Queue()
        if self._marks.claim_stream(call_id, self._identity):
            with connection.asking(call_id, request, frames.put_nowait, _seconds(seconds_left) + _GRACE):
                while (end := await frames.get()) and end[0][0] == "output":
                    first, *others = end[1].split(b"\n")
                    unfinished += first
                    for line in others:
                        yield unfinished.decode(errors="replace")
                        unfinished = bytearray(line)
        ending = Exit(None, "Interrupted with its sandbox.")
        if end and end[0][0] == "exit":
            ending = Exit(end[0][2], end[1].decode(errors="replace"))
        self._check_disk(ending.stderr)
        if unfinished:
            yield unfinished.decode(errors="replace")
        yield ending

    async def _ask(
        self, connection: Connection, call_id: str, request: bytes, seconds: float
    ) -> Result | None:
        reply: asyncio.Future[Frame | None] = asyncio.get_running_loop().create_future()

        def take(frame: Frame | None) -> None:
            if not reply.done():
                reply.set_result(frame if frame and frame[0][0] == "result" else None)

        with connection.asking(call_id, request, take, _seconds(seconds) + _GRACE):
            frame = await reply
        if frame is None:
            await self.connect()  # what the broken guest had started ends now, not at the next call
            return None
        (_, _, ok, duration, started_job, has_jobs, size), body = frame
        self._marks.set_jobs(has_jobs)
        return Result(body[:size].decode(errors="replace"), ok, duration, started_job, body[size:] or None)

    async def connect(self, for_commands: bool = False) -> Connection:
        while not self._is_ready(for_commands) or self._connecting.locked():
            async with self._connecting:
                await self._prepare(for_commands)
            if self._is_ready(for_commands):
                break
        assert self._connection
        return self._connection

    def _is_ready(self, for_commands: bool) -> bool:
        return bool(self._connection and self._connection.is_open and (self._limited or not for_commands))

    async def _prepare(self, for_commands: bool) -> None:
        if self._connection is None and self._address.exists():
            with contextlib.suppress(OSError):
                self._inherited = await self._greet(await Connection.to(self._address), _GRACE) is None
                self._marks.guest_reached_again()
        if not self._is_ready(False):
            await self._start()
        if not self._is_ready(for_commands):
            await self._host.limit(self._spec.folder)
            self._limited = True

    async def _start(self) -> None:
        self._inherited = self._limited = False
        async with self._host.starting:
            for _ in range(3):
                await self._host.stop(self._spec.folder)
                self._home()
                try:
                    if successor := self._address.exists():
                        self._marks.guest_replaced()
                    setup = self._host.setup(self._spec) | {"successor": successor}
                    with listen(self._address) as listener:
                        connection = self._connection = await Connection.to(self._address)
                        connection.transport.write(pack(["setup", setup]))
                        await self._host.start(self._spec, listener)
                    problem = await self._greet(connection, _START_SECONDS)
                except OSError as error:
                    problem = str(error)
                if problem is None:
                    return
                if self._connection:
                    self._connection.close()
        raise Stopped(
            f"A sandbox could not start ({problem}). If the machine is short of memory, processes or disk, "
            "free some or lower `concurrency`; `replica doctor` checks the rest."
        ) from OSError(problem)

    async def _greet(self, connection: Connection, patience: float) -> str | None:
        """Wait for the guest's first word, and say what is wrong if it cannot be used."""
        self._connection = connection
        timer = asyncio.get_running_loop().call_later(patience, connection.close)
        try:
            hello = await asyncio.shield(connection.hello)  # `close` waits for it too
        finally:
            timer.cancel()
        if hello and hello[0][0] == "hello" and hello[0][2] == self._home().st_ino:
            self._identity = hello[0][1]
            if self._held:
                self.hold()
            # Under root the guest is another user. The run's own folder keeps others out.
            if self._spec.gateway:
                with contextlib.suppress(FileNotFoundError):
                    self._spec.gateway.parent.chmod(0o755)
                    self._spec.gateway.chmod(0o666)
            return None
        connection.close()
        return str(hello[0][1]) if hello and hello[0][0] == "failed" else "its guest did not answer"

    def _home(self) -> os.stat_result:
        try:
            return os.stat(f"{self._spec.folder}/home/")
        except (FileNotFoundError, NotADirectoryError):
            raise WorkspaceLost(f"{self._spec.folder}/home is gone.") from None

    async def close(self) -> None:
        try:
            if self._connection and self._connection.is_open and not self._connection.hello.done():
                # A guest that is half started cannot be found yet, and would stay behind.
                await asyncio.wait([self._connection.hello], timeout=5)
            await self._host.stop(self._spec.folder)
        finally:
            if self._connection:
                self._connection.close()


def _seconds(seconds: float) -> float:
    return float(min(max(seconds, 0), 1e8))
