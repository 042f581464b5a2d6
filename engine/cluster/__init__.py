"""Rollout workers on the nodes of a Ray cluster. They run the engine's own code and append to the one log."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path

import anyio

from engine.budget import Budget
from engine.models.pool import open_models
from engine.workers import Workers
from events.log.seam import Log
from events.settings import ModelSettings, Settings


@contextlib.asynccontextmanager
async def open_cluster(
    settings: Settings, tables: Iterable[ModelSettings], log: Log, work: Path, hidden: Sequence[Path]
) -> AsyncIterator[Workers]:
    from engine.cluster.fleet import Fleet, connected

    work.mkdir(mode=0o700, exist_ok=True)
    async with (
        open_models(tables, log.blobs, work, await Budget.of(log, settings.max_cost_usd)) as models,
        connected(settings) as host,
        anyio.create_task_group() as group,
    ):
        fleet = Fleet(settings, log, models, host, hidden)
        nodes = await group.start(fleet.keep_manned)
        yield Workers(
            log,
            models,
            fleet.roll_out,
            capacity=sum(node.capacity for node in nodes),
            has_gpus=all(node.has_gpus for node in nodes),
            description=f"{len(nodes)} nodes; {nodes[0].description}",
        )
        group.cancel_scope.cancel()
