import email.utils
import itertools
import os
import shlex
import socket
import subprocess
import sys
import threading
import time

import pytest

from engine.models.failures import retry_after
from events.log.reader import Reader
from projections.audit import audit
from tests.lab import ROOT
from tests.scripted import Http, Scripted, say, shell, turns


def failing_for(seconds, fault, script):
    began = []

    def answer(asked):
        began[:] = began or [time.monotonic()]
        return fault if time.monotonic() - began[0] < seconds else script(asked)

    return answer


@pytest.mark.parametrize(
    "fault",
    [
        Http(503),
        Http(429, headers={"Retry-After": "1"}),
        Http(500),
        Http(200, "<html>"),
        Http(200, '{"choices": []}'),
    ],
    ids=["down", "rate limit", "error", "garbage", "no choice"],
)
def test_an_outage_longer_than_the_time_limit_changes_no_reward(lab, fault):
    lab.server.scripts = {name: failing_for(4, fault, script) for name, script in lab.server.scripts.items()}
    lab.run("agent.time_limit=3s", "judge.time_limit=3s", "rollouts_per_task=2")
    assert lab.sql("SELECT end_reason, turns, reward FROM rollouts") == [("finished", 2, 0.5)] * 2
    assert lab.column("SELECT count(*) FROM events WHERE type = 'draw_ended'") == [2]


def test_a_rate_limit_holds_every_rollout_back_for_as_long_as_it_says(lab):
    times, count, both = [], itertools.count(), threading.Barrier(2)

    def agent(asked):
        times.append(time.monotonic())
        if (number := next(count)) < 2:
            both.wait(60)
            times[number] = time.monotonic()
            return say("", shell("sleep 1")) if number else Http(429, headers={"Retry-After": "4"})
        return say("Done.")

    lab.server.scripts["agent"] = agent
    lab.run("rollouts_per_task=2")
    assert len(times) == 4
    assert min(times[2:]) - times[0] >= 4


def test_retry_after_may_be_a_date_or_nonsense():
    assert retry_after(
        {"retry-after": email.utils.formatdate(time.time() + 100, usegmt=True)}
    ) == pytest.approx(100, abs=20)
    assert [retry_after({"retry-after": text}) for text in ("1.5", "-3", "soon", "nan", "")] == [
        1.5,
        0,
        None,
        None,
        None,
    ]


def test_a_server_that_hangs_is_asked_again_at_no_cost_to_the_agent(lab):
    script, first, over = lab.server.scripts["agent"], threading.Semaphore(1), threading.Event()
    lab.server.scripts["agent"] = lambda asked: over.wait(60) if first.acquire(False) else script(asked)
    lab.run("agent.request_timeout=4s", "agent.time_limit=3s")
    over.set()
    assert lab.sql("SELECT end_reason, turns FROM rollouts") == [("finished", 2)]


def test_a_server_that_stays_down_stops_the_run_and_blames_no_rollout(lab):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        changes = (f"agent.base_url=http://127.0.0.1:{port}/v1", "agent.patience=1s")
        assert "base_url" in lab.run(*changes, status=1).stderr
    assert lab.sql("SELECT end_reason, reward FROM rollouts") == [(None, None)]
    with Scripted(port):
        lab.run(*changes)
    assert lab.sql("SELECT attempt, end_reason, reward FROM rollouts") == [(1, "finished", 0.5)]


def test_a_request_that_always_breaks_a_healthy_server_ends_only_its_own_rollout(lab):
    lab.server.scripts["agent"] = lambda asked: Http(500) if asked.turn else say("", shell("true"))
    lab.run("agent.patience=20s")
    assert lab.sql("SELECT end_reason, reward FROM rollouts") == [("inference_error", 0.5)]


def test_exhausted_credit_is_not_retried_as_a_rate_limit(lab):
    lab.server.scripts["agent"] = lambda asked: Http(429, '{"error": {"code": "insufficient_quota"}}')
    assert "OPENAI_API_KEY" in lab.run(status=1).stderr
    assert len(lab.server.requests) == 1


def test_a_full_disk_under_the_log_is_a_clear_stop_and_the_run_goes_on_later(lab):
    """The run folder is a small tmpfs, in a mount namespace of the test's own."""
    lab.server.scripts["agent"] = lambda asked: (
        say(os.urandom(40_000).hex(), shell("true")) if asked.turn < 60 else say("Done.")
    )
    lab.out.mkdir()
    replica = shlex.join(map(str, [sys.executable, ROOT / "cli.py", *lab.run_args("judge.draws=0")]))
    script = f"""
        mount -t tmpfs -o size=4m tmpfs run
        {replica} 2> errors; echo $? > status
        mount -o remount,size=200m run
        {replica} && cp -r run whole
    """
    unshare = ["unshare", "--mount", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
    subprocess.run([*unshare, "sh", "-c", script], cwd=lab.folder, env=lab.env, check=True)
    errors = (lab.folder / "errors").read_text()
    assert ((lab.folder / "status").read_text(), "disk" in errors, "Traceback" in errors) == (
        "1\n",
        True,
        False,
    )
    assert lab.sql("SELECT attempt, turns, end_reason FROM rollouts", lab.folder / "whole") == [
        (1, 61, "finished")
    ]
    assert audit(Reader(lab.folder / "whole")).ok


@pytest.mark.parametrize(
    "command",
    [
        "python -c 'x = bytearray(400 * 2**20); x[::4096] = b\"x\" * (len(x) // 4096)'",
        "for i in $(seq 80); do sleep 3 & done; wait",
        "head -c 40000000 /dev/zero > big",
        "kill -9 -1",
    ],
    ids=["memory", "processes", "disk", "killed"],
)
def test_a_sandbox_at_its_limits_still_ends_in_one_scored_attempt(lab, command):
    lab.server.scripts["agent"] = turns(
        say("", shell(command, timeout_ms=2000)), say("", shell("rm -f big; echo alive"))
    )
    lab.run("sandbox.memory=200MiB", "sandbox.processes=40", "sandbox.disk=20MiB")
    assert lab.sql("SELECT attempt, end_reason, reward FROM rollouts") == [(1, "finished", 0.5)]
    assert "alive" in lab.server.asked("agent")[-1].last
