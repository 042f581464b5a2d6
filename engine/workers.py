"""Where a run sends its rollouts: to this machine, or to a cluster's nodes."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from engine.models.pool import Models
from engine.site import open_site
from engine.worker import Assignment, roll_out
from events.log.seam import Log
from events.settings import ModelSettings, Settings
from projections.rewards import Outcome


@dataclass(frozen=True)
class Workers:
    log: Log
    models: Models
    roll_out: Callable[[Assignment], Awaitable[Outcome]]
    capacity: int  # how many rollouts they can hold
    has_gpus: bool
    description: str  # of their sandboxes

    def gpus(self, settings: Settings, own_budget: int | None) -> int:
        """How many devices a rollout will hold."""
        wanted = settings.sandbox.gpu if own_budget is None else own_budget
        return 0 if not self.has_gpus else wanted if isinstance(wanted, int) else 1


@contextlib.asynccontextmanager
async def open_local_workers(
    settings: Settings, tables: Iterable[ModelSettings], log: Log, work: Path, hidden: Sequence[Path]
) -> AsyncIterator[Workers]:
    async with open_site(settings, tables, log, work, hidden) as site:
        description = site.placement.sandboxes.description
        yield Workers(
            log, site.models, functools.partial(roll_out, site), site.capacity, site.has_gpus, description
        )
