"""One actor's way through the gateway: its tokens, its budgets and its clock."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import anyio

from engine.actor import Actor
from engine.gateway.allowance import Allowance
from engine.gateway.exchange import LARGEST_BODY
from engine.models.seam import Rejected, Reply
from engine.sandbox.seam import GATEWAY_PORT, Sandbox
from events.conversation import AGENT, Message
from events.event import RolloutEvent
from events.settings import ModelSettings, Settings

ADDRESS = f"127.0.0.1:{GATEWAY_PORT}"
URL = f"http://{ADDRESS}"
# What a token is for. Every command has the first; each of the others goes to one program.
COMMANDS, CODER, HARNESS = "commands", "coder", "harness"
CODING_AGENT, EXPERIMENTS = "coding_agent", "experiments"  # roles, beside the actor's own
_MOST_NOTES = 2000
_USED = Path(__file__).with_name("used_tokens.sql").read_text("utf-8")


class Listener(Protocol):
    """A harness's driver, which makes the actor's conversation from what passes the gateway."""

    def is_turn(self, headers: Mapping[str, str], body: Mapping[str, Any]) -> bool:
        """False for the requests of subagents, and for summaries that the harness makes for itself."""
        ...

    async def asked(self, history: Sequence[Message], is_turn: bool) -> bool:
        """Whether the request may go on."""
        ...

    def vetted(self, body: dict[str, Any]) -> dict[str, Any]:
        """A turn's request as the provider is to get it."""
        ...

    async def answered(self, history: Sequence[Message], reply: Reply) -> dict[str, Any] | None:
        """Called before the harness has the reply. Gives an item to add to it, if any."""
        ...

    async def rejected(self, error: Rejected) -> None: ...


def needs_gate(actor: Actor, settings: Settings) -> bool:
    table = settings.agent if actor.name == AGENT else settings.judge
    return (
        settings.sandbox.network == "public"
        or bool(settings.sandbox.models)
        or table.harness in ("codex", "claude-code")
        or (actor.name == AGENT and settings.coding_agent is not None)
    )


class Gate:
    _open: ClassVar[dict[Actor, "Gate"]] = {}

    def __init__(self, actor: Actor, settings: Settings, name: str, sign: Callable[[str, str], str]) -> None:
        self.actor, self.settings, self.name = actor, settings, name
        self.token = functools.partial(sign, name)
        self.coding_agent = settings.coding_agent if actor.name == AGENT else None
        self.harness: tuple[ModelSettings, Listener] | None = None
        self.requests: set[anyio.CancelScope] = set()
        self._sandbox: Sandbox | None = None
        self._holders = 0
        self._noted: set[RolloutEvent] = set()
        self._allowances: dict[str, Allowance] = {}

    @classmethod
    def of(cls, actor: Actor) -> "Gate":
        return cls._open[actor]

    @property
    def hosted_tools(self) -> bool:
        return self.settings.sandbox.hosted_tools and self.settings.sandbox.network == "public"

    @property
    def turn(self) -> int:
        conversation = self.actor.rollout.state.conversations.get(self.actor.name)
        return conversation.turns - 1 if conversation else -1

    @functools.cached_property
    def bodies(self) -> Allowance:
        """The bytes of requests that may be in memory at once."""
        return Allowance(LARGEST_BODY)

    def environment(self) -> dict[str, str]:
        token = self.token(COMMANDS)
        env = {"REPLICA_GATEWAY": URL, "REPLICA_TOKEN": token}
        providers = {table.provider for table in (*self.settings.sandbox.models, self.coding_agent) if table}
        if "openai" in providers:
            env |= {"OPENAI_BASE_URL": f"{URL}/v1", "OPENAI_API_KEY": token}
        if "anthropic" in providers:
            env |= {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": token}
        if "google" in providers:
            env |= {"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": token}
        if self.settings.sandbox.network == "public":
            proxy, local = f"http://sandbox:{token}@{ADDRESS}", "127.0.0.1,localhost"
            env |= {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": local}
            env |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": local}
        return env

    def routes(self, purpose: str) -> list[tuple[ModelSettings, str]]:
        """The models that a token may call, each with the role that pays. The first that fits is taken."""
        coder: list[tuple[ModelSettings, str]] = []
        if self.coding_agent:
            coder.append((self.coding_agent, CODING_AGENT))
        if purpose == HARNESS:
            return [(self.harness[0], self.actor.role)] if self.harness else []
        if purpose == CODER:
            return coder
        return [*((table, EXPERIMENTS) for table in self.settings.sandbox.models), *coder]

    async def allowance(self, role: str) -> Allowance | None:
        """The output tokens that a role has left. A harness has no such budget."""
        table = {EXPERIMENTS: self.settings.sandbox, CODING_AGENT: self.coding_agent}.get(role)
        if table and role not in self._allowances:
            used = await self._used_before(role) if self.actor.resumed else 0
            self._allowances.setdefault(role, Allowance(table.budget_tokens - used))
        return self._allowances.get(role)

    async def _used_before(self, role: str) -> int:
        ids = self.actor.rollout.ids
        table = await self.actor.rollout.log.query(
            _USED, ids["rollout_id"], ids["attempt"], self.actor.name, role
        )
        return int(table.rows[0][0])

    async def note(self, event: RolloutEvent) -> bool:
        """Log an event unless it repeats one. False once the actor has had its share of the log."""
        if event not in self._noted:
            if len(self._noted) >= _MOST_NOTES:
                return False
            self._noted.add(event)
            await self.actor.rollout.record(event)
        return True

    @contextlib.asynccontextmanager
    async def opened(self, sandbox: Sandbox) -> AsyncIterator[None]:
        self._sandbox = sandbox
        self._open[self.actor] = self
        try:
            yield
        finally:
            self._sandbox = None
            del self._open[self.actor]
            for scope in self.requests:
                scope.cancel()
            while self.requests:  # each logs what it has cost
                with anyio.CancelScope(shield=True):
                    await anyio.sleep(0.005)

    @contextlib.contextmanager
    def deadlines_held(self) -> Iterator[None]:
        """No command runs out of time within this context."""
        is_timed = self.actor.name in self.actor.rollout.state.conversations
        self._holders += 1
        if self._holders == 1 and self._sandbox and is_timed:
            self._sandbox.hold()
        try:
            yield
        finally:
            self._holders -= 1
            if self._holders == 0 and self._sandbox and is_timed:
                self._sandbox.release(self.actor.seconds_left)

    @contextlib.contextmanager
    def waiting(self, since: float | None = None) -> Iterator[None]:
        """Stop the actor's clock, and put it back to `since`, when a request that failed was sent."""
        clock = self.actor.clock
        with self.deadlines_held(), clock.stopped():
            if since is not None:
                clock.charge(min(since - clock.elapsed, 0))
            yield
