"""A live line of progress on standard error."""

import collections
import contextlib
import sys
import time
from collections.abc import AsyncIterator, Sequence

import anyio

from events.log.chain import Entry
from events.log.seam import Log

_SHOWN = {
    "rollout_started": "rollouts started",
    "workspace_saved": "ended",
    "turn_taken": "turns",
    "draw_ended": "draws",
    "group_scored": "groups scored",
    "step_taken": "steps",
}


@contextlib.asynccontextmanager
async def show_progress(log: Log) -> AsyncIterator[None]:
    """A terminal gets one line that is redrawn; a file gets a new line now and then."""
    logged = await log.query("SELECT type, count(*) FROM events GROUP BY 1")
    counts = collections.Counter({row[0]: row[1] for row in logged.rows})
    began, terminal = time.monotonic(), sys.stderr.isatty()

    def count(entries: Sequence[Entry]) -> None:
        for entry in entries:
            counts[entry[0]] += 1

    async def draw() -> None:
        while True:
            await anyio.sleep(0.5 if terminal else 10)
            minutes, seconds = divmod(int(time.monotonic() - began), 60)
            parts = (f"{counts[name]:,} {label}" for name, label in _SHOWN.items() if counts[name])
            line = f"[{minutes}:{seconds:02}] {', '.join(parts) or 'starting'}"
            print(f"\x1b[K{line}\r" if terminal else f"{line}\n", end="", file=sys.stderr, flush=True)

    log.writer.watchers.append(count)
    async with anyio.create_task_group() as group:
        group.start_soon(draw)
        try:
            yield
        finally:
            group.cancel_scope.cancel()
            print("\x1b[K" if terminal else "", end="", file=sys.stderr)
