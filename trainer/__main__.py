"""`python -m trainer RUN`, which the engine starts, alone or under torchrun."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from events.errors import BadInput, Stopped
from projections.trainer_tie import REFUSED
from trainer.lifeline import join_own_writer


def train(folder: Path) -> None:
    first = os.environ.get("RANK", "0") == "0"
    # Joined before torch is imported, which takes seconds in which the writer may go.
    with join_own_writer(folder) if first else contextlib.nullcontext() as log:
        from trainer.follow import assist, lead
        from trainer.sharding import Ranks

        ranks = Ranks()
        ranks.join()
        if log:
            lead(log, folder, ranks)
        else:
            assist(ranks)
        ranks.leave()


def main() -> int:
    parser = argparse.ArgumentParser("python -m trainer", description="Take a run's gradient steps.")
    parser.add_argument("run", type=Path, help="the folder of a run that is going")
    try:
        train(parser.parse_args().run)
    except (BadInput, Stopped) as error:
        print(error, file=sys.stderr)
        return REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(main())
