import contextlib
import signal
import tempfile
import threading
import time
import zlib
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from engine import placement, workspace
from engine.config import load_settings
from engine.run import Run
from engine.sandbox.seam import WorkspaceLost
from events.errors import Stopped
from events.log.reader import Reader
from events.log.writer import Writer
from projections.audit import audit
from tests.lab import Lab, make_task
from tests.memory_sandbox import MemorySandboxes
from tests.scripted import Http, Scripted, say, shell, turns, verdict

PROJECTIONS = (
    "SELECT rollout_id, attempt, end_reason, turns, reward, advantage FROM rollouts ORDER BY ALL",
    "SELECT rollout_id, turn, text, weight FROM turns ORDER BY ALL",
    "SELECT rollout_id, turn, position, arguments, output FROM tool_calls ORDER BY ALL",
    "SELECT rollout_id, draw, score, error FROM judge_draws ORDER BY ALL",
    "SELECT type, count(*) FROM events WHERE type NOT LIKE 'run%' GROUP BY 1 ORDER BY 1",
)


def judge(asked):
    if "tools" not in asked:
        return say("A rubric.")
    score = zlib.crc32(asked.text.encode()) % 8 / 8
    good = Http(400) if "Unjudgeable" in asked.text else verdict(score, [1, 2, 3])
    return turns(say("", shell("look")), verdict(score, [1]), good)(asked)


class Crashes(RuleBasedStateMachine):
    """The engine dies just before or just after an append; the log and the sandboxes are all that is left."""

    unbroken = None

    def __init__(self):
        super().__init__()
        self.stack = contextlib.ExitStack()
        server = self.stack.enter_context(Scripted())
        server.scripts = {
            "agent": turns(say("a", shell("1"), shell("2")), say("b", shell("3"))),
            "judge": judge,
        }
        self.lab = Lab(Path(self.stack.enter_context(tempfile.TemporaryDirectory())), server)
        make_task(self.lab.tasks / "two", rubric=None)
        make_task(self.lab.tasks / "three", caption="Unjudgeable")
        self.sandboxes = MemorySandboxes(lambda name, arguments: f"ran {arguments}")
        self.stack.enter_context(
            mock.patch.object(placement, "open_sandboxes", self.sandboxes.open_sandboxes)
        )

    def run(self):
        changes = ["rollouts_per_task=2", "judge.draws=2", "concurrency=3"]
        Run(load_settings(self.lab.config, changes), self.lab.out).go()

    @rule(appends=st.integers(0, 90), stored=st.booleans())
    def crash(self, appends, stored):
        submit, left = Writer.submit, [appends]

        def dying(writer, entries):
            left[0] -= 1
            if left[0] >= 0:
                return submit(writer, entries)
            if left[0] == -1 and stored:
                submit(writer, entries)
            raise Stopped("killed")

        with mock.patch.object(Writer, "submit", dying), contextlib.suppress(Stopped):
            self.run()

    def finish(self):
        self.run()
        assert audit(Reader(self.lab.out)).problems == []
        return [self.lab.sql(query) for query in PROJECTIONS], self.sandboxes.runs

    def teardown(self):
        with self.stack:
            if Crashes.unbroken is None:
                with (other := Crashes()).stack:
                    Crashes.unbroken = other.finish()
            assert self.finish() == Crashes.unbroken


TestCrashes = Crashes.TestCase
TestCrashes.settings = settings(max_examples=10, stateful_step_count=6)


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def processes_with(mark):
    def has(path):
        with contextlib.suppress(OSError):
            return mark.encode() in path.read_bytes()

    return [path.parent.name for path in Path("/proc").glob("[0-9]*/cmdline") if has(path)]


@contextlib.contextmanager
def in_a_command(lab, *changes):
    """A run whose agent is in the middle of a command, which ends once its workspace has a file `go`."""
    command = f"echo once >> ran; until [ -e go ]; do sleep 0.05; done; echo collected # {lab.folder}"
    lab.server.scripts["agent"] = turns(say("", shell(command)), say("", shell("cat ran")))
    with lab.start(*lab.run_args(*changes)) as process:
        try:
            yield process, until(lambda: next(lab.out.glob(".work/*/agent/home/task/ran"), None)).parent
        finally:
            process.kill()


