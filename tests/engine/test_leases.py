"""NVML is scripted here, with the real library's names and errors."""

import asyncio
import threading
from unittest import mock

import anyio
import pynvml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import gpus
from engine.gpus import Device
from engine.leases import DeviceFailed, Leases, open_leases, usable_devices
from events.errors import BadInput, Stopped
from events.leases import DeviceRetired, LeaseGranted, LeaseReturned
from events.log.seam import open_log
from events.settings import SandboxSettings
from tests.lab import ROOT
from tests.scripted import say, verdict

pytestmark = pytest.mark.anyio


@pytest.fixture
def broken(monkeypatch):
    """GPU 0 has slices in places 0 and 2; GPUs 1 and 2 are whole. UUIDs and indexes in the set fail."""
    lost = set()

    def fail(kind):
        raise kind()

    functions = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": lambda n: fail(pynvml.NVMLError_Unknown) if n in lost else f"GPU-{n}",
        "DeviceGetUUID": str,
        "DeviceGetMinorNumber": lambda gpu: 7 - int(gpu[-1]),
        "DeviceGetMigMode": lambda gpu: (
            {"GPU-0": [1, 1], "GPU-1": [0, 0]}.get(gpu) or fail(pynvml.NVMLError_NotSupported)
        ),
        "DeviceGetMaxMigDeviceCount": lambda gpu: 7,
        "DeviceGetMigDeviceHandleByIndex": lambda gpu, n: (
            f"MIG-{n}" if n in (0, 2) else fail(pynvml.NVMLError_NotFound)
        ),
        "DeviceGetGpuInstanceId": lambda part: 10 + int(part[-1]),
        "DeviceGetComputeInstanceId": lambda part: 0,
        "DeviceGetMemoryInfo": lambda device: device in lost and fail(pynvml.NVMLError_GpuIsLost),
        "DeviceGetTotalEccErrors": lambda device, kind, counter: 0,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    return lost


@pytest.fixture
async def log(tmp_path):
    async with open_log(tmp_path, {}) as opened:
        yield opened


@pytest.mark.parametrize(
    ("changes", "capacity", "first"),
    [
        ({}, 2, ("MIG-0",)),
        ({"gpu": "mig", "reserved_gpus": ("MIG-0",)}, 1, ("MIG-2",)),
        ({"reserved_gpus": (0, "GPU-1")}, 1, ("GPU-2",)),
        ({"gpu": 2}, 1, ("GPU-1", "GPU-2")),
        ({"gpu": "none"}, None, ()),
    ],
)
async def test_the_settings_choose_the_pool_and_each_lease_is_logged(broken, log, changes, capacity, first):
    async with (
        open_leases(SandboxSettings(**changes), log) as leases,
        leases.hold("r", "agent", judge=False) as held,
    ):
        assert (leases.capacity, held) == (capacity, first)
    expected = [
        kind(rollout_id="r", actor="agent", devices=first) for kind in (LeaseGranted, LeaseReturned) if first
    ]
    assert await log.events(LeaseGranted, LeaseReturned) == expected


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"gpu": "mig", "reserved_gpus": (0,)}, Stopped, "nvidia-smi -i 0 -mig 1"),
        ({"gpu": 3}, Stopped, "3 whole GPUs and 2"),
        ({"reserved_gpus": (8,)}, BadInput, "reserved_gpus` names 8"),
    ],
)
def test_settings_that_the_machine_cannot_meet_are_refused(broken, changes, error, words):
    with pytest.raises(error, match=words):
        usable_devices(SandboxSettings(**changes))


