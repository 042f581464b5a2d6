"""Times rejudge, cheats, insights and optimize-prompt, with local sandboxes and models that answer at once.

    python -m benchmarks.experiments_speed [--tasks 2]

Each task has two rollouts, which commit three plots each, and the judge runs one command in each draw.
The search for a prompt has three generations on all the tasks, and as many tasks again for its test.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.stopwatch import Column, print_table, timed
from tests.lab import CONFIG, make_task
from tests.scripted import Asked, Scripted, say, shell, turns, verdict

COMMIT = (
    "git init -q; echo {0} | tee writeup.md > plot.png; git add plot.png writeup.md; git commit -m 'Try {0}'"
)


def judge(asked: Asked) -> dict[str, Any]:
    if "tools" not in asked:  # a twin's script, or the label of a new best
        return say(json.dumps({"code": "open('plot.png', 'w').write('typed')"}))
    return verdict(random.random(), [1] * asked.weights_wanted) if asked.turn else say("", shell("git log"))


def measure(tasks: int) -> Column:
    with tempfile.TemporaryDirectory() as scratch, Scripted() as server:
        server.scripts = {
            "agent": turns(*(say("", shell(COMMIT.format(number))) for number in range(3))),
            "judge": judge,
            "writer": lambda _: say(json.dumps({"reason": "Shorter.", "prompt": "{{ caption }}"})),
        }
        config, run, out = (Path(scratch, name) for name in ("eval.toml", "run", "out"))
        config.write_text(CONFIG.format(url=server.url))
        for number in range(tasks):
            for split in ("train", "test"):
                make_task(Path(scratch, f"tasks/{split}-{number}"), split=split)
        two = "--set=rollouts_per_task=2"
        search = ("--generations=3", f"--tasks-per-generation={tasks}", f"--base-url={server.url}")
        commands = {
            "run": (config, "--out", run, two, "--set=split=train"),
            "rejudge": (run, "--name=again"),
            "cheats": (run,),
            "insights": (run, "--out", out / "insights"),
            "optimize-prompt": (config, "--out", out / "search", two, "--model=openai/writer", *search),
        }
        column = {}
        for name, words in commands.items():
            column[name] = timed(name, *words)
            server.requests.clear()
        return column


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", type=int, default=2, help="of the small size")
    small = parser.parse_args().tasks
    print_table({f"{2 * tasks} rollouts": measure(tasks) for tasks in (small, 10 * small)})
