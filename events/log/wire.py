"""The log's socket protocol: MessagePack frames, each behind its length."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

SOCKET = ".socket"


class Commit(msgspec.Struct, tag=True):
    """`serial` rises with each commit of one `sender`, so that one sent twice is stored once."""

    sender: str
    serial: int
    entries: list[tuple[Any, ...]]


class Query(msgspec.Struct, tag=True):
    sql: str
    parameters: list[Any]


class Wait(msgspec.Struct, tag=True):
    after: int
    types: list[str]
    seconds: float


class PutBlob(msgspec.Struct, tag=True):
    data: bytes


class GetBlob(msgspec.Struct, tag=True):
    digest: str
    whole: bool  # False only asks whether it is there


class Answer(msgspec.Struct):
    value: Any = None
    more: bool = False
    error: str | None = None
    bad_input: bool = False


Request = Commit | Query | Wait | PutBlob | GetBlob


@contextlib.contextmanager
def address(folder: Path) -> Iterator[str]:
    """A name for the folder's socket that fits a socket address however long the folder's path is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


def send(connection: socket.socket, message: Request | Answer) -> None:
    frame = msgspec.msgpack.encode(message)
    connection.sendall(len(frame).to_bytes(8) + frame)


def receive(connection: socket.socket) -> bytearray:
    return read(connection, int.from_bytes(read(connection, 8)))


def read(connection: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (chunk := connection.recv(min(size - len(data), 1 << 20))):
            raise ConnectionResetError("the other side closed the log's socket")
        data += chunk
    return data
