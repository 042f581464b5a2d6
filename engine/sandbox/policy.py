"""What a sandbox of either kind is given, and what it must never see."""

import math
import os
import resource
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from engine.sandbox.guest.arguments import HOME
from engine.sandbox.seam import GATEWAY_PORT, Spec
from events.errors import BadInput
from events.settings import SandboxSettings, seconds, size_in_bytes

_GATEWAY_FOLDER = "/run/replica/gateway"
_MEMORY_EACH = 64 << 20  # an idle sandbox takes 2 MiB, and a Python with numpy loaded about this
_FILES_EACH = 4  # the guest, the gateway, the model, and one that passes through
_SPARE_USER = 64377  # in the range that distributions give to nobody
_PRODUCT = ("cli.py", "events", "projections", "engine", "trainer", "taskgen", "examples")
_THREADS = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "RAYON")
_ENVIRONMENT = {
    "USER": "agent",
    "LOGNAME": "agent",
    "SHELL": "/bin/bash",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "PAGER": "cat",
    "PYTHONUNBUFFERED": "1",  # or a command that times out would have printed nothing
    "MPLBACKEND": "Agg",
    "MPLCONFIGDIR": "/tmp/.matplotlib",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_EDITOR": "true",
    "GIT_AUTHOR_NAME": "agent",
    "GIT_AUTHOR_EMAIL": "agent@sandbox",
    "GIT_COMMITTER_NAME": "agent",
    "GIT_COMMITTER_EMAIL": "agent@sandbox",
}


def id_ranges(kind: str) -> list[tuple[int, int, int]]:
    """This process's `uid` or `gid` map: first id here, first id outside, count."""
    rows = (line.split() for line in Path(f"/proc/self/{kind}_map").read_text().splitlines())
    return [(int(first), int(outer), int(count)) for first, outer, count in rows]


def owner() -> tuple[int, int]:
    """Who the agent is on this machine. Never root, who could read root's files with no capability at all."""
    if os.geteuid() == 0 and any(
        first <= _SPARE_USER < first + count for first, _, count in id_ranges("uid")
    ):
        return _SPARE_USER, _SPARE_USER
    return os.geteuid(), os.getegid()


def accounts(user: int, group: int) -> dict[str, str]:
    return {
        "/etc/passwd": f"root:x:0:0::/root:/bin/bash\nagent:x:{user}:{group}::{HOME}:/bin/bash\n",
        "/etc/group": f"root:x:0:\nagent:x:{group}:\n",
        "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    }


def capacity() -> int:
    """How many working sandboxes fit in memory and in the limit on open files, which this raises."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files := min(hard, 1 << 20), hard))
    memory = int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) << 10
    return max(1, min((files - 256) // _FILES_EACH, memory // _MEMORY_EACH))


class Policy:
    def __init__(self, settings: SandboxSettings, work: Path, hidden: Sequence[Path]) -> None:
        self.settings = settings
        work.mkdir(parents=True, exist_ok=True)
        work.chmod(0o700)
        self.work = work.resolve()
        self.memory = size_in_bytes(settings.memory)
        self.cpus = min(settings.cpus, len(os.sched_getaffinity(0)))
        product = Path(__file__).resolve().parents[2]
        own = [product] if (product / "pyproject.toml").exists() else []
        self.secrets = [path.resolve() for path in (work, *hidden)]
        self.hidden = sorted({*self.secrets, *own, *(product / name for name in _PRODUCT)})
        self.mounts = dict(self._checked_mount(*mount) for mount in settings.mounts.items())
        threads = {f"{library}_NUM_THREADS": str(math.ceil(self.cpus)) for library in _THREADS}
        self._environment = _ENVIRONMENT | threads
        self._limits = {"disk": size_in_bytes(settings.disk), "linger": seconds(settings.linger)}

    def _checked_mount(self, inside: str, outside: str) -> tuple[str, str]:
        key, source = f"`sandbox.mounts` entry {inside!r}", Path(outside).expanduser().resolve()
        inside = "/" + os.path.normpath(inside).lstrip("/") if inside.startswith("/") else ""
        taken = (
            f"{HOME}/task",
            "/tmp",
            "/usr/bin",
            "/bin",
            "/lib",
            "/etc/passwd",
            "/run/replica",
            "/opt/replica",
        )
        if not inside or inside.split("/")[1] in ("proc", "sys", "dev"):
            raise BadInput(f"The {key} must be an absolute path inside the sandbox, such as /data.")
        if any(Path(path).is_relative_to(inside) for path in taken):
            raise BadInput(f"The {key} would cover the sandbox's own files; choose a path such as /data.")
        if not source.exists():
            raise BadInput(f"The {key} names {source}, which does not exist; correct the path.")
        if any(source.is_relative_to(path) for path in self.secrets):
            raise BadInput(
                f"The {key} lies in a run or task folder, which agents must not see; move {source}."
            )
        return inside, str(source)

    def masks(self, shown: Mapping[str, str]) -> dict[str, bool]:
        """Where, inside, these mounts would show something hidden, and whether that is a folder."""
        found = {
            Path(inside) / path.relative_to(outside): path.is_dir()
            for inside, outside in shown.items()
            if not outside.startswith(f"{self.work}/")
            for path in self.hidden
            if str(path).startswith(outside.rstrip("/") + "/") and path.exists()
        }
        return {str(path): found[path] for path in found if found.keys().isdisjoint(path.parents)}

    def setup(self, spec: Spec) -> dict[str, Any]:
        read_only = {inside: os.path.realpath(outside) for inside, outside in spec.read_only.items()}
        made_here = [path for path in read_only.values() if path.startswith(f"{self.work}/")]
        masks = self.masks(read_only)
        if spec.gateway:
            read_only[_GATEWAY_FOLDER] = os.path.abspath(spec.gateway.parent)
        return {
            "folder": os.path.abspath(spec.folder),
            "read_only": read_only,
            "masks": masks,
            "hand_over": made_here,
            "env": self._environment | dict(spec.env),
            "trusted": spec.trusted,
            "gateway": [GATEWAY_PORT, f"{_GATEWAY_FOLDER}/{spec.gateway.name}"] if spec.gateway else None,
            "shared_memory": self.memory // 2,
            "rlimits": {},
            **self._limits,
        }
