"""The workload (a model turn, then `read_file` of 1 KB, repeated), and how any engine is measured on it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PROMPT = "Read caption.md and describe it."
FILE_TEXT = ("Figure 3 shows the measured response of the sample over time. " * 17)[:1024]
# Bytecode is cached, as for any user, so a first run that is thrown away pays for the compiler.
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
ENV |= {"MOCK_API_KEY": "dummy", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@contextlib.contextmanager
def mock_server(delay: float) -> Iterator[str]:
    command = [sys.executable, str(HERE / "mock_server.py"), f"--delay={delay}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()  # type: ignore[union-attr]
        finally:
            server.kill()


def replica_arguments(
    folder: Path, url: str, rollouts: int, turns: int, concurrency: int | None = None
) -> list[str]:
    """For `replica run`, with default settings apart from the kind of sandbox and no judge."""
    example = min(path.parent for path in ROOT.glob("engine/quickstart/tasks/*/task.toml"))
    for index in range(max(rollouts // 10, 1)):
        (shutil.copytree(example, folder / f"tasks/task-{index}") / "caption.md").write_text(FILE_TEXT)
    (folder / "run.toml").write_text(
        f"rollouts_per_task = {min(rollouts, 10)}\nconcurrency = {concurrency or rollouts}\n"
        'judge.draws = 0\nsandbox.kind = "local"\n'
        f'[agent]\nmodel = "openai/mock-{turns}"\nbase_url = "{url}"\n'
    )
    return ["run", str(folder / "run.toml"), "--out", str(folder / "run")]


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="replica-benchmark-") as folder:
        yield Path(folder)


def measure(command: Sequence[str], url: str, turns: int) -> dict[str, Any]:
    """CPU is the whole machine's, less the mock server's: `rusage` misses processes that die with their
    PID namespace. So nothing else may be running. Memory is the fall in what the machine has available."""
    before, busy, free, began = _stats(url), _busy_seconds(), _available_gib(), time.monotonic()
    least_free = free
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=ENV, stdout=log, stderr=log) as process,
    ):
        while process.poll() is None:
            least_free = min(least_free, _available_gib())
            time.sleep(0.1)
        log.seek(0)
        said = log.read()
    wall, busy, after = time.monotonic() - began, _busy_seconds() - busy, _stats(url)
    if process.returncode or after["turns"] != turns or after["wrong_results"]:
        raise SystemExit(f"{command} did not do the work: {after}\n{said[-3000:]}")
    cpu = busy - (after["cpu_s"] - before["cpu_s"])
    return {
        "wall_s": round(wall, 1),
        "cpu_s": round(cpu, 2),
        "turns_per_cpu_s": round(turns / cpu, 1),
        "memory_gib": round(free - least_free, 2),
        "peak_in_flight": after["peak_in_flight"],
    }


def _stats(url: str) -> dict[str, Any]:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/stats") as response:
        return dict(json.load(response))


def _busy_seconds() -> float:
    user, nice, system, _, _, irq, soft_irq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + soft_irq) / os.sysconf("SC_CLK_TCK")


def _available_gib() -> float:
    return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) / 2**20
