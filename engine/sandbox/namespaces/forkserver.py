"""One clean process from which every local sandbox is forked.

It starts with an empty environment and learns nothing about any rollout: a request is just a listening
socket, and the child reads the rest from the engine itself.
"""

import contextlib
import fcntl
import gc
import os
import resource
import signal
import socket
import struct
from typing import Any

from ..guest import kernel
from ..guest.server import Server, read_setup, shield
from ..guest.wire import pack
from . import root, syscalls

_AGENT = 1000
_SPARE_PROCESSES = 16  # so the guest can still start a `kill` when commands have used up theirs
_SET_INTERFACE_FLAGS, _LOOPBACK_UP = 0x8914, struct.pack("16sH22x", b"lo", 1)


def main() -> None:
    engine = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ.clear()
    try:
        syscalls.leave_session_keyring()
        syscalls.unshare(syscalls.USER | syscalls.MOUNT)
        engine.sendall(b"+")  # the engine now writes the maps of user ids
        layout = read_setup(engine)
        shield()
        root.build(layout)
    except OSError as error:
        engine.sendall(f"!{error}".encode(errors="replace"))
        return
    engine.sendall(b"+")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # a collection would touch, and so copy, every page that the guests share
    while descriptors := socket.recv_fds(engine, 1, 1)[1]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptors[0]) as listener:
            try:
                child = syscalls.clone(syscalls.PID | syscalls.MOUNT)
            except OSError as error:
                with contextlib.suppress(OSError), listener.accept()[0] as connection:
                    connection.sendall(pack(["failed", str(error)]))
                continue
            if child == 0:
                try:
                    engine.close()
                    _be_guest(listener, layout)
                finally:
                    os._exit(1)


def _be_guest(listener: socket.socket, layout: dict[str, Any]) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    engine, _ = listener.accept()
    setup = read_setup(engine)
    try:
        # /proc is still the machine's, so this is the id by which any engine can end the sandbox.
        record = [os.readlink("/proc/self"), kernel.process_fields("self")[19].decode(), setup["cgroup"]]
        kernel.write(setup["record"], "\n".join([*record, setup["record"]]), create=True)
        syscalls.unshare(syscalls.NET | syscalls.IPC | syscalls.UTS | syscalls.CGROUP)
        socket.sethostname("sandbox")
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, _LOOPBACK_UP)
        root.enter(layout, setup)
        _become_agent(*layout["owner"])
        most, hard = setup["processes"] + _SPARE_PROCESSES, resource.getrlimit(resource.RLIMIT_NPROC)[1]
        resource.setrlimit(resource.RLIMIT_NPROC, (most if hard < 0 else min(most, hard),) * 2)
        server = Server(listener, setup)
    except OSError as error:
        engine.sendall(pack(["failed", str(error)]))
        return
    server.serve(engine)


def _become_agent(user: int, group: int) -> None:
    """A user namespace of its own gives the sandbox its own count of processes, and locks its mounts."""
    if os.getuid() != user:
        syscalls.keep_capabilities_across_setuid()
        os.setgroups([])
        os.setresgid(group, group, group)
        os.setresuid(user, user, user)
    kernel.prctl(kernel.PR_SET_DUMPABLE, 1)  # or the files below would be root's
    syscalls.unshare(syscalls.USER)
    kernel.write("/proc/self/setgroups", "deny")
    kernel.write("/proc/self/uid_map", f"{_AGENT} {user} 1")
    kernel.write("/proc/self/gid_map", f"{_AGENT} {group} 1")
    kernel.write("/proc/sys/user/max_user_namespaces", "0")  # in one of those it would have capabilities
    syscalls.drop_capabilities()
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
