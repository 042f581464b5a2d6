"""Lends each GPU or MIG slice to one sandbox at a time."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

import anyio

from engine import gpus as hardware
from engine.gpus import Device
from engine.sandbox.seam import WorkspaceLost
from events.errors import BadInput, Stopped
from events.event import Event
from events.leases import DeviceRetired, LeaseGranted, LeaseReturned
from events.log.seam import Log
from events.settings import SandboxSettings, seconds

Holder = tuple[str, str]
_CHECK_SECONDS = 60.0
_SILENT = "it did not answer for a minute"


class DeviceFailed(WorkspaceLost):
    """A device broke while it was held, so the work done with it says nothing about its holder."""


def usable_devices(settings: SandboxSettings) -> list[Device]:
    """The machine's devices less the reserved ones, which must be enough for `sandbox.gpu`."""
    devices = [] if settings.gpu == "none" else hardware.find_devices()
    for reserved in map(str, settings.reserved_gpus) if devices else ():
        if not any(reserved in _names(device) for device in devices):
            raise BadInput(f"`sandbox.reserved_gpus` names {reserved}, which `nvidia-smi -L` does not list.")
    devices = [device for device in devices if _names(device).isdisjoint(map(str, settings.reserved_gpus))]
    whole = sum(not device.is_slice for device in devices)
    if settings.gpu == "mig" and whole == len(devices):
        raise Stopped(f'`sandbox.gpu` is "mig", but no MIG slice is free to lease. {hardware.MIG_REMEDY}')
    if isinstance(settings.gpu, int) and whole < settings.gpu:
        raise Stopped(
            f"`sandbox.gpu` asks for {settings.gpu} whole GPUs and {whole} can be leased; lower it."
        )
    return devices


def _names(device: Device) -> set[str]:
    return {device.uuid, device.gpu_uuid, str(device.gpu_index)}


@contextlib.asynccontextmanager
async def open_leases(settings: SandboxSettings, log: Log) -> AsyncIterator["Leases"]:
    devices = await anyio.to_thread.run_sync(usable_devices, settings)
    history = await log.events(LeaseGranted, LeaseReturned) if devices else []
    leases = Leases(settings, devices, log, history)
    try:
        yield leases
    finally:
        await leases.return_inherited()


@dataclass(eq=False)
class _Request:
    judge: bool
    slices: bool
    count: int
    devices: tuple[str, ...] = ()
    settled: anyio.Event = field(default_factory=anyio.Event)


