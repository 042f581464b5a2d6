"""Tasks and their rubrics."""

from collections.abc import Iterable

from events.event import Event
from events.settings import Count, Positive, Table, Whole


class TaskInfo(Table, frozen=True, kw_only=True, omit_defaults=True):
    """A task's `task.toml`."""

    paper: str  # the source PDF's name, without .pdf
    title: str | None = None  # of the paper
    figure: str | None = None  # its number in the paper
    page: Count | None = None  # from 1
    box: tuple[float, float, float, float] | None = None  # points from the page's top left
    year: int | None = None  # batches span the years evenly
    topic: str | None = None  # reports group by it
    split: str = "train"  # the same for all of a paper's tasks
    rejected: bool = False  # runs skip a rejected task
    imagined: str | None = None  # the kind of variant, for a task that no real paper has
    source: str | None = None  # the task that a variant was made from
    hours: Positive | None = None  # replaces `agent.time_limit` for this task
    gpus: Whole | None = None  # replaces `sandbox.gpu` for this task


class TaskAdded(Event, frozen=True, kw_only=True):
    """A task entered the run, or was edited: each version serves the groups planned after it."""

    brief = ("task_id", "version", "info")

    task_id: str
    version: int
    info: TaskInfo
    caption: str
    paper: str
    gold: str

    def blobs(self) -> Iterable[str]:
        return self.paper, self.gold


class RubricAdopted(Event, frozen=True, kw_only=True):
    """The rubric that a judge uses for a task from here on."""

    task_id: str
    judge: str
    text: str
