"""Where a run calls a provider itself, that provider's key goes to no `base_url` unasked."""

from collections.abc import Collection, Iterable
from typing import TypeVar

from msgspec.structs import replace

from engine.models.keys import KEY_VARIABLES
from events.settings import ModelSettings, Settings
from projections.stages import all_stages, merge, settings_at

M = TypeVar("M", bound=ModelSettings)


def called_directly(settings: Settings, *others: ModelSettings) -> set[str]:
    """The providers that some table names with no `base_url`, whether or not it is in use."""
    tables: list[ModelSettings | None] = list(others)
    for stage in all_stages(settings):
        tables += [stage.agent, stage.coding_agent, stage.judge, stage.rubric, *stage.sandbox.models]
    return {table.provider for table in tables if table and not table.urls} & KEY_VARIABLES.keys()


def withheld(table: M, called: Collection[str], inherited: Iterable[str] = ()) -> M:
    """`inherited` are the providers that a table with no model may take."""
    at_risk = any(provider in called for provider in ([table.provider] if table.model else inherited))
    return replace(table, key_variable="none") if at_risk and table.urls and not table.key_variable else table


def withhold_keys(settings: Settings, also_called: Iterable[str] = ()) -> Settings:
    called = {*called_directly(settings), *also_called}
    judges = [stage.judge.provider for stage in all_stages(settings)]
    sandbox = replace(
        settings.sandbox, models=tuple(withheld(one, called) for one in settings.sandbox.models)
    )
    settings = replace(
        settings,
        agent=withheld(settings.agent, called),
        coding_agent=settings.coding_agent and withheld(settings.coding_agent, called),
        judge=withheld(settings.judge, called),
        rubric=settings.rubric and withheld(settings.rubric, called, judges),
        sandbox=sandbox,
    )
    return _in_stages(settings, called)


def _in_stages(settings: Settings, called: Collection[str]) -> Settings:
    if not (train := settings.train):
        return settings
    stages = list(train.stages)
    for at, stage in sorted(enumerate(stages), key=lambda numbered: numbered[1]["from_step"]):
        for role in ("judge", "coding_agent"):
            if role in stage and "key_variable" not in stage[role]:
                table = getattr(settings_at(settings, stage["from_step"]), role)
                # A named key stays with its server.
                own = replace(table, key_variable=None) if "base_url" in stage[role] else table
                if (variable := withheld(own, called).key_variable) != table.key_variable:
                    stages[at] = merge(stages[at], {role: {"key_variable": variable}})
                    settings = replace(settings, train=replace(train, stages=tuple(stages)))
    return settings