def test_a_machine_with_no_driver_has_no_devices(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", mock.Mock(side_effect=pynvml.NVMLError_LibraryNotFound()))
    assert gpus.find_devices() == []


def test_a_lost_gpu_leaves_the_others_sound_and_losing_all_is_no_machine_without_gpus(broken):
    broken.add(1)
    assert [device.uuid for device in gpus.find_devices()] == ["MIG-0", "MIG-2", "GPU-2"]
    assert list(map(gpus.problem_with, ["MIG-2", "GPU-1", "GPU-2"])) == [None, "Unknown Error", None]
    broken.update((0, 2))
    with pytest.raises(Stopped, match="cannot be listed"):
        gpus.find_devices()


def test_a_gpu_with_no_memory_of_its_own_is_sound(broken, monkeypatch):
    for name in ("nvmlDeviceGetMemoryInfo", "nvmlDeviceGetTotalEccErrors"):
        monkeypatch.setattr(pynvml, name, mock.Mock(side_effect=pynvml.NVMLError_NotSupported()))
    assert gpus.problem_with("GPU-2") is None


def test_a_slice_opens_only_its_own_device_files(broken, tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "_CAPABILITIES", tmp_path)
    monkeypatch.setattr(gpus, "_CONTROLS", ())
    with pytest.raises(Stopped, match="nvidia-modprobe"):
        gpus.device_files.__wrapped__(("MIG-2",))
    monkeypatch.setattr(gpus, "_CONTROLS", ("/dev/null",))
    monkeypatch.setattr(gpus, "_UNIFIED_MEMORY", "/dev/null")
    (tmp_path / "gpu7/mig/gi12/ci0").mkdir(parents=True)
    for name, minor in (("access", 111), ("ci0/access", 112)):
        (tmp_path / "gpu7/mig/gi12" / name).write_text(f"DeviceFileMinor: {minor}\nDeviceFileMode: 292\n")
    caps = [f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in (111, 112)]
    assert gpus.device_files.__wrapped__(("MIG-2",)) == ["/dev/null", *caps, "/dev/nvidia7"]


async def test_a_task_may_ask_for_whole_gpus_or_none(broken, log):
    async with open_leases(SandboxSettings(), log) as leases:
        for budget, expected in ((2, ("GPU-1", "GPU-2")), (0, ())):
            async with leases.hold("r", "agent", judge=False, gpus=budget) as held:
                assert held == expected
        with pytest.raises(Stopped, match="needs 3 whole GPUs"):
            await leases.hold("r", "agent", judge=False, gpus=3).__aenter__()


async def test_a_device_that_fails_its_check_is_leased_no_more(broken, log):
    broken.add("MIG-0")
    async with open_leases(SandboxSettings(), log) as leases:
        for _ in range(2):
            async with leases.hold("r", "agent", judge=False) as held:
                assert held == ("MIG-2",)
                broken.clear()
        broken.add("MIG-2")
        with pytest.raises(Stopped, match="0 are sound"):
            await leases.hold("r", "agent", judge=False).__aenter__()
    assert [event.device for event in await log.events(DeviceRetired)] == ["MIG-0", "MIG-2"]


async def test_a_device_that_fails_while_held_is_retired_and_returned(broken, log):
    async with open_leases(SandboxSettings(), log) as leases:
        with pytest.raises(DeviceFailed, match="MIG-0"):
            async with leases.hold("r", "agent", judge=False, repeatable=True) as held:
                broken.update(held)
    events = await log.events(LeaseGranted, DeviceRetired, LeaseReturned)
    assert list(map(type, events)) == [LeaseGranted, DeviceRetired, LeaseReturned]


@pytest.mark.parametrize("stop", [Stopped("no start"), ExceptionGroup("calls", [Stopped("no start")])])
async def test_a_sandbox_that_cannot_start_stops_the_run_only_if_its_device_is_sound(broken, log, stop):
    async with open_leases(SandboxSettings(), log) as leases:
        for failing, expected in (((), type(stop)), (["MIG-0"], DeviceFailed)):
            with pytest.raises(expected):
                async with leases.hold("r", "agent", judge=False, repeatable=True):
                    broken.update(failing)
                    raise stop


async def test_a_check_does_not_wait_for_a_busy_pool_of_threads(broken):
    threads = anyio.to_thread.current_default_thread_limiter()
    leases = Leases(SandboxSettings(), gpus.find_devices(), ListLog())
    borrowers = range(int(threads.available_tokens))
    for borrower in borrowers:
        threads.acquire_on_behalf_of_nowait(f"snapshot {borrower}")
    try:
        with anyio.fail_after(30):
            async with leases.hold("r", "agent", judge=False) as held:
                assert held == ("MIG-0",)
    finally:
        for borrower in borrowers:
            threads.release_on_behalf_of(f"snapshot {borrower}")


async def test_keeping_the_driver_from_answering_gains_no_second_try(broken, log, monkeypatch):
    over = threading.Event()
    async with (
        open_leases(SandboxSettings(), log) as leases,
        leases.hold("r", "agent", judge=False, repeatable=True),
    ):
        monkeypatch.setattr("engine.leases._CHECK_SECONDS", 0.01)
        monkeypatch.setattr(gpus, "problem_with", lambda uuid: over.wait(60))
    over.set()
    assert [event.device for event in await log.events(DeviceRetired)] == ["MIG-0"]


SCRIPTED_GPUS = """
import pathlib
from engine import gpus

def problem_with(uuid, fault=pathlib.Path("fault")):
    return (fault.unlink() or "GPU is lost") if fault.exists() else None

gpus.find_devices = lambda: [gpus.Device(f"GPU-{n}", n, f"GPU-{n}") for n in range(5)]
gpus.device_files = lambda uuids: []
gpus.problem_with = problem_with
"""


def test_work_whose_device_failed_is_done_again_once_and_then_scored_as_it_is(lab):
    """Every device fails under whoever holds it."""
    scores = iter([0.0, 0.75])

    def breaking(script):
        return lambda asked: (lab.folder / "fault").touch() or script(asked)

    (lab.folder / "sitecustomize.py").write_text(SCRIPTED_GPUS)
    lab.env["PYTHONPATH"] = f"{lab.folder}:{ROOT}"
    lab.server.scripts["agent"] = breaking(lambda asked: say("Done."))
    lab.server.scripts["judge"] = breaking(lambda asked: verdict(next(scores), [1] * asked.weights_wanted))
    lab.run("sandbox.gpu=auto")
    assert lab.sql("SELECT attempt, end_reason, reward FROM rollouts") == [(2, "finished", 0.75)]
    retired = lab.column("SELECT data ->> 'device' FROM events WHERE type = 'device_retired' ORDER BY 1")
    assert retired == [f"GPU-{n}" for n in range(4)]


async def test_judges_go_before_rollouts_that_have_waited_longer(broken, log):
    order = []

    async def use(name):
        async with leases.hold(name, "actor", judge=name == "judge"):
            order.append(name)

    async with (
        open_leases(SandboxSettings(gpu=2), log) as leases,
        anyio.create_task_group() as group,
        leases.hold("first", "agent", judge=False),
    ):
        for name in ("a", "b", "judge"):
            group.start_soon(use, name)
        await anyio.sleep(0.01)
    assert order == ["judge", "a", "b"]


async def test_after_a_crash_a_lease_waits_for_its_holder_and_then_for_nobody(broken, log):
    await log.append(
        *(LeaseGranted(rollout_id=f"r{n}", actor="agent", devices=(f"MIG-{n}",)) for n in (0, 2))
    )
    async with open_leases(SandboxSettings(linger="300ms"), log) as leases:
        started = anyio.current_time()
        async with (
            leases.hold("r2", "agent", judge=False) as own,
            leases.hold("new", "agent", judge=True) as other,
        ):
            assert (own, other) == (("MIG-2",), ("MIG-0",)) and anyio.current_time() - started > 0.2
    assert sorted(event.rollout_id for event in await log.events(LeaseReturned)) == ["new", "r0", "r2"]


class ListLog(list):
    async def append(self, *events):
        self.extend(events)
        await asyncio.sleep(0)


USERS = st.lists(
    st.tuples(st.booleans(), st.integers(1, 3), st.integers(0, 5), st.none() | st.integers(0, 30)),
    max_size=12,
)


@settings(deadline=None)
@given(USERS, st.sets(st.sampled_from("abcd")))
def test_no_device_has_two_holders_and_every_lease_is_returned(users, failing):
    log, served = ListLog(), set()

    async def wait(steps):
        for _ in range(steps):
            await asyncio.sleep(0)

    async def use(leases, name, judge, count, steps, cancel_after):
        async with anyio.create_task_group() as group:

            async def cancel():
                await wait(cancel_after)
                group.cancel_scope.cancel()

            if cancel_after is not None:
                group.start_soon(cancel)
            try:
                async with leases.hold(name, "actor", judge=judge, gpus=count) as held:
                    assert len(set(held)) == count and failing.isdisjoint(held)
                    served.add(name)
                    await wait(steps)
            except Stopped:
                assert count > 4 - len(failing)

    async def main():
        leases = Leases(SandboxSettings(), [Device(name, 0, name) for name in "abcd"], log)
        with anyio.fail_after(60):
            await asyncio.gather(*(use(leases, str(number), *user) for number, user in enumerate(users)))
            if len(failing) < 4:
                await use(leases, "all", False, 4 - len(failing), 0, None)

    with mock.patch.object(gpus, "problem_with", lambda uuid: "lost" if uuid in failing else None):
        anyio.run(main)
    held = set()
    for event in log:
        if not isinstance(event, DeviceRetired):
            assert (
                held.isdisjoint(event.devices)
                if isinstance(event, LeaseGranted)
                else held >= set(event.devices)
            )
            held ^= set(event.devices)
    patient = {
        str(n)
        for n, (_, count, _, cancel) in enumerate(users)
        if cancel is None and count <= 4 - len(failing)
    }
    assert not held and patient <= served
