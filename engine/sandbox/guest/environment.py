"""What a command finds in its environment, and what keeps the agent's files from configuring a judge."""

import contextlib
import os
import sys

from . import kernel, tree
from .arguments import HOME

OURS = "/opt/replica"
_JUDGE_HOME = "/tmp/home"
_USER_SITE = f".local/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"


def environment(given: dict[str, str], trusted: bool) -> dict[str, str]:
    system = f"{OURS}/bin:{given['PATH']}"
    if trusted:
        _make_judge_home()
        _disarm_repositories()
        path = f"{_JUDGE_HOME}/.local/bin:{system}:{HOME}/.local/bin"
        git = {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "core.hooksPath",
            "GIT_CONFIG_VALUE_0": os.devnull,
        }
        own = {"HOME": _JUDGE_HOME, "HF_HOME": f"{HOME}/.cache/huggingface", **git}
    else:
        path, own = f"{HOME}/.local/bin:{system}", {"HOME": HOME}
    return own | given | {"PATH": path, "REPLICA_PATH": path}


def _make_judge_home() -> None:
    """A home with links to the agent's files, its dotfiles apart."""
    with contextlib.suppress(OSError):  # it is there already, after a restart
        os.makedirs(f"{_JUDGE_HOME}/{_USER_SITE}")
        # The agent's packages come last on the path, and their start-up hooks are never run.
        hook = f"import sys\nsys.path.append({f'{HOME}/{_USER_SITE}'!r})\n"
        kernel.write(f"{_JUDGE_HOME}/{_USER_SITE}/usercustomize.py", hook, create=True)
        for name in os.listdir(HOME):
            if not name.startswith("."):
                os.symlink(f"{HOME}/{name}", f"{_JUDGE_HOME}/{name}")


def _disarm_repositories() -> None:
    """A repository's own settings can make `git status` or `git diff` run any program."""
    for entry in tree.walk(HOME):
        if entry.name == "config" and all(
            os.access(name, os.F_OK, dir_fd=entry.parent) for name in ("objects", "refs")
        ):
            with contextlib.suppress(OSError):
                os.fchmod(entry.parent, 0o755)
                aside = f"config.agent-{os.urandom(4).hex()}"
                os.rename("config", aside, src_dir_fd=entry.parent, dst_dir_fd=entry.parent)
