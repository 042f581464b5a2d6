"""A request for a model: its budget, its tries, its answer and its bill."""

import contextlib
import json
import re
import time
from typing import Any

import aiohttp
import anyio
import anyio.to_thread
from msgspec.structs import replace

from engine.gateway import apis, histories, replies
from engine.gateway.asked import NOT_JSON, Asked, parse
from engine.gateway.exchange import Exchange, Gone, Refused
from engine.gateway.gate import COMMANDS, EXPERIMENTS, HARNESS, Gate
from engine.gateway.server import Gateway
from engine.gateway.upstream import Upstreams
from engine.models.failures import status_within
from engine.models.keys import without_key
from engine.models.prices import priced
from engine.models.seam import Rejected, Reply, Unavailable
from events.catalog import encode
from events.conversation import Message
from events.event import Usage
from events.gateway import HostContacted, ModelCalled
from projections.trace import clip

HOSTED_WEB = "(a provider's web tools)"
_SHORTEST_REPLY = 16  # tokens; OpenAI takes no lower limit
_LONGEST_REPLY = 128_000  # tokens, of any model that Codex drives
_LOGGED = 20_000  # characters of each text of an inner step
_BASE64 = re.compile(rb"(?<![\w+/-])[\w+/-]{1000,}")  # images and sealed reasoning, which are few tokens
_USAGE_ALONE = re.compile(rb'(?m)^data:(?=.*"choices": ?\[\])(?=.*"usage": ?\{).*\n')


