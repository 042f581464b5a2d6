"""Keeps the trainer's process going until it has taken the last step."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
from anyio.abc import Process

from events.errors import BadInput, Stopped
from events.settings import Settings
from projections.trainer_tie import REFUSED, VARIABLE, writer_identity

STARTS = 3
GRACE_SECONDS = 10


async def supervise(folder: Path, settings: Settings) -> None:
    """A trainer that dies is started again, since it keeps nothing that the log does not have."""
    launcher = settings.train.launcher if settings.train else ()
    command = [*(launcher or [sys.executable]), "-m", "trainer", str(folder.absolute())]
    paths = filter(None, (str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")))
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONSAFEPATH": "1",  # a trainer.py in the user's folder is not ours
        VARIABLE: writer_identity(folder),
    }
    for _ in range(STARTS):
        try:
            process = await anyio.open_process(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__,
                stderr=None,
                start_new_session=True,
            )
        except OSError as error:
            raise BadInput(
                f"{command[0]} cannot be started: {error.strerror}. Mend `train.launcher`."
            ) from None
        try:
            status = await process.wait()
        finally:
            await _end(process)
        if status == 0:
            return
        if status == REFUSED:
            raise Stopped("The trainer cannot go on, for the reason above.")
    raise Stopped(f"The trainer died {STARTS} times, last with status {status}; its errors are above.")


async def _end(process: Process) -> None:
    """SIGTERM first, which lets a launcher end the ranks that it put in sessions of their own."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, how)
        with anyio.move_on_after(GRACE_SECONDS, shield=True):
            await process.wait()
