"""Conformance: an agent that reaches a limit is told so, and goes on. Every load here is bounded."""

import pytest

from engine import workspace
from engine.sandbox.choose import open_sandboxes
from tests.engine.sandbox.rig import agent_in, lone_agent, settings_for

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
async def sandboxes(kind, work):
    settings = settings_for(kind, memory="128MiB", processes=24, disk="16MiB", cpus=1)
    async with open_sandboxes(settings, work, []) as opened:
        yield opened


@pytest.fixture
async def agent(sandboxes, work):
    async with agent_in(sandboxes, work) as agent:
        yield agent


FORKS = """
import os, time
for count in range(100):
    try:
        if os.fork() == 0:
            time.sleep(100)
            os._exit(0)
    except BlockingIOError:
        break
print(count)
"""


async def test_processes_are_limited_for_each_sandbox_apart(agent, sandboxes, work):
    assert 20 <= int(await agent.sh(["python", "-c", FORKS])) <= 24
    async with agent_in(sandboxes, work) as other:
        assert 20 <= int(await other.sh(["python", "-c", FORKS])) <= 24
    await agent.call("shell", command="kill -9 -1")
    assert await agent.sh("echo free | cat") == "free"


async def test_memory_is_limited_over_all_processes_together(agent):
    hog = "python -c 'import time; data = b\"x\" * (50 << 20); time.sleep(100)'"
    await agent.sh("touch /run/replica/same-guest")
    result = await agent.call("shell", command=f"{hog} & {hog} & {hog} & {hog} & wait -n", timeout_ms=60_000)
    assert "Exit code: 137" in result.output and "memory limit" in result.output
    await agent.sh("kill -9 -1; test -e /run/replica/same-guest")


@pytest.mark.parametrize(
    "fill",
    [
        "for n in 1 2 3; do head -c 8M /dev/zero >$n; done",
        "mkdir /tmp/d; for n in 1 2 3; do head -c 8M /dev/zero >/tmp/d/$n; done; chmod 0 /tmp/d",
        "exec 3>a 4>b; rm a b; head -c 12M /dev/zero >&3; head -c 12M /dev/zero >&4",
    ],
)
async def test_commands_are_ended_at_the_disk_limit(agent, fill):
    result = await agent.call("shell", command=f"{fill}; sleep 100", timeout_ms=60_000)
    assert "Exit code: 137" in result.output and "disk limit of 16 MiB" in result.output
    await agent.call("shell", command="chmod 700 /tmp/d; rm -rf 1 2 3 /tmp/d")
    assert await agent.sh("head -c 4M /dev/zero >fits; echo written") == "written"


async def test_a_full_workspace_takes_no_more_large_files(agent):
    assert await agent.fails("head -c 20M /dev/zero >one")
    await agent.call("shell", command="head -c 8M /dev/zero >two; sleep 100", timeout_ms=60_000)
    result = await agent.call("shell", command="head -c 8M /dev/zero >three")
    assert not result.ok and "disk limit" in result.output and (agent.task / "three").stat().st_size < 1 << 20


async def test_a_full_workspace_leaves_the_judge_room_and_a_coding_agent_outlives_its_commands(
    sandboxes, work
):
    workspace.create(work / "draw/home", {"task/full": bytes(20 << 20)})
    async with agent_in(sandboxes, work, "draw", trusted=True) as judge:
        await judge.sh("head -c 8M /dev/zero >notes; sleep 1")
        program = ["bash", "-c", "setsid -w bash -c 'fallocate -l 12M more; sleep 100'; echo survived"]
        survived, end = [item async for item in judge.sandbox.stream("codex", program, 60)]
        assert (survived, end.code) == ("survived", 0)


async def test_libraries_are_told_how_many_threads_to_use(agent):
    assert await agent.sh("echo $OMP_NUM_THREADS") == "1"


async def test_shared_memory_is_half_of_memory_and_not_dockers_64_megabytes(kind, tmp_path):
    async with lone_agent(kind, tmp_path, memory="1GiB") as agent:
        assert (
            await agent.sh("head -c 100M /dev/zero >/dev/shm/batch; df -m --output=size /dev/shm | tail -1")
            == "512"
        )
