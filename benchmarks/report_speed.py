"""Times `replica report` on made-up runs: two evaluations side by side, and one training run.

python -m benchmarks.report_speed [--rollouts 10000] [--turns 20] [--keep FOLDER]
"""

import argparse
import functools
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.synthetic_run import write_run
from projections.verdict import verdict_of

CLI = Path(__file__).parents[1] / "cli.py"


def measure(folder: Path, rollouts: int, turns: int) -> None:
    # With turn credit the report has to read every turn.
    weighted = functools.partial(verdict_of, weights=tuple(range(turns, 0, -1)))
    for title, shapes in {
        "two evaluations": [{"agent": "a", "skill": 0.6}, {"agent": "b", "seed": 1}],
        "one training run": [{"agent": "c", "steps": max(rollouts // 80, 1)}],
    }.items():
        runs = [folder / f"{shape['agent']}-{rollouts}-{turns}" for shape in shapes]
        for run, shape in zip(runs, shapes, strict=True):
            if not run.exists():
                with mock.patch("benchmarks.synthetic_run.verdict_of", weighted):
                    write_run(run, rollouts=rollouts // len(shapes), turns=turns, **shape)
        command = [sys.executable, CLI, "report", *runs, "--out", folder / title, "--cutoff", "2020"]
        start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(
            f"{title}, {rollouts:,} rollouts of {turns} turns: {wall:.1f} s ({cpu:.1f} s of CPU)", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=10_000)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="keep the runs and reports here, and use them again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(arguments.keep or Path(scratch), arguments.rollouts, arguments.turns)
