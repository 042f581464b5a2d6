"""How long the viewer's pages take on a large made-up training run, while it is going and after.

    python -m benchmarks.viewer_speed [--rollouts 50000]

Each request names another rollout, step or search. While the run is going, 100 events come before each.
"""

import argparse
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks.synthetic_run import WORDS, Shape, Story, append
from events.log.writer import open_writer
from projections.views import VIEWS

REQUESTS, NEW_EVENTS, TURNS = 7, 100, 7
PAGES = {
    "overview": "",
    "rollouts, sorted": "/rollouts?sort=-reward&from={step}",
    "rollouts, filtered": "/rollouts?q=paper{step}&min=0.5&state=scored",
    "tasks": "/tasks?sort=reward",
    "group": "/groups/{group}",
    "rollout": "/rollouts/{rollout}",
    "files": "/rollouts/{rollout}/files?path=task/writeup.md",
    "steps": "/steps",
    "step": "/steps/{step}",
    "events": "/events?type=draw_ended",
    "event": "/events/{seq}",
    "SQL, over steps": "/sql?q=FROM steps WHERE step > {step}",
    "search in verdicts, first answer": "/rollouts?in=verdicts&q={words}",
    "search in transcripts, first answer": "/rollouts?in=transcripts&q={words}",
}


def measure(address: str, rollouts: list[dict[str, object]], before: Callable[[], None]) -> dict[str, str]:
    figures = {}
    with httpx.Client(trust_env=False, timeout=120) as client:
        for name, path in PAGES.items():
            times = []
            for rollout in random.choices(rollouts, k=REQUESTS):
                before()
                target = address + path.format(**rollout, words=" ".join(random.sample(WORDS.split(), 4)))
                start = time.perf_counter()
                client.get(target).raise_for_status()
                times.append(1000 * (time.perf_counter() - start))
            figures[name] = f"{statistics.median(times):.0f} / {max(times):.0f}"
    return figures


def main(folder: Path, count: int) -> None:
    shape = Shape(rollouts=count, turns=TURNS, steps=max(count // 80, 1))
    with ExitStack() as stack, ExitStack() as going:
        writer = going.enter_context(open_writer(folder, VIEWS))
        events = Story(shape, writer.blobs).events()
        held_back = len(PAGES) * REQUESTS * NEW_EVENTS
        append(writer, itertools.islice(events, max(count * (2 * TURNS + 6) - held_back, 5000)))
        rollouts = writer.query(
            'SELECT rollout_id AS rollout, group_id AS "group", step, seq FROM attempts USING SAMPLE 500'
        ).dicts()
        start = time.perf_counter()
        command = [sys.executable, Path(__file__).parents[1] / "cli.py", "view", folder, "--port", "0"]
        viewer = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(viewer.terminate)
        address = f"{viewer.stdout.readline().strip()}runs/{folder.name}"
        print(f"The viewer started in {time.perf_counter() - start:.1f} s on {writer.head()[0]:,} events.")
        live = measure(address, rollouts, lambda: append(writer, itertools.islice(events, NEW_EVENTS)))
        append(writer, events)
        going.close()
        ended = measure(address, rollouts, lambda: None)
    print(f"| page, on {count:,} rollouts | going: median / worst (ms) | finished |\n|---|---|---|")
    for name in PAGES:
        print(f"| {name} | {live[name]} | {ended[name]} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=50_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "run"), arguments.rollouts)
