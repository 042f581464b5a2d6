"""Rollouts made from stored ones. They have no group, so they get no reward and enter no batch."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio.to_thread
from msgspec.structs import replace

from engine import workspace
from engine.actor import LiveRollout
from engine.judge.rejudge import Panel
from engine.sandbox.seam import Sandbox, Spec
from engine.worker import save
from events.conversation import (
    AGENT,
    ConversationEnded,
    ConversationEvent,
    ConversationOpened,
    NoticeGiven,
    ToolReturned,
    TurnTaken,
)
from events.errors import BadInput
from events.event import RolloutEvent, Usage
from events.gateway import HostContacted
from events.log.reader import Record
from events.log.seam import Log
from events.rollout import RolloutStarted, WorkspaceSaved
from events.workspace import File, read_manifest
from projections import rollout
from projections.conversation import prompt_digest

_STORY = (ConversationOpened, TurnTaken, ToolReturned, NoticeGiven, ConversationEnded, HostContacted)
_SOURCES = Path(__file__).with_suffix(".sql").read_text("utf-8")


@dataclass(frozen=True)
class Stored:
    """A rollout that has its snapshot."""

    started: RolloutStarted
    story: list[Record[RolloutEvent]]  # all that its trace is made from
    saved: WorkspaceSaved
    files: list[File]

    @classmethod
    async def read(cls, log: Log, rollout_id: str) -> "Stored":
        kinds: tuple[type[RolloutEvent], ...] = (RolloutStarted, WorkspaceSaved, *_STORY)
        records = await anyio.to_thread.run_sync(
            lambda: list(log.writer.records(*kinds, rollouts=[rollout_id]))
        )
        started = [r.event for r in records if isinstance(r.event, RolloutStarted)][-1]
        saved = [r.event for r in records if isinstance(r.event, WorkspaceSaved)][-1]
        story = [
            record
            for record in records
            if isinstance(event := record.event, _STORY)
            and (event.attempt, event.actor) == (started.attempt, AGENT)
        ]
        return cls(started, story, saved, read_manifest(await log.get(saved.manifest)))


async def sources(log: Log, limit: int | None, *, finished: bool = False) -> list[str]:
    """The rollouts that left a plot. A higher limit only adds to the list."""
    if limit == 0:
        raise BadInput("--limit must be 1 or more.")
    if not (rows := (await log.query(_SOURCES, finished)).rows):
        kind = "finished with" if finished else "left"
        raise BadInput(f"No rollout of this run {kind} a plot.png. Name a run that has some.")
    return [rollout_id for (rollout_id,) in rows[:limit]]


async def already_derived(log: Log) -> set[str]:
    table = await log.query("SELECT rollout_id FROM attempts WHERE purpose = 'derived'")
    return {rollout_id for (rollout_id,) in table.rows}


class Draft:
    """A derived rollout in the making. The log gets it whole, in one commit, or not at all."""

    def __init__(self, panel: Panel, source: Stored) -> None:
        self._site = panel.site
        self._settings = panel.settings.sandbox
        self._source = source
        self.saved = source.saved

    @contextlib.asynccontextmanager
    async def sandbox(self, keep: bool = True, **spec: Any) -> AsyncIterator[Sandbox]:
        """On a copy of the source's workspace, with no network. With `keep`, what it leaves is `saved`."""
        blobs = self._site.log.blobs
        # A new name each time, so that no sandbox that outlived a crash answers from its memory.
        folder = self._site.work / f"derived-{os.urandom(8).hex()}"
        try:
            await anyio.to_thread.run_sync(workspace.restore, self._source.files, blobs, folder / "home")
            async with self._site.placement.sandboxes.open(Spec(folder=folder, **spec)) as sandbox:
                yield sandbox
            if keep:
                live = LiveRollout(self._site.log, rollout.Rollout(self._source.started))
                self.saved = await anyio.to_thread.run_sync(
                    save, live, folder / "home", blobs, self._settings
                )
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(workspace.remove, folder)

    async def record(self, rollout_id: str, label: str, story: Sequence[RolloutEvent]) -> None:
        """The story's turns are numbered and digested anew, and bill nobody."""
        origin = self._source.started
        started = RolloutStarted(
            rollout_id=rollout_id,
            attempt=1,
            task_id=origin.task_id,
            task_version=origin.task_version,
            agent=origin.agent,
            purpose="derived",
            source=origin.rollout_id,
            label=label,
        )

        def retell() -> list[RolloutEvent]:
            state, told = rollout.Rollout(started), []
            for event in (*story, self.saved):
                told.append(_retold(replace(event, rollout_id=rollout_id, attempt=1), state))
                state = rollout.evolve(state, told[-1])
            return told

        await self._site.log.append(started, *await anyio.to_thread.run_sync(retell))


def _retold(event: RolloutEvent, state: rollout.Rollout) -> RolloutEvent:
    if state.agent and isinstance(event, TurnTaken):
        return replace(
            event,
            turn=state.agent.turns,
            message=replace(event.message, native=None, tokens=None),
            prompt_digest=prompt_digest(state.agent, ()),
            usage=Usage(),
        )
    if state.agent and isinstance(event, ToolReturned):
        return replace(event, turn=state.agent.turns - 1)
    return event


def elapsed_at_end(story: Sequence[RolloutEvent]) -> float:
    return max((event.elapsed for event in story if isinstance(event, ConversationEvent)), default=0.0)
