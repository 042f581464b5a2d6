"""`replica run` with no configuration: the whole loop, small enough for a laptop."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from engine.config import load_settings, parse_changes
from events.settings import Settings

FOLDER = Path(__file__).parent


def settings(run: Path, changes: Sequence[str], dry_run: bool) -> Settings:
    print("A model this small shows the machinery; it cannot do science.", file=sys.stderr)
    tasks = FOLDER / "tasks"
    if "tasks" not in parse_changes(changes) and not dry_run:
        # Rubrics are saved with their tasks, and the installed package is not ours to write in.
        tasks = run.absolute() / "tasks"
        if not tasks.exists():
            shutil.copytree(FOLDER / "tasks", run / ".tasks", dirs_exist_ok=True).rename(tasks)
    own = {
        "tasks": tasks,
        "agent.system_prompt": FOLDER / "system.md",
        "agent.task_prompt": FOLDER / "task.md",
    }
    return load_settings(
        FOLDER / "quickstart.toml", [*(f"{key}={path}" for key, path in own.items()), *changes], Path.cwd()
    )
