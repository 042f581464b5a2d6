import hashlib
import os
import socket
import tempfile
from pathlib import Path
from unittest import mock

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import workspace
from events.log.blobs import Blobs
from events.settings import SandboxSettings
from events.workspace import File, read_manifest


@pytest.fixture
def home(tmp_path):
    workspace.create(tmp_path / "home", {})
    yield tmp_path / "home"
    workspace.remove(tmp_path / "home")


@pytest.fixture
def blobs(tmp_path):
    return Blobs(tmp_path / "blobs")


def snapshot(home, blobs, **caps):
    files = workspace.snapshot(home, blobs, SandboxSettings(**caps))
    return {file.path: file for file in read_manifest(msgspec.json.encode(files))}


def test_a_restored_workspace_has_the_same_snapshot(home, blobs, tmp_path):
    (tmp_path / "paper").write_bytes(b"%PDF")
    workspace.create(
        home, {"task/paper.pdf": tmp_path / "paper", "task/logs/": b"", "task/a.sh": b"", ".a/b": b"b"}
    )
    (home / "task/link").symlink_to("paper.pdf")
    first = snapshot(home, blobs)
    assert (first["task/a.sh"].executable, first["task/paper.pdf"].executable) == (True, False)
    assert (first["task/logs"].kind, first["task/link"].target) == ("folder", "paper.pdf")
    workspace.restore(list(first.values()), blobs, tmp_path / "copy")
    assert snapshot(tmp_path / "copy", blobs) == first
    (tmp_path / "copy/task/paper.pdf").write_bytes(b"changed")
    assert blobs.get(first["task/paper.pdf"].digest) == b"%PDF"


@pytest.mark.parametrize("link", ["task", "task/plot.png", "task/results"])
def test_links_are_listed_and_never_followed(home, blobs, tmp_path, link):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/plot.png").write_text("gold")
    if link == "task/results":
        (home / "task/plot.png").symlink_to("results/plot.png")
    workspace.remove(home / link)
    (home / link).symlink_to(tmp_path / ("outside/plot.png" if "." in link else "outside"))
    files = snapshot(home, blobs)
    assert files[link].kind == "link" and not blobs.folder.exists()
    workspace.restore(list(files.values()), blobs, tmp_path / "copy", home)
    assert not (tmp_path / "copy/task").is_symlink()
    workspace.remove(home)
    assert (tmp_path / "outside/plot.png").exists()


def test_pipes_sockets_closed_modes_and_odd_names_do_not_stop_a_snapshot(home, blobs, monkeypatch):
    monkeypatch.chdir(home / "task")
    os.mkfifo("plot.png")
    with socket.socket(socket.AF_UNIX) as end:
        end.bind("socket")
    os.mkdir("closed")
    for name in ("closed/file", os.fsdecode(b"\xff"), "new\nline"):
        Path(name).write_text("x")
    for name in ("closed/file", "closed", home / "task", home):
        os.chmod(name, 0)
    files = snapshot(home, blobs)
    assert set(files) == {"task", "task/closed", "task/closed/file", "task/\\xff", "task/new\nline"}
    assert blobs.get(files["task/closed/file"].digest) == b"x"


