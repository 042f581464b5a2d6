"""The steps' metrics as a TensorBoard event file."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path

from events.errors import BadInput
from events.training import StepSkipped, StepTaken


def check_installed() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise BadInput('`train.tensorboard` needs an extra. In the checkout: pip install ".[tensorboard]"')


class Mirror:
    """It starts by writing the log's steps afresh, so the folder never holds a step twice or lacks one."""

    def __init__(self, folder: Path, steps: Iterable[StepTaken | StepSkipped]) -> None:
        check_installed()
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
