"""Where this process may make control groups that limit memory."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

_TOP = Path("/sys/fs/cgroup")


class Cgroups(NamedTuple):
    parent: Path
    files: dict[str, str]  # what a process writes, in order, to limit a new group and join it


def find_cgroups(memory: int) -> Cgroups | None:
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    with contextlib.suppress(OSError, KeyError):
        if "memory" in own:
            parent = _TOP / "memory" / own["memory"].lstrip("/")
            limits = {"memory.limit_in_bytes": str(memory), "memory.memsw.limit_in_bytes": str(memory)}
            return _tried(parent, limits, "tasks")
        # In version 2 a group with processes cannot have limited children, so ours go beside it. That is
        # done only where it has no limit of its own that they would escape.
        group = _TOP / own[""].lstrip("/")
        if group != _TOP and (group / "memory.max").read_text().strip() == "max":
            return _tried(group.parent, {"memory.max": str(memory), "memory.swap.max": "0"}, "cgroup.procs")
    return None


def _tried(parent: Path, limits: dict[str, str], members: str) -> Cgroups | None:
    trial = parent / f"replica-trial-{os.urandom(8).hex()}"
    trial.mkdir()
    try:
        present = {name: text for name, text in limits.items() if (trial / name).exists()}
        usable = next(iter(limits)) in present and os.access(parent / members, os.W_OK)
    finally:
        trial.rmdir()
    return Cgroups(parent, present | {members: "0"}) if usable else None
