"""Real sandboxes for the conformance suite, which every kind must pass."""

import contextlib
import itertools
import json
import os
from pathlib import Path

import anyio

from engine import workspace
from engine.sandbox.choose import open_sandboxes
from engine.sandbox.seam import Spec
from events.settings import SandboxSettings
from tests.needs import need

CHECKOUT = Path(__file__).parents[3]
_numbers = itertools.count()


def settings_for(kind, **changes):
    image = os.environ.get("REPLICA_TEST_IMAGE", "")
    need(image or kind == "local", "Docker and its test image (source .ci/docker.sh)")
    return SandboxSettings(kind=kind, image=image, **changes)


class Agent:
    """Calls tools as a model would."""

    def __init__(self, sandbox, home):
        self.sandbox, self.home, self.task = sandbox, home, home / "task"

    async def call(self, name, seconds_left=120, **arguments):
        return await self.sandbox.call(f"call-{next(_numbers)}", name, json.dumps(arguments), seconds_left)

    async def sh(self, command, **arguments):
        """The output of a command that must succeed."""
        result = await self.call("shell", command=command, **arguments)
        assert result.ok, result.output
        return result.output.removeprefix("Exit code: 0\n").strip()

    async def fails(self, command):
        result = await self.call("shell", command=command)
        return not result.ok and result.output.startswith("Exit code")


@contextlib.asynccontextmanager
async def agent_in(sandboxes, work, name=None, **spec):
    folder = work / (name or f"rollout-{next(_numbers)}")
    if not folder.exists():
        workspace.create(folder / "home", {})
    async with sandboxes.open(Spec(folder=folder, **spec)) as sandbox:
        yield Agent(sandbox, folder / "home")


@contextlib.asynccontextmanager
async def lone_agent(kind, tmp_path, hidden=(), **changes):
    work = tmp_path / "work"
    async with (
        open_sandboxes(settings_for(kind, **changes), work, hidden) as sandboxes,
        agent_in(sandboxes, work) as agent,
    ):
        yield agent


def unique_sleep():
    """A command that can be found among all the machine's processes."""
    return f"sleep 300.{int.from_bytes(os.urandom(6))}"


def processes_of(command):
    wanted, found = command.replace(" ", "\0").encode() + b"\0", []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [int(path.parent.name)] if path.read_bytes() == wanted else []
    return found


def guest_above(pid):
    """The machine's id of process 1 of the sandbox in which `pid` runs."""
    while True:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        if status["Name"].strip() == "replica-guest" and status["NSpid"].split()[-1] == "1":
            return pid
        pid = int(status["PPid"])


async def until(condition):
    with anyio.fail_after(90):
        while not (value := condition()):
            await anyio.sleep(0.02)
    return value
