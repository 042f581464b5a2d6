"""Times every command and page that reads a run, through the command line, on made-up runs.

    TMPDIR=/dev/shm python -m benchmarks.reading_speed [--rollouts 2700]

The runs are an evaluation and a training run, each of the usual size and of ten times that, which is a
million events. The large training run is also timed while it is going. Two more have what those lack: turns
with as many token ids as the paper's, and very long rollouts with many files.

It needs 3 GiB in TMPDIR. Some disks take longer to delete the exported workspaces than all the rest takes.
"""

import argparse
import contextlib
import hashlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from benchmarks.stopwatch import CLI, ROOT, Column, print_table, timed, wait

QUERIES = {
    "events": "SELECT type, count(*) FROM events GROUP BY 1",
    "tasks": "SELECT topic, count(*) FROM tasks GROUP BY 1",
    "rollouts": "SELECT task_id, avg(reward), avg(turns), sum(cost_usd) FROM rollouts GROUP BY 1",
    "turns": "SELECT turn, avg(output_tokens), avg(weight) FROM turns GROUP BY 1",
    "tool_calls": "SELECT name, count(*), avg(duration_s) FROM tool_calls GROUP BY 1",
    "judge_draws": "SELECT judge, avg(score), avg(visual_fidelity) FROM judge_draws GROUP BY 1",
    "steps": "SELECT step // 100, avg(mean_reward) FROM steps GROUP BY 1",
}
COMMANDS = {
    "status": ("status",),
    **{f"sql on {view}": ("sql", query) for view, query in QUERIES.items()},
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
    "judge's transcript": "/rollouts/{rollout}?actor=judge/main/0/0",
    "plot": "/blobs/{plot}",
    "files": "/rollouts/{rollout}/files?path=task/writeup.md",
    "commits": "/rollouts/{rollout}/commits",
    "committed plot": "/rollouts/{rollout}/objects/{committed}",
    "steps": "/steps",
    "step": "/steps/{step}",
    "events": "/events?type=draw_ended",
    "event": "/events/{seq}",
    "SQL": "/sql?q=FROM tasks WHERE task_id > '{task}'",
    "CSV": "/csv?q=FROM tasks WHERE task_id > '{task}'",
}
# What is timed only on a run that was made with this option.
NEEDS = dict.fromkeys(("sql on steps", "export adapter", "steps", "step"), "--steps")
NEEDS |= {"judge's transcript": "--weighted", "committed plot": "--files"}
WHILE_GOING = ("status", "sql on rollouts", "replay ROLLOUT", "export run")  # and every page
SCORED = """
    SELECT rollout_id AS rollout, group_id AS "group", task_id AS task, step, plot, seq
    FROM rollouts JOIN (SELECT rollout_id, seq FROM attempts) USING (rollout_id)
    WHERE reward IS NOT NULL ORDER BY md5(rollout_id) LIMIT 100
"""
MAKE = (sys.executable, "-m", "benchmarks.synthetic_run")


class Browser:
    def __init__(self) -> None:
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._times: defaultdict[str, list[float]] = defaultdict(list)

    def open(self, name: str, address: str, **form: str) -> None:
        start = time.perf_counter()
        self._opener.open(quote(address, safe=":/?&="), urlencode(form).encode() or None, timeout=60).read()
        self._times[name].append(1000 * (time.perf_counter() - start))

    def figures(self) -> Column:
        return {name: f"{statistics.median(ms):.0f} / {max(ms):.0f} ms" for name, ms in self._times.items()}


