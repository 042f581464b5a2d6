"""Times each `tasks` command on a small input and on one ten times as large.

    python benchmarks/taskgen_speed.py [CASE...] [--times N]

The papers are generated, and the model is a scripted server that answers at once. CPU and memory are those of
the command with its workers; memory is the peak of their sum. `--times` multiplies both sizes of each case.
It needs Linux.
"""

import argparse
import contextlib
import io
import json
import mmap
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import pymupdf
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from tests.scripted import Scripted, say  # noqa: E402
from tests.taskgen.papers import CAPTION, PLOT, Paper  # noqa: E402

CODE = "from PIL import Image; Image.linear_gradient('L').save('plot.png')"
PAGES = {  # of the review, each with what is posted to it
    "first task": ("/", None),
    "list": ("/tasks", None),
    "next task": ("/tasks/task-1", None),
    "original page": ("/tasks/task-1/original.png", None),
    "redacted page": ("/tasks/task-1/redacted.png", None),
    "gold plot": ("/tasks/task-1/gold.png", None),
    "paper": ("/tasks/task-1/paper.pdf", None),
    "reject": ("/tasks/task-1", {"decision": "rejected"}),
    "caption": ("/tasks/task-1", {"caption": "Figure 1: Loss."}),
    "move the box": ("/tasks/task-1", {"box": PLOT.grown(1)}),
}


def usage(pid):
    """The CPU seconds and resident bytes of a process and of each one under it."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        yield pid, sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK"), int(fields[21]) * mmap.PAGESIZE
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from usage(child)


def start(*words):
    command = [sys.executable, ROOT / "cli.py", "tasks", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def timed(expected, *words):
    began, cpu, peak = time.monotonic(), {}, 0
    with start(*words) as process:
        while process.poll() is None:
            now = list(usage(process.pid))
            cpu |= {pid: seconds for pid, seconds, _ in now}
            peak = max(peak, sum(size for *_, size in now))
            time.sleep(0.1)
        if expected not in (said := process.stdout.read()):
            sys.exit(f"`tasks {words[0]}` did not say {expected!r}:\n{said}")
    return f"{time.monotonic() - began:.1f} s, {sum(cpu.values()):.1f} s of CPU, {peak >> 20} MiB"


def paper(pages, every, name=""):
    """With a plot on one page in `every`."""
    made = Paper().text((70, 780, 525, 800), name)
    for page in range(1, pages):
        if page > 1:
            made.new_page()
        if page % every == 1:
            made.usual(seed=page, caption=CAPTION.replace("1", str(page // every + 1)))
        else:
            made.prose((70, 70, 525, 760))
    return made.bytes()


def collection(work, size):
    """Copies of one task that `tasks make` made, so that each has an original paper."""
    (work / "p.pdf").write_bytes(paper(10, 10))
    timed("Made 1 task", "make", work / "p.pdf", "--out", work / "tasks")
    (work / "tasks/p-fig1").rename(work / "task")
    for number in range(size):
        shutil.copytree(work / "task", task := work / "tasks" / f"task-{number}", copy_function=os.link)
        (task / "caption.md").unlink()
        (task / "caption.md").write_text(f"{CAPTION} Run {number}.")  # or the log would answer for the model
    return work / "tasks"


def make(work, size):
    (papers := work / "papers").mkdir()
    for number in range(size):
        (papers / f"{number}.pdf").write_bytes(paper(10, 5, f"Number {number}"))
    return timed(f"Made {2 * size} tasks", "make", papers, "--out", work / "tasks")


def thesis(work, size):
    (work / "thesis.pdf").write_bytes(paper(size, 10))
    return timed(f"Made {size // 10} tasks", "make", work / "thesis.pdf", "--out", work / "tasks")


def scatter(work, size):
    figure = Figure(figsize=(PLOT.width / 72, PLOT.height / 72), layout="constrained")
    figure.subplots().scatter(*np.random.default_rng(0).normal(size=(2, size)), s=1)
    figure.savefig(drawn := io.BytesIO(), format="pdf")
    made = Paper().prose((70, 70, 525, 240)).caption((130, 446, 480, 490)).prose((70, 490, 525, 760))
    made.page.show_pdf_page(pymupdf.Rect(PLOT), pymupdf.open(stream=drawn.getvalue()))
    (work / "scatter.pdf").write_bytes(made.bytes())
    return timed("Made 1 task", "make", work / "scatter.pdf", "--out", work / "tasks")


def check(work, size):
    return timed(f"Checked {size} tasks: 0 failed", "check", collection(work, size))


def review(work, size):
    tasks, times = collection(work, size), []
    began = time.monotonic()
    with start("review", tasks, "--port", 0) as server:
        try:
            address = server.stdout.readline().strip().rstrip("/")
            times.append(f"start {time.monotonic() - began:.1f} s")
            for name, (path, change) in PAGES.items():
                began, body = time.monotonic(), change and json.dumps(change).encode()
                request = urllib.request.Request(address + path, body, {"Origin": address})
                with urllib.request.urlopen(request, timeout=60) as response:
                    response.read()
                times.append(f"{name} {1000 * (time.monotonic() - began):.0f} ms")
            times.append(f"{sum(size for *_, size in usage(server.pid)) >> 20} MiB at the end")
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()
    return ", ".join(times)


def asked(command, script, work, size, *more):
    with Scripted() as server:
        server.scripts["model"] = lambda request: say(json.dumps(script(request.text)))
        model = "--model", "openai/model", "--base-url", server.url
        return timed(
            f"Made {size} task", command, collection(work, size), "--out", work / "out", *model, *more
        )


def estimate(work, size):
    return asked("estimate", lambda _: {"reason": "", "gpus": 1, "hours": 1}, work, size)


def imagine(work, size):
    def script(text):
        if "<variant_caption>" in text:
            return {"right": True}
        code = f"{CODE}  # {re.search(r'Run [0-9]+', text)[0]}"
        return {
            "code": code,
            "caption": "Figure 1: Loss.",
            "edits": [{"passage": 1, "text": "Another title"}],
        }

    return asked("imagine", script, work, size, "--kind", "data")


CASES = {
    "make": (make, 3, "papers of 10 pages"),
    "thesis": (thesis, 30, "pages, a plot on one in ten"),
    "scatter": (scatter, 10_000, "marks in one plot"),
    "check": (check, 30, "tasks"),
    "review": (review, 300, "tasks"),
    "estimate": (estimate, 30, "tasks"),
    "imagine": (imagine, 3, "tasks"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--times", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        case, small, unit = CASES[name]
        for size in (small * arguments.times, 10 * small * arguments.times):
            with tempfile.TemporaryDirectory() as work:
                print(f"{name}, {size:,} {unit}: {case(Path(work), size)}", flush=True)


if __name__ == "__main__":
    main()
