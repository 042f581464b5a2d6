"""What may change when a run goes on, and whether anything is left to do."""

from pathlib import Path

import msgspec

from engine.config import flatten
from engine.tables import composed
from events.errors import BadInput
from events.log.seam import Log
from events.settings import Settings
from projections.ledger import Ledger

# Results from either side of a change in one of these could not be compared or trained on together.
_ALWAYS: tuple[str, ...] = (
    *("seed", "agent.model", "agent.name", "agent.harness", "agent.revision", "agent.dialect"),
    *("agent.temperature", "agent.from_run", "agent.from_step", "train.lora_rank", "train.lora_alpha"),
)
_EVALUATION = (
    *("agent.time_limit", "agent.max_turns", "agent.context_tokens", "agent.turn_tokens", "agent.effort"),
    "sandbox.network",
)
_JUDGED = ("judge.model", "judge.harness", "judge.prompt", "judge.credit", "judge.command", "judge.effort")
_PRODUCTIVE = Path(__file__).with_name("productive_roles.sql").read_text("utf-8")


async def check_changes(log: Log, ledger: Ledger, settings: Settings, texts: dict[str, str]) -> None:
    """Refuse, by name, a change that would spoil the run. Every other is logged with the new start.

    A model that has produced nothing yet may change freely, so that a wrong name can be put right.
    """
    if not ledger.plans:
        return
    before = ledger.start.settings
    if bool(before.train) != bool(settings.train):
        raise BadInput("A run cannot gain or lose its `train` table. Choose another --out for the new run.")
    productive = {role for (role,) in (await log.query(_PRODUCTIVE)).rows}
    if "agent" not in productive:
        return
    old, new = (flatten(msgspec.to_builtins(table)) for table in (before, settings))
    fixed = _ALWAYS
    if not settings.train:
        fixed += _EVALUATION + (_JUDGED if "judge" in productive else ())
        if "coding_agent" in productive or bool(before.coding_agent) != bool(settings.coding_agent):
            fixed += ("coding_agent.model", "coding_agent.effort")
        for key in ("agent.system_prompt", "agent.task_prompt"):
            if composed(ledger.start.prompts.get(old[key], "")) != texts.get(new[key], ""):
                raise BadInput(f"The text of `{key}` has changed since this run began. Choose another --out.")
    for key in fixed:
        if old.get(key) != new.get(key):
            remedy = "use `replica rejudge`" if key in _JUDGED else "choose another --out"
            raise BadInput(
                f"`{key}` was {old.get(key)!r} when this run began, and cannot become {new.get(key)!r}. "
                f"Put it back, or {remedy}."
            )


async def evaluated_tasks(log: Log, selected: list[str]) -> list[str]:
    """A group that has begun is finished, even if the settings no longer select its task."""
    begun = await log.query("SELECT task_id FROM attempts WHERE purpose = 'evaluation' ORDER BY seq")
    return list(dict.fromkeys([*(task_id for (task_id,) in begun.rows), *selected]))


def is_done(ledger: Ledger, settings: Settings, task_ids: list[str]) -> bool:
    if not ledger.finished:
        return False
    if settings.train:
        return ledger.version >= settings.train.steps
    retry_failed = settings.judge != ledger.start.settings.judge
    return all(
        name in ledger.plans
        and ledger.is_scored(
            ledger.plan_evaluation(name, settings.rollouts_per_task), settings.judge.draws, retry_failed
        )
        for name in task_ids
    )
