"""The proxy, against loopback servers of our own."""

import asyncio
import base64
import io
import os
import subprocess
import zipfile
from ipaddress import ip_address

import pytest

from engine.gateway.proxy import is_own
from events.gateway import HostContacted
from tests.engine.gateway.rig import Host, inside
from tests.engine.sandbox.rig import settings_for
from tests.scripted import say, shell, turns, verdict


async def send(box, line, token=None, rest=b""):
    reader, writer = await asyncio.open_unix_connection(box.address)
    pair = base64.b64encode(f"sandbox:{token or box.token}".encode()).decode()
    writer.write(f"{line} HTTP/1.1\r\nHost: x\r\nProxy-Authorization: Basic {pair}\r\n\r\n".encode() + rest)
    writer.write_eof()
    try:
        return await reader.read()
    finally:
        writer.close()


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
async def test_a_private_host_is_refused_after_its_name_is_resolved_and_is_logged(tmp_path, name):
    with Host(lambda _: (200, b"private")) as host:
        async with inside(tmp_path) as box:
            for line in (f"CONNECT {name}:{host.server_port}", f"GET http://{name}:{host.server_port}/"):
                assert (await send(box, line)).startswith(b"HTTP/1.1 403")
            assert [event.allowed for event in await box.log.events(HostContacted)] == [False]
            assert not box.gate.actor.rollout.state.hosts
    assert not host.requests


@pytest.mark.anyio
async def test_a_listed_host_is_reached_by_tunnel_and_by_plain_request_and_never_sees_the_token(tmp_path):
    data = os.urandom(3 << 20)
    with Host(lambda _: (200, data)) as host:
        place = f"localhost:{host.server_port}"
        async with inside(tmp_path, allow_hosts=[place]) as box:
            assert (await send(box, f"GET http://{place}/a?b=c")).endswith(data)
            assert (await send(box, f"CONNECT {place}", rest=b"GET /d HTTP/1.0\r\n\r\n")).endswith(data)
            assert box.gate.actor.rollout.state.hosts == {"localhost"}
    assert [request.path for request in host.requests] == ["/a?b=c", "/d"]
    assert dict(host.requests[0].headers) == {"host": place, "connection": "close"}


@pytest.mark.anyio
async def test_the_proxy_needs_a_token_a_network_and_a_valid_host(tmp_path):
    with Host(lambda _: (200, b"")) as host:
        async with inside(tmp_path, network="none", allow_hosts=["127.0.0.1"]) as box:
            assert (await send(box, f"GET {host.url}/", token="wrong")).startswith(b"HTTP/1.1 407")
            assert b"has no network" in await send(box, f"GET {host.url}/")
            for line in ("CONNECT a*b:1", "CONNECT localhost:99999", "GET ftp://localhost/", "OPTIONS *"):
                assert (await send(box, line)).startswith(b"HTTP/1.1 400")
            assert await send(box, "\0\1 junk") == b""
    assert not host.requests


def test_this_machines_own_address_is_recognised():
    assert is_own(ip_address("127.0.0.1"))


@pytest.mark.parametrize("kind", ["local", "docker"])
def test_pip_and_git_work_through_the_proxy_and_the_judge_sees_the_host(lab, tmp_path, kind):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("tiny.py", "print('from the mirror')")
        files.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        files.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files.writestr("tiny-1.dist-info/RECORD", "")
    make = "git init -q; git -c user.name=a -c user.email=a@b commit -qm Cloned --allow-empty"
    subprocess.run(f"{make}; git update-server-info", shell=True, cwd=tmp_path, check=True)
    pages = {
        "/tiny/": b'<a href="/tiny-1-py3-none-any.whl">1</a>',
        "/tiny-1-py3-none-any.whl": wheel.getvalue(),
    }

    def respond(request):
        file = tmp_path / request.path.partition("?")[0].lstrip("/")
        page = file.read_bytes() if file.is_file() else pages.get(request.path)
        return (404,) if page is None else (200, page)

    with Host(respond, "127.0.0.2") as mirror:
        work = f"pip install -q -i {mirror.url} tiny; python -m tiny; "
        work += f"git clone -q {mirror.url}/.git c; git -C c log"
        lab.server.scripts["agent"] = turns(say("", shell(work)))
        lab.server.scripts["judge"] = lambda asked: (
            verdict(float("contacted: 127.0.0.2." in asked.last), [1, 1])
            if asked.turn
            else say("", shell("cat ../judge/trace.md"))
        )
        place = [f"sandbox.kind={kind}", f"sandbox.image={settings_for(kind).image}"]
        lab.run("sandbox.network=public", "sandbox.allow_hosts=[127.0.0.2]", *place)
    (output,) = lab.column("SELECT output FROM tool_calls")
    assert "from the mirror" in output and "Cloned" in output
    assert lab.column("SELECT reward FROM rollouts") == [1.0]
