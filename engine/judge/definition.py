"""What a second judge is: the run's own, with the changes that `--set` gives."""

import hashlib
import sys
from collections.abc import Container, Sequence
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from engine import prompts
from engine.config import flatten, judge_fault, parse_changes, rubric_writer, with_paths
from engine.judge.materials import store_files
from engine.tables import convert
from engine.withholding import called_directly, withhold_keys
from events.catalog import encode
from events.errors import BadInput
from events.judging import JudgeAdded
from events.log.seam import Log
from events.settings import Settings
from projections.ledger import Ledger
from projections.stages import merge, settings_at
from projections.terminal import printable

_CHANGEABLE = ("judge.", "rubric.", "sandbox.", "concurrency", "max_cost_usd")
_IDENTITY = ("model", "harness", "prompt", "command", "effort")


async def define_judge(
    log: Log, ledger: Ledger, name: str, changes: Sequence[str], named_by_settings: bool
) -> tuple[Settings, JudgeAdded]:
    """The settings to judge with, and the event that names the judge. A name keeps its identity."""
    old = None if named_by_settings else ledger.judges.get(name)
    settings, own_rubrics = _settings(ledger, old, changes)
    files = old.files if old else ledger.start.files
    if "judge.files" in flatten(parse_changes(changes)):
        files = await anyio.to_thread.run_sync(store_files, settings.judge.files, log.blobs)
    rubric = rubric_writer(settings) if own_rubrics else None
    added = JudgeAdded(
        judge=name, settings=settings.judge, rubric=rubric, prompts=prompts.texts(), files=files
    )
    if named_by_settings:
        added = replace(added, judge=f"{name}-{hashlib.sha256(encode(_identity(added))).hexdigest()[:6]}")
    scored = await log.query("SELECT 1 FROM all_draws WHERE judge = ? AND score IS NOT NULL LIMIT 1", name)
    has_rubrics = any(judge == name for judge, _ in ledger.rubrics)
    for key, value in _identity(old).items() if old else ():
        if (scored.rows or (has_rubrics and key == "rubric.model")) and value != _identity(added)[key]:
            raise BadInput(f"Judge {name} has worked with another `{key}`. Choose a new --name.")
    return settings, added


def _identity(added: JudgeAdded) -> dict[str, object]:
    """What makes two judges' scores unlike."""
    own = {f"judge.{key}": getattr(added.settings, key) for key in _IDENTITY}
    return own | {
        "judge.files": sorted(added.files.items()),
        "rubric.model": added.rubric and added.rubric.model,
    }


def _settings(ledger: Ledger, old: JudgeAdded | None, changes: Sequence[str]) -> tuple[Settings, bool]:
    """The settings to judge with, and whether this judge has a rubric writer of its own."""
    base = settings_at(ledger.start.settings, max(ledger.version, 1))
    base = replace(
        base,
        train=None,
        cluster=None,
        coding_agent=None,
        max_cost_usd=None,
        judge=replace(base.judge, draws=base.judge.draws or 3),
    )
    if old:
        base = replace(base, judge=old.settings, rubric=old.rubric or base.rubric)
    table = with_paths(parse_changes(changes), Path.cwd())
    tables = msgspec.to_builtins(base)
    for name in ("judge", "rubric"):  # a model of another provider is not at the old one's server
        model, before = (flatten(source).get(f"{name}.model") for source in (table, tables))
        if model and before and str(model).partition("/")[0] != before.partition("/")[0]:
            tables[name] |= dict.fromkeys(
                ("base_url", "key_variable", "api", "revision", "dialect", "effort")
            )
        if tables[name] and f"{name}.base_url" in flatten(table):  # a key stays with its server
            tables[name]["key_variable"] = None
    settings = convert(merge(tables, table), Settings, "--set")
    for key in flatten(table):
        if not key.startswith(_CHANGEABLE):
            raise BadInput(
                f"--set: `{key}` has no bearing on judging. Change judge, rubric or sandbox settings."
            )
    # The check's files are blobs by now, so their folder need not exist any more.
    checked = settings.judge if "judge.files" in flatten(table) else replace(settings.judge, files=None)
    if fault := judge_fault(checked) if checked.draws else "`judge.draws` must be 1 or more.":
        raise BadInput(f"--set: {fault}")
    settings = withhold_keys(settings, called_directly(ledger.start.settings))
    return _with_mounts_at_hand(settings, flatten(table)), "rubric" in table or bool(old and old.rubric)


def _with_mounts_at_hand(settings: Settings, changed: Container[str]) -> Settings:
    """A run that was copied to another machine has left its data behind."""
    mounts = dict(settings.sandbox.mounts)
    for inside in [inside for inside, outside in mounts.items() if not Path(outside).exists()]:
        if f"sandbox.mounts.{inside}" in changed:
            raise BadInput(f"--set: {mounts[inside]} does not exist, so it cannot be mounted at {inside}.")
        print(printable(f"{mounts.pop(inside)} is not here, so the judge has no {inside}."), file=sys.stderr)
    return replace(settings, sandbox=replace(settings.sandbox, mounts=mounts))
