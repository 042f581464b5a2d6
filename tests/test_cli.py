import csv
import io
import json
import subprocess
import sys
import threading

import pytest

import cli
from events.errors import BadInput
from tests.lab import ROOT
from tests.scripted import say, shell, turns

HOSTILE = "=HYPERLINK(1)\x1b[2J\x9b\nnext"


def test_sql_status_and_replay_read_a_run_and_keep_its_text_as_text(lab):
    lab.server.scripts["agent"] = turns(say(HOSTILE, shell("echo seen")))
    lab.run()
    query = "SELECT text, -1.5 AS n, NULL AS gap FROM turns WHERE turn = 0"
    printed = {
        form: lab.cli("sql", lab.out, query, "--format", form).stdout for form in ("json", "csv", "table")
    }
    printed |= {
        "timeline": lab.cli("replay", lab.out).stdout,
        "transcript": lab.cli("replay", lab.out, "one.0").stdout,
    }

    assert json.loads(printed["json"]) == [{"text": HOSTILE, "n": -1.5, "gap": None}]
    assert list(csv.reader(io.StringIO(printed["csv"])))[1] == [
        "'=HYPERLINK(1)\\x1b[2J\\x9b\nnext",
        "-1.5",
        "",
    ]
    assert not any("\x1b" in text or "\x9b" in text for text in printed.values())
    assert "group_scored" in printed["timeline"]
    assert all(text in printed["transcript"] for text in ("HYPERLINK", "echo seen", "reward 0.500"))
    facts = json.loads(lab.cli("status", lab.out, "--format", "json").stdout)
    assert (facts["state"], facts["scored"], facts["mean_reward"], facts["cost_usd"]) == (
        "finished",
        1,
        0.5,
        None,
    )
    lab.env["PYTHONIOENCODING"] = "ascii"
    assert "echo seen" in lab.cli("replay", lab.out, "one.0").stdout
    assert "one.0" in lab.cli("replay", lab.out, "one.9", status=2).stderr
    assert "nope" in lab.cli("sql", lab.out, "SELECT nope FROM turns", status=2).stderr


def test_a_folder_that_is_no_run_is_bad_input(lab):
    for command in ("status", "replay", "audit"):
        assert "not a run" in lab.cli(command, lab.tasks, status=2).stderr


def test_a_run_that_is_going_can_be_read_and_refuses_a_second_writer(lab):
    waiting, go = threading.Event(), threading.Event()

    def agent(asked):
        if not asked.turn:
            return say("First.", shell("true"))
        waiting.set()
        go.wait(120)
        return say("Done.")

    lab.server.scripts["agent"] = agent
    with lab.start(*lab.run_args()) as process:
        try:
            assert waiting.wait(120)
            rows = lab.cli(
                "sql", lab.out, "SELECT turns, end_reason FROM rollouts", "--format", "json"
            ).stdout
            assert json.loads(rows) == [{"turns": 1, "end_reason": None}]
            assert "running" in lab.cli("status", lab.out).stdout
            assert "First." in lab.cli("replay", lab.out, "one.0").stdout
            assert "unfinished" in lab.cli("audit", lab.out).stdout
            assert "in use" in lab.cli(*lab.run_args(), status=2).stderr
        finally:
            go.set()
        process.communicate()
    assert process.returncode == 0


def test_reading_a_run_and_the_loop_load_no_heavy_package():
    modules = "cli, projections.audit, projections.status, projections.replay, engine.run, engine.loop"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"torch", "transformers", "pydantic", "openai", "anthropic", "ray", "tokenizers"} & set(loaded)


def test_the_examples_are_copied_out_and_find_their_tasks(lab):
    assert "examples/hosted.toml" in lab.cli("examples").stdout
    for name in ("hosted", "codex-tool", "learn"):
        assert "rollout" in lab.cli("run", f"examples/{name}.toml", "--dry-run").stdout
    assert "not empty" in lab.cli("examples", status=2).stderr


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("ray", ["run", "eval.toml", "--set=cluster.address=auto"]),
        ("tensorboard", ["run", ROOT / "examples/learn.toml", "--set=train.tensorboard=true"]),
        ("vllm", ["serve", ROOT / "examples/faraday.toml"]),
    ],
)
def test_a_command_that_needs_a_missing_extra_names_it(lab, monkeypatch, extra, arguments):
    monkeypatch.chdir(lab.folder)
    monkeypatch.setattr("shutil.which", lambda *args, **options: None)
    for package in ("ray", "tensorboardX"):
        monkeypatch.setitem(sys.modules, package, None)
    args = cli.parser().parse_args(map(str, arguments))
    with pytest.raises(BadInput, match=f"`{extra}` extra"):
        args.function(args)
    assert not (lab.folder / "runs").exists()
