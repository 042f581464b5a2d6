"""Appending to a log through its writer's socket, as the trainer does, but with no lifeline."""

import contextlib

from events.log.blobs import Blobs
from events.log.client import Client, connect
from events.log.writer import Writer


def join_writer(folder):
    return contextlib.closing(Writer(Client(lambda: connect(folder)), Blobs(folder / "blobs")))
