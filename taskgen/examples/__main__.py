"""Writes the example papers, and makes their tasks as `tasks make` would any paper's."""

import shutil
import sys
import tempfile
from pathlib import Path

from engine.tasks import task_folders
from taskgen.examples.papers import HERE, write_papers
from taskgen.make import make_tasks


def make_examples(out: Path) -> None:
    with tempfile.TemporaryDirectory() as work:
        papers, tasks = Path(work, "papers"), Path(work, "tasks")
        papers.mkdir()
        write_papers(papers)
        make_tasks([papers], tasks, None, HERE / "papers.csv")
        for task in task_folders(tasks):
            shutil.copytree(task, out / task.name, dirs_exist_ok=True)


if __name__ == "__main__":
    make_examples(Path(sys.argv[1]))
