"""What has to be equal before scores may be pooled or compared."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec

from events.run import RunStarted
from events.settings import JudgeSettings, ModelSettings, Settings, seconds, size_in_bytes

Setup = tuple[tuple[str, str], ...]  # settings by name
_BUDGET = (
    *("agent.time_limit", "agent.max_turns", "agent.context_tokens", "agent.turn_tokens"),
    *("sandbox.gpu", "sandbox.cpus", "sandbox.memory", "sandbox.network"),
)
_POLICY = (
    *("agent.model", "agent.harness", "agent.effort", "agent.temperature", "agent.revision"),
    *("coding_agent.model", "coding_agent.effort", "coding_agent.budget_tokens"),
)


class Judge(NamedTuple):
    name: str
    about: str  # judges with the same text score on the same scale
    model: str | None


def fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]


def judge_of(
    name: str, settings: JudgeSettings, files: Mapping[str, str], rubric: ModelSettings | None = None
) -> Judge:
    if settings.harness == "command":
        return Judge(
            name, f"command {settings.command}" + f", files {fingerprint(files)}" * bool(files), None
        )
    parts = [str(settings.model), f"{settings.harness} harness", f"{settings.prompt} prompt"]
    parts += [f"{settings.effort} effort"] if settings.effort else []
    parts += [f"rubrics by {rubric.model}"] if rubric and rubric.model else []
    return Judge(name, ", ".join(parts), settings.model)


def setup_of(settings: Settings, start: RunStarted, adapter: str | None) -> Setup:
    """`settings` are those of the step, and `adapter` is the one that the run began from."""
    agent, found = settings.agent, {}
    for key in _BUDGET + _POLICY:
        table, name = key.split(".")
        found[key] = getattr(getattr(settings, table), name, None)
    found["agent.time_limit"] = f"{seconds(agent.time_limit) / 60:g}m"
    found["sandbox.memory"] = f"{size_in_bytes(settings.sandbox.memory) / 2**30:g}GiB"
    found["sandbox.cpus"] = f"{settings.sandbox.cpus:g}"
    found["adapter"] = adapter and adapter[:12]
    names = (agent.system_prompt or "system.md", agent.task_prompt or "task.md")
    found["prompts"] = fingerprint([start.prompts.get(name) for name in names])
    return tuple((key, "none" if value is None else str(value)) for key, value in found.items())


def differences(setups: Iterable[Setup], only: Collection[str] = ()) -> list[str]:
    """As in "agent.time_limit (30m, 60m)"."""
    found = []
    for column in zip(*dict.fromkeys(setups), strict=True):
        key, values = column[0][0], dict.fromkeys(value for _, value in column)
        if len(values) > 1 and (key in only or not only):
            found.append(f"{key} ({', '.join(values)})")
    return found


def budget_differences(setups: Iterable[Setup]) -> list[str]:
    return differences(setups, _BUDGET)