def test_after_kill_9_the_command_in_flight_is_collected_and_the_downtime_is_free(lab):
    with in_a_command(lab) as (_, folder):
        pass
    time.sleep(5)
    (folder / "go").touch()
    lab.run()
    assert [output.split()[3:] for output in lab.column("SELECT output FROM tool_calls ORDER BY turn")] == [
        ["collected"],
        ["once"],
    ]
    assert [asked.turn for asked in lab.server.asked("agent")] == [0, 1, 2]
    ((attempt, seconds, reward),) = lab.sql("SELECT attempt, seconds, reward FROM rollouts")
    assert (attempt, seconds < 5, reward) == (1, True, 0.5)


def test_a_sandbox_whose_engine_stays_away_ends_by_itself_and_the_agent_is_told(lab):
    with in_a_command(lab, "sandbox.linger=1s"):
        assert processes_with(f"# {lab.folder}")
    until(lambda: not processes_with(f"# {lab.folder}"))
    lab.run()
    interrupted, ran = lab.column("SELECT output FROM tool_calls ORDER BY turn")
    assert "interrupted" in interrupted
    assert ran.split()[3:] == ["once"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_cleanly_and_leaves_no_process(lab, number):
    with in_a_command(lab) as (process, _):
        process.send_signal(number)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in errors) == (1, False)
    assert not processes_with(str(lab.folder))
    assert "stopped" in lab.cli("status", lab.out).stdout
    lab.run()
    assert lab.sql("SELECT attempt, reward FROM rollouts") == [(1, 0.5)]


def test_only_a_lost_workspace_starts_a_new_attempt_and_three_at_most(lab):
    def lose_the_workspace():
        with in_a_command(lab) as (process, _):
            process.terminate()
            process.communicate(timeout=60)
        workspace.remove(lab.out / ".work")

    for _ in range(3):
        lose_the_workspace()
    assert "1 unscored" in lab.run(status=1).stdout
    assert lab.sql("SELECT attempt, reward FROM rollouts") == [(3, None)]


def test_draws_that_are_done_are_not_asked_for_again(lab):
    first, held = threading.Semaphore(1), threading.Event()
    lab.server.scripts["judge"] = lambda asked: (
        (first.acquire(False) or held.wait(120)) and verdict(0.5, [1, 1])
    )
    with lab.start(*lab.run_args("judge.draws=2")) as process:
        until(lambda: len(lab.server.asked("judge")) == 2 and lab.sql("FROM judge_draws"))
        process.kill()
    held.set()
    lab.run("judge.draws=2")
    assert (len(lab.server.asked("agent")), len(lab.server.asked("judge"))) == (2, 3)
    assert lab.column("SELECT score FROM judge_draws") == [0.5, 0.5]


def test_a_workspace_lost_under_calls_side_by_side_starts_a_new_attempt(lab, monkeypatch):
    def answer(name, arguments):
        if sandboxes.runs.total() <= 2:
            raise WorkspaceLost("gone")
        return "ran"

    sandboxes = MemorySandboxes(answer)
    monkeypatch.setattr(placement, "open_sandboxes", sandboxes.open_sandboxes)
    lab.server.scripts["agent"] = turns(say("", shell("1"), shell("2")))
    Run(load_settings(lab.config), lab.out).go()
    assert lab.sql("SELECT attempt, reward FROM rollouts") == [(2, 0.5)]


def test_a_prompt_that_was_logged_with_decomposed_accents_has_not_changed(lab):
    prompt = lab.folder / "mine.md"
    prompt.write_text("Cafe\u0301.")
    first = Run(load_settings(lab.config, ["agent.task_prompt=mine.md"]), lab.out)
    first.texts[str(prompt)] = prompt.read_text()
    first.go()
    lab.run("agent.task_prompt=mine.md", "rollouts_per_task=2")
    assert lab.column("SELECT reward FROM rollouts") == [0.5, 0.5]
