"""The HTTP proxy: tunnels, and plain requests, to the very address that was checked."""

import asyncio
import contextlib
import ipaddress
import socket
from urllib.parse import urlsplit

import anyio

from engine.gateway.addresses import HOST_NAME, Address, Listed
from engine.gateway.exchange import Exchange, Refused
from engine.gateway.gate import Gate
from events.gateway import HostContacted

_CONNECT_SECONDS = 20
_OURS = ("host", "connection", "keep-alive", "proxy-authorization", "proxy-connection")


async def serve(gate: Gate, exchange: Exchange, listed: Listed) -> None:
    host, port, head = _destination(exchange)
    is_open = gate.settings.sandbox.network == "public"
    found = await _resolve(host, port) if is_open else []
    permitted = [address for address in found if listed.permits(host, port, address, is_own)]
    contact = HostContacted(
        **gate.actor.rollout.ids, actor=gate.actor.name, host=host, port=port, allowed=bool(permitted)
    )
    if not await gate.note(contact):
        raise Refused(403, "This sandbox has asked for too many different hosts.")
    if not is_open:
        raise Refused(403, "This sandbox has no network.")
    if not found:
        raise Refused(502, f"{host} has no address.")
    if not permitted:
        raise Refused(403, f"{host} has no public address, and is not in `sandbox.allow_hosts`.")
    reader, writer = await _connect(permitted, port)
    try:
        if not head:
            await exchange.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
        if not writer.is_closing():
            writer.write(head + exchange.unread)
        async with anyio.create_task_group() as both:
            both.start_soon(_copy, exchange.reader, writer)
            await _copy(reader, exchange.writer)
            both.cancel_scope.cancel()
    finally:
        writer.transport.abort()


def _destination(exchange: Exchange) -> tuple[str, int, bytes]:
    """The host and port, and for a plain request its head as the host should get it."""
    is_tunnel = exchange.method == "CONNECT"
    try:
        url = urlsplit(f"//{exchange.target}" if is_tunnel else exchange.target)
        host, port = (url.hostname or "").rstrip("."), url.port or (443 if is_tunnel else 80)
        if not HOST_NAME.fullmatch(host):
            host = str(ipaddress.IPv6Address(host.partition("%")[0]))
    except ValueError:
        raise Refused(400, "The proxy was given no valid host and port.") from None
    if is_tunnel:
        return host, port, b""
    if url.scheme != "http":
        raise Refused(400, "The proxy takes http:// requests, and CONNECT for all else.")
    lines = [
        f"{exchange.method} {url.path or '/'}{'?' * bool(url.query)}{url.query} HTTP/1.1",
        f"host: {url.netloc.rpartition('@')[2]}",
        "connection: close",
        *(f"{name}: {value}" for name, value in exchange.headers.items() if name not in _OURS),
    ]
    return host, port, "\r\n".join([*lines, "", ""]).encode("latin-1")


async def _resolve(host: str, port: int) -> list[Address]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(ipaddress.ip_address(entry[4][0]) for entry in found))


def is_own(address: Address) -> bool:
    """Only this machine's own addresses can be bound, and binding sends nothing."""
    with contextlib.suppress(OSError):
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
            return True
    return False


async def _connect(addresses: list[Address], port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for address in addresses[:4]:
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await asyncio.open_connection(str(address), port, limit=1 << 18)
    raise Refused(502, "The host does not answer.")


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while (data := await source.read(1 << 18)) and not target.is_closing():
            target.write(data)
            await target.drain()
        if not target.is_closing():
            target.write_eof()
