import re

import pytest

from engine.config import load_settings
from engine.forecast import forecast
from engine.run import Run
from tests.lab import ROOT, make_task


def figures(lab, *changes):
    text = forecast(Run(load_settings(lab.config, changes), lab.out))
    return dict(re.findall(r"^(\w+(?: \w+)?)  +(.+)", text, re.MULTILINE))


def test_a_dry_run_writes_nothing_and_needs_no_key(lab):
    make_task(lab.tasks / "two", rubric=None)
    before = sorted(lab.folder.rglob("*"))
    done = lab.cli("run", ROOT / "examples/hosted.toml", "--dry-run", f"--set=tasks={lab.tasks}")
    assert sorted(lab.folder.rglob("*")) == before
    assert "ANTHROPIC_API_KEY is NOT set" in done.stdout and "2: one, two" in done.stdout
    assert re.search(r"^rubric +about \$", done.stdout, re.MULTILINE)


def test_dollars_hours_and_disk_follow_from_the_stated_assumptions(lab):
    agent = ("agent.model=anthropic/claude-opus-4-7", "agent.max_turns=2", "agent.time_limit=50m")
    found = figures(lab, *agent, "rollouts_per_task=100", "concurrency=30")
    # Dollars for a million tokens: 6.25 written to the cache, 0.50 read from it, 25 for output.
    dollars = 100 * (3800 * 6.25 + 2000 * 0.5 + 1200 * 25) / 1e6
    assert float(re.search(r"\$([\d.]+)", found["agent"])[1]) == pytest.approx(dollars, abs=0.01)
    assert found["judge"].startswith("unknown") and found["cost"] == "unknown"
    assert found["hours"].startswith("4.0 ") and found["disk"].startswith("about 500 MB")


def test_training_counts_each_stage_and_its_evaluations(lab):
    make_task(lab.tasks / "two", split="test")
    train = "[train]\nsteps = 10\ntasks_per_step = 1\neval_every = 5\n"
    train += "[[train.stages]]\nfrom_step = 7\njudge.draws = 3"
    lab.config.write_text(lab.config.read_text() + train)
    found = figures(lab, "agent.model=vllm/Qwen/Qwen3.6-27B", "rollouts_per_task=2")
    assert found["rollouts"].startswith("24 ") and found["draws"].startswith(f"{14 + 10 * 3} ")
    assert found["agent"].startswith("$0") and "GB for checkpoints" in found["disk"]
