"""Keeps the trainer's process going until it has taken the last step."""

import os
import subprocess
import sys
from pathlib import Path

import anyio

from events.errors import Stopped
from events.settings import Settings

STARTS = 3


async def supervise(folder: Path, settings: Settings) -> None:
    """A trainer that dies is started again, since it keeps nothing that the log does not have."""
    launcher = (
        settings.train.launcher if settings.train and settings.train.launcher else (sys.executable, "-P")
    )
    paths = filter(None, (str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")))
    for _ in range(STARTS):
        process = await anyio.run_process(
            [*launcher, "-m", "trainer", str(folder.absolute())],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__,
            stderr=None,
            check=False,
            start_new_session=True,
        )
        if process.returncode == 0:
            return
    raise Stopped(
        f"The trainer died {STARTS} times, last with status {process.returncode}; its errors are above."
    )
