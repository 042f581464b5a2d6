import json
import re

from engine.tasks import read_tasks
from events.log.reader import Reader
from projections.audit import audit
from tests.lab import make_task
from tests.scripted import say

SIZES = {"small": (2.5, 0, True), "long": (9, 1, True), "wide": (1, 16, True), "wet": (1, 0, False)}


def test_tasks_within_the_cap_get_their_budget_and_a_run_states_it(lab):
    def script(asked):
        hours, gpus, feasible = SIZES[re.search(r"<caption>\W+n?(small|long|wide|wet)", asked.text)[1]]
        return say(
            json.dumps({"reason": "By arithmetic.", "hours": hours, "gpus": gpus, "feasible": feasible})
        )

    for name in SIZES:
        make_task(lab.folder / "real" / name, caption=name, split="test")
    lab.server.scripts["sizer"] = script
    out = lab.folder / "full"
    command = [
        "tasks",
        "estimate",
        "real",
        "--out",
        out,
        "--model",
        "openai/sizer",
        "--base-url",
        lab.server.url,
    ]
    summary = lab.cli(*command).stdout
    assert "long: it needs 9 hours" in summary and "16 GPUs" in summary and "wet: computing alone" in summary
    assert [(task.id, task.info.hours, task.info.gpus, task.info.split) for task in read_tasks(out)] == [
        ("small", 2.5, 0, "test")
    ]

    lab.cli(*command, "--max-hours", "10")
    assert [task.id for task in read_tasks(out)] == ["long", "small"]
    assert len(lab.server.asked("sizer")) == len(SIZES)
    assert audit(Reader(out)).problems == []

    lab.run(f"tasks={out}", 'only=["small"]')
    assert re.search(r"150 minutes|2\.5 hours|2 ?h(ours)? ?30", lab.server.asked("agent")[0].text)
