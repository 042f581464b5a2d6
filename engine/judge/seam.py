"""What the engine asks of a judge.

A judge is a function `(site, actor, judging, materials)` that returns a `Verdict` or raises `DrawFailed`.
"""

from pathlib import Path

import msgspec

from events.conversation import Limits
from events.judging import MAIN
from events.settings import Settings, seconds
from events.task import TaskAdded


class Judging(msgspec.Struct, frozen=True, kw_only=True):
    """How the rollouts of one task are judged."""

    name: str = MAIN
    settings: Settings  # its `judge` table is this judge's
    task: TaskAdded
    guide: str  # the rubric, or the baseline's constant text
    files: dict[str, str] = {}  # of the command judge, as path -> blob
    retry_failed: bool = False  # give draws that failed in an earlier start their tries anew

    @property
    def limits(self) -> Limits:
        judge = self.settings.judge
        return Limits(
            seconds=seconds(judge.time_limit),
            turns=judge.max_turns,
            context_tokens=judge.context_tokens,
            turn_tokens=judge.turn_tokens,
        )


class Materials(msgspec.Struct, frozen=True):
    """What all the draws on one rollout share."""

    folder: Path  # seen, read-only, as /home/agent/judge
    has_plot: bool


class DrawFailed(Exception):
    """This try gave no verdict. Its message says why."""
