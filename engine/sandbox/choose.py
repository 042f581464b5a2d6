"""Picks the kind of sandbox, and proves that it works before any rollout depends on it."""

import contextlib
import os
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from engine.sandbox.guest import tree
from engine.sandbox.seam import Sandboxes, Spec, run_program
from events.errors import Stopped
from events.settings import SandboxSettings

if TYPE_CHECKING:
    from engine.sandbox.policy import Policy

_PROBE = (
    'python -c "$0" && for path; do test -r "$path" || { echo "$path is not readable" >&2; exit 1; }; done'
)
# Packages that root installed under a strict umask are there, and closed to the agent.
_PACKAGES = (
    "from importlib.util import find_spec; import sys; "
    "getattr(find_spec('numpy'), 'origin', None) or sys.exit('the Python packages are not readable')"
)


@contextlib.asynccontextmanager
async def open_sandboxes(
    settings: SandboxSettings, work: Path, hidden: Sequence[Path]
) -> AsyncIterator[Sandboxes]:
    """`work` holds every sandbox's folder and belongs to one engine at a time. No sandbox sees `hidden`.

    `auto` takes Docker where an engine has the image, and namespaces otherwise.
    """
    if sys.platform != "linux":
        raise Stopped("Sandboxes need Linux. Run this on a Linux machine or VM; a run can be read anywhere.")
    from engine.sandbox.policy import Policy

    rules = Policy(settings, work, hidden)
    problems: list[str] = []
    for kind in _kinds(settings):
        async with contextlib.AsyncExitStack() as stack:
            try:
                sandboxes = await stack.enter_async_context(_open(kind, rules))
                await _probe(kind, sandboxes, rules)
            except Stopped as problem:
                problems.insert(0, str(problem))
                continue
            yield sandboxes
            return
    raise Stopped(" ".join(problems))


def _kinds(settings: SandboxSettings) -> list[str]:
    if settings.kind != "auto":
        return [settings.kind]
    if settings.image != SandboxSettings().image:  # whoever names an image must not get another Python
        return ["docker"]
    return ["docker", "local"] if _has_docker() else ["local"]


def _has_docker() -> bool:
    """Looked at before aiodocker is imported, which takes longer than starting fifty local sandboxes."""
    sockets = ("/run/docker.sock", "/var/run/docker.sock")
    return "DOCKER_HOST" in os.environ or any(os.access(path, os.W_OK) for path in sockets)


def _open(kind: str, rules: "Policy") -> contextlib.AbstractAsyncContextManager[Sandboxes]:
    if kind == "docker":
        from engine.sandbox.docker import open_docker

        return open_docker(rules)
    from engine.sandbox.local import open_local

    return open_local(rules)


async def _probe(kind: str, sandboxes: Sandboxes, rules: "Policy") -> None:
    folder = rules.work / f".probe-{os.urandom(4).hex()}"
    (folder / "home").mkdir(parents=True)
    try:
        async with sandboxes.open(Spec(folder=folder)) as sandbox:
            argv = ["bash", "-c", _PROBE, _PACKAGES if kind == "local" else "", *rules.mounts]
            _, end = await run_program(sandbox, "probe", argv)
    except Stopped as problem:
        if kind == "docker":
            raise
        from engine.sandbox.local import forbidden

        raise forbidden(problem.__cause__ or problem) from None
    finally:
        tree.remove(str(folder))
    if end.code != 0:
        raise Stopped(
            f"A {kind} sandbox started but cannot work ({end.stderr.strip()}). It needs `bash` and `python`, "
            "and they and the mounted folders must be readable by any user (`chmod -R o+rX`)."
        )
