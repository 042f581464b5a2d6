"""A blind ranking by people. These events are in the study's own log."""

from collections.abc import Iterable
from typing import Literal

from events.event import Event, Value

Rule = Literal["random", "disagreement", "margin"]


class StudyDesigned(Event, frozen=True, kw_only=True):
    """Logged with the items and the raters, before any answer."""

    rule: Rule
    seed: int
    size: int  # rollouts in each item
    split: str | None  # None: all tasks
    judges: tuple[str, ...]  # that the rule consults
    agent: str | None  # that the judge favours, under the margin rule
    eligible: int  # tasks that met the rule
    sources: dict[str, str]  # each run's head hash


class Work(Value, frozen=True, kw_only=True):
    """What raters see of a rollout, as blobs from which the agent's names are gone."""

    plot: str | None
    writeup: str
    trace: str
    history: str
    files: dict[str, str | None]  # None: listed, and not shown


class Candidate(Value, frozen=True, kw_only=True):
    run: str
    rollout_id: str
    agent: str
    scores: dict[str, float]  # by judge
    work: Work


class ItemChosen(Event, frozen=True, kw_only=True):
    """Rollouts of one task, which every rater ranks."""

    item: int
    task_id: str
    paper: str
    caption: str
    instructions: str
    pdf: str
    gold: str
    candidates: tuple[Candidate, ...]

    def blobs(self) -> Iterable[str]:
        yield from (self.pdf, self.gold)
        for work in (candidate.work for candidate in self.candidates):
            yield from filter(None, (work.plot, work.writeup, work.trace, work.history, *work.files.values()))


class Showing(Value, frozen=True):
    item: int
    candidates: tuple[int, ...]  # those that this rater knows as A, B, …


class RaterInvited(Event, frozen=True, kw_only=True):
    rater: str
    token: str  # the secret in their link
    showings: tuple[Showing, ...]  # in their own order


class RaterEvent(Event, frozen=True, kw_only=True):
    rater: str
    item: int


class DraftSaved(RaterEvent, frozen=True, kw_only=True):
    """The fields of a half-finished form that have changed."""

    fields: dict[str, str]


class ExpectationStated(RaterEvent, frozen=True, kw_only=True):
    """Before the rater saw any rollout."""

    shows: str  # what the gold plot shows
    plan: str  # how they would reproduce it


class RankingSubmitted(RaterEvent, frozen=True, kw_only=True):
    ranking: tuple[int, ...]  # candidates, the best first
    reasons: tuple[str, ...]  # for each candidate, in the item's order
    overall: str
