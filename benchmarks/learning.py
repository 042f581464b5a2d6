"""The proof that training learns: examples/learn.toml with three seeds, and a control that cannot learn.

    python -m benchmarks.learning runs/learning --figure docs/images/learning.svg

Runs that the folder already has are resumed or just read. Every number comes from their logs.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from events.log.reader import Reader
from events.run import RunFinished

ROOT = Path(__file__).parents[1]
CONTROL = "control"
RUNS = {f"seed-{seed}": [f"seed={seed}"] for seed in range(3)}
RUNS[CONTROL] = ["train.learning_rate=0", "train.steps=5", "train.eval_every=5"]
REWARDS = "SELECT avg(reward) FROM rollouts WHERE purpose = ? GROUP BY step ORDER BY step"
MINUTES = "SELECT (epoch(max(time)) - epoch(min(time))) / 60 FROM events"


class Curve(NamedTuple):
    rewards: list[float]  # by step
    first: float  # the mean of the first two steps
    last: float  # and of the last two
    held_out: float
    staleness: int
    minutes: float


def curve(run: Path, changes: list[str]) -> Curve:
    if not ((run / "events.duckdb").exists() and Reader(run).events(RunFinished)):
        command = [sys.executable, ROOT / "cli.py", "run", ROOT / "examples/learn.toml", "--out", run]
        subprocess.run([*command, *(f"--set={change}" for change in changes)], stdout=sys.stderr, check=True)
    log = Reader(run)
    rewards, held_out = (
        [reward for (reward,) in log.query(REWARDS, purpose).rows] for purpose in ("training", "evaluation")
    )
    ((staleness,),), ((minutes,),) = (
        log.query(sql).rows for sql in ("SELECT max(staleness) FROM steps", MINUTES)
    )
    return Curve(rewards, fmean(rewards[:2]), fmean(rewards[-2:]), held_out[-1], staleness, minutes)


def table(curves: dict[str, Curve]) -> str:
    lines = ["| run | first two steps | last two steps | held out | staleness | minutes |", "|---" * 6 + "|"]
    for name, (_, first, last, held_out, staleness, minutes) in curves.items():
        lines.append(f"| {name} | {first:.2f} | {last:.2f} | {held_out:.2f} | {staleness} | {minutes:.1f} |")
    return "\n".join(lines)


def draw(curves: dict[str, Curve], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, one in curves.items():
        style = {"color": "grey", "linestyle": "--"} if name == CONTROL else {}
        axes.plot(range(1, len(one.rewards) + 1), one.rewards, marker=".", label=name, **style)
    axes.set(xlabel="step", ylabel="mean reward", ylim=(-0.03, 1.03))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "replica"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the four runs are kept")
    parser.add_argument("--figure", type=Path, help="draw the curves to this SVG or PNG file")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    curves = {name: curve(args.folder / name, changes) for name, changes in RUNS.items()}
    print(json.dumps({name: one._asdict() for name, one in curves.items()}) if args.json else table(curves))
    if args.figure:
        draw(curves, args.figure)
    control = curves.pop(CONTROL)
    learned = all(one.first <= 0.3 and min(one.last, one.held_out) >= 0.8 for one in curves.values())
    return 0 if learned and max(control.last, control.held_out) <= 0.3 else 1


if __name__ == "__main__":
    sys.exit(main())
