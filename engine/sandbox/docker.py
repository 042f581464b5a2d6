"""Sandboxes in Docker containers."""

import asyncio
import contextlib
import json
import os
import socket
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import aiodocker
import aiohttp
import anyio

from engine.sandbox import container, policy
from engine.sandbox.client import open_guest
from engine.sandbox.connection import listen
from engine.sandbox.guest import tree
from engine.sandbox.guest.arguments import HOME
from engine.sandbox.marks import name_of
from engine.sandbox.seam import Sandbox, Spec
from events.errors import Stopped

_MOST_CONTAINERS = 1000
_REQUEST_SECONDS = 300
_ENDED_AT_ONCE = (
    "its guest ended at once; the image needs `python3`, 3.10 or later, and containers must be able to use "
    "this machine's folders and sockets"
)


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except aiodocker.DockerError as error:
        raise OSError(f"Docker says: {error.message}") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise OSError(f"Docker does not answer: {error!r}") from None


@contextlib.asynccontextmanager
async def connect() -> AsyncIterator[aiodocker.Docker]:
    """The Docker engine of this machine, which must see the same files and user ids as we do."""
    remedy = (
        "Start Docker and join its group (`sudo usermod -aG docker $USER`), or set DOCKER_HOST to its socket."
    )
    try:
        docker = aiodocker.Docker(
            os.environ.get("DOCKER_HOST") or None, timeout=aiohttp.ClientTimeout(_REQUEST_SECONDS)
        )
    except (AssertionError, ValueError, aiodocker.DockerError):  # the last for a bad context, or for SSH
        raise Stopped(f"No Docker engine was found on this machine. {remedy}") from None
    try:
        if type(docker.connector) is not aiohttp.UnixConnector:  # the one for SSH is a subclass
            raise Stopped(
                "Sandboxes need a Docker engine on this machine; set DOCKER_HOST to a unix:// socket."
            )
        try:
            with _as_os_errors():
                options = str((await docker.system.info()).get("SecurityOptions"))
        except OSError as error:
            raise Stopped(f"Docker cannot be used ({error}). {remedy}") from None
        if "rootless" in options or "userns" in options:
            raise Stopped(
                "This Docker engine remaps user ids, which sandboxes cannot work with; "
                'use `sandbox.kind = "local"`.'
            )
        yield docker
    finally:
        with anyio.CancelScope(shield=True):
            await docker.close()


@contextlib.asynccontextmanager
async def open_docker(rules: policy.Policy) -> AsyncIterator["DockerSandboxes"]:
    async with connect() as docker:
        try:
            image, info = await docker.images.inspect(rules.settings.image), await docker.system.info()
        except (aiodocker.DockerError, aiohttp.ClientError, TimeoutError) as error:
            if getattr(error, "status", None) != 404:
                raise Stopped(f"Docker cannot show the image {rules.settings.image!r} ({error!r}).") from None
            raise Stopped(
                f"Docker has no image {rules.settings.image!r}. Make it with `replica build-image` "
                "(`--cpu` for a small one), or name another in `sandbox.image`."
            ) from None
        sandboxes = DockerSandboxes(docker, rules, image["Id"], info)
        try:
            yield sandboxes
        finally:
            with anyio.CancelScope(shield=True):
                await sandboxes.close()


