"""What `replica doctor` says about sandboxes, the image and the GPUs."""

import tempfile
from pathlib import Path

import anyio

from engine import gpus
from engine.leases import usable_devices
from engine.sandbox.choose import open_sandboxes
from engine.sandbox.seam import Sandboxes, Spec
from events.errors import BadInput, Stopped
from events.settings import SandboxSettings

Check = tuple[str, bool, str]
_LIBRARIES = ["python", "-c", "import matplotlib, numpy, pymupdf"]


async def checks(settings: SandboxSettings) -> list[Check]:
    """What was checked, whether it is in order, and the detail or the remedy."""
    found = [gpu_check := await anyio.to_thread.run_sync(_check_gpus, settings)]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            async with open_sandboxes(settings, Path(scratch), []) as sandboxes:
                found.insert(0, ("sandbox", True, f"{sandboxes.description}; room for {sandboxes.capacity}"))
                remedy = "Install them beside Replica, or for Docker run `replica build-image`."
                spec = Spec(folder=Path(scratch, "libraries"))
                found.insert(
                    1, await _run(sandboxes, spec, "image", _LIBRARIES, "numpy, matplotlib, pymupdf", remedy)
                )
                if gpu_check[1] and (devices := usable_devices(settings)):
                    remedy = "Docker needs NVIDIA's container toolkit (`nvidia-ctk runtime configure`)."
                    spec = Spec(folder=Path(scratch, "gpu"), devices=(devices[0].uuid,))
                    found.append(
                        await _run(sandboxes, spec, "GPU in a sandbox", ["nvidia-smi"], "nvidia-smi", remedy)
                    )
        except (Stopped, BadInput) as problem:
            found.insert(0, ("sandbox", False, str(problem)))
    return found


async def _run(
    sandboxes: Sandboxes, spec: Spec, what: str, argv: list[str], needs: str, remedy: str
) -> Check:
    (spec.folder / "home").mkdir(parents=True)
    try:
        async with sandboxes.open(spec) as sandbox:
            *_, end = [item async for item in sandbox.stream("check", argv, 120)]
    except Stopped as problem:
        return what, False, f"{problem} {remedy}"
    assert not isinstance(end, str)
    if end.code == 0:
        return what, True, f"has {needs}"
    last_line = end.stderr.strip().rpartition("\n")[2]
    return what, False, f"A sandbox needs {needs} ({last_line}). {remedy}"


def _check_gpus(settings: SandboxSettings) -> Check:
    try:
        devices = usable_devices(settings)
    except (Stopped, BadInput) as problem:
        return "GPUs", False, str(problem)
    if not devices:
        return "GPUs", True, "none to lease, so sandboxes run on the CPU"
    if broken := [f"{each.uuid}: {why}" for each in devices if (why := gpus.problem_with(each.uuid))]:
        return "GPUs", False, f"{'; '.join(broken)}. Reset them, or list them in `sandbox.reserved_gpus`."
    slices = sum(device.is_slice for device in devices)
    hint = "" if slices else f". {gpus.MIG_REMEDY}"
    return "GPUs", True, f"{slices} MIG slices and {len(devices) - slices} whole GPUs to lease{hint}"
