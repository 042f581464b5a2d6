"""Stores a small training run and a task collection in today's format: `python -m tests.stored.make`.

Run it once for each new format. What is stored already must never be made again.
"""

import re
import shutil
import tempfile
from pathlib import Path

from events.run import FORMAT
from taskgen.examples.papers import HERE, write_papers
from tests.engine.test_kills import teach
from tests.lab import Lab
from tests.scripted import Scripted, say, verdict

SCORES = iter((0.25, 0.75, 0.5, 1.0))
CHANGES = (
    *("rollouts_per_task=2", "agent.max_turns=2", "agent.turn_tokens=80", "agent.name=tiny"),
    *("agent.system_prompt=go.md", "agent.task_prompt=go.md"),
    *("train.steps=1", "train.tasks_per_step=2", "train.lora_rank=1"),
)


def judge(asked):
    if "tools" not in asked:
        return say("Full marks for a line that falls.")
    return verdict(next(SCORES), list(range(1, asked.weights_wanted + 1)))


def main(stored):
    with tempfile.TemporaryDirectory() as folder, Scripted() as server:
        lab = Lab(Path(folder), server)
        server.scripts["judge"] = judge
        shutil.rmtree(lab.tasks)
        (papers := lab.folder / "papers").mkdir()
        write_papers(papers)
        lab.cli("tasks", "make", "papers", "--out", "tasks", "--papers", HERE / "papers.csv")
        (lab.folder / "go.md").write_text("Go.")
        lab.config.write_text(re.sub('model = "openai/agent"\n.*', "", lab.config.read_text()))
        lab.run(*CHANGES, f"agent.model=local/{teach(lab.folder / 'model')}")
        for name in ("run", "tasks"):
            shutil.copytree(lab.folder / name, stored / name, ignore=shutil.ignore_patterns(".*"))


if __name__ == "__main__":
    main(Path(__file__).parent / f"format-{FORMAT}")
