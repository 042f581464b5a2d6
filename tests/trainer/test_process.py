"""The trainer as the engine starts it: real processes, alone and as two ranks."""

import sys

import anyio
import psutil
import pytest

from engine.trainer_process import supervise
from events.errors import BadInput, Stopped
from events.log.reader import Reader
from events.run import RunStarted
from events.training import ProbeMade
from projections.audit import Audit
from projections.trainer_tie import VARIABLE, writer_identity
from tests.trainer import runs
from tests.trainer.runs import close_batch, start_trainer, started, steps_of, train_here, wait_until
from trainer.retrain import retrain


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name, value in runs.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


def settings(log):
    return log.events(RunStarted)[-1].settings


def trainers(folder):
    """Those of this test's own descendants that train this run."""
    return [child for child in psutil.Process().children(recursive=True) if str(folder) in child.cmdline()]


def have_ended(processes):
    return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)


async def until(condition):
    await anyio.to_thread.run_sync(wait_until, condition, abandon_on_cancel=True)


@pytest.mark.anyio
async def test_a_killed_trainer_is_replaced_and_no_step_is_lost_or_repeated(llama, tmp_path, monkeypatch):
    (tmp_path / "trainer.py").write_text("raise SystemExit(7)")
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "my run"
    with started(folder, llama, steps=2) as log:
        async with anyio.create_task_group() as group:
            group.start_soon(supervise, folder, settings(log))
            close_batch(log, 1)
            await until(lambda: steps_of(log))
            trainers(folder)[0].kill()
            close_batch(log, 2)
    unbroken = train_here(tmp_path / "b", llama, [1, 2])
    assert [s.adapter_hash for s in steps_of(Reader(folder))] == [s.adapter_hash for s in unbroken]


@pytest.mark.anyio
async def test_two_ranks_take_the_steps_of_one_and_leave_nothing_when_cancelled(hybrid, tmp_path):
    train_here(tmp_path, hybrid, [1])
    with started(tmp_path, hybrid, "vllm", steps=4, updates_per_batch=2, launcher=runs.torchrun()) as log:
        async with anyio.create_task_group() as group:
            group.start_soon(supervise, tmp_path, settings(log))
            close_batch(log, 2)  # three rollouts, so one rank idles in the last round
            close_batch(log, 3, scores=(0.1, 0.2, 0.9, 0.5))
            await until(lambda: len(steps_of(log)) == 3)
            processes = trainers(tmp_path)
            group.cancel_scope.cancel()
        assert len(processes) == 3
        assert have_ended(processes)
        assert [step.machine["ranks"] for step in steps_of(log)] == ["1", "2", "2"]
        assert len(log.events(ProbeMade)) == 1
    retrain(Reader(tmp_path), result := Audit())
    assert result.problems == []
    assert float(result.notes[-1].split()[-1].rstrip(".")) < 1e-3


def test_a_trainer_ends_in_mid_step_with_its_writer(llama, tmp_path):
    endless = {"from_step": 2, "train": {"updates_per_batch": 10**6}}
    with started(tmp_path, llama, steps=2, stages=(endless,)) as log:
        trainer = start_trainer(tmp_path)
        close_batch(log, 1)
        close_batch(log, 2)
        wait_until(lambda: steps_of(log))
        busy = psutil.Process(trainer.pid)
        enough = busy.cpu_times().user + 0.3
        wait_until(lambda: busy.cpu_times().user > enough)
    with trainer, started(tmp_path, llama, steps=2) as log:
        try:
            assert trainer.wait(60) == 1
        finally:
            trainer.kill()
        assert len(steps_of(log)) == 1


def test_a_slow_starter_never_joins_the_next_writer(llama, tmp_path):
    with started(tmp_path, llama, steps=1) as log:
        close_batch(log, 1)
        old = writer_identity(tmp_path)
    with started(tmp_path, llama, steps=1) as log, start_trainer(tmp_path, **{VARIABLE: old}) as trainer:
        assert "has no run going" in trainer.communicate()[1]
        assert (trainer.returncode, steps_of(log)) == (2, [])


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("launcher", "error", "words"),
    [
        (("/no/such/torchrun",), BadInput, "Mend `train.launcher`"),
        ((sys.executable, "-c", "exit(3)"), Stopped, "died 3 times, last with status 3"),
        ((sys.executable, "-c", "exit(2)"), Stopped, "cannot go on"),
    ],
)
async def test_a_trainer_that_cannot_run_stops_the_run(llama, tmp_path, launcher, error, words):
    with started(tmp_path, llama, launcher=launcher) as log, pytest.raises(error, match=words):
        await supervise(tmp_path, settings(log))
