"""A rollout's life around its conversation."""

from collections.abc import Iterable
from typing import Literal

from events.event import Event, RolloutEvent

Purpose = Literal["training", "evaluation", "derived"]


class GroupPlanned(Event, frozen=True, kw_only=True):
    """Rollouts of one task that will be compared. A later plan of the same group widens it."""

    brief = ("group", "task_id", "purpose", "step", "size")

    group: str
    task_id: str
    task_version: int
    purpose: Purpose
    step: int | None = None  # the batch that it is in, or the step that it evaluates
    size: int

    @property
    def rollout_ids(self) -> list[str]:
        return [f"{self.group}.{index}" for index in range(self.size)]


class RolloutStarted(RolloutEvent, frozen=True, kw_only=True):
    """An attempt began. Only a lost workspace or, once, a failed GPU starts another."""

    brief = ("group", "task_id", "task_version", "agent", "purpose", "step", "source", "label")

    group: str | None = None  # a derived rollout has none, so no reward and no advantage
    task_id: str
    task_version: int
    agent: str
    purpose: Purpose
    step: int | None = None
    source: str | None = None  # the rollout that a derived one was made from
    label: str | None = None  # and how


class AttemptLost(RolloutEvent, frozen=True, kw_only=True):
    """The workspace is gone or the GPU has failed, through no fault of the agent."""

    reason: str


class WorkspaceSaved(RolloutEvent, frozen=True, kw_only=True):
    """The snapshot of /home/agent, taken after all the agent's processes had ended."""

    brief = ("manifest", "plot", "writeup")

    manifest: str  # see `events.workspace`
    plot: str | None = None
    writeup: str | None = None

    def blobs(self) -> Iterable[str]:
        return filter(None, (self.manifest, self.plot, self.writeup))
