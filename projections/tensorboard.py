"""The steps' metrics as a TensorBoard event file."""

from collections.abc import Iterable
from pathlib import Path

from events.training import StepSkipped, StepTaken


class Mirror:
    """It starts by writing the log's steps afresh, so the folder never holds a step twice or lacks one."""

    def __init__(self, folder: Path, steps: Iterable[StepTaken | StepSkipped]) -> None:
        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        from tensorboardX import SummaryWriter

        self._writer = SummaryWriter(str(folder))
        for step in steps:
            self.add(step)

    def add(self, step: StepTaken | StepSkipped) -> None:
        for name in step.brief:
            if name != "step" and isinstance(value := getattr(step, name), int | float):
                self._writer.add_scalar(name, value, step.step)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
