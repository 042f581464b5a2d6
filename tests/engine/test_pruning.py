import hashlib
import os

import pytest

from engine.pruning import Pruner
from events.errors import Stopped
from events.log.reader import Reader
from events.log.writer import open_writer
from events.rollout import WorkspaceSaved
from events.training import BlobsPruned
from events.workspace import read_manifest
from projections.audit import audit
from projections.views import VIEWS
from tests.engine.school import School

TIGHT = ("train.keep_spare=0B", "train.keep_workspace=40KiB")
WORK = """head -c 60000 /dev/urandom > data.bin; head -c 50000 /dev/urandom > plot.png; cp plot.png copy.png
head -c 50000 /dev/urandom > writeup.md; head -c 100 /dev/urandom > main.py"""


@pytest.fixture
def school(tmp_path, monkeypatch):
    async def act(request):
        return WORK

    school = School(tmp_path, monkeypatch)
    school.act = act
    return school


def checkpoints(school, kind):
    blobs = Reader(school.out).blobs
    names = {step: hashlib.sha256(f"{kind} {step}".encode()).hexdigest() for step in range(1, 9)}
    return [step for step, digest in names.items() if blobs.path(digest).exists()]


def missing(school):
    """Each snapshot's lost files, oldest first."""
    source = Reader(school.out)
    return [
        [
            file.path
            for file in read_manifest(source.blobs.get(saved.manifest))
            if file.digest and not source.blobs.path(file.digest).exists()
        ]
        for saved in source.events(WorkspaceSaved)
    ]


def test_old_checkpoints_and_bulky_files_go_and_what_people_read_stays(school):
    school.run(*TIGHT, "train.steps=7", "train.keep_every=4", "train.eval_every=3", "train.eval_rollouts=1")
    assert checkpoints(school, "state") == [4, 6, 7]
    assert checkpoints(school, "adapter") == [3, 4, 6, 7]
    assert missing(school) == [["task/data.bin"]] * 16
    assert "23 blobs that the run pruned" in audit(Reader(school.out)).unchecked
    first_pruning = "SELECT min(seq) FROM events WHERE type = 'blobs_pruned'"
    assert school.column(first_pruning) < school.column("SELECT seq FROM steps WHERE step = 4")


def test_the_oldest_spare_files_go_first_and_a_small_run_loses_nothing(school):
    school.run("train.keep_workspace=40KiB")
    assert (missing(school), checkpoints(school, "state")) == ([[]] * 6, [1, 2, 3])
    school.run("train.keep_workspace=40KiB", "train.keep_spare=130kB", "train.steps=4")
    assert missing(school) == [["task/data.bin"]] * 6 + [[]] * 2


def test_an_old_bulky_file_stays_when_it_turns_up_again_as_a_plot(school):
    async def act(request):
        return f"seq 30000 > {'plot.png' if request.key.startswith('s3.') else 'draft.png'}"

    school.act = act
    school.run(*TIGHT)
    assert school.sql("SELECT 1 FROM events WHERE type = 'blobs_pruned'")
    assert missing(school) == [[]] * 6


def test_a_blob_that_a_rollout_in_flight_has_just_found_is_not_pruned(school):
    content = b"".join(b"%d\n" % number for number in range(1, 30001))

    async def act(request):
        return "seq 30000 > data.bin" if request.key.startswith("s1.") else ""

    async def before_step(step):
        Reader(school.out).blobs.put(content)  # as a snapshot does, long before its event

    school.act, school.before_step = act, before_step
    school.run(*TIGHT, "train.max_staleness=2", "concurrency=2")
    (pruned,) = school.column("SELECT min(seq) FROM events WHERE data::VARCHAR LIKE '%bulky workspace%'")
    assert pruned > school.column("SELECT max(seq) FROM events WHERE type = 'workspace_saved'")[0]


def test_deletions_that_a_crash_cut_off_are_made_at_the_next_start(school, monkeypatch):
    def crash(self, digests):
        if digests:
            raise Stopped("The power failed.")

    with monkeypatch.context() as patch, pytest.raises(Stopped, match="power"):
        patch.setattr(Pruner, "_delete", crash)
        school.run(*TIGHT)
    assert not any(missing(school))
    school.run(*TIGHT)
    assert missing(school) == [["task/data.bin"]] * 6


@pytest.mark.parametrize(
    "query", ["SELECT plot FROM rollouts", "SELECT adapter_hash FROM steps ORDER BY step DESC"]
)
def test_the_audit_fails_when_an_event_prunes_what_the_rule_keeps(school, query):
    school.run("train.steps=1")
    digest = school.column(query)[0]
    with open_writer(school.out, VIEWS) as writer:
        writer.append(BlobsPruned(rule="old checkpoints", digests=(digest,)))
        os.remove(writer.blobs.path(digest))
    (problem,) = audit(Reader(school.out)).problems
    assert f"blob {digest} is missing" in problem


def test_rollouts_share_mounted_data_and_no_snapshot_copies_it(school):
    async def act(request):
        return "cat /data/score > score; echo 0 > /data/score"

    (data := school.folder / "data").mkdir()
    (data / "score").write_text("0.625\n")
    (data / "large").write_bytes(os.urandom(1_000_000))
    school.act = act
    school.run("train.steps=2", f'sandbox.mounts={{"/data" = "{data}"}}')
    assert school.column("SELECT reward FROM rollouts") == [0.625] * 4
    assert max(path.stat().st_size for path in (school.out / "blobs").rglob("*")) < 1_000_000
