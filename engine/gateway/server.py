"""One socket for all of a machine's sandboxes, so that an unused gate costs a token and nothing else."""

import asyncio
import contextlib
import hashlib
import hmac
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import anyio.abc

from engine.actor import Actor
from engine.budget import Budget
from engine.gateway.addresses import Listed
from engine.gateway.gate import Gate
from engine.sandbox.connection import listen
from engine.sandbox.seam import Sandbox
from events.settings import Settings

if TYPE_CHECKING:
    from engine.gateway.upstream import Upstreams

_MOST_STRANGERS = 4096  # connections that have shown no token yet


class Gateway:
    def __init__(self, work: Path, settings: Settings, budget: Budget, tasks: anyio.abc.TaskGroup) -> None:
        self.socket = work / ".gateway" / "socket"  # its folder is shown to sandboxes
        self.socket.parent.mkdir(parents=True, exist_ok=True)
        self.listed = Listed.of(settings.sandbox.allow_hosts)
        self.upstreams: Upstreams | None = None
        self.budget = budget
        self._tasks = tasks
        # Sandboxes outlive a crash of the engine, and so must their tokens.
        seed = work / ".gateway-seed"
        self._inherited = seed.is_symlink()
        if not self._inherited:
            seed.symlink_to(os.urandom(32).hex())  # a link is written whole or not at all
        self._seed = os.readlink(seed).encode()
        self._gates: dict[str, Gate] = {}
        self._closed: set[str] = set()
        self._strangers: dict[asyncio.StreamWriter, None] = {}

    def gate(self, actor: Actor, settings: Settings) -> Gate:
        started = actor.rollout.state.started
        name = hashlib.sha256(f"{started.rollout_id}/{started.attempt}/{actor.name}".encode()).hexdigest()
        return Gate(actor, settings, name[:20], self._sign)

    @contextlib.asynccontextmanager
    async def admit(self, gate: Gate, sandbox: Sandbox) -> AsyncIterator[None]:
        """The gate's tokens work within this context, and none of its requests outlives it."""
        self._gates[gate.name] = gate
        try:
            async with gate.opened(sandbox):
                try:
                    yield
                finally:
                    del self._gates[gate.name]
        finally:
            if self._inherited:
                self._closed.add(gate.name)

    def find(self, token: str) -> tuple[Gate | None, str]:
        """The open gate that a token belongs to, and the token's purpose."""
        name, purpose = self._verify(token)
        return self._gates.get(name), purpose

    def is_awaited(self, token: str) -> bool:
        """Whether this is the token of a sandbox that the last engine left, and this one has yet to reach."""
        name, _ = self._verify(token)
        return self._inherited and bool(name) and name not in self._gates and name not in self._closed

    def _sign(self, name: str, purpose: str) -> str:
        signature = hashlib.blake2b(f"{purpose}-{name}".encode(), key=self._seed, digest_size=16)
        return f"{purpose}-{name}-{signature.hexdigest()}"

    def _verify(self, token: str) -> tuple[str, str]:
        purpose, name, *_ = [*token.split("-"), ""]
        valid = token.isascii() and hmac.compare_digest(token, self._sign(name, purpose))
        return (name, purpose) if valid else ("", "")

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._tasks.cancel_scope.cancel_called:
            writer.close()
            return
        self._strangers[writer] = None
        if len(self._strangers) > _MOST_STRANGERS:
            oldest = next(iter(self._strangers))
            self.recognise(oldest)
            oldest.close()
        self._tasks.start_soon(self._serve, reader, writer)

    def recognise(self, writer: asyncio.StreamWriter) -> None:
        self._strangers.pop(writer, None)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from engine.gateway.dispatch import serve

        try:
            await serve(self, reader, writer)
        finally:
            self.recognise(writer)
            writer.close()


@contextlib.asynccontextmanager
async def open_gateway(settings: Settings, work: Path, budget: Budget) -> AsyncIterator[Gateway]:
    """A wrong key, exhausted credit or the cost cap, met behind the gateway, ends this context's body."""
    gateway = None
    try:
        async with anyio.create_task_group() as tasks:
            gateway = Gateway(work, settings, budget, tasks)
            server = await asyncio.start_unix_server(
                gateway.accept, sock=listen(gateway.socket), backlog=4096
            )
            try:
                yield gateway
            finally:
                server.close()
                gateway.socket.unlink(missing_ok=True)
                tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        raise group.exceptions[0] from group.exceptions[0].__cause__
    finally:
        if gateway and gateway.upstreams:
            with anyio.CancelScope(shield=True):
                await gateway.upstreams.close()
