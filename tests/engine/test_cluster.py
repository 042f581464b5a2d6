import importlib.util
import os
import subprocess
import sys
import tempfile

import pytest

from events.errors import Stopped
from events.log.reader import Reader
from events.log.remote import join_remote, open_door
from events.log.writer import open_writer
from events.run import RunFinished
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
