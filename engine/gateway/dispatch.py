"""A connection from a sandbox: whose it is, and where it goes."""

import asyncio
import base64
import contextlib
from urllib.parse import parse_qs

import anyio

from engine.gateway import proxy
from engine.gateway.exchange import Exchange, Gone, Refused
from engine.gateway.gate import CODER, CODING_AGENT, HARNESS, Gate
from engine.gateway.server import Gateway
from engine.models.seam import ContextOverflow
from events.catalog import encode
from events.gateway import RequestRefused

_MOST_REQUESTS = 256  # of one sandbox at once


async def serve(gateway: Gateway, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    exchange = Exchange(reader, writer)
    with contextlib.suppress(Gone):
        await exchange.read_head()
        token, is_proxied = _token(exchange), not exchange.target.startswith("/")
        while _is_early(gateway, token) and not exchange.is_abandoned:
            await anyio.sleep(0.1)
        gate, purpose = gateway.find(token)
        if gate is None:
            await exchange.refuse(Refused(407 if is_proxied else 401, "This is no running sandbox's token."))
        elif len(gate.requests) >= _MOST_REQUESTS:
            await exchange.refuse(Refused(429, f"A sandbox may have {_MOST_REQUESTS} connections at once."))
        else:
            gateway.recognise(writer)
            with anyio.CancelScope() as scope:
                gate.requests.add(scope)
                try:
                    await _route(gateway, gate, purpose, exchange, is_proxied)
                finally:
                    gate.requests.discard(scope)


def _is_early(gateway: Gateway, token: str) -> bool:
    """After a crash, programs in sandboxes ask before the new engine has taken up their rollouts."""
    gate, purpose = gateway.find(token)
    return (purpose == HARNESS and gate.harness is None) if gate else gateway.is_awaited(token)


def _token(exchange: Exchange) -> str:
    headers = exchange.headers
    if not exchange.target.startswith("/"):
        with contextlib.suppress(ValueError):
            pair = base64.b64decode(headers.get("proxy-authorization", "").partition(" ")[2])
            return pair.decode("latin-1").partition(":")[2]
        return ""
    return (
        headers.get("x-api-key")
        or headers.get("x-goog-api-key")
        or headers.get("authorization", "").partition(" ")[2]
        or parse_qs(exchange.target.partition("?")[2]).get("key", [""])[0]
    )


async def _route(gateway: Gateway, gate: Gate, purpose: str, exchange: Exchange, is_proxied: bool) -> None:
    path = exchange.target.partition("?")[0]
    try:
        if is_proxied:
            await proxy.serve(gate, exchange, gateway.listed)
        elif (exchange.method, path) == ("GET", "/coding-agent"):
            await exchange.answer(200, encode(await _coding_agent(gate)))
        else:
            from engine.gateway.generation import generate

            await generate(gateway, gate, purpose, exchange)
    except Refused as refusal:
        if not is_proxied:
            ids, actor = gate.actor.rollout.ids, gate.actor.name
            await gate.note(RequestRefused(**ids, actor=actor, path=path[:200], reason=str(refusal)))
        if refusal.status == 413 and purpose == HARNESS and gate.harness:
            await gate.harness[1].rejected(ContextOverflow(str(refusal)))
        await exchange.refuse(refusal)


async def _coding_agent(gate: Gate) -> dict[str, object]:
    """What `coding_agent.py` needs to know."""
    from engine.harness.codex import launch

    allowance = await gate.allowance(CODING_AGENT)
    if not (gate.coding_agent and allowance):
        raise Refused(404, "This sandbox has no coding agent.")
    return {
        "tokens_left": max(allowance.left, 0),
        "tokens": gate.coding_agent.budget_tokens,
        "clock": gate.actor.clock.elapsed,
        "launch": launch(gate, gate.coding_agent, CODER),
    }
