"""Conformance: sandboxes that are ended, broken, or left by a crashed engine."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from engine import workspace
from engine.sandbox.choose import open_sandboxes
from engine.sandbox.connection import short_address
from engine.sandbox.seam import Exit, WorkspaceLost
from tests.engine.sandbox.rig import (
    CHECKOUT,
    agent_in,
    guest_above,
    processes_of,
    settings_for,
    unique_sleep,
    until,
)

pytestmark = pytest.mark.anyio


@contextlib.asynccontextmanager
async def engine_running(kind, work, command, linger="3m", seconds=300):
    """Yields the engine's process once its command, which begins with a long sleep, is under way."""
    sleep = unique_sleep()
    arguments = [kind, str(work), linger, str(seconds), f"echo x >>count; {sleep}; {command}"]
    module = "tests.engine.sandbox.doomed_engine"
    with subprocess.Popen(
        [sys.executable, "-m", module, *arguments], cwd=CHECKOUT, stderr=subprocess.PIPE
    ) as engine:
        try:
            await until(lambda: processes_of(sleep) or engine.poll() is not None)
            assert engine.poll() is None, engine.stderr.read().decode()
            yield engine, sleep
        finally:
            engine.kill()


def crash(engine):
    """Kill the engine and its fork server."""
    tasks = Path(f"/proc/{engine.pid}/task").iterdir()
    for pid in [*(pid for task in tasks for pid in (task / "children").read_text().split()), engine.pid]:
        os.kill(int(pid), signal.SIGKILL)
    engine.wait()


async def test_every_process_has_ended_on_leaving(sandboxes, work):
    sleep = unique_sleep()
    async with agent_in(sandboxes, work) as agent:
        await agent.sh(f"trap '' TERM HUP; (setsid {sleep} &)")
        await agent.call("shell", command=sleep, background=True)
        await until(lambda: len(processes_of(sleep)) == 2)
    assert not processes_of(sleep)


async def test_killing_processes_by_name_does_not_reach_the_guest(agent):
    await agent.sh("touch /run/replica/same-guest")
    for command in (
        "pkill -9 python",
        "pkill -9 -f guest",
        "kill -INT 1; kill -STOP 1; kill -9 1",
        "kill -9 -1",
    ):
        assert (await agent.call("shell", command=command)).output.startswith("Exit code")
    await agent.sh("test -e /run/replica/same-guest")


async def test_a_sandbox_broken_from_inside_starts_again_on_its_workspace(sandboxes, work):
    sleep = unique_sleep()
    async with agent_in(sandboxes, work) as agent:
        stream = agent.sandbox.stream("program", ["bash", "-c", f"echo x | tee -a count; {sleep}"], 300)
        assert await anext(stream) == "x"
        await agent.call("shell", command="prlimit --pid 1 --nofile=0:0")
        for _ in range(3):
            if "interrupted" in (await agent.call("shell", command="true")).output:
                break
        assert [item.code async for item in stream] == [None] and not processes_of(sleep)
        assert [item.code async for item in agent.sandbox.stream("program", ["touch", "again"], 60)] == [None]
        assert await agent.sh("ls; cat count") == "count\nx"


async def test_jobs_that_ended_with_their_sandbox_are_reported_once(sandboxes, work):
    async with agent_in(sandboxes, work, "jobs") as agent:
        old = (await agent.call("shell", command="sleep 100", background=True)).output.split()[-1]
    async with agent_in(sandboxes, work, "jobs") as agent:
        for _ in range(2):
            assert "started again" in await agent.sandbox.next_job_end("wait", 60)
        assert await agent.sandbox.next_job_end("wait-again", 60) is None
        await agent.call("shell", command="true", background=True)
        assert "started again" in (await agent.call("job_output", job_id=old)).output
        assert "has ended. Exit code: 0" in await agent.sandbox.next_job_end("new-job", 60)
    async with agent_in(sandboxes, work, "jobs") as agent:
        assert await agent.sandbox.next_job_end("all-seen", 60) is None


