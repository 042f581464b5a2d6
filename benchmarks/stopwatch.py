"""Times Replica's commands as a user types them.

It imports nothing of Replica, since a child's peak memory starts from its parent's.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).parents[1]
CLI = (sys.executable, ROOT / "cli.py")
Column = dict[str, str]


def wait(process: subprocess.Popen[bytes]) -> tuple[float, int]:
    """Its CPU seconds with those of the children that it waited for, and the MiB of the largest of them."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def timed(*words: object) -> str:
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([*CLI, *map(str, words)], stdout=subprocess.DEVNULL, stderr=errors)
        cpu, memory = wait(process)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{words} failed: {errors.read()}")
    return f"{time.perf_counter() - start:.1f} ({cpu:.1f}) s, {memory} MiB"


def print_table(columns: Mapping[str, Column]) -> None:
    print(f"| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name in dict.fromkeys(name for column in columns.values() for name in column):
        print(f"| {name} | {' | '.join(column.get(name, '–') for column in columns.values())} |")
    print(
        "\nA command has its wall time with start-up, (CPU time), and the peak memory of its largest process."
    )
