"""What only the local sandbox does."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import gpus
from engine.sandbox.checks import checks
from engine.sandbox.choose import _PACKAGES, open_sandboxes
from engine.sandbox.connection import short_address
from engine.sandbox.guest.wire import pack
from engine.sandbox.seam import run_program
from events.errors import Stopped
from tests.engine.sandbox.rig import CHECKOUT, agent_in, lone_agent, settings_for
from tests.needs import need

pytestmark = pytest.mark.anyio
OPEN = """
import anyio, pathlib, sys
from tests.engine.sandbox.rig import lone_agent
async def main():
    async with lone_agent(sys.argv[1], pathlib.Path(sys.argv[2]), map(pathlib.Path, sys.argv[4:])) as agent:
        print(await agent.sh(sys.argv[3]))
anyio.run(main)
"""


def test_an_ordinary_user_passes_the_same_suite(tmp_path):
    need(os.geteuid() == 0, "root, to become another user")
    suite = [f"tests/engine/sandbox/test_{name}.py" for name in ("isolation", "limits", "lifetime")]
    command = [sys.executable, "-m", "tests.engine.sandbox.as_ordinary_user", tmp_path, *suite, "-k", "local"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


def test_an_installed_product_and_tasks_beside_python_stay_hidden(tmp_path):
    """The product and a task folder lie in site-packages, which sandboxes are shown."""
    packages = tmp_path / "site-packages"
    for name in ("engine", "events"):
        shutil.copytree(CHECKOUT / name, packages / name, ignore=shutil.ignore_patterns("__pycache__"))
    (packages / "tasks").mkdir()
    (packages / "tasks/gold.png").touch()
    (packages / "library.py").touch()
    command = "cd $(python -c 'import library; print(library.__file__[:-10])'); find . -type f"
    done = subprocess.run(
        [sys.executable, "-c", OPEN, "local", tmp_path, command, packages / "tasks"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": f"{packages}:{CHECKOUT}"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "./library.py\n", done.stderr


def without_namespaces(*command, **env):
    """Run in a user namespace that may make no other."""
    script = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    wrapper = ["unshare", "--map-user=7", "--map-group=7", "--keep-caps", "sh", "-c", script, "sh"]
    return subprocess.run(
        [*wrapper, *command], cwd=CHECKOUT, env=os.environ | env, capture_output=True, text=True
    )


def test_where_namespaces_are_forbidden_the_error_names_the_remedy(tmp_path):
    done = without_namespaces(sys.executable, "-c", OPEN, "local", tmp_path, "true")
    assert "Stopped: Local sandboxes cannot start" in done.stderr and "sysctl" in done.stderr


def test_a_full_machine_stops_the_run_and_is_not_the_agents_result(tmp_path):
    need(os.geteuid() == 0, "root, to mount a small disk")
    script = 'mount -t tmpfs -o size=4m small "$0" && exec "$@"'
    command = [sys.executable, "-c", OPEN, "local", tmp_path, "head -c 8M /dev/zero >data; true"]
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, tmp_path, *command],
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
    )
    assert "Stopped: The disk under" in done.stderr


async def test_a_mount_under_the_agents_own_folders_is_there(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/weights").write_text("w")
    mounts = {"/home/agent/.cache/models": str(tmp_path / "models"), "/tmp/a/b": str(tmp_path / "models")}
    async with lone_agent("local", tmp_path, mounts=mounts) as agent:
        assert await agent.sh("cat ~/.cache/models/weights /tmp/a/b/weights; touch ~/.cache/other") == "ww"
        assert await agent.fails("touch /tmp/a/b/new")


async def test_a_mount_that_the_agent_cannot_read_stops_the_run_at_once(tmp_path):
    (tmp_path / "private").mkdir(mode=0)
    with pytest.raises(Stopped, match="/data is not readable"):
        async with lone_agent("local", tmp_path, mounts={"/data": str(tmp_path / "private")}):
            pass


async def test_packages_that_the_agent_cannot_read_stop_the_run_at_once(tmp_path, monkeypatch):
    (closed := tmp_path / "site-packages/closed").mkdir(parents=True)
    (closed / "__init__.py").touch()
    monkeypatch.syspath_prepend(closed.parent)
    # The machine's own Python may have a numpy of its own.
    monkeypatch.setattr("engine.sandbox.choose._PACKAGES", _PACKAGES.replace("numpy", "closed"))
    async with lone_agent("local", tmp_path):
        closed.chmod(0)
    with pytest.raises(Stopped, match="packages are not readable"):
        async with lone_agent("local", tmp_path):
            pass


async def test_coding_agents_run_without_showing_their_neighbours(tmp_path, monkeypatch):
    package, programs = tmp_path / "node_modules/@maker/codex", tmp_path / "bin"
    for folder in (package, programs):
        folder.mkdir(parents=True)
    (package / "name").write_text("codex\n")
    (package / "run").write_text('#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/name"\n')
    (programs / "codex").symlink_to(package / "run")
    (programs / "claude").write_text('#!/bin/sh\nls "$(dirname "$(readlink -f "$0")")"\n')
    (programs / "private").touch()
    for name in ("codex", "claude"):
        (programs / name).chmod(0o755)
    monkeypatch.setenv("REPLICA_AGENTS_BIN", str(programs))
    async with lone_agent("local", tmp_path) as agent:
        assert await agent.sh("codex; claude") == "codex\nclaude"


async def test_a_program_that_floods_the_engine_is_ended(tmp_path):
    async with lone_agent("local", tmp_path) as agent:
        argv = ["bash", "-c", "head -c 130M /dev/zero; sleep 100"]
        (line,), end = await run_program(agent.sandbox, "flood", argv)
    assert 127 << 20 <= len(line) <= 128 << 20 and end.code == 137 and "128 MiB" in end.stderr


async def test_a_dead_fork_server_is_replaced(tmp_path):
    async with (
        open_sandboxes(settings_for("local"), tmp_path, []) as sandboxes,
        agent_in(sandboxes, tmp_path) as first,
    ):
        sandboxes._server[0].kill()
        async with agent_in(sandboxes, tmp_path) as second:
            assert [await first.sh("echo 1"), await second.sh("echo 2")] == ["1", "2"]


async def test_only_a_leased_device_is_there_and_losing_it_stops_its_use(tmp_path, monkeypatch):
    """A plain file stands in for the device file of a GPU."""
    need(os.geteuid() == 0, "root, to write outside /tmp")
    monkeypatch.setattr(gpus, "device_files", lambda uuids: [device])
    device = f"{tempfile.mkdtemp(dir='/var')}/gpu"
    async with contextlib.AsyncExitStack() as stack:
        sandboxes = await stack.enter_async_context(open_sandboxes(settings_for("local"), tmp_path, []))
        os.mknod(device, 0o644)
        stack.callback(shutil.rmtree, os.path.dirname(device))
        holder = await stack.enter_async_context(agent_in(sandboxes, tmp_path, devices=("GPU-b",)))
        other = await stack.enter_async_context(agent_in(sandboxes, tmp_path))
        assert await holder.sh(f"cat {device}; echo $CUDA_VISIBLE_DEVICES") == "GPU-b"
        assert await other.fails(f"cat {device}")
        os.chmod(device, 0)
        with pytest.raises(Stopped, match="Permission denied"):
            await holder.sh("touch ran")
        assert not (holder.task / "ran").exists()


HEADS = st.lists(
    st.none() | st.booleans() | st.floats() | st.text(max_size=5) | st.lists(st.integers()), max_size=5
)
KINDS = st.sampled_from(["call", "stream", "next_job_end", "hold", "release", "_run", 1, []])
GARBAGE = st.binary() | st.builds(
    lambda kind, head, body: pack([kind, *head], body), KINDS, HEADS, st.binary()
)


async def test_garbage_on_the_socket_never_ends_the_guest(tmp_path):
    async with lone_agent("local", tmp_path) as agent:
        await agent.sh("touch /run/replica/same-guest")

        def converse(data):
            with (
                socket.socket(socket.AF_UNIX) as end,
                short_address(agent.home.with_name("guest.sock")) as address,
            ):
                end.settimeout(60)
                end.connect(address)
                end.sendall(data)
                end.shutdown(socket.SHUT_WR)
                return end.makefile("rb").read()

        @settings(deadline=None, database=None)
        @given(GARBAGE)
        def survives(data):
            with contextlib.suppress(ConnectionResetError):
                converse(data)
            request = pack(
                ["call", os.urandom(8).hex(), "read_file", 60.0, False],
                b'{"file_path": "/run/replica/same-guest"}',
            )
            assert b"is empty" in converse(request)

        await anyio.to_thread.run_sync(survives)


async def test_doctor_finds_a_working_sandbox_and_names_what_is_missing():
    found = {what: ok for what, ok, _ in await checks(settings_for("local", gpu="none"))}
    assert [found[what] for what in ("sandbox", "image", "GPUs")] == [True] * 3
    (problem,) = [
        detail for _, ok, detail in await checks(settings_for("local", mounts={"/d": "/nowhere"})) if not ok
    ]
    assert "/nowhere" in problem


async def test_doctor_asks_cuda_itself_whether_a_leased_device_works(monkeypatch):
    monkeypatch.setattr(gpus, "find_devices", lambda: [gpus.Device("GPU-a", 0, "GPU-a")])
    monkeypatch.setattr(gpus, "problem_with", lambda uuid: None)
    monkeypatch.setattr(gpus, "device_files", lambda uuids: [])
    ((what, detail),) = [
        (what, detail) for what, ok, detail in await checks(settings_for("local")) if ok is False
    ]
    assert what == "CUDA" and ("libcuda.so.1" in detail or "CUDA error" in detail)
