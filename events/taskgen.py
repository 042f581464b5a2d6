"""How a collection of tasks came to be. These events are in the collection's own log."""

from collections.abc import Iterable
from typing import Literal

from events.event import Event
from events.task import TaskInfo

Edges = tuple[float, float, float, float]


class PaperRead(Event, frozen=True, kw_only=True):
    """`pdf` is the paper with all its figures, from which a review redacts again."""

    paper: str
    pdf: str
    model: str | None = None  # None: the layout alone finds the figures

    def blobs(self) -> Iterable[str]:
        return (self.pdf,)


class PaperSkipped(Event, frozen=True, kw_only=True):
    """The next job tries it again."""

    paper: str
    reason: str


class PaperFinished(Event, frozen=True, kw_only=True):
    """Each of its figures has a task or a reason, and no later job comes back to it."""

    paper: str
    pdf: str


class BoxJudged(Event, frozen=True, kw_only=True):
    paper: str
    figure: str
    page: int
    box: Edges
    problem: str | None = None  # why it was sent back


class FigureLeftOut(Event, frozen=True, kw_only=True):
    paper: str
    figure: str
    page: int
    reason: str


class TaskMade(Event, frozen=True, kw_only=True):
    task_id: str
    info: TaskInfo
    caption: str
    turn: int = 0  # clockwise degrees from the page to the gold plot


class TaskReviewed(Event, frozen=True, kw_only=True):
    """A person's decision or correction."""

    task_id: str
    decision: Literal["accepted", "rejected"] | None = None
    caption: str | None = None
    box: Edges | None = None
    info: TaskInfo | None = None  # after a changed row of the papers table


class TaskLeftOut(Event, frozen=True, kw_only=True):
    """A variant or a full-scale task was not made."""

    task_id: str
    reason: str


class PlotDrawn(Event, frozen=True, kw_only=True):
    """A model's plotting code ran in a sandbox. `key` is a digest of the code."""

    task_id: str
    key: str
    plot: str | None = None
    error: str | None = None

    def blobs(self) -> Iterable[str]:
        return (self.plot,) if self.plot else ()
