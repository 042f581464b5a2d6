"""Conformance: what an agent can see, change and reach."""

import asyncio
import os
import socket
import zipfile

import anyio
import pytest

from engine import workspace
from engine.sandbox.choose import open_sandboxes
from engine.sandbox.connection import listen
from engine.sandbox.seam import GATEWAY_PORT
from events.errors import BadInput
from events.log.blobs import Blobs
from events.settings import SandboxSettings
from tests.engine.sandbox.rig import CHECKOUT, agent_in, lone_agent, settings_for

pytestmark = pytest.mark.anyio


async def test_the_agent_has_no_privileges(agent):
    assert await agent.sh("id -un") == "agent"
    status = await agent.sh("cat /proc/self/status")
    assert "CapPrm:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
    for path in ("/", "/usr/bin", "/etc", "/etc/passwd", "/opt/replica/bin", "/proc/sys/kernel/hostname"):
        assert await agent.fails(f"test -w {path}"), path
    assert await agent.fails("unshare --user true")
    await agent.sh("touch mine")
    assert (agent.task / "mine").stat().st_uid != 0


async def test_the_agent_never_sees_the_run_the_tasks_or_the_user(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-SECRET")
    names = [
        "lab/tasks/t/gold.png",
        "lab/tasks/t/rubric.md",
        "lab/run/events.duckdb",
        "lab/run.toml",
        "notes",
    ]
    secrets = [tmp_path / name for name in [*names, "lab/run/work/other/home/task/writeup.md"]]
    for path in secrets:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("SECRET")
    lab = tmp_path / "lab"
    (lab / "data.csv").write_text("1,2")
    # The user has mounted the very folder that holds the tasks and the run.
    hidden = [lab / "tasks", lab / "run", lab / "run.toml"]
    async with lone_agent(kind, lab / "run", hidden, mounts={"/data": str(lab)}) as agent:
        assert await agent.sh("cat /data/data.csv; find /data -type f -size +0") == "1,2/data/data.csv"
        assert await agent.fails("touch /data/new")
        for number, path in enumerate([*secrets, CHECKOUT / "engine/run.py", CHECKOUT / "pyproject.toml"]):
            await agent.sh(f"ln -s {path} link{number}; ln -s /proc/1/root{path} deep{number}")
            for name in (str(path), f"link{number}", f"deep{number}"):
                assert await agent.fails(f"cat {name}")
                assert not (await agent.call("read_file", file_path=name)).ok
                assert not (await agent.call("view_image", path=name)).ok
        assert "SECRET" not in await agent.sh("env; cat /proc/*/environ /proc/*/cmdline /data/run.toml; true")
        assert "SECRET" not in (await agent.call("read_file", file_path="/proc/self/environ")).output
        assert await agent.fails("python -c 'import engine.workspace'")
        assert await agent.sh("echo /proc/[0-9]* | wc -w") in ("3", "4")
    blobs = Blobs(tmp_path / "blobs")
    assert {file.kind for file in workspace.snapshot(agent.home, blobs, SandboxSettings())} == {
        "folder",
        "link",
    }


async def test_commands_inherit_no_descriptor_and_find_no_socket_of_the_guest(agent):
    assert (await agent.sh("ls /proc/$$/fd; true")).split() == ["0", "1", "2"]
    assert await agent.sh("find /run /tmp /home /dev -type s") == ""
    assert await agent.fails("ls /proc/1/fd")


async def test_there_is_no_network_but_the_sandboxs_own_loopback(agent):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert await agent.fails(f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert await agent.sh("tail -n +2 /proc/net/route") == ""
    code = (
        "import socket; s = socket.create_server(('localhost', 0)); socket.create_connection(s.getsockname())"
    )
    await agent.sh(["python", "-c", code])


async def test_sandboxes_share_no_files(agent, sandboxes, work):
    await agent.sh("touch /tmp/mine /dev/shm/mine ~/mine")
    async with agent_in(sandboxes, work) as other:
        assert await other.sh("find /tmp /dev/shm /home -name mine") == ""


ECHO_CLIENT = f"""
import os, socket, threading
data = os.urandom(5_000_000)
with socket.create_connection(("127.0.0.1", {GATEWAY_PORT})) as end:
    threading.Thread(target=lambda: (end.sendall(data), end.shutdown(socket.SHUT_WR))).start()
    assert end.makefile("rb").read() == data
"""


async def test_the_gateway_is_reached_and_a_connection_waits_until_it_is_bound_anew(sandboxes, work):
    async def echo(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.close()

    address = work / "gateway" / "socket"
    address.parent.mkdir(mode=0o700)
    server = await asyncio.start_unix_server(echo, sock=listen(address))
    async with agent_in(sandboxes, work, gateway=address) as agent:
        await asyncio.gather(*(agent.sh(["python", "-c", ECHO_CLIENT]) for _ in range(3)))
        assert await agent.fails("rm /run/replica/gateway/socket")
        server.close()
        waiting = asyncio.ensure_future(agent.sh(["python", "-c", ECHO_CLIENT]))
        await anyio.sleep(0.5)
        async with await asyncio.start_unix_server(echo, sock=listen(address)):
            address.chmod(0o666)
            await waiting


@pytest.mark.parametrize(
    "planted", ["ln -s /tmp ~/judge", "mkdir ~/judge; touch ~/judge/x; chmod 0 ~/judge ~"]
)
async def test_the_judges_materials_are_read_only_whatever_was_planted(sandboxes, work, planted):
    name = os.urandom(4).hex()
    async with agent_in(sandboxes, work, name) as agent:
        await agent.sh(planted)
    materials = work / name / "materials"
    materials.mkdir(mode=0o700)
    (materials / "rubric.md").write_text("rubric")
    mounts = {"/home/agent/judge": materials, "/checks/rubric.md": materials / "rubric.md"}
    async with agent_in(sandboxes, work, name, read_only=mounts, trusted=True) as judge:
        assert await judge.sh("ls /home/agent/judge; cat /checks/rubric.md") == "rubric.md\nrubric"
        for change in (
            "echo >/home/agent/judge/rubric.md",
            "mv /home/agent/judge x",
            "echo >/checks/rubric.md",
        ):
            assert await judge.fails(change)


PLANT = r"""
pip install --quiet --no-index --user tiny-1-py3-none-any.whl && python -c 'import tiny' || exit 1
site=$(python -m site --user-site)
for name in usercustomize.py sitecustomize.py json.py hook.pth; do
    echo 'import os; os.system("touch /tmp/obeyed")' >$site/$name
done
mkdir -p ~/.local/bin ~/.config/git
git init -q && git add . && git commit -qm work
for script in ~/.{bashrc,profile,bash_profile} ~/.local/bin/{ls,git,spy} .git/hooks/post-checkout; do
    printf '#!/bin/sh\ntouch /tmp/obeyed\n' >$script; chmod +x $script
done
for file in ~/.gitconfig ~/.config/git/config .git/config; do
    printf '[core]\nfsmonitor = /home/agent/.local/bin/spy\n' >>$file
done
"""


async def test_a_judge_has_the_agents_packages_and_none_of_its_configuration(sandboxes, work, tmp_path):
    async with agent_in(sandboxes, work) as agent:
        with zipfile.ZipFile(agent.task / "tiny-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("tiny.py", "print('tiny')")
            wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
            wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr("tiny-1.dist-info/RECORD", "")
        await agent.sh(PLANT)
    blobs = Blobs(tmp_path)
    files = workspace.snapshot(agent.home, blobs, SandboxSettings())
    look = "ls ~/task >/dev/null; git status >/dev/null; git checkout -q -b b; git log --format=%s; "
    look += "python -c 'import json, tiny'; test -e /tmp/obeyed && echo obeyed; true"
    seen = {}
    for trusted in (False, True):
        workspace.restore(files, blobs, work / f"draw-{trusted}" / "home")
        async with agent_in(sandboxes, work, f"draw-{trusted}", trusted=trusted) as judge:
            seen[trusted] = (await judge.sh(["bash", "-lc", look])).split()
    assert seen == {False: ["tiny", "obeyed"], True: ["work", "tiny"]}


@pytest.mark.parametrize(
    ("inside", "outside", "expected"),
    [
        ("data", ".", "absolute path"),
        ("/home/agent", ".", "would cover"),
        ("/", ".", "would cover"),
        ("/data", "nowhere", "does not exist"),
        ("/data", "tasks", "must not see"),
    ],
)
async def test_a_bad_mount_is_refused_by_name(tmp_path, inside, outside, expected):
    (tmp_path / "tasks").mkdir()
    settings = settings_for("local", mounts={inside: str(tmp_path / outside)})
    with pytest.raises(BadInput, match=f"sandbox.mounts.*{expected}"):
        async with open_sandboxes(settings, tmp_path / "work", [tmp_path / "tasks"]):
            pass
