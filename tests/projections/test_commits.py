import hashlib
import os
import random
import subprocess
import zlib

import pytest

from engine.workspace import snapshot
from events.log.blobs import Blobs
from events.settings import SandboxSettings
from projections.commits import Repository
from projections.git_objects import LARGEST_OBJECT, Objects, Unreadable


def git(folder, *args):
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *settings, *args], cwd=folder, env=env)


def repository(task):
    blobs = Blobs(task.parents[1] / "blobs")
    return Repository({file.path: file for file in snapshot(task.parent, blobs, SandboxSettings())}, blobs)


@pytest.fixture
def task(tmp_path):
    task = tmp_path / "home/task"
    (task / "src").mkdir(parents=True)
    git(task, "init", "-q")
    lines = [f"line {number}\n" for number in range(500)]
    for number in range(6):
        lines[number * 50] = f"edit {number}\n"
        (task / "src/é x.py").write_text("".join(lines))
        (task / "plot.png").write_bytes(b"\0plot %d" % number)
        git(task, "add", "-A")
        git(task, "commit", "-qm", f"Version {number}")
    return task


@pytest.mark.parametrize(
    "packing", [["status"], ["gc", "-q"], ["-c", "repack.useDeltaBaseOffset=false", "gc", "-q"]]
)
def test_history_and_contents_are_what_git_says_loose_or_packed(task, packing):
    git(task, *packing)
    read = repository(task)
    history = list(read.history())
    assert [commit.sha for commit in history] == git(task, "log", "--format=%H").decode().split()
    assert history[0].message == "Version 5"
    for commit in history:
        changes = list(read.changes(commit))
        assert [change.path for change in changes] == ["plot.png", "src/é x.py"]
        for change in changes:
            assert read.content(change.after) == git(task, "show", f"{commit.sha}:{change.path}")
    plot, code = read.changes(history[0])
    assert read.diff(plot) is None
    assert [line for line in read.diff(code) if line[0] in "+-"] == ["-line 250", "+edit 5"]


def test_a_folder_with_no_commit_has_no_history(tmp_path):
    (task := tmp_path / "home/task").mkdir(parents=True)
    assert list(repository(task).history()) == []
    git(task, "init", "-q")
    assert list(repository(task).history()) == []


def test_a_pruned_object_is_unreadable(task):
    read = repository(task)
    (plot, _) = read.changes(next(read.history()))
    loose = (task / ".git/objects" / plot.after[:2] / plot.after[2:]).read_bytes()
    Blobs(task.parents[1] / "blobs").path(hashlib.sha256(loose).hexdigest()).unlink()
    with pytest.raises(Unreadable, match="no longer has"):
        read.diff(plot)


def plant(task, kind, body, sha=None):
    data = b"%s %d\0%s" % (kind, len(body), body)
    sha = sha or hashlib.sha1(data).hexdigest()
    (task / ".git/objects" / sha[:2]).mkdir(exist_ok=True)
    (task / ".git/objects" / sha[:2] / sha[2:]).write_bytes(zlib.compress(data))
    return sha


def test_objects_that_would_never_end_are_refused(task):
    loop, own_parent = "a" * 40, "b" * 40
    plant(task, b"tree", b"40000 again\0" + bytes.fromhex(loop), loop)
    plant(task, b"commit", f"tree {loop}\nparent {own_parent}\n\nLoop".encode(), own_parent)
    wide = plant(task, b"tree", b"")
    for _ in range(30):  # 2**30 empty folders
        wide = plant(task, b"tree", b"".join(b"40000 %d\0%s" % (at, bytes.fromhex(wide)) for at in (0, 1)))
    large = plant(task, b"blob", bytes(LARGEST_OBJECT + 1))
    (task / ".git/HEAD").write_text(own_parent)

    (commit,) = repository(task).history()
    for tree, why in ((loop, "nested too deeply"), (wide, "too large")):
        with pytest.raises(Unreadable, match=why):
            list(repository(task).changes(commit._replace(tree=tree, parents=())))
    with pytest.raises(Unreadable, match="too large"):
        repository(task).content(large)


def test_a_damaged_pack_raises_nothing_but_unreadable(task):
    git(task, "gc", "-q")
    listed = git(task, "cat-file", "--batch-all-objects", "--batch-check").decode().splitlines()
    sound = {f"objects/pack/{path.name}": path.read_bytes() for path in task.glob(".git/objects/pack/*")}
    chance, refused = random.Random(0), 0
    for _ in range(300):
        files = {name: bytearray(data) for name, data in sound.items()}
        for data in files.values():
            for _ in range(8):
                data[chance.randrange(len(data))] = chance.randrange(256)
        objects = Objects(files, files.__getitem__)
        for sha, kind, _ in map(str.split, listed):
            try:
                objects.get(sha, kind)
            except Unreadable:
                refused += 1
    assert 0 < refused < 300 * len(listed)
