"""A configuration file and its `--set` changes, checked whole before any work."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from engine.models.prices import cost_usd
from engine.tables import convert, read_toml
from engine.withholding import withhold_keys
from events.errors import BadInput
from events.event import Usage
from events.settings import JudgeSettings, ModelSettings, Settings, seconds
from projections.stages import all_stages, merge, tables_at

# What a stage may change. The rest is read once, when the run starts.
_STAGED = (
    *("rollouts_per_task", "coding_agent.", "judge.", "agent.time_limit", "agent.max_turns"),
    *("agent.context_tokens", "agent.turn_tokens", "agent.system_prompt", "agent.task_prompt"),
    *("train.tasks_per_step", "train.learning_rate", "train.max_staleness", "train.updates_per_batch"),
    *("train.clip_", "train.mask_", "train.kl_coefficient", "train.max_grad_norm", "train.eval_"),
)
_PATHS = (
    "tasks",
    "agent.system_prompt",
    "agent.task_prompt",
    "agent.from_run",
    "agent.adapter_folder",
    "judge.files",
)


def load_settings(path: Path, changes: Sequence[str] = (), folder: Path | None = None) -> Settings:
    """Paths are taken from `folder`, or else from the file's own."""
    table = merge(read_toml(path), parse_changes(changes))
    where = f"{path} with --set" if changes else path
    settings = convert(table, Settings, where)
    settings = convert(with_paths(msgspec.to_builtins(settings), folder or path.parent), Settings, where)
    _check_stages(settings, where)
    for stage in all_stages(settings):
        if fault := _fault(stage):
            raise BadInput(f"{where}: {fault}")
    return withhold_keys(settings)


