"""Run by root: runs pytest, with the arguments given, as a user who has no privileges."""

import os
import sys
from pathlib import Path

from engine.sandbox.namespaces import syscalls

USER = 4321


def open_the_way(paths):
    """In a mount namespace of our own, swap each private folder above `paths` for an open one."""
    syscalls.unshare(syscalls.MOUNT)
    syscalls.mount("none", "/", flags=syscalls.RECURSIVE | syscalls.PRIVATE)
    for path, descriptor in [(path, os.open(path, os.O_PATH)) for path in paths]:
        for folder in reversed(path.parents):
            if folder.exists() and not folder.stat().st_mode & 0o001:
                syscalls.mount("tmpfs", str(folder), "tmpfs", options="mode=755")
        if not path.exists():
            path.mkdir(parents=True)
            syscalls.bind(f"/proc/self/fd/{descriptor}", str(path))


if __name__ == "__main__":
    scratch, checkout = Path(sys.argv[1]), Path.cwd()
    os.chown(scratch, USER, USER)
    open_the_way([Path(sys.base_prefix), checkout, Path(sys.prefix), scratch])
    os.chdir(checkout)
    os.setgroups([])
    os.setgid(USER)
    os.setuid(USER)
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={scratch}/tests", *sys.argv[2:]]
    env = {"PATH": "/usr/bin:/bin", "HOME": str(scratch), "HYPOTHESIS_STORAGE_DIRECTORY": str(scratch)}
    os.execve(sys.executable, [sys.executable, "-m", "pytest", *options], env)
