"""`replica examples`: a copy of the example configurations, which an installed Replica keeps out of sight."""

import shutil
from pathlib import Path

from engine import quickstart
from events.errors import BadInput

FOLDER = Path(__file__).parents[1] / "examples"


def copy_examples(out: Path) -> str:
    if out.exists() and any(out.iterdir()):
        raise BadInput(f"{out} is not empty. Name a new folder with --out.")
    shutil.copytree(FOLDER, out, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    # Some name the quick start's tasks, by a path that only a clone has.
    shutil.copytree(quickstart.FOLDER / "tasks", out / "tasks")
    configurations = sorted(out.glob("*.toml"))
    for path in configurations:
        path.write_text(path.read_text("utf-8").replace("../engine/quickstart/tasks", "tasks"), "utf-8")
    return "\n".join(map(str, configurations))