def parse_changes(changes: Sequence[str]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for change in changes:
        key, equals, text = change.partition("=")
        if not (equals and key.strip()):
            raise BadInput(f"`--set {change}` needs the form KEY=VALUE, such as judge.draws=1.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            listed = text.startswith("[") and text.endswith("]")
            value = [item.strip() for item in text[1:-1].split(",")] if listed else text
        if not isinstance(value, list | dict | str | bool):
            value = text.strip()  # the key's own type decides: `agent.name=1.10` is no number
        for name in reversed(key.strip().split(".")):
            value = {name: value}
        table = merge(table, value)
    return table


def flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in table.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def with_paths(value: Any, folder: Path, key: str = "") -> Any:
    """The tables with every path made absolute."""
    if isinstance(value, dict):
        return {name: with_paths(item, folder, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if key == "train.stages":
        return [with_paths(stage, folder) for stage in value]
    if isinstance(value, str) and (key in _PATHS or key.startswith("sandbox.mounts.")):
        return str((folder / Path(value.replace("\\", "/")).expanduser()).resolve())
    if isinstance(value, str) and key.endswith(".model"):
        provider, _, name = value.partition("/")
        if provider in ("local", "vllm") and (folder / name / "config.json").is_file():
            return f"{provider}/{(folder / name).resolve()}"
    return value


def rubric_writer(settings: Settings) -> ModelSettings:
    """`[rubric]`, with the judge's model and server where it names no model."""
    if settings.rubric is None:
        return ModelSettings(
            **{name: getattr(settings.judge, name) for name in ModelSettings.__struct_fields__}
        )
    if settings.rubric.model:
        return settings.rubric
    shared: tuple[str, ...] = ("model", "base_url", "api", "revision", "dialect", "dtype")
    if not settings.rubric.urls:  # a key stays with its server
        shared += ("key_variable",)
    return replace(
        settings.rubric,
        **{name: getattr(settings.rubric, name) or getattr(settings.judge, name) for name in shared},
    )


def needs_rubric(judge: JudgeSettings) -> bool:
    return judge.draws > 0 and judge.prompt == "rubric" and judge.harness != "command"


def model_tables(settings: Settings) -> list[ModelSettings]:
    """Every table whose model may be called, the agent's first."""
    tables: list[ModelSettings | None] = [settings.agent, settings.coding_agent, *settings.sandbox.models]
    tables += [settings.judge] if settings.judge.draws and settings.judge.harness != "command" else []
    tables += [rubric_writer(settings)] if needs_rubric(settings.judge) else []
    return [table for table in tables if table]


def judge_fault(judge: JudgeSettings) -> str | None:
    if not judge.draws:
        return None
    if judge.harness == "command" and not judge.command:
        return "`judge.command` is missing. The `command` judge needs a command that prints a score."
    if judge.harness != "command" and not judge.model:
        return "`judge.model` is missing. Name a judge, or set `judge.draws = 0` to judge later."
    if judge.harness == "codex" and judge.provider != "openai":
        return "`judge.harness` is codex, so `judge.model` must be an openai/ model."
    if judge.files and not Path(judge.files).is_dir():
        return f"`judge.files` is {judge.files}, which is not a folder."
    return None if seconds(judge.time_limit) else "`judge.time_limit` must be above zero."


def _check_stages(settings: Settings, where: object) -> None:
    stages = settings.train.stages if settings.train else ()
    for stage in stages:
        if type(stage.get("from_step")) is not int or stage["from_step"] < 1:
            raise BadInput(f"{where}: each of `train.stages` needs a `from_step` of 1 or more.")
    for stage in stages:
        place = f"{where}, the stage from step {stage['from_step']}"
        convert(tables_at(settings, stage["from_step"]), Settings, place)
        for key in flatten(stage):
            if key != "from_step" and not key.startswith(_STAGED):
                raise BadInput(f"{place}: `{key}` cannot change within a run. Set it at the top.")


def _fault(settings: Settings) -> str | None:
    agent, train = settings.agent, settings.train
    trainable = agent.provider in ("local", "vllm")
    if not agent.model:
        return "`agent.model` is missing. Name the agent's model as PROVIDER/NAME."
    if not seconds(agent.time_limit):
        return "`agent.time_limit` must be above zero."
    if fault := judge_fault(settings.judge):
        return fault
    if (
        wanted := {"codex": "openai", "claude-code": "anthropic"}.get(agent.harness, agent.provider)
    ) != agent.provider:
        return f"`agent.harness` is {agent.harness}, so `agent.model` must be an {wanted}/ model."
    if settings.coding_agent and settings.coding_agent.provider != "openai":
        return "`coding_agent.model` must name an openai/ model, which the Codex CLI calls."
    if not all(table.provider in ("openai", "anthropic", "google") for table in settings.sandbox.models):
        return "each of `sandbox.models` must name an openai/, anthropic/ or google/ model."
    if (train or agent.from_run) and not trainable:
        return (
            f"training and `agent.from_run` need a local/ or vllm/ model, and `agent.model` is {agent.model}."
        )
    if agent.from_step and not agent.from_run:
        return "`agent.from_step` needs `agent.from_run`."
    if train and (settings.rollouts_per_task < 2 or not settings.judge.draws):
        return (
            "training compares scores, so `rollouts_per_task` must be 2 or more and `judge.draws` 1 or more."
        )
    if train and settings.split and settings.split.lower() == "test":
        return "`split` is test, and training never takes a test task. Train on another split."
    for inside, outside in settings.sandbox.mounts.items():
        if not inside.startswith("/") or not Path(outside).exists():
            return f"`sandbox.mounts` needs an absolute path for {inside!r}, and {outside} must exist."
    return next(
        filter(None, (model_fault(table, settings.max_cost_usd) for table in model_tables(settings))), None
    )


def model_fault(table: ModelSettings, cap: float | None) -> str | None:
    if table.provider == "vllm" and not table.urls:
        return f"{table.model} needs a `base_url`, such as http://localhost:8000/v1."
    if table.key_variable not in (None, "none") and not table.urls:
        return f"`key_variable` is for a `base_url`, and {table.model} has none."
    if table.provider != "vllm" and len(table.urls) > 1:
        return f"{table.model} takes one `base_url`; only vllm/ models take several."
    if cap and cost_usd(table.model or "", Usage()) is None:
        return f"the price of {table.model} is unknown, so `max_cost_usd` cannot be kept. Remove the cap."
    return None
