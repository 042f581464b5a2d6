"""The machine's GPUs and MIG slices, read through NVML. Nothing here changes a setting of theirs."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from events.errors import Stopped

MIG_REMEDY = (
    "To split GPU 0, run `sudo nvidia-smi -i 0 -mig 1`, list its profiles with `nvidia-smi mig -i 0 -lgip`, "
    "and create slices with `sudo nvidia-smi mig -i 0 -cgi PROFILE,PROFILE,... -C` (on an H200, seven "
    "times 1g.18gb)."
)
_UNIFIED_MEMORY = "/dev/nvidia-uvm"
_CONTROLS = ("/dev/nvidiactl", _UNIFIED_MEMORY, f"{_UNIFIED_MEMORY}-tools")
_CAPABILITIES = Path("/proc/driver/nvidia/capabilities")


class Device(NamedTuple):
    uuid: str
    gpu_index: int
    gpu_uuid: str
    minor: int = 0  # of /dev/nvidiaN
    instance: tuple[int, int] | None = None  # a slice's GPU instance and compute instance

    @property
    def is_slice(self) -> bool:
        return self.uuid != self.gpu_uuid


@contextlib.contextmanager
def _nvml() -> Iterator[Any]:
    import pynvml

    pynvml.nvmlInit()
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def find_devices() -> list[Device]:
    """Each slice of the GPUs that are in MIG mode, and each other GPU whole."""
    import pynvml

    try:
        with _nvml() as nvml:
            found, faults = _survey(nvml)
        if faults and not found:  # or the work would go on without a GPU, and be scored
            raise faults[0]
        return list(found)
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return []
    except pynvml.NVMLError as error:
        raise Stopped(
            f"The GPUs cannot be listed ({error}). Repair the driver until `nvidia-smi` works, or set "
            '`sandbox.gpu = "none"`.'
        ) from None


def _survey(nvml: Any) -> tuple[dict[Device, Any], list[Exception]]:
    """Each device with its handle, and the errors of the GPUs that do not answer.

    Handles are taken by index, since asking by UUID fails as soon as any GPU of the machine is lost.
    """
    found: dict[Device, Any] = {}
    faults = []
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            found |= dict(_devices_of(nvml, index))
        except nvml.NVMLError_NoPermission:
            pass  # another job's
        except nvml.NVMLError as error:
            faults.append(error)
    return found, faults


def _devices_of(nvml: Any, index: int) -> Iterator[tuple[Device, Any]]:
    gpu = nvml.nvmlDeviceGetHandleByIndex(index)
    uuid = nvml.nvmlDeviceGetUUID(gpu)
    whole, is_split = Device(uuid, index, uuid), False
    with contextlib.suppress(nvml.NVMLError_NotSupported):
        whole = whole._replace(minor=nvml.nvmlDeviceGetMinorNumber(gpu))
        is_split = nvml.nvmlDeviceGetMigMode(gpu)[0] == nvml.NVML_DEVICE_MIG_ENABLE
    if not is_split:
        yield whole, gpu
        return
    for place in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with contextlib.suppress(nvml.NVMLError_NotFound, nvml.NVMLError_InvalidArgument):
            part = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, place)
            instance = nvml.nvmlDeviceGetGpuInstanceId(part), nvml.nvmlDeviceGetComputeInstanceId(part)
            yield whole._replace(uuid=nvml.nvmlDeviceGetUUID(part), instance=instance), part


def problem_with(uuid: str) -> str | None:
    """Why the device cannot be used, if it cannot."""
    import pynvml

    try:
        with _nvml() as nvml:
            found, faults = _survey(nvml)
            handles = {device.uuid: handle for device, handle in found.items()}
            if (handle := handles.get(uuid)) is None:
                return str(faults[0]) if faults else "the driver no longer lists it"
            with contextlib.suppress(nvml.NVMLError_NotSupported):  # a GPU that shares the machine's memory
                nvml.nvmlDeviceGetMemoryInfo(handle)
            with contextlib.suppress(nvml.NVMLError_NotSupported, nvml.NVMLError_InvalidArgument):
                kind = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
                if errors := nvml.nvmlDeviceGetTotalEccErrors(handle, *kind):
                    return f"{errors} uncorrected memory errors"
    except pynvml.NVMLError as error:
        return str(error)
    return None


@functools.cache
def device_files(uuids: tuple[str, ...]) -> list[str]:
    """The files under /dev that open these devices and no other."""
    files = set(filter(os.path.exists, _CONTROLS))
    if _UNIFIED_MEMORY not in files:  # the first CUDA program after a boot makes it, but not in a sandbox
        raise Stopped(f"CUDA needs {_UNIFIED_MEMORY}. Run `nvidia-modprobe -u -c=0`, and then this again.")
    for device in find_devices():
        if device.uuid in uuids:
            files.add(f"/dev/nvidia{device.minor}")
            if device.instance:
                outer = _CAPABILITIES / f"gpu{device.minor}/mig/gi{device.instance[0]}"
                for access in (outer / "access", outer / f"ci{device.instance[1]}/access"):
                    minor = access.read_text().partition("DeviceFileMinor:")[2].split()[0]
                    files.add(f"/dev/nvidia-caps/nvidia-cap{minor}")
    return sorted(files)
