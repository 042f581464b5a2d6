"""Verdicts, and the credit that follows from them."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from events.event import Event, RolloutEvent, Value
from events.settings import JudgeSettings, ModelSettings

MAIN = "main"  # the judge whose verdicts are rewards
Score = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Scores(Value, frozen=True):
    visual_fidelity: Score
    claim_reproduction: Score
    implementation_fidelity: Score
    experimental_depth: Score
    scientific_integrity: Score


DIMENSIONS: tuple[str, ...] = Scores.__struct_fields__


class Verdict(Value, frozen=True, kw_only=True):
    score: Score  # the mean of the five, or the command's one score
    scores: Scores | None = None
    turn_weights: tuple[float, ...] | None = None  # None: uniform credit
    rationale: str = ""


class JudgeAdded(Event, frozen=True, kw_only=True):
    """A second opinion, beside the main judge of the run's settings."""

    brief = ("judge", "settings", "rubric")

    judge: str
    settings: JudgeSettings
    rubric: ModelSettings | None = None  # None: it uses the main judge's rubrics
    prompts: dict[str, str] = {}
    files: dict[str, str] = {}  # of a command judge, as path -> blob

    def blobs(self) -> Iterable[str]:
        return self.files.values()


class DrawEnded(RolloutEvent, frozen=True, kw_only=True):
    """One try at one draw. A failed try has no verdict, and a later try replaces it."""

    brief = ("judge", "draw", "verdict", "error", "rubric")

    actor: str
    judge: str
    draw: int
    verdict: Verdict | None = None
    error: str | None = None
    rubric: str | None = None  # a digest of the guide that the judge was given


class Credit(Value, frozen=True, kw_only=True):
    rollout_id: str
    reward: float | None = None  # None: no valid draw, so the rollout has left its group
    advantage: float | None = None  # None: no reward, or no other reward to compare it with
    weights: tuple[float, ...] = ()  # one for each turn


class GroupScored(Event, frozen=True, kw_only=True):
    """A later score of the same group, after more rollouts or draws, replaces this one."""

    brief = ("group", "draws", "credits")

    group: str
    draws: int  # how many were asked for
    credits: tuple[Credit, ...]
