"""What the engine asks of a sandbox, under namespaces or Docker."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

import msgspec

from engine.sandbox.guest.arguments import HOME as HOME
from engine.sandbox.guest.arguments import WORKDIR as WORKDIR

GATEWAY_PORT = 8377


class Spec(msgspec.Struct, frozen=True, kw_only=True):
    """One sandbox. The same `folder` names the same sandbox, across a crash of the engine too."""

    folder: Path  # private to this sandbox; `folder / "home"` exists and becomes /home/agent
    read_only: Mapping[str, Path] = {}  # path inside -> path outside, beside the configured mounts
    env: Mapping[str, str] = {}  # added to every command's environment; never a real key
    devices: tuple[str, ...] = ()  # UUIDs of the leased GPUs or MIG slices
    gateway: Path | None = None  # a unix socket outside, reached inside as 127.0.0.1:GATEWAY_PORT
    trusted: bool = False  # a judge's: the agent's dotfiles and git settings configure nothing


class Result(msgspec.Struct, frozen=True):
    """What a tool call gives the model."""

    output: str
    ok: bool = True
    duration_s: float = 0.0
    started_job: bool = False
    image: bytes | None = None  # the file that `view_image` named, as it is


class Exit(msgspec.Struct, frozen=True):
    code: int | None  # None: it ran out of time, or was interrupted with its sandbox
    stderr: str = ""  # head and tail


class WorkspaceLost(Exception):
    """The workspace itself is gone, so the rollout needs a new attempt."""


class Sandbox(Protocol):
    """A running sandbox. One that is broken from inside is started again on the same workspace."""

    async def call(
        self, call_id: str, name: str, arguments: str, seconds_left: float, *, resumed: bool = False
    ) -> Result:
        """Run a tool once, for `seconds_left` at most. `arguments` is the model's text, unchecked.

        With `resumed`, an earlier engine may have sent this call: a guest that outlived that engine
        gives its one result, and a new guest reports the call as interrupted without running it.
        """
        ...

    async def next_job_end(self, call_id: str, seconds_left: float) -> str | None:
        """Wait for the end of a job that the agent has not seen end, and describe it.

        None when there is no such job, or when the time is up. Jobs that were lost with an earlier guest
        are reported once.
        """
        ...

    def hold(self) -> None:
        """Stop the actor's clock: no time-out runs out until `release`. An engine's crash does the same."""
        ...

    def release(self, seconds_left: float) -> None:
        """The actor has this long left, and each time-out moves by as much as its deadline has."""
        ...

    def stream(
        self,
        call_id: str,
        argv: Sequence[str],
        seconds_left: float,
        *,
        stdin: str = "",
        workdir: str = WORKDIR,
    ) -> AsyncIterator[str | Exit]:
        """Run a program for the engine: the lines of its standard output as they come, then its exit.

        The same `call_id` gives the same lines from the start and runs nothing again.
        """
        ...


class Sandboxes(Protocol):
    description: str  # the kind, its image, and which limits hold
    capacity: int  # how many this machine can hold at once

    def open(self, spec: Spec) -> AbstractAsyncContextManager[Sandbox]:
        """Start the sandbox, or reach it again. On leaving, all its processes have ended."""
        ...


async def run_program(
    sandbox: Sandbox, call_id: str, argv: Sequence[str], seconds: float = 120.0, **options: str
) -> tuple[list[str], Exit]:
    """All the lines of a program's standard output, and its exit. `options` are those of `stream`."""
    *lines, end = [item async for item in sandbox.stream(call_id, argv, seconds, **options)]
    assert isinstance(end, Exit)
    return list(map(str, lines)), end