class DockerSandboxes:
    def __init__(
        self, docker: aiodocker.Docker, rules: policy.Policy, image: str, info: Mapping[str, Any]
    ) -> None:
        self._docker, self._rules, self._image = docker, rules, image
        self._shared = container.shared_mounts(rules)
        self.starting = asyncio.Semaphore(8)
        # Docker drops a limit for which the kernel has no control group, and starts the container anyway.
        self._watch_memory = None if info.get("MemoryLimit") else rules.memory
        settings = rules.settings
        self.description = (
            f"docker, image {settings.image} ({image}): {settings.memory} of memory"
            f"{' (by watching)' if self._watch_memory else ''}, {rules.cpus:g} CPUs, "
            f"{settings.processes if info.get('PidsLimit') else 'no limit on'} processes, "
            f"{settings.disk} of disk (by watching)"
        )
        self.capacity = min(_MOST_CONTAINERS, policy.capacity())

    def open(self, spec: Spec) -> AbstractAsyncContextManager[Sandbox]:
        return open_guest(self, spec)

    def setup(self, spec: Spec) -> dict[str, Any]:
        files = ["/dev/nvidiactl"] if spec.devices else []
        return self._rules.setup(spec) | {"device_files": files, "watch_memory": self._watch_memory}

    async def start(self, spec: Spec, listener: socket.socket) -> None:
        setup = self.setup(spec)
        await anyio.to_thread.run_sync(_prepare, setup)
        configuration = container.configuration(self._rules, self._image, self._shared, setup, spec.devices)
        address = spec.folder / "birth" / "socket"
        with listen(address) as birth, _as_os_errors():
            address.chmod(0o666)
            birth.setblocking(False)
            with anyio.CancelScope(shield=True):  # or the container could appear after we had looked for it
                made = await self._docker.containers.create(configuration, name=_name(spec.folder))
                await made.start()
            with anyio.fail_after(_REQUEST_SECONDS):
                while not await _is_called(birth):
                    if not await self._exists(made.id):
                        raise OSError(_ENDED_AT_ONCE)
            with birth.accept()[0] as guest:
                socket.send_fds(guest, [b"+"], [listener.fileno()])
        address.unlink()

    async def limit(self, folder: Path) -> None:
        """A container has all its limits from the start."""

    async def stop(self, folder: Path) -> None:
        await self._remove(_name(folder))

    async def close(self) -> None:
        """Remove this run's containers, and any that a crash left between their creation and their start."""
        with contextlib.suppress(OSError), _as_os_errors():
            found = await self._docker.containers.list(
                all=True, filters=json.dumps({"label": [container.LABEL]})
            )
            ours = [
                each.id
                for each in found
                if each["Labels"][container.LABEL] == str(self._rules.work)
                or (each["State"] == "created" and each["Created"] < time.time() - 2 * _REQUEST_SECONDS)
            ]
            await asyncio.gather(*map(self._remove, ours))
        tree.remove(str(self._rules.work / ".container"))

    async def _remove(self, name: str) -> None:
        try:
            with _as_os_errors(), anyio.fail_after(_REQUEST_SECONDS):
                try:
                    await self._docker.containers.container(name).delete(force=True, v=True)
                except aiodocker.DockerError as error:
                    if error.status not in (404, 409):
                        raise
                    while error.status == 409 and await self._exists(name):  # it is removing itself
                        await anyio.sleep(0.05)
        except OSError as error:
            raise Stopped(
                f"A container cannot be removed ({error}). Repair Docker and run this again."
            ) from None

    async def _exists(self, name: str) -> bool:
        try:
            await self._docker.containers.get(name)
        except aiodocker.DockerError as error:
            if error.status != 404:
                raise
            return False
        return True


def _name(folder: Path) -> str:
    return f"replica-{name_of(os.path.abspath(folder))}"


async def _is_called(birth: socket.socket) -> bool:
    with anyio.move_on_after(1):
        await anyio.wait_readable(birth)
        return True
    return False


def _prepare(setup: dict[str, Any]) -> None:
    folder = setup["folder"]
    for name in ("tmp", "birth"):
        os.makedirs(f"{folder}/{name}", exist_ok=True)
    for path in (f"{folder}/home", f"{folder}/tmp", f"{folder}/birth", *setup["hand_over"]):
        tree.hand_over(path, *policy.owner())
    for inside, outside in setup["read_only"].items():
        for top, source in ((HOME, f"{folder}/home"), ("/tmp", f"{folder}/tmp")):
            if inside.startswith(f"{top}/"):
                tree.make_mount_point(source, inside.removeprefix(top), folder=os.path.isdir(outside))
