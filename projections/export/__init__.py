"""Takes a run's results to other tools. An export appears whole or not at all, and replaces nothing."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from events.errors import BadInput
from events.log.reader import Reader
from projections.export.adapter import write_adapter
from projections.export.log import copy_run, write_parquet
from projections.export.trajectories import write_trajectories
from projections.export.workspaces import write_workspaces


def export(run: Path, what: str, out: Path, *, rollout: str | None = None, step: int | None = None) -> str:
    """Returns a sentence on what was written."""
    reader = Reader(run)
    if step is not None and what != "adapter":
        raise BadInput("--step goes only with --what adapter.")
    if rollout is not None:
        if what not in ("workspace", "trajectories"):
            raise BadInput("--rollout goes only with --what workspace or trajectories.")
        if not reader.query("SELECT 1 FROM attempts WHERE rollout_id = ?", rollout).rows:
            raise BadInput(f"{run} has no rollout {rollout!r}. The view `rollouts` lists those that it has.")
    with (_new_file if what == "trajectories" else _new_folder)(out) as draft:
        match what:
            case "trajectories":
                written = write_trajectories(reader, draft, rollout)
            case "workspace":
                written = write_workspaces(reader, draft, rollout)
            case "parquet":
                written = write_parquet(reader, draft)
            case "run":
                written = copy_run(reader, draft)
            case _:
                written = write_adapter(reader, draft, step)
    return f"{out}: {written}"


@contextlib.contextmanager
def _new_file(out: Path) -> Iterator[Path]:
    if os.path.lexists(out):
        raise BadInput(f"{out} exists, and an export replaces nothing. Name a new file with --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as scratch:
        yield (draft := Path(scratch, out.name))
        out.touch(exist_ok=False)
        draft.replace(out)


@contextlib.contextmanager
def _new_folder(out: Path) -> Iterator[Path]:
    existed = os.path.lexists(out)
    if existed and (out.is_symlink() or not out.is_dir() or any(out.iterdir())):
        raise BadInput(
            f"{out} exists, and an export replaces nothing. Name a new or empty folder with --out."
        )
    out.mkdir(parents=True, exist_ok=existed)
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as scratch:
            yield Path(scratch)
            for path in sorted(Path(scratch).iterdir()):
                path.rename(out / path.name)
    finally:
        if not existed and not any(out.iterdir()):
            out.rmdir()
