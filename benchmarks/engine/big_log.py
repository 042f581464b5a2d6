"""`audit`, `status` and a GROUP BY on each view, through the command line, on a log of a million events."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from workload import ENV, ROOT, scratch

QUERIES = {
    "events": "SELECT type, count(*) FROM events GROUP BY 1",
    "tasks": "SELECT topic, count(*) FROM tasks GROUP BY 1",
    "rollouts": "SELECT task_id, avg(reward), avg(turns), sum(cost_usd) FROM rollouts GROUP BY 1",
    "turns": "SELECT turn, avg(output_tokens), avg(weight) FROM turns GROUP BY 1",
    "tool_calls": "SELECT name, count(*), avg(duration_s) FROM tool_calls GROUP BY 1",
    "judge_draws": "SELECT judge, avg(score), avg(visual_fidelity) FROM judge_draws GROUP BY 1",
    "steps": "SELECT step // 100, avg(mean_reward) FROM steps GROUP BY 1",
}


def timed(*arguments: object) -> dict[str, float]:
    began = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, ROOT / "cli.py", *map(str, arguments)], env=ENV, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return {
        "wall_s": round(time.monotonic() - began, 2),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 2),
        "memory_gib": round(usage.ru_maxrss / 2**20, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", help="left out: a synthetic run is made")
    run = parser.parse_args().run
    with scratch() as folder:
        if run is None:
            size = ["--rollouts=50000", "--turns=7", "--steps=625"]
            subprocess.run(
                [sys.executable, "-m", "benchmarks.synthetic_run", run := folder / "run", *size],
                cwd=ROOT,
                check=True,
            )
        timed("status", run)
        commands = {
            "status": ("status", run),
            **{view: ("sql", run, sql) for view, sql in QUERIES.items()},
            "audit": ("audit", run),
        }
        for name, arguments in commands.items():
            print(json.dumps({"what": name, **timed(*arguments)}), flush=True)


if __name__ == "__main__":
    main()