def test_a_very_deep_tree_is_cut_and_can_be_removed(home, blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(home / "task")
    for _ in range(1200):  # past the longest path, and past the usual limits on recursion and open files
        os.mkdir("deep")
        os.chdir("deep")
    os.chdir(tmp_path)
    files = snapshot(home, blobs)
    assert 50 < len(files) < 200
    workspace.restore(list(files.values()), blobs, tmp_path / "copy")
    workspace.remove(home)
    assert not home.exists()


def test_the_plot_and_write_up_come_first_under_every_cap(home, blobs, monkeypatch):
    monkeypatch.setattr(workspace.snapshots, "MOST_ENTRIES", 20)
    litter = {f"task/{number}": b"%02d" % number for number in range(50)}
    workspace.create(home, litter | {"task/out/real.png": b"p" * 40, "task/writeup.md": b"w" * 40})
    (home / "task/plot.png").symlink_to("/home/agent/task/out/real.png")
    files = snapshot(home, blobs, snapshot_total="90B")
    assert files["task/out/real.png"].stored and files["task/writeup.md"].stored and "task/plot.png" in files
    assert blobs.get(workspace.stored_digest(list(files.values()), "task/plot.png")) == b"p" * 40
    assert sum(file.size for file in files.values() if file.stored) == 90 and len(files) <= 23


def test_a_large_file_is_listed_by_hash_and_comes_from_the_original_while_that_lasts(home, blobs, tmp_path):
    data = os.urandom(5000)
    workspace.create(home, {"task/model": data, "task/pruned": b"pruned"})
    os.link(home / "task/model", home / "task/same")
    files = snapshot(home, blobs, snapshot_file="1kB")
    assert files["task/model"] == File(
        "task/model", size=5000, digest=hashlib.sha256(data).hexdigest(), stored=False
    )
    blobs.path(files["task/pruned"].digest).unlink()
    copy = tmp_path / "copy"
    workspace.restore(list(files.values()), blobs, copy, home)
    assert (copy / "task/model").read_bytes() == data and (copy / "task/pruned").read_bytes() == b"pruned"
    assert (copy / "task/model").samefile(copy / "task/same") and not (copy / "task/model").samefile(
        home / "task/model"
    )
    workspace.remove(home)
    workspace.restore(list(files.values()), blobs, copy, home)
    assert list((copy / "task").iterdir()) == []


def test_a_sparse_giant_is_neither_read_nor_filled_in(home, blobs, tmp_path):
    with (home / "task/giant").open("wb") as giant:
        giant.seek(1 << 39)
        giant.write(b"middle")
        giant.truncate(1 << 40)
    files = snapshot(home, blobs)
    assert files["task/giant"] == File("task/giant", size=1 << 40, stored=False)
    workspace.restore(list(files.values()), blobs, tmp_path / "copy", home)
    with (tmp_path / "copy/task/giant").open("rb") as giant:
        status = os.fstat(giant.fileno())
        assert (os.pread(giant.fileno(), 6, 1 << 39), status.st_size) == (b"middle", 1 << 40)
        assert status.st_blocks < 10_000


BLOB = hashlib.sha256(b"blob").hexdigest()
NAMES = st.lists(
    st.sampled_from(["task", "a", "secret", "..", "", ".", "\0", "x" * 300]), min_size=1, max_size=3
)
ENTRIES = st.builds(
    File,
    path=NAMES.map("/".join),
    kind=st.sampled_from(["file", "folder", "link"]),
    digest=st.sampled_from(["", "../../outside/secret", BLOB]),
    stored=st.booleans(),
    target=st.sampled_from(["../outside", "../../outside", "../outside/secret", "a", "", "\0"]),
)


@settings(deadline=None, max_examples=200)
@given(st.lists(ENTRIES, max_size=6))
def test_no_manifest_reads_or_writes_outside_the_workspace(files):
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        workspace.create(
            top, {"outside/secret": b"secret", "original/": b"", f"blobs/{BLOB[:2]}/{BLOB}": b"blob"}
        )
        (top / "original/a").symlink_to("../outside")
        (top / "original/secret").symlink_to("../outside/secret")
        before = set(top.rglob("*"))
        workspace.restore(files, Blobs(top / "blobs"), top / "home", top / "original")
        made = set(top.rglob("*")) - before
        assert all(path.is_relative_to(top / "home") for path in made)
        assert all(path.read_bytes() == b"blob" for path in made if not path.is_symlink() and path.is_file())
        assert (top / "outside/secret").read_bytes() == b"secret" and not (top / "home/task").is_symlink()


def test_a_data_set_past_the_cap_on_entries_does_not_push_out_the_code(home, blobs, monkeypatch):
    monkeypatch.setattr(workspace.snapshots, "MOST_ENTRIES", 30)
    code = {f"task/project/{name}/deep/down/main.py": b"" for name in "amz"}
    data = {
        f"{folder}/{number}": b""
        for number in range(40)
        for folder in ("task/project/b", "task/project/y", ".c")
    }
    workspace.create(home, data | code)
    files = snapshot(home, blobs)
    assert code.keys() <= files.keys() and len(files) == 30


def test_many_files_are_all_stored_and_a_failure_to_store_one_is_raised(home, blobs, monkeypatch):
    workspace.create(home, {f"task/{number}": b"%d" % number for number in range(40)})
    with monkeypatch.context() as patched, pytest.raises(OSError, match="full"):
        patched.setattr(Blobs, "put_file", mock.Mock(side_effect=OSError("full")))
        snapshot(home, blobs)
    files = snapshot(home, blobs)
    assert all(blobs.get(files[f"task/{number}"].digest) == b"%d" % number for number in range(40))
