"""The Ray actor on each node: that node's sandboxes and GPUs, at work on what the driver sends."""

import asyncio
import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from engine.cluster.relay import Call, RelayedModels
from engine.launch import explain
from engine.site import Site, open_site
from engine.versions import versions
from engine.worker import Assignment, roll_out
from events.errors import BadInput, Stopped
from events.log.remote import Door, join_remote
from events.log.seam import Log
from events.settings import Settings
from projections.rewards import Outcome


class Facts(NamedTuple):
    capacity: int
    has_gpus: bool
    description: str
    code: str
    folders: frozenset[str]  # of the workspaces that an earlier worker left here


class Node:
    def __init__(self) -> None:
        self._models = RelayedModels()
        self._open: asyncio.Future[tuple[Site, TaskGroup]] = asyncio.get_event_loop().create_future()
        self._stop = asyncio.Event()

    async def serve(
        self, settings: Settings, door: Door, name: str, hidden: Sequence[Path]
    ) -> BadInput | Stopped | None:
        """Runs until `stop`, or returns what stopped it. The same `name` finds the same workspaces."""
        work = Path(tempfile.gettempdir(), f"replica-{name}")
        try:
            with join_remote(door, work / "blobs") as writer:
                async with (
                    open_site(settings, (), Log(writer), work, hidden) as site,
                    anyio.create_task_group() as group,
                ):
                    self._open.set_result((dataclasses.replace(site, models=self._models), group))
                    if settings.max_cost_usd:
                        group.start_soon(_follow_spending, site)
                    await self._stop.wait()
                    group.cancel_scope.cancel()
        except (ExceptionGroup, BadInput, Stopped, OSError) as error:
            if cause := explain(error):
                return cause
            raise
        finally:
            shutil.rmtree(work / "blobs", ignore_errors=True)
        return None

    async def stop(self) -> None:
        self._stop.set()

    async def facts(self) -> Facts:
        site, _ = await self._open
        folders = frozenset(path.name for path in site.work.iterdir())
        return Facts(
            site.capacity, site.has_gpus, site.placement.sandboxes.description, versions()["code"], folders
        )

    async def roll_out(self, assignment: Assignment) -> Outcome:
        site, group = await self._open
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

        async def work() -> None:
            outcome.set_result(await roll_out(site, assignment))

        group.start_soon(work)  # so that a failure ends `serve`, and `stop` ends the rollout
        return await outcome

    async def fetch_calls(self) -> list[Call]:
        return await self._models.fetch()

    async def answer(self, number: int, result: object) -> None:
        self._models.answer(number, result)


async def _follow_spending(site: Site) -> None:
    """The gateway here must know what the other nodes spend too."""
    while True:
        await anyio.sleep(1)
        ((spent,),) = (await site.log.query("SELECT coalesce(sum(cost_usd), 0) FROM events")).rows
        site.budget.spent = max(site.budget.spent, spent)
