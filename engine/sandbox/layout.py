"""Which of the machine's files a local sandbox is shown: system libraries, a Python and the coding agents."""

import glob
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from engine.sandbox.coding_agents import coding_agent_files
from engine.sandbox.guest.arguments import OWN_FOLDERS
from engine.sandbox.guest.environment import OURS
from engine.sandbox.policy import Policy, accounts, owner

PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/cuda/bin:/usr/sbin:/sbin"

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# The rest of /etc stays out: pip.conf, npmrc and their like hold passwords.
_PUBLIC = (
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts", "/etc/mime.types", "/etc/os-release"),
    *("/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/tls/certs", "/etc/pki/ca-trust", "/etc/protocols"),
    *("/etc/services", "/etc/matplotlibrc", "/etc/R", "/etc/java-*", "/etc/texmf", "/var/lib/texmf"),
    *("/var/cache/fontconfig", "/sys/devices/system/cpu"),
)
_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "share", "ssl")
_DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"}
_DEVICE_LINKS |= {
    name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}


class Layout:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._shown: dict[str, str] = {}
        self._links = {f"/dev/{name}": target for name, target in _DEVICE_LINKS.items()} | {
            "/var/tmp": "../tmp"
        }
        self._files = accounts(1000, 1000)
        for path in _SYSTEM:
            if os.path.islink(path):
                self._links[path] = os.readlink(path)
            else:
                self._show(path)
        for pattern in _PUBLIC:
            for path in glob.glob(pattern):
                self._show(path)
        self._add_python()
        agents, programs = coding_agent_files()
        self._shown |= agents | policy.mounts
        self._links |= {f"{OURS}/bin/{name}": program for name, program in programs.items()}

    def as_setup(self, root: Path) -> dict[str, Any]:
        """Mounts come in order of depth, so a Python under a hidden folder is shown and nothing beside it."""
        masks = [*self._policy.masks(self._shown), "/usr/src", "/usr/local/src"]
        mounts = sorted([*((path, None) for path in masks), *self._shown.items()], key=lambda mount: mount[0])
        own = [inside for inside in self._shown if inside.startswith(OWN_FOLDERS)]
        return {
            "root": str(root),
            "owner": owner(),
            "mounts": mounts,
            "covered": [path for path in own if not any(path.startswith(f"{other}/") for other in own)],
            "files": self._files,
            "links": self._links,
        }

    def _show(self, path: str) -> None:
        if os.path.exists(path):
            self._shown[path] = os.path.realpath(path)

    def _add_python(self) -> None:
        """An environment of our own making, where `pip install` goes to the agent's home and comes first."""
        python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        version = f"python{sys.version_info[0]}.{sys.version_info[1]}"
        home = os.path.realpath(os.path.expanduser("~"))
        for prefix in {sys.base_prefix, os.path.realpath(sys.base_prefix)} - {"/usr", "/usr/local"}:
            parts: Sequence[str] = _PREFIX_PARTS
            if os.path.realpath(prefix) in (home, os.path.realpath(f"{home}/.local")):
                # The user's own scripts and keyrings lie here too.
                own = (f"bin/{version}", f"include/{version}*", f"lib*/{version}*", "lib*/*.so*")
                parts = [part for pattern in own for part in glob.glob(pattern, root_dir=prefix)]
            for part in parts:
                self._show(f"{prefix}/{part}")
        packages = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
        shown = {f"{OURS}/packages/{rank}": path for rank, path in enumerate(filter(os.path.isdir, packages))}
        self._shown |= {inside: os.path.realpath(path) for inside, path in shown.items()}
        self._links |= {f"{OURS}/bin/{name}": python for name in ("python", "python3", version)}
        pip = f'#!/bin/sh\nexec {OURS}/bin/python -m pip "$@"\n'
        self._files |= {
            f"{OURS}/pyvenv.cfg": f"home = {os.path.dirname(python)}\ninclude-system-site-packages = true\n",
            f"{OURS}/lib/{version}/site-packages/replica.pth": (
                "import site; site.check_enableusersite() and site.addsitedir(site.getusersitepackages())\n"
                + "".join(f"import site; site.addsitedir({inside!r})\n" for inside in shown)
            ),
            f"{OURS}/bin/pip": pip,
            f"{OURS}/bin/pip3": pip,
        }
