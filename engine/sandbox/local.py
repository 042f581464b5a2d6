"""Sandboxes in Linux namespaces, which need no program installed."""

import asyncio
import contextlib
import os
import resource
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import anyio

from engine import gpus
from engine.sandbox import policy
from engine.sandbox.cgroups import find_cgroups
from engine.sandbox.client import open_guest
from engine.sandbox.guest import kernel
from engine.sandbox.guest.wire import pack
from engine.sandbox.layout import PATH, Layout
from engine.sandbox.marks import name_of
from engine.sandbox.seam import Sandbox, Spec
from events.errors import Stopped

_BOOT = "import sys; sys.path.append('.'); from engine.sandbox.namespaces.forkserver import main; main()"
_REMEDY = (
    "They need Linux 5.14 or later with user namespaces allowed: on Ubuntu, `sudo sysctl "
    "kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere, `sudo sysctl "
    "user.max_user_namespaces=65536`; inside Docker, `--security-opt seccomp=unconfined --security-opt "
    "apparmor=unconfined --security-opt systempaths=unconfined`. Or use Docker: `replica build-image --cpu`."
)


@contextlib.asynccontextmanager
async def open_local(rules: policy.Policy) -> AsyncIterator["LocalSandboxes"]:
    sandboxes = LocalSandboxes(rules)
    try:
        await sandboxes.fork_server()
        yield sandboxes
    finally:
        with anyio.CancelScope(shield=True):
            await sandboxes.close()


def forbidden(cause: object) -> Stopped:
    return Stopped(f"Local sandboxes cannot start on this machine ({cause}). {_REMEDY}")


class LocalSandboxes:
    def __init__(self, rules: policy.Policy) -> None:
        self._rules = rules
        self._records = rules.work / ".guests"
        self._records.mkdir(exist_ok=True)
        self._cgroups = find_cgroups(rules.memory)
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._launching = asyncio.Lock()
        self.starting = asyncio.Semaphore(16)
        settings = rules.settings
        self.description = (
            f"local (Linux namespaces): {settings.memory} of memory "
            f"({'by control group' if self._cgroups else 'by watching'}), {settings.processes} processes, "
            f"{settings.disk} of disk (by watching), no limit on CPUs"
        )
        self.capacity = policy.capacity()

    def open(self, spec: Spec) -> AbstractAsyncContextManager[Sandbox]:
        return open_guest(self, spec)

    def setup(self, spec: Spec) -> dict[str, Any]:
        setup, processes = self._rules.setup(spec), self._rules.settings.processes
        record = self._record(spec.folder)
        setup["env"] = {"PATH": PATH, "CUDA_VISIBLE_DEVICES": ",".join(spec.devices)} | setup["env"]
        return setup | {
            "record": record,
            "cgroup": f"{self._cgroups.parent}/replica-{os.path.basename(record)}" if self._cgroups else "",
            "watch_memory": None if self._cgroups else self._rules.memory,
            "processes": processes,
            "rlimits": {resource.RLIMIT_NPROC: processes},
            "device_files": gpus.device_files(spec.devices) if spec.devices else [],
        }

    async def start(self, spec: Spec, listener: socket.socket) -> None:
        socket.send_fds(await self.fork_server(), [b"+"], [listener.fileno()])

    async def limit(self, folder: Path) -> None:
        """A control group costs the kernel memory for each mount on the machine, so it comes when needed."""
        record = kernel.read(self._record(folder))
        if self._cgroups and record:
            pid, born, cgroup, _ = record.split(b"\n", 3)
            if cgroup and _is_alive(int(pid), born):
                await anyio.to_thread.run_sync(self._cgroups.confine, int(pid), Path(os.fsdecode(cgroup)))

    async def stop(self, folder: Path) -> None:
        await _end(self._record(folder))

    def _record(self, folder: Path) -> str:
        """The file in which a guest leaves its process id, for any engine that has to end it."""
        return f"{self._records}/{name_of(os.path.abspath(folder))}"

    async def fork_server(self) -> socket.socket:
        async with self._launching:
            if self._server is None or self._server[0].poll() is not None:
                self._end_fork_server()
                await anyio.to_thread.run_sync(self._launch)
            assert self._server
            return self._server[1]

    def _launch(self) -> None:
        if policy.owner()[0] == 0 and policy.id_ranges("uid")[0][1] == 0:
            raise forbidden("root has no other user id here to give to the agent")
        root = self._rules.work / ".root"
        root.mkdir(exist_ok=True)
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [getattr(sys, "_base_executable", sys.executable), "-I", "-S", "-X", "utf8", "-c", _BOOT],
                cwd=Path(__file__).parents[2],
                env={},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C goes to the engine, which ends the sandboxes in good order
            )
        self._server = process, ours
        ours.settimeout(120)
        try:
            _expect_ready(ours)
            _map_ids(process.pid)
            ours.sendall(pack(["setup", Layout(self._rules).as_setup(root)]))
            _expect_ready(ours)
        except OSError as error:
            raise forbidden(error) from None

    def _end_fork_server(self) -> None:
        if self._server:
            process, control = self._server
            control.close()
            process.kill()
            process.wait()

    async def close(self) -> None:
        """End also the sandboxes that a crashed engine left and this one never opened."""
        self._end_fork_server()
        await asyncio.gather(*(_end(str(record)) for record in self._records.glob("*")))
        for folder in (self._records, self._rules.work / ".root"):
            with contextlib.suppress(OSError):
                folder.rmdir()


def _expect_ready(control: socket.socket) -> None:
    if (word := control.recv(4096)) != b"+":
        raise OSError(word[1:].decode(errors="replace") or "the fork server ended")


def _map_ids(pid: int) -> None:
    """The fork server keeps every id that we have. Only root has more than one."""
    privileged = policy.owner()[0] != os.geteuid()
    if not privileged:
        kernel.write(f"/proc/{pid}/setgroups", "deny")
    for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
        ranges = policy.id_ranges(kind) if privileged else [(own, own, 1)]
        kernel.write(f"/proc/{pid}/{kind}_map", "".join(f"{first} {first} {n}\n" for first, _, n in ranges))


async def _end(record: str) -> None:
    """Kill a sandbox's process 1, which ends only after all the others have."""
    if not (text := os.fsdecode(kernel.read(record))):
        return
    pid, born, cgroup, written_at = text.split("\n", 3)
    if written_at == record:  # or this is a copy of a run's folder, and the sandbox belongs to the original
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            await _kill(int(pid), born.encode())
        with contextlib.suppress(OSError):
            os.rmdir(cgroup)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(record)


def _is_alive(pid: int, born: bytes) -> bool:
    """By its time of birth, since the number alone may be another process's by now."""
    return kernel.process_fields(pid)[19:20] == [born]


async def _kill(pid: int, born: bytes) -> None:
    if not _is_alive(pid, born):
        return
    process = kernel.kill_and_watch(pid)
    loop = asyncio.get_running_loop()
    gone = asyncio.Event()
    try:
        loop.add_reader(process, gone.set)
        async with asyncio.timeout(120):
            await gone.wait()
    except TimeoutError:
        raise Stopped(f"Process {pid} of a sandbox cannot be killed; look for a stuck disk or GPU.") from None
    finally:
        loop.remove_reader(process)
        os.close(process)
