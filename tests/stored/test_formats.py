"""What a release stored opens, whole, in every later one."""

import shutil
from pathlib import Path

import pytest

from engine.tasks import read_tasks
from events.log.reader import Reader
from projections.audit import audit

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("name", ["run", "tasks"])
def test_a_log_in_format_1_passes_its_audit(name):
    result = audit(Reader(FORMAT_1 / name))
    assert (result.problems, result.events > 3) == ([], True)


def test_a_run_in_format_1_gives_what_it_gave(lab):
    shutil.copytree(FORMAT_1 / "run", lab.out)
    assert lab.column("SELECT reward FROM rollouts ORDER BY 1") == [0.25, 0.5, 0.75, 1.0]
    assert lab.sql("SELECT step, mean_reward FROM steps") == [(1, 0.625)]
    (rollout_id, *_) = lab.column("SELECT rollout_id FROM rollouts")
    assert "turn 1" in lab.cli("replay", lab.out, rollout_id).stdout
    assert "finished" in lab.cli("status", lab.out).stdout
    lab.cli("export", lab.out, "--what", "adapter", "--out", "adapter")
    lab.cli("rejudge", lab.out, "--name", "later", f"--set=judge.base_url={lab.server.url}")
    assert lab.column("SELECT score FROM judge_draws WHERE judge = 'later'") == [0.5] * 4
    assert audit(Reader(lab.out)).problems == []


def test_tasks_in_format_1_are_read_whole():
    tasks = read_tasks(FORMAT_1 / "tasks")
    assert [(task.id, task.info.figure, task.rubric) for task in tasks] == [
        (name, "1", "Full marks for a line that falls.") for name in ("harmonic-fig1", "logistic-fig1")
    ]
