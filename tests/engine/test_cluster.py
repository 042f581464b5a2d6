import asyncio
import importlib.util
import os
import subprocess
import sys
import tempfile
from unittest import mock

import anyio
import pytest

from events.errors import Stopped
from events.log.reader import Reader
from events.log.remote import join_remote, open_door
from events.log.seam import open_log
from events.log.writer import open_writer
from events.run import RunFinished
from events.settings import Settings
from projections.audit import audit
from tests.lab import ROOT
from tests.needs import need


def test_the_rollouts_of_a_lost_node_start_again_on_the_other(tmp_path):
    need(importlib.util.find_spec("ray"), "the ray extra")
    # Ray looks for outside addresses, so its network has none. The PID namespace ends all that it starts.
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    unshare += ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    with tempfile.TemporaryDirectory() as short:  # Ray's socket paths must be short
        command = [*unshare, sys.executable, "-m", "tests.engine.two_nodes", tmp_path]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"TMPDIR": short, "RAY_TMPDIR": short}, check=True)
    run = Reader(tmp_path / "run")
    rows = run.query(
        "SELECT attempt, end_reason, reward, count(*) FROM rollouts GROUP BY ALL ORDER BY 1"
    ).rows
    assert rows == [[1, "finished", 1.0, 3], [2, "finished", 1.0, 3]]
    assert audit(run).problems == []


def test_only_the_secret_opens_a_door_and_blobs_travel_through_it(tmp_path):
    with open_writer(tmp_path / "run", {}) as writer:
        with open_door(writer, "127.0.0.1") as door:
            with (
                join_remote(door._replace(secret=b"guess"), tmp_path / "a") as stranger,
                pytest.raises(Stopped),
            ):
                stranger.append(RunFinished())
            with join_remote(door, tmp_path / "b") as node:
                node.append(RunFinished())
                assert writer.blobs.get(node.blobs.put(b"up")) == b"up"
                assert node.blobs.get(writer.blobs.put(b"down")) == b"down"
                assert not node.blobs.has("0" * 64)
        with join_remote(door, tmp_path / "b") as late, pytest.raises(Stopped):
            late.append(RunFinished())
        assert len(writer.events(RunFinished)) == 1


@pytest.mark.anyio
@pytest.mark.parametrize(
    "error", ["OutOfMemoryError", "NodeDiedError", "ActorUnschedulableError", "OutOfDiskError"]
)
async def test_a_worker_that_ray_has_ended_is_lost_and_is_no_fault_of_ours(
    tmp_path, monkeypatch, capsys, error
):
    need(importlib.util.find_spec("ray"), "the ray extra")
    import ray

    from engine.cluster.fleet import Fleet

    actor = mock.AsyncMock()
    actor.facts.remote = mock.AsyncMock(side_effect=getattr(ray.exceptions, error)("why"))
    actor.serve.remote = lambda *_: asyncio.ensure_future(actor.facts.remote())
    monkeypatch.setattr(
        ray, "remote", lambda _: mock.Mock(**{"options.return_value.remote.return_value": actor})
    )
    monkeypatch.setattr(ray, "kill", mock.Mock())
    async with open_log(tmp_path, {}) as log:
        fleet = Fleet(Settings(), log, None, "127.0.0.1", [])
        fleet._workers[node := ray.NodeID.from_random().hex()] = None
        await fleet._man(node)
    assert "is lost" in capsys.readouterr().err and not fleet._workers


@pytest.mark.anyio
async def test_a_worker_that_has_lost_only_one_call_is_ended_and_the_rollout_goes_on(tmp_path, monkeypatch):
    need(importlib.util.find_spec("ray"), "the ray extra")
    import ray

    from engine.cluster.fleet import Fleet, _Worker

    unavailable = ray.exceptions.ActorUnavailableError("why", None)
    first, second = (_Worker(mock.AsyncMock(), mock.Mock()) for _ in range(2))
    first.actor.roll_out.remote.side_effect = unavailable
    monkeypatch.setattr(ray, "kill", lambda actor: actor is first.actor and first.shut_out.set())
    monkeypatch.setattr(anyio, "sleep", mock.AsyncMock())
    monkeypatch.setattr("engine.cluster.fleet.replace", lambda assignment, state: assignment)
    async with open_log(tmp_path, {}) as log:
        fleet = Fleet(Settings(), log, None, "127.0.0.1", [])
        fleet._choose = mock.AsyncMock(side_effect=[first, second])
        with anyio.fail_after(10):
            outcome = await fleet.roll_out(mock.Mock(rollout_id="r"))
    assert outcome is second.actor.roll_out.remote.return_value
