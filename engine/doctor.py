"""`replica doctor`: what this machine has, and a remedy for each thing that it lacks."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import anyio

from engine.config import model_tables
from engine.launch import launch
from engine.models.keys import KEY_VARIABLES, check_key, key_variable, read_key
from engine.models.pool import open_models
from engine.models.seam import Rejected, Request, Unavailable
from engine.sandbox.checks import Check, checks
from engine.sandbox.coding_agents import coding_agents_needed
from events.conversation import Message
from events.errors import BadInput, Stopped
from events.log.blobs import Blobs
from events.settings import ModelSettings, SandboxSettings, Settings
from projections.stages import all_stages

_MARKS = {True: "ok", False: "FAILED", None: "absent"}
_PATIENCE = 120  # seconds


def doctor(settings: Settings | None) -> tuple[bool, str]:
    """With settings, what they need must be there, and each hosted model gets one tiny request."""
    found = launch(lambda: _examine(settings))
    width = max(len(name) for name, _, _ in found)
    lines = [f"{_MARKS[ok]:<6}  {name:<{width}}  {detail}" for name, ok, detail in found]
    return all(ok is not False for _, ok, _ in found), "\n".join(lines)


async def _examine(settings: Settings | None) -> list[Check]:
    stages = all_stages(settings) if settings else []
    sandbox = settings.sandbox if settings else SandboxSettings()
    found = await checks(sandbox, {name for stage in stages for name in coding_agents_needed(stage)})
    with tempfile.TemporaryDirectory() as scratch:
        tables = [table for stage in stages for table in model_tables(stage)]
        usual = [ModelSettings(model=f"{provider}/any") for provider in KEY_VARIABLES]
        named = [table for table in tables if table.key_variable]
        for variable, table in {key_variable(table): table for table in (*usual, *named)}.items():
            if variable:
                found.append(_key(variable, table, [t for t in tables if key_variable(t) == variable]))
        failed = {name for name, ok, _ in found if ok is False}
        for table in {(t.model, t.urls, t.key_variable, t.api, t.effort): t for t in tables}.values():
            if table.provider in KEY_VARIABLES and key_variable(table) not in failed:
                found.append(await _model(_as_called(table, stages), Path(scratch)))
    return found


def _as_called(table: ModelSettings, stages: Sequence[Settings]) -> ModelSettings:
    """The Codex CLI speaks Responses, whatever `api` says."""
    by_codex = getattr(table, "harness", None) == "codex" or any(table == s.coding_agent for s in stages)
    api = "responses" if by_codex else table.api
    return ModelSettings(
        model=table.model,
        base_url=table.base_url,
        key_variable=table.key_variable,
        api=api,
        effort=table.effort,
    )


def _key(variable: str, table: ModelSettings, users: Sequence[ModelSettings]) -> Check:
    try:
        for user in users:
            check_key(user)
        if read_key(table):
            return variable, True, "is set"
    except BadInput as problem:
        return variable, False, str(problem)
    return variable, None, f"Set it in the environment to use {table.provider}/ models."


async def _model(table: ModelSettings, work: Path) -> Check:
    name = table.model or ""
    request = Request(settings=table, messages=[Message("user", "Say OK.")], max_tokens=256)
    try:
        async with open_models([table], Blobs(work / "blobs"), work) as models:
            with anyio.fail_after(_PATIENCE):
                await models[table].model.reply(request)
    except Stopped as problem:
        return name, False, str(problem)
    except (Unavailable, Rejected, TimeoutError) as problem:
        return (
            name,
            False,
            f"It gave no answer ({str(problem) or 'timed out'}). Check `base_url`, or try later.",
        )
    return name, True, "answers"
