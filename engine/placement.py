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
from engine.sandbox.coding_agents import coding_agents_needed
from engine.sandbox.seam import Sandbox, Sandboxes, Spec, run_program
from events.conversation import AGENT
from events.errors import Stopped
from events.log.seam import Log
from events.settings import Settings


class Placement:
    def __init__(self, sandboxes: Sandboxes, leases: Leases, gateway: Gateway) -> None:
        self.sandboxes = sandboxes
        self.leases = leases
        self.gateway = gateway
        self._installed: set[str] = set()

    @contextlib.asynccontextmanager
    async def place(
        self, actor: Actor, settings: Settings, spec: Spec, gpus: int | None
    ) -> AsyncIterator[Sandbox]:
        """`settings` are those in force for the actor, and `gpus` is the task's own budget."""
        started, judge = actor.rollout.state.started, actor.name != AGENT
        # Only a first try is repeated for a failed device, so breaking devices leaves no rollout unscored.
        first = actor.name.endswith("/0") if judge else started.attempt == 1
        gate = self.gateway.gate(actor, settings) if needs_gate(actor, settings) else None
        if gate:
            spec = replace(spec, env=gate.environment() | dict(spec.env), gateway=self.gateway.socket)
        async with (
            self.leases.hold(
                started.rollout_id, actor.name, judge=judge, gpus=gpus, repeatable=first
            ) as devices,
            self.sandboxes.open(replace(spec, devices=tuple(devices))) as sandbox,
            self.gateway.admit(gate, sandbox) if gate else contextlib.nullcontext(),
        ):
            if not actor.resumed:  # so nothing of the agent's has run here yet
                for program in coding_agents_needed(settings, by_agent=not judge) - self._installed:
                    await _check_installed(program, sandbox)
                    self._installed.add(program)
            yield sandbox


async def _check_installed(program: str, sandbox: Sandbox) -> None:
    _, ended = await run_program(sandbox, program, [program, "--version"], workdir="/")
    if ended.code:
        raise Stopped(
            f"`{program}` does not run in the sandbox ({ended.stderr.strip()[-200:]}). "
            "Install it as `replica doctor` says, and run again."
        )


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
