"""What one machine brings to rollouts: the log, the models, sandboxes and scratch space."""

import contextlib
import hashlib
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from engine.budget import Budget
from engine.disk import Disk
from engine.models.pool import Models, open_models
from engine.placement import Placement, open_placement
from events.log.seam import Log
from events.settings import ModelSettings, Settings

WORK = ".work"  # in the run folder: the workspaces in flight


def folder_name(rollout_id: str, attempt: int) -> str:
    """A digest, since an id may hold any character."""
    return hashlib.sha256(f"{rollout_id}/{attempt}".encode()).hexdigest()[:20]


class Services(Protocol):
    @property
    def log(self) -> Log: ...

    @property
    def models(self) -> Models: ...


@dataclass(frozen=True)
class Site:
    log: Log
    models: Models
    placement: Placement
    work: Path
    budget: Budget
    disk: Disk = field(default_factory=Disk)

    def folder(self, rollout_id: str, attempt: int) -> Path:
        """Scratch space of one attempt."""
        return self.work / folder_name(rollout_id, attempt)

    @property
    def has_gpus(self) -> bool:
        return self.placement.leases.capacity is not None

    @property
    def capacity(self) -> int:
        """How many rollouts can be in flight."""
        return min(self.placement.sandboxes.capacity, self.placement.leases.capacity or 1 << 30)


@contextlib.asynccontextmanager
async def open_site(
    settings: Settings, tables: Iterable[ModelSettings], log: Log, work: Path, hidden: Sequence[Path]
) -> AsyncIterator[Site]:
    """`hidden` are folders that no sandbox may see, wherever they lie."""
    work.mkdir(mode=0o700, parents=True, exist_ok=True)
    budget = await Budget.of(log, settings.max_cost_usd)
    async with (
        open_placement(settings, log, work, hidden, budget) as placement,
        open_models(tables, log.blobs, work, budget) as models,
    ):
        yield Site(log, models, placement, work, budget)
