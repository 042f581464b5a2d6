"""What only the Docker sandbox does, against a real engine."""

import json

import aiodocker
import anyio
import msgspec
import pytest

from engine.sandbox import container, image
from engine.sandbox.choose import open_sandboxes
from engine.sandbox.docker import connect
from engine.sandbox.policy import Policy
from engine.sandbox.seam import Spec
from events.errors import Stopped
from events.settings import SandboxSettings
from tests.engine.sandbox.rig import agent_in, processes_of, settings_for
from tests.engine.sandbox.test_lifetime import crash, engine_running

pytestmark = pytest.mark.anyio


async def containers_of(work):
    async with connect() as docker:
        found = await docker.containers.list(
            all=True, filters=json.dumps({"label": [f"replica.work={work}"]})
        )
        return [each.id for each in found]


async def test_a_container_is_labelled_limited_and_then_gone(tmp_path):
    settings = settings_for("docker", cpus=0.5, memory="1GiB")
    async with open_sandboxes(settings, tmp_path, []) as sandboxes:
        assert "sha256:" in sandboxes.description
        async with agent_in(sandboxes, tmp_path) as agent:
            (name,) = await containers_of(tmp_path)
            async with connect() as docker:
                limits = (await docker.containers.get(name))["HostConfig"]
            assert (limits["NanoCpus"], limits["Memory"], limits["NetworkMode"]) == (5 * 10**8, 2**30, "none")
            assert await agent.sh("echo $NVIDIA_VISIBLE_DEVICES") == "void"  # the image says "all"
        assert not await containers_of(tmp_path)


async def test_a_crash_leaves_no_container_even_if_no_engine_comes_back(tmp_path):
    async with engine_running("docker", tmp_path, "true", linger="200ms") as (engine, sleep):
        assert await containers_of(tmp_path)
        crash(engine)
    with anyio.fail_after(60):
        while await containers_of(tmp_path):
            await anyio.sleep(0.1)
    assert not processes_of(sleep)


async def test_the_engine_takes_the_request_for_one_slice(tmp_path):
    settings, devices = settings_for("docker"), ("MIG-00000000-0000-0000-0000-000000000000",)
    rules = Policy(settings, tmp_path, [])
    for name in ("home", "tmp", "birth"):
        (tmp_path / "one" / name).mkdir(parents=True)
    setup = rules.setup(Spec(folder=tmp_path / "one"))
    async with connect() as docker:
        made = await docker.containers.create(
            container.configuration(rules, settings.image, {}, setup, devices)
        )
        (request,) = (await made.show())["HostConfig"]["DeviceRequests"]
        await made.delete()
    assert (request["Driver"], request["DeviceIDs"], request["Capabilities"]) == (
        "nvidia",
        [*devices],
        [["gpu"]],
    )
    async with open_sandboxes(settings, tmp_path, []) as sandboxes:
        with pytest.raises(Stopped, match=r"(?i)nvidia"):  # no machine has this slice
            async with agent_in(sandboxes, tmp_path, devices=devices):
                pass
        assert not await containers_of(tmp_path)


async def test_auto_takes_docker_only_where_it_has_the_image(tmp_path):
    # The test engine has no image of the default name.
    for settings, expected in [(settings_for("auto"), "docker"), (SandboxSettings(), "local")]:
        async with open_sandboxes(settings, tmp_path, []) as sandboxes:
            assert sandboxes.description.startswith(expected)


async def test_a_missing_image_or_engine_names_the_remedy(tmp_path, monkeypatch):
    settings = msgspec.structs.replace(settings_for("auto"), image="absent")
    with pytest.raises(Stopped, match="replica build-image"):
        async with open_sandboxes(settings, tmp_path, []):
            pass
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    with pytest.raises(Stopped, match="Start Docker"):
        async with open_sandboxes(settings, tmp_path, []):
            pass


def test_build_image_passes_the_variant_and_reports_a_failed_step(tmp_path, monkeypatch, capsys):
    """The engine under test has no network, so a small Dockerfile stands in for the real one."""
    base = settings_for("docker").image
    (tmp_path / "Dockerfile").write_text(f"FROM {base}\nARG VARIANT\nCOPY ${{VARIANT}} /\n")
    monkeypatch.setattr(image, "DOCKERFILE", tmp_path / "Dockerfile")
    with pytest.raises(Stopped, match=r"was not built.*cuda"):
        image.build_image("replica-test-built", cpu=False)
    (tmp_path / "Dockerfile").write_text(f"FROM {base}\nARG VARIANT\nLABEL variant=${{VARIANT}}\n")
    image.build_image("replica-test-built", cpu=True)
    assert "Successfully tagged" in capsys.readouterr().err

    async def labels():
        async with connect() as docker:
            found = await docker.images.inspect("replica-test-built")
            await docker.images.delete("replica-test-built")
            return found["Config"]["Labels"]

    assert anyio.run(labels) == {"variant": "cpu"}


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("DOCKER_HOST", "ssh://localhost:0"),
        ("DOCKER_HOST", "tcp://127.0.0.1:0"),
        ("DOCKER_CONTEXT", "absent"),
    ],
)
async def test_a_remote_engine_or_a_bad_context_is_refused_unasked(tmp_path, monkeypatch, variable, value):
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv(variable, value)
    monkeypatch.setattr(aiodocker.Docker, "_do_query", lambda *_, **__: pytest.fail("it was asked"))
    with pytest.raises(Stopped, match="on this machine"):
        async with connect():
            pass


def test_a_build_whose_steps_break_off_is_no_success(monkeypatch):
    async def one_step(*_, **__):
        yield {"stream": "Step 1/9"}

    settings_for("docker")
    monkeypatch.setattr(aiodocker.images.DockerImages, "build", one_step)
    with pytest.raises(Stopped, match="was not built"):
        image.build_image("replica-test-built", cpu=True)


async def test_where_docker_would_drop_the_memory_limit_it_is_kept_by_watching(tmp_path, monkeypatch):
    async def no_control_groups(_):
        return {"MemoryLimit": False, "PidsLimit": False}

    def dropped(*arguments, configuration=container.configuration):
        asked = configuration(*arguments)
        asked["HostConfig"] |= {"Memory": 0, "MemorySwap": 0}
        return asked

    monkeypatch.setattr(aiodocker.system.DockerSystem, "info", no_control_groups)
    monkeypatch.setattr(container, "configuration", dropped)
    async with (
        open_sandboxes(settings_for("docker", memory="64MiB"), tmp_path, []) as sandboxes,
        agent_in(sandboxes, tmp_path) as agent,
    ):
        hog = "import time; data = b'x' * (100 << 20); time.sleep(20)"
        assert "memory limit of 64 MiB" in (await agent.call("shell", command=["python", "-c", hog])).output
    assert "memory (by watching)" in sandboxes.description and "no limit on proc" in sandboxes.description
