"""Starts a coding agent. This runs inside the sandbox, on the standard library, and reads its job as JSON."""

import contextlib
import glob
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any


def set_aside(names: list[str]) -> None:
    """Rename what would configure the program, here and in each folder above."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        for name in names:
            if os.path.lexists(folder / name):
                with contextlib.suppress(OSError):
                    folder.chmod(0o755)
                os.rename(folder / name, folder / f"{name}.agent-{os.urandom(4).hex()}")


def start(job: dict[str, Any]) -> None:
    launch, home = job["launch"], Path(job["home"])
    if job["afresh"]:
        shutil.rmtree(home, ignore_errors=True)
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    os.chdir(home / "tmp")
    with contextlib.suppress(OSError):  # an agent that wrecks its folder is still judged
        os.chmod(job["workdir"], os.stat(job["workdir"]).st_mode | 0o700)
    with contextlib.suppress(OSError):
        os.chdir(job["workdir"])
    set_aside(job["set_aside"])
    for name, text in launch["files"].items():
        (home / name).write_text(text, "utf-8")
    resumes = glob.glob(launch["sessions"], root_dir=home, recursive=True)
    prompt = os.memfd_create("prompt")
    os.pwrite(prompt, (job["news"] if resumes else f"{job['task']}\n\n{job['news']}").strip().encode(), 0)
    os.dup2(prompt, 0)
    env = {name: value for name, value in os.environ.items() if name not in launch["unset"]} | launch["env"]
    env |= {name: str(home / path) for name, path in launch["paths"].items()}
    argv = launch["resume" if resumes else "start"]
    os.execvpe(argv[0], argv, env | {"PWD": os.getcwd()})


if __name__ == "__main__":
    start(json.load(sys.stdin))
