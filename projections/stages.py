"""The settings in force at a step."""

from typing import Any

import msgspec

from events.settings import Settings


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_tables else value
    return merged


def tables_at(settings: Settings, step: int) -> dict[str, Any]:
    tables: dict[str, Any] = msgspec.to_builtins(settings)
    for stage in sorted(settings.train.stages if settings.train else (), key=lambda s: s["from_step"]):
        if stage["from_step"] <= step:
            tables = merge(tables, {key: value for key, value in stage.items() if key != "from_step"})
    return tables


def settings_at(settings: Settings, step: int | None) -> Settings:
    if step is None or not (settings.train and settings.train.stages):
        return settings
    return msgspec.convert(tables_at(settings, step), Settings)


def all_stages(settings: Settings) -> list[Settings]:
    """The settings at step 1, and at the start of each stage."""
    starts = {1, *(stage["from_step"] for stage in (settings.train.stages if settings.train else ()))}
    return [settings_at(settings, step) for step in sorted(starts)]
