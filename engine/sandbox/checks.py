"""What `replica doctor` says about sandboxes, the programs in them and the GPUs."""

import tempfile
from collections.abc import AsyncIterator, Container
from pathlib import Path

import anyio

from engine import gpus
from engine.gpus import Device
from engine.leases import usable_devices
from engine.sandbox.choose import open_sandboxes
from engine.sandbox.coding_agents import CODING_AGENTS
from engine.sandbox.seam import Sandboxes, Spec, run_program
from events.errors import BadInput, Stopped
from events.settings import SandboxSettings

Check = tuple[str, bool | None, str]  # None: it is absent, and nothing needs it
_LIBRARIES = ["python", "-c", "import matplotlib, numpy, pymupdf; print('has numpy, matplotlib, pymupdf')"]
# `nvidia-smi` works even where CUDA lacks its library or one of its device files.
_CUDA = [
    "python",
    "-c",
    "import ctypes; code = ctypes.CDLL('libcuda.so.1').cuInit(0); "
    "assert not code, f'CUDA error {code}'; print('CUDA starts')",
]


async def checks(settings: SandboxSettings, needed: Container[str] = ()) -> list[Check]:
    """What was checked, whether it is in order, and the detail or the remedy. `needed` are coding agents."""
    devices, gpu_check = await anyio.to_thread.run_sync(_check_gpus, settings)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            async with open_sandboxes(settings, Path(scratch), []) as sandboxes:
                found: list[Check] = [
                    ("sandbox", True, f"{sandboxes.description}; room for {sandboxes.capacity}")
                ]
                found += [check async for check in _inside(sandboxes, Path(scratch), devices, needed)]
        except (Stopped, BadInput) as problem:
            found = [("sandbox", False, str(problem))]
    return [*found, gpu_check]


async def _inside(
    sandboxes: Sandboxes, work: Path, devices: list[Device], needed: Container[str]
) -> AsyncIterator[Check]:
    async def run(what: str, argv: list[str], remedy: str, uuids: tuple[str, ...] = ()) -> Check:
        (work / what / "home").mkdir(parents=True)
        try:
            async with sandboxes.open(Spec(folder=work / what, devices=uuids)) as sandbox:
                lines, end = await run_program(sandbox, what, argv)
        except Stopped as problem:
            return what, False, f"{problem} {remedy}"
        if end.code == 0:
            return what, True, " ".join(lines).strip()
        cause = end.stderr.strip().rpartition("\n")[2] or f"exit code {end.code}"
        is_optional = what in CODING_AGENTS and what not in needed
        return what, None if is_optional else False, f"It fails in a sandbox ({cause}). {remedy}"

    image = "or for Docker run `replica build-image`."
    yield await run("image", _LIBRARIES, f"Install numpy, matplotlib and pymupdf beside Replica, {image}")
    for name, package in CODING_AGENTS.items():
        yield await run(name, [name, "--version"], f"Run `npm install -g {package}`, {image}")
    if devices:
        remedy = (
            "Docker needs NVIDIA's container toolkit, and a local sandbox the driver's libraries in /usr."
        )
        yield await run("CUDA", _CUDA, remedy, (devices[0].uuid,))


def _check_gpus(settings: SandboxSettings) -> tuple[list[Device], Check]:
    """The devices to try in a sandbox: none, unless all are sound."""
    try:
        devices = usable_devices(settings)
    except (Stopped, BadInput) as problem:
        return [], ("GPUs", False, str(problem))
    if not devices:
        return [], ("GPUs", True, "none to lease, so sandboxes run on the CPU")
    if broken := [f"{each.uuid}: {why}" for each in devices if (why := gpus.problem_with(each.uuid))]:
        remedy = "Reset them, or list them in `sandbox.reserved_gpus`."
        return [], ("GPUs", False, f"{'; '.join(broken)}. {remedy}")
    slices = sum(device.is_slice for device in devices)
    hint = "" if slices else f". {gpus.MIG_REMEDY}"
    return devices, (
        "GPUs",
        True,
        f"{slices} MIG slices and {len(devices) - slices} whole GPUs to lease{hint}",
    )
