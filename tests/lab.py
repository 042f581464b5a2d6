"""A researcher's folder: tasks, a configuration, a scripted server, and the command line as they type it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from events.log.reader import Reader
from projections.audit import audit

ROOT = Path(__file__).parents[1]
EXAMPLE = sorted(
    path for path in (ROOT / "engine/quickstart/tasks").iterdir() if (path / "task.toml").exists()
)[0]
CONFIG = """
rollouts_per_task = 1

[agent]
model = "openai/agent"
base_url = "{url}"

[judge]
model = "openai/judge"
base_url = "{url}"
draws = 1

[sandbox]
kind = "local"
network = "none"
gpu = "none"
"""


def make_task(folder, caption="Figure 1: The error falls.", rubric="Score it.", **info):
    folder.mkdir(parents=True)
    for name in ("paper.pdf", "gold.png"):
        shutil.copyfile(EXAMPLE / name, folder / name)
    (folder / "caption.md").write_text(caption)
    (folder / "task.toml").write_text(
        "".join(f"{key} = {value!r}\n" for key, value in ({"paper": folder.name} | info).items())
    )
    if rubric:
        (folder / "rubric.md").write_text(rubric)
    return folder


class Lab:
    """Starts with one task, `one`, and a configuration that evaluates `openai/agent` with `openai/judge`."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.out, self.tasks, self.config = folder / "run", folder / "tasks", folder / "eval.toml"
        self.env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        make_task(self.tasks / "one")
        self.config.write_text(CONFIG.format(url=server.url))

    def start(self, *args):
        command = [sys.executable, ROOT / "cli.py", *map(str, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)

    def cli(self, *args, status=0):
        with self.start(*args) as process:
            try:
                out, err = process.communicate(timeout=500)
            finally:
                process.kill()
        assert process.returncode == status, out + err
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(args, status, out, err)

    def run_args(self, *changes, out=None):
        return ["run", self.config, "--out", out or self.out, *(f"--set={change}" for change in changes)]

    def run(self, *changes, status=0, out=None):
        """`replica run` with these `--set` changes. Whatever it logs must pass the audit."""
        done = self.cli(*self.run_args(*changes, out=out), status=status)
        if ((out or self.out) / "events.duckdb").exists():
            assert audit(Reader(out or self.out)).problems == []
        return done

    def sql(self, query, out=None):
        return [tuple(row) for row in Reader(out or self.out).query(query).rows]

    def column(self, query, out=None):
        return [value for (value,) in self.sql(query, out)]
