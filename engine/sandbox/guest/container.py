"""The guest's start in a Docker container."""

import os
import socket

from .server import Server, read_setup, shield


def main(birth: str) -> None:
    """The engine hands over a socket that was bound outside, so no command can reach or replace it."""
    shield()
    with socket.socket(socket.AF_UNIX) as parent:
        parent.connect(birth)
        _, (descriptor,), _, _ = socket.recv_fds(parent, 1, 1)
    os.set_inheritable(descriptor, False)
    listener = socket.socket(fileno=descriptor)
    listener.setblocking(True)
    engine, _ = listener.accept()
    setup = read_setup(engine)
    os.environ.pop("HOME", None)
    setup["env"] = dict(os.environ) | setup["env"]
    Server(listener, setup).serve(engine)