async def generate(gateway: Gateway, gate: Gate, purpose: str, exchange: Exchange) -> None:
    api, match = apis.find(exchange.method, exchange.target.partition("?")[0])
    async with gate.bodies.hold(exchange.size):
        data = await exchange.read_body()
        asked = await anyio.to_thread.run_sync(parse, gate, purpose, exchange.target, api, match, data)
        generation = Generation(gateway, gate, purpose, exchange, asked)
        if (allowance := await gate.allowance(asked.role)) is None:
            return await generation.run()
        longest, copies = apis.asked_for(api, asked.body)
        wanted = (longest or (asked.table.turn_tokens if purpose == COMMANDS else _LONGEST_REPLY)) * copies
        async with allowance.hold(wanted) as granted:
            if granted < min(wanted, _SHORTEST_REPLY * copies):
                raise Refused(400, f"The budget of output tokens for {asked.table.model} is used up.")
            if granted < wanted or (purpose == COMMANDS and not longest):
                apis.limit(api, asked.body, granted // copies)
            try:
                return await generation.run()
            finally:
                allowance.left -= generation.spent


class Generation:
    """Experiments get a stream as it comes. A coding agent gets each reply whole, so that one which breaks
    off is asked for again unseen, and so that a turn is in the log before its tools run."""

    def __init__(self, gateway: Gateway, gate: Gate, purpose: str, exchange: Exchange, asked: Asked) -> None:
        self._budget, self._gate, self._exchange, self._asked = gateway.budget, gate, exchange, asked
        gateway.upstreams = gateway.upstreams or Upstreams(gateway.budget)
        own = apis.own_api(asked.table)
        is_codex = own is apis.CHAT and asked.role != EXPERIMENTS
        self._upstream = gateway.upstreams.get(asked.table, apis.RESPONSES if is_codex else own)
        self._listener = gate.harness[1] if gate.harness and purpose == HARNESS else None
        is_turn = asked.history and self._listener and self._listener.is_turn(exchange.headers, asked.body)
        self._is_turn, self._body = bool(is_turn), b""
        self._is_live = purpose == COMMANDS and bool(asked.body.get("stream") or "alt=sse" in asked.path)
        self._hides_usage = False
        if asked.api is apis.CHAT and asked.body.get("stream"):
            options = asked.body.get("stream_options")
            self._hides_usage = not (isinstance(options, dict) and options.get("include_usage"))
            asked.body["stream_options"] = {"include_usage": True}
        self._waiting = contextlib.ExitStack()
        self._status, self._kind, self._data = 0, "application/json", bytearray()
        self.spent = 0

    async def run(self) -> None:
        gate, asked, listener = self._gate, self._asked, self._listener
        if listener and not await listener.asked(asked.history, self._is_turn):
            raise Gone
        body = listener.vetted(asked.body) if listener and self._is_turn else asked.body
        try:
            self._body = await anyio.to_thread.run_sync(encode, body)
        except replies.MALFORMED:
            raise Refused(400, NOT_JSON) from None
        if asked.uses_web:
            ids = gate.actor.rollout.ids
            await gate.note(
                HostContacted(**ids, actor=gate.actor.name, host=HOSTED_WEB, port=0, allowed=True)
            )
        # As in our own loop, a turn that has been asked for is heard out.
        with gate.deadlines_held() if self._is_turn else contextlib.nullcontext():
            try:
                with self._waiting:
                    self._waiting.enter_context(gate.waiting())
                    reply = await self._upstream.outage.endure(self._attempt)
            except Rejected as error:
                return await self._pass_on(error)
            if listener and self._is_turn and not self._exchange.is_abandoned:
                self._add(await listener.answered(asked.history, reply))
        if not self._exchange.answered:
            await self._exchange.answer(200, self._shown(self._data), self._kind)
        return None

    async def _attempt(self) -> Reply:
        self._waiting.close()
        if self._exchange.is_abandoned:
            raise Gone
        since = self._gate.actor.clock.elapsed
        try:
            async with self._budget:
                return await self._ask()
        except Unavailable as error:
            if self._exchange.answered:
                raise Rejected(str(error)) from None
            # Or requests that break a healthy server would stop the clock for as long as the agent liked.
            if self._is_turn or not error.suspect or not await self._upstream.is_healthy():
                self._waiting.enter_context(self._gate.waiting(since))
            raise

    async def _ask(self) -> Reply:
        asked, upstream, started = self._asked, self._upstream, time.monotonic()
        body, reading = self._body, replies.Reading()
        self._status, self._data = 0, bytearray()
        try:
            async with upstream.post(asked.path, body, self._exchange.headers) as response:
                self._status = response.status
                self._kind = response.headers.get("content-type", "application/json")
                await self._receive(response)
            reading = await anyio.to_thread.run_sync(replies.read, asked.api.read, self._data)
        finally:
            with anyio.CancelScope(shield=True):
                usage = await self._bill(reading, body, time.monotonic() - started)
        ours = self._is_turn and self._gate.turn < 0
        if self._status != 200:
            raise await upstream.blame(
                self._status, self._data.decode(errors="replace"), response.headers, ours=ours
            )
        if reading.error:
            raise await upstream.blame(status_within(reading.error), json.dumps(reading.error), {}, ours=ours)
        if not reading.complete:
            raise Unavailable("the server's answer broke off, or makes no sense", suspect=True)
        return Reply(reading.message, replace(usage, role=None), reading.stop, time.monotonic() - started)

    async def _receive(self, response: aiohttp.ClientResponse) -> None:
        is_live, sent = self._is_live and response.status == 200, 0
        if is_live:
            await self._exchange.start(200, {"content-type": self._kind, "transfer-encoding": "chunked"})
        async for chunk in response.content.iter_any():
            self._data += chunk
            if is_live and (end := self._data.rfind(b"\n", sent) + 1):
                await self._send_chunk(self._data[sent:end])
                sent = end
        if is_live:
            await self._send_chunk(self._data[sent:])

    async def _send_chunk(self, lines: bytearray) -> None:
        if shown := self._shown(lines):
            await self._exchange.send(b"%x\r\n%s\r\n" % (len(shown), shown))

    def _shown(self, data: bytearray) -> bytes:
        """A client that did not ask for a Chat stream's usage would trip over an event with no choices."""
        text = without_key(data.decode("latin-1"), self._upstream.key).encode("latin-1")
        return _USAGE_ALONE.sub(b"", text) if self._hides_usage else text

    async def _bill(self, reading: replies.Reading, sent: bytes, duration: float) -> Usage:
        gate, asked = self._gate, self._asked
        # A request that was cut off may have been paid for. An error has not.
        estimated = reading.usage is None and self._status == 200 and not reading.error
        usage = reading.usage or Usage()
        if estimated:
            pieces = self._data.count(b"\ndata:")
            text = await anyio.to_thread.run_sync(_BASE64.sub, b"", sent)
            usage = Usage(input_tokens=len(text) // 4, output_tokens=pieces or len(self._data) // 4)
        usage = priced(usage, asked.table, asked.role, reading.hour_writes)
        self.spent += usage.output_tokens
        is_step = reading.complete and bool(asked.history) and not self._is_turn
        heard = [message for message in histories.latest(asked.history) if message.role != "system"]
        results = [message for message in heard if message.role == "tool"]
        headers = self._exchange.headers
        await gate.actor.rollout.record(
            ModelCalled(
                **gate.actor.rollout.ids,
                actor=gate.actor.name,
                turn=gate.turn,
                path=asked.path,
                status=self._status if self._status != 200 or reading.complete else 0,
                usage=usage,
                estimated=estimated,
                duration_s=round(duration, 6),
                thread=(headers.get("x-claude-code-agent-id") or headers.get("thread-id", ""))[:64],
                heard=tuple(_short(message) for message in (results or heard[-1:])[:64] if is_step),
                reply=_short(reading.message) if is_step else None,
            )
        )
        if self._exchange.answered and reading.complete:  # the stream ends once its bill is in the log
            await self._exchange.send(b"0\r\n\r\n")
        return usage

    async def _pass_on(self, error: Rejected) -> None:
        """The provider's own words, by which a coding agent knows, for one, to shorten its history."""
        if self._listener and self._is_turn:
            await self._listener.rejected(error)
        if self._exchange.answered:
            return
        if (self._status == 200 and self._data) or 400 <= self._status < 500:
            await self._exchange.answer(self._status, self._shown(self._data), self._kind)
        else:
            await self._exchange.refuse(Refused(400, str(error)))

    def _add(self, item: dict[str, Any] | None) -> None:
        """Put an item at the end of a Responses stream."""
        if item:
            events = [event for event in replies.split(self._data) if isinstance(event.get("type"), str)]
            events.insert(-1, {"type": "response.output_item.done", "item": item})
            lines = (b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event)) for event in events)
            self._data = bytearray().join(lines)


def _short(message: Message) -> Message:
    return replace(message, text=clip(message.text, _LOGGED), native=None)
