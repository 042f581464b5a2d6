"""The trainer as the engine starts it: real processes, alone and as two ranks."""

import contextlib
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
async def test_two_ranks_resume_a_run_and_take_the_steps_that_one_would(hybrid, tmp_path):
    train_here(tmp_path, hybrid, [1])
    with started(tmp_path, hybrid, "vllm", steps=3, updates_per_batch=2, launcher=runs.torchrun()) as log:
        close_batch(log, 2)  # three rollouts, so one rank idles in the last round
        close_batch(log, 3, scores=(0.1, 0.2, 0.9, 0.5))
        await supervise(tmp_path, settings(log))
        assert [step.machine["ranks"] for step in steps_of(log)] == ["1", "2", "2"]
        assert len(log.events(ProbeMade)) == 1
    retrain(Reader(tmp_path), result := Audit())
    assert result.problems == []
    assert float(result.notes[-1].split()[-1].rstrip(".")) < 1e-3


def test_all_ranks_end_in_mid_step_with_their_writer(llama, tmp_path):
    endless = {"from_step": 2, "train": {"updates_per_batch": 10**6}}
    with contextlib.ExitStack() as stack:
        with started(tmp_path, llama, steps=2, stages=(endless,)) as log:
            launcher = stack.enter_context(start_trainer(tmp_path, runs.torchrun()))
            stack.callback(launcher.terminate)
            close_batch(log, 1)
            close_batch(log, 2)
            wait_until(lambda: steps_of(log))
            processes = trainers(tmp_path)
            enough = processes[-1].cpu_times().user + 0.3
            wait_until(lambda: processes[-1].cpu_times().user > enough)
        with started(tmp_path, llama, steps=2) as log:
            launcher.communicate(timeout=200)
            assert (len(processes), have_ended(processes), len(steps_of(log))) == (3, True, 1)


@pytest.mark.anyio
async def test_ctrl_c_ends_even_a_launchers_child_that_ignores_sigterm(llama, tmp_path):
    launcher = ("sh", "-c", '(trap "" TERM; sleep 600; :) & wait')
    with started(tmp_path, llama, launcher=launcher) as log:
        async with anyio.create_task_group() as group:
            group.start_soon(supervise, tmp_path, settings(log))
            await until(lambda: len(trainers(tmp_path)) >= 2 and trainers(tmp_path)[1].children())
            shell = trainers(tmp_path)[0]
            processes = [shell, *shell.children(recursive=True)]
            group.cancel_scope.cancel()
    assert len(processes) == 3
    await until(lambda: have_ended(processes))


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
