"""The insight curve: each version of a rollout's plot, judged, against the time that it took."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

import anyio.to_thread

from engine.ask import Unanswered
from engine.experiments.derived import already_derived, sources
from engine.experiments.insights_charts import Version, draw
from engine.experiments.insights_versions import make_versions
from engine.experiments.prompts import render
from engine.images import NotAnImage, fit
from engine.judge.rejudge import Panel, open_panel
from engine.launch import launch
from events.errors import BadInput, Stopped
from events.event import RolloutEvent
from events.log.store import Table
from projections import rollout
from projections.analysis.statistics import TIE
from projections.terminal import as_json, as_table
from projections.trace import clip, trace

_VERSIONS = "SELECT rollout_id, commit_id, subject, seconds, turn, score FROM plot_versions WHERE judge = ?"


def insights(folder: Path, out: Path, changes: Sequence[str], limit: int | None, named: Sequence[str]) -> str:
    if out.exists() and not out.is_dir():
        raise BadInput(f"--out is {out}, which is a file. Name a folder.")
    judge, curves = launch(lambda: _curves(folder, changes, limit, named))
    if not any(version.score is not None for versions in curves.values() for version in versions):
        raise Stopped(
            f"No version of a plot was scored. The view all_draws has the errors of judge {judge}; "
            "mend their cause, and run this again."
        )
    out.mkdir(parents=True, exist_ok=True)
    (out / "insights.json").write_text(as_json({"judge": judge, "rollouts": curves}), "utf-8")
    draw(curves, out)
    rows = [
        (name, round(version.seconds / 60, 1), version.score, version.best, version.insight or "")
        for name, versions in curves.items()
        for version in versions
    ]
    table = as_table(Table(["rollout", "minutes", "score", "best", "insight (model-labelled)"], [*rows]))
    return f"{table}\n\nThe charts and insights.json are in {out}."


async def _curves(
    folder: Path, changes: Sequence[str], limit: int | None, named: Sequence[str]
) -> tuple[str, dict[str, list[Version]]]:
    async with open_panel(folder, "insights", changes, named_by_settings=True) as panel:
        log = panel.site.log
        chosen = await sources(log, None if named else limit)
        for name in named:
            if name not in chosen:
                raise BadInput(f"--rollout {name} is no rollout that left a plot. One that is: {chosen[0]}.")
        chosen = list(dict.fromkeys(named))[:limit] if named else chosen
        made = await already_derived(log)
        names: dict[str, list[str]] = {}

        async def find(source: str) -> None:
            names[source] = await make_versions(panel, source, made)

        await panel.each(chosen, find)
        await panel.judge(name for source in chosen for name in names[source])
        logged = {row[0]: Version(*row) for row in (await log.query(_VERSIONS, panel.name)).rows}
        curves = {source: [logged[name] for name in names[source]] for source in sorted(chosen)}
        await panel.each(curves.values(), functools.partial(_mark_bests, panel))
    return panel.name, curves


async def _mark_bests(panel: Panel, versions: list[Version]) -> None:
    best: Version | None = None
    for version in versions:
        if version.score is not None and (best is None or version.score > (best.score or 0) + TIE):
            version.new_best = True
            version.insight = await _label(panel, best, version)
            best = version
        version.best = best.score if best else None


async def _label(panel: Panel, before: Version | None, version: Version) -> str | None:
    if (asker := panel.asker("insights")) is None:
        return None
    log, ids = panel.site.log, [one.rollout_id for one in (before, version) if one]
    states = rollout.fold(await log.events(RolloutEvent, rollouts=ids))
    plots = []
    for name in ids:
        if (saved := states[name].workspace) and saved.plot:
            with contextlib.suppress(NotAnImage):
                plots.append(await anyio.to_thread.run_sync(fit, await log.get(saved.plot)))
    state, room = states[version.rollout_id], panel.settings.judge.context_tokens // 2
    whole = await anyio.to_thread.run_sync(trace, state, 4 * room)
    since = whole.partition(f"\n## Turn {min(before.turn + 1, version.turn) if before else 0}\n")[2]
    prompt = render(
        "insight.md",
        caption=panel.ledger.versions[state.started.task_id, state.started.task_version].caption,
        first=before is None,
        subject=version.subject,
        work=clip(since, room),
    )
    try:
        return " ".join((await asker.ask(prompt, str, plots)).split())[:200]
    except Unanswered:
        return None
