"""Seconds for each tool in a local sandbox, and for a snapshot, on a usual input and on ten times that."""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from workload import ROOT, scratch

sys.path.insert(0, str(ROOT))
from engine import workspace
from engine.sandbox.choose import open_sandboxes
from engine.sandbox.seam import Sandbox, Spec
from events.log.blobs import Blobs
from events.settings import SandboxSettings

SETTINGS = SandboxSettings(kind="local")
FILES, LOG_LINES, CODE_LINES, HUNKS = 1000, 200_000, 5000, 100
Times = dict[str, float]


def starting_files(scale: int) -> dict[str, bytes]:
    files = {f"task/src/{n % 30}/{n}.py": b"value = %d\n" % n * 300 for n in range(FILES * scale)}
    return files | {
        "task/train.log": b"".join(
            b"step %d, loss 0.6931, rate 1e-4\n" % n for n in range(LOG_LINES * scale)
        ),
        "task/model.py": b"".join(b"    layer_%d = linear(width)\n" % n for n in range(CODE_LINES * scale)),
        "task/plot.png": bytes(scale << 20),
    }


def calls(scale: int) -> dict[str, tuple[str, dict[str, Any]]]:
    def patch(*lines: str) -> tuple[str, dict[str, Any]]:
        return "apply_patch", {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])}

    def hunks(indent: str) -> list[str]:
        lines = (f"layer_{n} = linear(width)" for n in range(0, CODE_LINES * scale, CODE_LINES // HUNKS))
        return [f"@@\n-{indent}{line}\n+    {line}" for line in lines]

    return {
        "shell, the log as output": ("shell", {"command": "cat train.log"}),
        "shell, a long script": ("shell", {"command": f"wc <<END\n{'x' * 50_000 * scale}\nEND"}),
        "read_file, the log's end": ("read_file", {"file_path": "train.log", "offset": LOG_LINES * scale}),
        "list_dir, the last page": ("list_dir", {"dir_path": "src", "offset": FILES * scale}),
        "grep_files, no match": ("grep_files", {"pattern": r"loss\s+nan"}),
        "apply_patch, a new file": patch("*** Add File: new.py", *["+x = 1"] * CODE_LINES * scale),
        "apply_patch, exact hunks": patch("*** Update File: model.py", *hunks("    ")),
        "apply_patch, loose hunks": patch("*** Update File: model.py", *hunks("")),
        "view_image": ("view_image", {"path": "plot.png"}),
    }


async def quickest(attempt: Callable[[int], Awaitable[object]]) -> float:
    times = []
    for number in range(3):
        began = time.perf_counter()
        await attempt(number)
        times.append(time.perf_counter() - began)
    return min(times)


async def call(sandbox: Sandbox, label: str, name: str, arguments: str, number: int) -> None:
    if not (result := await sandbox.call(f"{label} {number}", name, arguments, 600)).ok:
        raise SystemExit(f"{label}: {result.output}")


async def measure(work: Path, scale: int) -> Times:
    home, times = work / "rollout/home", {}
    workspace.create(home, starting_files(scale))
    async with (
        open_sandboxes(SETTINGS, work, []) as sandboxes,
        sandboxes.open(Spec(folder=home.parent)) as box,
    ):
        for label, (name, arguments) in calls(scale).items():
            times[label] = await quickest(partial(call, box, label, name, json.dumps(arguments)))
    times["snapshot, all files new"] = await quickest(
        lambda n: asyncio.to_thread(workspace.snapshot, home, Blobs(work / f"blobs-{n}"), SETTINGS)
    )
    files = workspace.snapshot(home, blobs := Blobs(work / "blobs-0"), SETTINGS)
    times["a judge's copy"] = await quickest(
        lambda n: asyncio.to_thread(workspace.restore, files, blobs, work / f"draw-{n}")
    )
    return times


async def main() -> None:
    with scratch() as folder:
        usual, large = [await measure(folder / str(scale), scale) for scale in (1, 10)]
    for label in usual:
        print(f"{label:<26}{usual[label]:8.4f}{large[label]:8.4f}{large[label] / usual[label]:6.1f}×")


if __name__ == "__main__":
    asyncio.run(main())