async def test_an_agent_that_deletes_its_folder_goes_on(sandboxes, work):
    async with agent_in(sandboxes, work) as agent:
        await agent.sh("rm -rf /home/agent; true")
        assert await agent.sh("pwd") == "/home/agent/task"


async def test_a_workspace_that_is_gone_is_reported_as_lost(sandboxes, work):
    sleep = unique_sleep()
    async with agent_in(sandboxes, work) as agent:
        call = asyncio.ensure_future(agent.sh(sleep))
        (pid,) = await until(lambda: processes_of(sleep))
        workspace.remove(agent.home)
        os.kill(guest_above(pid), signal.SIGKILL)
        with pytest.raises(WorkspaceLost):
            await call


async def test_cancelling_at_any_moment_leaves_no_process(kind, sandboxes, work):
    sleep = unique_sleep()
    for delay in [0, 0.001, 0.003, 0.006, 0.01, 0.02] if kind == "local" else [0.005, 0.1, 0.5]:
        with anyio.move_on_after(delay) as scope:
            async with agent_in(sandboxes, work, "cancelled") as agent:
                await agent.sh(sleep)
        assert scope.cancelled_caught and not processes_of(sleep)
        assert not is_served(work / "cancelled")


def is_served(folder):
    with socket.socket(socket.AF_UNIX) as end, short_address(folder / "guest.sock") as address:
        return end.connect_ex(address) == 0


async def test_a_command_in_flight_outlives_the_engine_and_runs_once(kind, tmp_path):
    async with engine_running(kind, tmp_path, "echo finished", seconds=3) as (engine, sleep):
        crash(engine)
    await anyio.sleep(3)  # the engine's absence is not charged to the command
    async with (
        open_sandboxes(settings_for(kind), tmp_path, []) as sandboxes,
        agent_in(sandboxes, tmp_path, "rollout") as agent,
    ):
        os.kill(processes_of(sleep)[0], signal.SIGTERM)
        again = json.dumps({"command": "echo x >>count"})
        assert (await agent.sandbox.call("in-flight", "shell", again, 60, resumed=True)).output.endswith(
            "finished\n"
        )
        unsent = await agent.sandbox.call("never-sent", "shell", '{"command": "cat count"}', 60, resumed=True)
        assert unsent.output == "Exit code: 0\nx\n"


async def test_a_sandbox_ends_by_itself_and_its_call_is_then_reported_interrupted(kind, tmp_path):
    async with engine_running(kind, tmp_path, "true", linger="200ms") as (engine, sleep):
        crash(engine)
    await until(lambda: not processes_of(sleep))
    async with (
        open_sandboxes(settings_for(kind), tmp_path, []) as sandboxes,
        agent_in(sandboxes, tmp_path, "rollout") as agent,
    ):
        result = await agent.sandbox.call(
            "in-flight", "shell", '{"command": "echo x >>count"}', 60, resumed=True
        )
        assert "interrupted" in result.output and await agent.sh("cat count") == "x"


async def test_the_next_engine_ends_sandboxes_that_it_never_opened(kind, tmp_path):
    async with engine_running(kind, tmp_path, "true") as (engine, sleep):
        crash(engine)
    async with open_sandboxes(settings_for(kind), tmp_path, []):
        assert processes_of(sleep)
    assert not processes_of(sleep)


async def test_a_workspace_made_anew_gets_a_new_sandbox(kind, tmp_path):
    async with engine_running(kind, tmp_path, "true") as (engine, sleep):
        crash(engine)
    workspace.create(tmp_path / "rollout/home", {"task/new": b""})
    async with (
        open_sandboxes(settings_for(kind), tmp_path, []) as sandboxes,
        agent_in(sandboxes, tmp_path, "rollout") as agent,
    ):
        assert [item async for item in agent.sandbox.stream("ls", ["ls"], 60)] == ["new", Exit(0)]
        assert not processes_of(sleep)


async def test_ctrl_c_leaves_nothing(kind, tmp_path):
    async with engine_running(kind, tmp_path, "true") as (engine, sleep):
        engine.send_signal(signal.SIGINT)
        engine.wait(60)
    assert not processes_of(sleep) and [path.name for path in tmp_path.iterdir()] == ["rollout"]
