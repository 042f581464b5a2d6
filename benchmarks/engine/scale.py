"""Thousands of rollouts in flight through `replica run`: memory, CPU per turn and event-loop lag.

The model takes 10 s a turn. Run it on an idle machine with 12 GiB free.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from workload import FILE_TEXT, ROOT, measure, mock_server, replica_arguments, scratch

CASES = {
    "real-4000": ("real", 4000, 10),
    "memory-1000": ("memory", 1000, 10),
    "memory-10000": ("memory", 10_000, 10),
}


def watched_run(kind: str, report: str, arguments: list[str]) -> int:
    """`replica run` in this process, with a task that notes how late the loop wakes it."""
    sys.path.insert(0, str(ROOT))
    import anyio

    import cli
    from engine import placement
    from tests.memory_sandbox import MemorySandboxes

    in_memory = MemorySandboxes(lambda name, arguments: FILE_TEXT).open_sandboxes
    inner = in_memory if kind == "memory" else placement.open_sandboxes
    lags: list[tuple[float, float]] = []

    async def probe() -> None:
        while True:
            due = time.time() + 0.02
            await anyio.sleep(0.02)
            lags.append((due, time.time() - due))

    @contextlib.asynccontextmanager
    async def open_sandboxes(*args: Any) -> AsyncIterator[Any]:
        async with inner(*args) as sandboxes, anyio.create_task_group() as group:
            group.start_soon(probe)
            yield sandboxes
            group.cancel_scope.cancel()

    placement.open_sandboxes = open_sandboxes  # type: ignore[assignment]
    status = cli.main(arguments)
    Path(report).write_text(json.dumps(lags))
    return status


def case(url: str, kind: str, rollouts: int, turns: int) -> dict[str, Any]:
    sys.path.insert(0, str(ROOT))
    from events.log.reader import Reader

    with scratch() as folder:
        report = folder / "lags.json"
        command = [
            sys.executable,
            __file__,
            "--child",
            kind,
            str(report),
            *replica_arguments(folder, url, rollouts, turns),
        ]
        result = measure(command, url, rollouts * turns)
        ((all_open, first_end),) = (
            Reader(folder / "run")
            .query(
                "SELECT epoch(max(time) FILTER (type = 'conversation_opened')), "
                "epoch(min(time) FILTER (type = 'conversation_ended')) FROM events"
            )
            .rows
        )
        lags = json.loads(report.read_text())
    if all_open >= first_end:
        raise SystemExit(f"The first rollout ended before all {rollouts} were in flight: {result}")

    def p99_ms(values: list[float]) -> int:
        return round(1000 * statistics.quantiles(values, n=100)[-1])

    return result | {
        "all_in_flight_s": round(first_end - all_open, 1),
        "cpu_ms_per_turn": round(1000 / result["turns_per_cpu_s"], 2),
        "lag_p99_ms": p99_ms([lag for due, lag in lags if all_open <= due <= first_end]),
        "lag_p99_ms_start_to_exit": p99_ms([lag for _, lag in lags]),
    }


def main() -> None:
    if sys.argv[1:2] == ["--child"]:
        sys.exit(watched_run(sys.argv[2], sys.argv[3], sys.argv[4:]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="left out: all")
    names = parser.parse_args().case or CASES
    with mock_server(10) as url:
        for name in names:
            print(json.dumps({"case": name, **case(url, *CASES[name])}), flush=True)


if __name__ == "__main__":
    main()