class Leases:
    """Judges go first, since a rollout is worth nothing until it is judged; the rest in order of arrival.

    A lease that a crashed engine left open waits for its holder, whose sandbox may still be using the
    device, until that sandbox must have ended by itself.
    """

    def __init__(
        self,
        settings: SandboxSettings,
        devices: Sequence[Device],
        log: Log,
        history: Sequence[Event] = (),
    ) -> None:
        self._log = log
        self._sound = {device.uuid: device.is_slice for device in devices}
        self._has_devices = bool(devices)
        self._slices = not isinstance(settings.gpu, int) and any(self._sound.values())
        self._count = settings.gpu if isinstance(settings.gpu, int) else 1
        self.capacity = self._total(self._slices) // self._count if devices else None
        self._waiting: list[_Request] = []
        self._inherited: dict[Holder, tuple[str, ...]] = {}
        for event in history:
            if isinstance(event, LeaseReturned):
                self._inherited.pop((event.rollout_id, event.actor), None)
            elif isinstance(event, LeaseGranted) and self._sound.keys() >= set(event.devices):
                self._inherited[event.rollout_id, event.actor] = event.devices
        self._held = {uuid for held in self._inherited.values() for uuid in held}
        self._inherited_until = anyio.current_time() + seconds(settings.linger)

    @contextlib.asynccontextmanager
    async def hold(
        self, rollout_id: str, actor: str, *, judge: bool, gpus: int | None = None, repeatable: bool = False
    ) -> AsyncIterator[tuple[str, ...]]:
        """Wait for devices and give their UUIDs. `gpus` asks for so many whole GPUs.

        They are checked again on return. If one has failed, `repeatable` work ends in `DeviceFailed`.
        """
        if not self._has_devices or gpus == 0:
            yield ()
            return
        devices = self._inherited.pop((rollout_id, actor), ())
        inherited = bool(devices)
        while not devices:
            devices = await self._take(_Request(judge, self._slices and not gpus, gpus or self._count))
        try:
            if not inherited:
                await self._log.append(LeaseGranted(rollout_id=rollout_id, actor=actor, devices=devices))
            try:
                yield devices
            except (Stopped, ExceptionGroup):  # a sandbox whose device is lost cannot start again
                await self._check_on_return(devices, repeatable)
                raise
            await self._check_on_return(devices, repeatable)
        finally:
            await self._return({(rollout_id, actor): devices})

    async def _check_on_return(self, devices: Sequence[str], repeatable: bool) -> None:
        for uuid, problem in {uuid: await self._check(uuid) for uuid in devices}.items():
            # A program can keep a driver from answering, and must not gain another try by it.
            if repeatable and problem and problem != _SILENT:
                raise DeviceFailed(f"its device {uuid} failed: {problem}")

    async def return_inherited(self) -> None:
        inherited, self._inherited = self._inherited, {}
        await self._return(inherited)

    async def _return(self, leases: dict[Holder, tuple[str, ...]]) -> None:
        events = [
            LeaseReturned(rollout_id=who, actor=actor, devices=held) for (who, actor), held in leases.items()
        ]
        try:
            with anyio.CancelScope(shield=True):
                await self._log.append(*events)
        finally:
            self._release([uuid for held in leases.values() for uuid in held])

    async def _take(self, request: _Request) -> tuple[str, ...]:
        """Devices that have just passed their check, or none if one of them failed."""
        self._waiting.append(request)
        self._release(())
        passed = False
        try:
            while not request.settled.is_set():
                with anyio.CancelScope(deadline=self._inherited_until if self._inherited else float("inf")):
                    await request.settled.wait()
                if anyio.current_time() >= self._inherited_until:
                    await self.return_inherited()
            if not request.devices:
                kind = "MIG slices" if request.slices else "whole GPUs"
                raise Stopped(
                    f"A sandbox needs {request.count} {kind}, and "
                    f"{self._total(request.slices)} are sound. Check `nvidia-smi`, or lower `sandbox.gpu` or "
                    "the task's `gpus`, and run the same command again."
                )
            passed = not any([await self._check(uuid) for uuid in request.devices])
            return request.devices if passed else ()
        finally:
            if request in self._waiting:
                self._waiting.remove(request)
            if not passed:
                self._release(request.devices)

    async def _check(self, uuid: str) -> str | None:
        """Retire the device if it has a problem, and give that."""
        problem: str | None = _SILENT
        with anyio.move_on_after(_CHECK_SECONDS):
            # A thread of its own: waiting behind the snapshots for a shared one is not the device's silence.
            problem = await anyio.to_thread.run_sync(
                hardware.problem_with, uuid, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
            )
        if problem:
            del self._sound[uuid]
            await self._log.append(DeviceRetired(device=uuid, problem=problem))
        return problem

    def _release(self, devices: Sequence[str]) -> None:
        """Free these, and serve those who wait. None overtakes another, so no large request starves."""
        self._held.difference_update(devices)
        blocked = set()
        for request in sorted(self._waiting, key=lambda request: not request.judge):
            if request.slices in blocked:
                continue
            free = [
                uuid
                for uuid, kind in self._sound.items()
                if kind == request.slices and uuid not in self._held
            ]
            if len(free) >= request.count:
                request.devices = tuple(free[: request.count])
                self._held.update(request.devices)
            elif self._total(request.slices) >= request.count:
                blocked.add(request.slices)
                continue
            self._waiting.remove(request)
            request.settled.set()

    def _total(self, slices: bool) -> int:
        return sum(kind == slices for kind in self._sound.values())
