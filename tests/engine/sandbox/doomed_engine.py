"""An engine that starts one command and waits to be killed: KIND WORK LINGER SECONDS COMMAND."""

import json
import signal
import sys
from pathlib import Path

import anyio

from engine.sandbox.choose import open_sandboxes
from tests.engine.sandbox.rig import agent_in, settings_for


async def main(kind, work, linger, seconds, command):
    async with (
        open_sandboxes(settings_for(kind, linger=linger), Path(work), []) as sandboxes,
        agent_in(sandboxes, Path(work), "rollout") as agent,
    ):
        await agent.sandbox.call("in-flight", "shell", json.dumps({"command": command}), float(seconds))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell leaves it ignored
    anyio.run(main, *sys.argv[1:])