@contextlib.contextmanager
def serving(column: Column, name: str, *words: object) -> Iterator[tuple[Browser, str]]:
    """Gives the first address that the command prints."""
    start, browser = time.perf_counter(), Browser()
    command = [*CLI, *name.split(), *map(str, words), "--port=0"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        address = server.stdout.readline().decode().split()[-1]
        ready = time.perf_counter() - start
        yield browser, address
    finally:
        server.terminate()
        _, memory = wait(server)
    column |= {f"{name}, until it serves": f"{ready:.1f} s, {memory} MiB"} | browser.figures()


def rows(run: Path, query: str) -> list[dict[str, Any]]:
    return json.loads(subprocess.check_output([*CLI, "sql", run, query, "--format=json"]))


def time_run(run: Path, shape: str, writer: subprocess.Popen[bytes] | None = None) -> Column:
    """A `writer` is stopped at the end."""
    column: Column = {}
    rollouts = rows(run, SCORED)
    for rollout in rollouts:
        (plot,) = (path.read_bytes() for path in run.glob(f"blobs/*/{rollout['plot']}"))
        rollout["committed"] = hashlib.sha1(b"blob %d\0%b" % (len(plot), plot)).hexdigest()
    for name, (command, *words) in COMMANDS.items():
        if NEEDS.get(name, "") in shape and (not writer or name in WHILE_GOING):
            with tempfile.TemporaryDirectory(dir=run.parent) as scratch:
                values = rollouts[0] | {"out": f"{scratch}/out"}
                column[name] = timed(command, run, *(word.format(**values) for word in words))
    with serving(column, "view", run) as (browser, address):
        for name, path in PAGES.items():
            for rollout in random.choices(rollouts, k=7 * (NEEDS.get(name, "") in shape)):
                browser.open(f"page: {name}", f"{address}runs/{run.name}{path.format(**rollout)}")
        if writer:
            writer.terminate()
            writer.wait()
            browser.open("page: overview, just after the run stops", f"{address}runs/{run.name}")
    return column


def time_study(runs: list[Path], items: int) -> Column:
    """One rater answers every item."""
    study = runs[0].with_name("study")
    column = {"study create": timed("study", "create", *runs, "--out", study, f"--items={items}")}
    chosen = rows(study, "SELECT seq FROM events WHERE type = 'item_chosen'")
    with serving(column, "study serve", study) as (browser, link):
        for item in (f"{link}/{number + 1}" for number in range(len(chosen))):
            browser.open("rater: list", link)
            browser.open("rater: an item", item)
            browser.open("rater: a draft", f"{item}/draft", shows="It")
            browser.open("rater: an answer", item, shows="It falls.", plan="Run it.")
            for part in ("task/paper.pdf", "A/plot.png", "A/trace", "B/repository", "C/file?name=writeup.md"):
                browser.open("rater: a file or trace", f"{item}/{part}")
            order = "".join(random.sample("ABC", 3))
            browser.open("rater: an answer", item, order=order, overall="So.", **dict.fromkeys("ABC", "So."))
    return column | {"study analyze": timed("study", "analyze", study)}


@contextlib.contextmanager
def made(shape: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([*MAKE, run := Path(scratch, "run"), *shape.split()], cwd=ROOT, check=True)
        yield run


def evaluation(shape: str, items: int) -> Column:
    """The report of two agents and the study have a rival on the same tasks, with one turn a rollout."""
    with made(shape) as run, made(f"{shape} --turns=1 --files=0 --agent=rival --seed=1") as rival:
        both = {"report of two agents": timed("report", run, rival, "--out", run.with_name("report"))}
        return time_run(run, shape) | both | time_study([run, rival], items)


def training(rollouts: int, going: bool = False) -> Iterator[tuple[str, Column]]:
    """Once the run is stopped, it is timed as one with no writer."""
    shape = f"--rollouts={2 * rollouts} --turns=7 --steps={max(rollouts // 40, 2)} --going"
    with tempfile.TemporaryDirectory() as scratch:
        command = [*MAKE, run := Path(scratch, "run"), *shape.split()]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as writer:
            try:
                writer.stdout.readline()
                if going:
                    yield f"training of {rollouts:,}, going", time_run(run, shape, writer)
            finally:
                writer.terminate()
        yield f"training of {rollouts:,}", time_run(run, shape)


def columns(usual: int) -> Iterator[tuple[str, Column]]:
    yield from training(2 * usual)
    yield from training(20 * usual, going=True)
    for size, items in ((usual, 10), (10 * usual, 100)):
        yield f"evaluation of {size:,}", evaluation(f"--rollouts={size} --turns=10 --weighted", items)
    with made(shape := f"--rollouts={usual * 4 // 27} --turns=50 --tokens=500 --steps=1") as run:
        yield f"{usual * 4 // 27:,} at once, with 50 turns of 500 tokens", time_run(run, shape)
    turns, files = usual * 20 // 27, usual * 200 // 27
    long = f"--rollouts=2 --group=2 --turns={turns} --files={files} --weighted"
    yield f"2 of {turns:,} turns and {files:,} files", evaluation(long, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rollouts", type=int, default=2700, help="of the usual evaluation")
    found = {}
    for title, column in columns(parser.parse_args().rollouts):
        found[title] = column
        print(f"Timed: {title}", file=sys.stderr)
    print_table(found)
    print("A page has the median and the worst of its requests, the first included.")
