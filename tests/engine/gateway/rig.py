"""A gateway with one open gate, reached at its socket as a sandbox's relay reaches it."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import msgspec

from engine.actor import Actor, LiveRollout
from engine.budget import Budget
from engine.gateway.gate import COMMANDS, URL
from engine.gateway.server import open_gateway
from engine.sandbox.connection import short_address
from events.conversation import AGENT, Limits, Message
from events.log.seam import open_log
from events.rollout import RolloutStarted
from events.settings import Settings
from projections.rollout import Rollout
from projections.views import VIEWS
from tests.scripted import Scripted


class Deadlines:
    """Stands for the sandbox, of which the gateway asks nothing else."""

    held = False

    def hold(self):
        self.held = True

    def release(self, seconds_left):
        self.held = False


class Inside:
    def __init__(self, gateway, gate, client, address):
        self.gateway, self.gate, self.client, self.address = gateway, gate, client, address
        self.token, self.log, self.deadlines = gate.token(COMMANDS), gate.actor.rollout.log, Deadlines()

    async def post(self, path, token=None, **body):
        return await self.client.post(path, json=body, headers={"x-api-key": token or self.token})

    async def chat(self, **body):
        asked = {"model": "m", "messages": [{"role": "user", "content": "Hi."}]}
        return await self.post("/v1/chat/completions", **asked | body)


@contextlib.asynccontextmanager
async def inside(folder, cap=None, admit=True, **sandbox):
    settings = msgspec.convert({"sandbox": sandbox}, Settings)
    started = RolloutStarted(
        rollout_id="one.0", attempt=1, task_id="one", task_version=1, agent="a", purpose="evaluation"
    )
    async with open_log(folder, VIEWS) as log, contextlib.AsyncExitStack() as stack:
        actor = Actor(LiveRollout(log, Rollout(started)), AGENT)
        await actor.open([Message("user", "Go.")], (), Limits(seconds=600, context_tokens=1, turn_tokens=1))
        budget = await Budget.of(log, cap)
        gateway = await stack.enter_async_context(open_gateway(settings, folder / ".work", budget))
        address = stack.enter_context(short_address(gateway.socket))
        client = httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(uds=address), base_url=URL, timeout=120)
        found = Inside(gateway, gateway.gate(actor, settings), client, address)
        stack.push_async_callback(client.aclose)
        if admit:
            await stack.enter_async_context(gateway.admit(found.gate, found.deadlines))
        yield found


class Host(ThreadingHTTPServer):
    """A server on loopback. `respond(request)` gives a status and the pieces of a body, sent as they come."""

    def __init__(self, respond, address="127.0.0.1"):
        super().__init__((address, 0), _Handler)
        self.respond, self.requests = respond, []
        self.url = f"http://{address}:{self.server_port}"

    __enter__, __exit__ = Scripted.__enter__, Scripted.__exit__


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.body = json.loads(self.data) if self.data.startswith(b"{") else {}
        self.server.requests.append(self)
        status, *pieces = self.server.respond(self)
        self.send_response(status)
        is_stream = self.body.get("stream") or "alt=sse" in self.path
        kind = "text/event-stream" if is_stream and status == 200 else "application/json"
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else kind)
        self.end_headers()
        for piece in pieces:
            if isinstance(piece, threading.Event):
                piece.wait(120)
            elif isinstance(piece, bytes):
                self.wfile.write(piece)
            else:
                name = f"event: {piece['type']}\n" if "type" in piece else ""
                text = f"{name}data: {json.dumps(piece)}\n\n" if "stream" in kind else json.dumps(piece)
                self.wfile.write(text.encode())

    do_POST = do_GET
