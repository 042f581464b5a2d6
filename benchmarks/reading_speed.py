"""Times every command and viewer page that reads a run, through the command line, on made-up runs.

    python benchmarks/reading_speed.py [--rollouts 2500] [--keep FOLDER]

It imports nothing of Replica, since a child's peak memory starts from its parent's.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

ROOT = Path(__file__).parents[1]
CLI = (sys.executable, ROOT / "cli.py")
COMMANDS = {
    "status": ("status",),
    "sql": ("sql", "SELECT task_id, avg(reward), sum(cost_usd) FROM rollouts GROUP BY 1"),
    "replay": ("replay",),
    "replay ROLLOUT": ("replay", "{rollout}"),
    "audit": ("audit",),
    "report": ("report", "--out={out}", "--cutoff=2020"),
    **{
        f"export {what}": ("export", f"--what={what}", "--out={out}")
        for what in ("trajectories", "workspace", "parquet", "run", "adapter")
    },
}
PAGES = {
    "overview": "",
    "rollouts": "/rollouts?sort=-reward",
    "rollouts, filtered": "/rollouts?q={task}&min=0.5&state=scored",
    "search in verdicts": "/rollouts?in=verdicts&q=loss error {seq}",
    "search in transcripts": "/rollouts?in=transcripts&q=loss error {seq}",
    "tasks": "/tasks?sort=reward",
    "group": "/groups/{group}",
    "rollout": "/rollouts/{rollout}",
    "files": "/rollouts/{rollout}/files?path=task/writeup.md",
    "commits": "/rollouts/{rollout}/commits",
    "steps": "/steps",
    "step": "/steps/{step}",
    "events": "/events?type=draw_ended",
    "event": "/events/{seq}",
    "SQL": "/sql?q=FROM tasks WHERE task_id > '{task}'",
}
TRAINING_ONLY = ("export adapter", "steps", "step")
SCORED = """
    SELECT rollout_id AS rollout, group_id AS "group", task_id AS task, step, attempts.seq
    FROM attempts JOIN credits USING (rollout_id) ORDER BY md5(rollout_id) LIMIT 100
"""
Rollout = dict[str, object]


def shapes(usual: int) -> dict[str, str]:
    """The options of `synthetic_run` for each column."""
    large = 10 * usual
    return {
        f"{usual:,} rollouts": f"--rollouts={usual} --turns=10 --weighted",
        f"{large:,} rollouts": f"--rollouts={large} --turns=10 --weighted",
        f"{large:,} in training, going": f"--rollouts={2 * large} --turns=7 --steps={large // 40} --going",
        "2,000 turns, 20,000 files": "--rollouts=1 --group=1 --turns=2000 --files=20000 --weighted",
    }


@contextlib.contextmanager
def made(run: Path, shape: str) -> Iterator[None]:
    if "--going" in shape:
        shutil.rmtree(run, ignore_errors=True)
    if run.exists():
        yield
        return
    command = [sys.executable, "-m", "benchmarks.synthetic_run", run, *shape.split()]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            yield
        finally:
            writer.terminate()


def peak_memory(process: subprocess.Popen[bytes]) -> str:
    """Waits for the process to end."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return f"{usage.ru_maxrss >> 10} MiB"


def time_command(run: Path, words: tuple[str, ...], rollout: Rollout) -> str:
    with tempfile.TemporaryDirectory(dir=run.parent) as scratch:
        name, *rest = (word.format(**rollout, out=f"{scratch}/out") for word in words)
        start = time.perf_counter()
        process = subprocess.Popen([*CLI, name, run, *rest], stdout=subprocess.DEVNULL)
        memory = peak_memory(process)
        if process.returncode:
            sys.exit(f"{name} failed on {run}")
        return f"{time.perf_counter() - start:.1f} s, {memory}"


def time_pages(run: Path, pages: dict[str, str], rollouts: list[Rollout]) -> dict[str, str]:
    """The first request for each, and the median of five more, each about a rollout drawn anew."""
    client, figures = urllib.request.build_opener(urllib.request.ProxyHandler({})), {}
    start = time.perf_counter()
    viewer = subprocess.Popen([*CLI, "view", run, "--port=0"], stdout=subprocess.PIPE)
    try:
        address = f"{viewer.stdout.readline().decode().strip()}runs/{run.name}"
        ready = time.perf_counter() - start
        for name, path in pages.items():
            times = []
            for rollout in random.choices(rollouts, k=6):
                start = time.perf_counter()
                client.open(address + quote(path.format(**rollout), safe="/?&="), timeout=60).read()
                times.append(1000 * (time.perf_counter() - start))
            figures[f"page: {name}"] = f"{times[0]:.0f} / {statistics.median(times[1:]):.0f} ms"
    finally:
        viewer.terminate()
    return {"view, until it serves": f"{ready:.1f} s, {peak_memory(viewer)}"} | figures


def measure(run: Path, shape: str) -> dict[str, str]:
    left_out = () if "--steps" in shape else TRAINING_ONLY
    with made(run, shape):
        rollouts = json.loads(subprocess.check_output([*CLI, "sql", run, SCORED, "--format=json"]))
        figures = {
            name: "–" if name in left_out else time_command(run, words, rollouts[0])
            for name, words in COMMANDS.items()
        }
        return figures | time_pages(
            run, {n: path for n, path in PAGES.items() if n not in left_out}, rollouts
        )


def main(folder: Path, usual: int) -> None:
    columns = {
        title: measure(folder / f"{usual}-{at}", shape)
        for at, (title, shape) in enumerate(shapes(usual).items())
    }
    print(f"| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name in max(columns.values(), key=len):
        print(f"| {name} | {' | '.join(column.get(name, '–') for column in columns.values())} |")
    print("\nA page has the time of its first request, and the median of the next five.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=2500, help="of the usual evaluation")
    parser.add_argument("--keep", type=Path, help="keep the runs here, and use them again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main((arguments.keep or Path(scratch)).absolute(), arguments.rollouts)
