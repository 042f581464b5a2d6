"""Where an actor works: a GPU lease, a way out through the gateway, and a sandbox that has both."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from engine.actor import Actor
from engine.budget import Budget
from engine.gateway.gate import needs_gate
from engine.gateway.server import Gateway, open_gateway
from engine.leases import Leases, open_leases
from engine.sandbox.choose import open_sandboxes
from engine.sandbox.seam import Sandbox, Sandboxes, Spec
from events.conversation import AGENT
from events.log.seam import Log
from events.settings import Settings


class Placement:
    def __init__(self, sandboxes: Sandboxes, leases: Leases, gateway: Gateway) -> None:
        self.sandboxes = sandboxes
        self.leases = leases
        self.gateway = gateway

    @contextlib.asynccontextmanager
    async def place(
        self, actor: Actor, settings: Settings, spec: Spec, gpus: int | None
    ) -> AsyncIterator[Sandbox]:
        """`settings` are those in force for the actor, and `gpus` is the task's own budget."""
        rollout_id = actor.rollout.state.started.rollout_id
        gate = self.gateway.gate(actor, settings) if needs_gate(actor, settings) else None
        if gate:
            spec = replace(spec, env=gate.environment() | dict(spec.env), gateway=self.gateway.socket)
        async with (
            self.leases.hold(rollout_id, actor.name, judge=actor.name != AGENT, gpus=gpus) as devices,
            self.sandboxes.open(replace(spec, devices=tuple(devices))) as sandbox,
            self.gateway.admit(gate, sandbox) if gate else contextlib.nullcontext(),
        ):
            yield sandbox


@contextlib.asynccontextmanager
async def open_placement(
    settings: Settings, log: Log, work: Path, hidden: Sequence[Path], budget: Budget
) -> AsyncIterator[Placement]:
    async with (
        open_sandboxes(settings.sandbox, work, hidden) as sandboxes,
        open_leases(settings.sandbox, log) as leases,
        open_gateway(settings, work, budget) as gateway,
    ):
        yield Placement(sandboxes, leases, gateway)
