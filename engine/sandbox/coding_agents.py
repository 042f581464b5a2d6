"""The coding agents that are installed on this machine, as mounts and links for a sandbox."""

import os
import shutil
from pathlib import Path

from engine.sandbox.guest.environment import OURS
from events.settings import Settings

CODING_AGENTS = {"codex": "@openai/codex", "claude": "@anthropic-ai/claude-code"}  # and their npm packages
_BY_HARNESS = {"codex": "codex", "claude-code": "claude"}


def coding_agents_needed(settings: Settings, *, by_agent: bool = True) -> set[str]:
    """Those that the judge runs and, with `by_agent`, those that the agent does."""
    harnesses: set[str] = {settings.judge.harness} if settings.judge.draws else set()
    if by_agent:
        harnesses |= {settings.agent.harness, "codex" if settings.coding_agent else "tools"}
    return {_BY_HARNESS[name] for name in harnesses & _BY_HARNESS.keys()}


def find_coding_agent(name: str) -> str | None:
    folders = [os.environ.get("REPLICA_AGENTS_BIN"), os.environ.get("PATH")]
    return shutil.which(name, path=os.pathsep.join(filter(None, folders)))


def coding_agent_files() -> tuple[dict[str, str], dict[str, str]]:
    """Mounts (inside to outside), and each program's path inside by its name.

    A program comes with its npm package if it has one, and never with the folder that it happens to lie in.
    """
    found = {name: path for name in CODING_AGENTS if (path := find_coding_agent(name))}
    if found and (node := find_coding_agent("node")):
        found["node"] = node
    mounts, programs = {}, {}
    for name, path in found.items():
        program = Path(path).resolve()
        packages = next(
            (folder for folder in reversed(program.parents) if folder.name == "node_modules"), None
        )
        if packages:
            scope = program.relative_to(packages).parts[0]  # which holds the platform's binary too
            mounts[f"{OURS}/{name}/node_modules/{scope}"] = str(packages / scope)
            programs[name] = f"{OURS}/{name}/{program.relative_to(packages.parent)}"
        else:
            programs[name] = f"{OURS}/{name}/bin/{name}"
            mounts[programs[name]] = str(program)
            if any(program.parent.parent.glob("lib/libnode.so*")):  # conda's node is little more than a stub
                mounts[f"{OURS}/{name}/lib"] = str(program.parent.parent / "lib")
    return mounts, programs
