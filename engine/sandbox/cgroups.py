"""Where this process may make control groups that limit memory."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from events.errors import Stopped

_TOP = Path("/sys/fs/cgroup")


class Cgroups(NamedTuple):
    parent: Path
    limits: dict[str, str]  # a group's files, in the order in which they can be written

    def confine(self, pid: int, group: Path) -> None:
        """Blocks for some milliseconds. The process's later children are in the group too."""
        try:
            group.mkdir(exist_ok=True)
            members = group / "cgroup.procs"
            if not members.read_text():  # or an earlier engine has done this
                for name, text in self.limits.items():
                    (group / name).write_text(text)
                members.write_text(str(pid))
        except ProcessLookupError:
            pass  # its engine notices, and starts another
        except OSError as error:
            raise Stopped(f"A sandbox's memory cannot be limited ({error}); lower `concurrency`.") from None


def find_cgroups(memory: int) -> Cgroups | None:
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    with contextlib.suppress(OSError, KeyError):
        if "memory" in own:
            parent = _TOP / "memory" / own["memory"].lstrip("/")
            limits = {"memory.limit_in_bytes": str(memory), "memory.memsw.limit_in_bytes": str(memory)}
            return _tried(parent, limits)
        # In version 2 a group with processes cannot have limited children, so ours go beside it. That is
        # done only where it has no limit of its own that they would escape.
        group = _TOP / own[""].lstrip("/")
        if group != _TOP and (group / "memory.max").read_text().strip() == "max":
            return _tried(group.parent, {"memory.max": str(memory), "memory.swap.max": "0"})
    return None


def _tried(parent: Path, limits: dict[str, str]) -> Cgroups | None:
    trial = parent / f"replica-trial-{os.urandom(8).hex()}"
    trial.mkdir()
    try:
        present = {name: text for name, text in limits.items() if (trial / name).exists()}
        usable = next(iter(limits)) in present and os.access(parent / "cgroup.procs", os.W_OK)
    finally:
        trial.rmdir()
    return Cgroups(parent, present) if usable else None
