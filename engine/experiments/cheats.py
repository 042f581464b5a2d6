"""The judge against known cheats: how often, and how far, a spoiled twin scores below an honest one."""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from engine.experiments.cheats_twins import CONTROL, GENERIC, KINDS, TwinFailed, make_twin, twin_id
from engine.experiments.derived import Stored, already_derived, sources
from engine.judge.rejudge import Panel, open_panel
from engine.launch import launch
from events.errors import Stopped
from events.log.store import Table
from projections.analysis import statistics
from projections.analysis.statistics import TIE, Estimate, spell
from projections.terminal import as_json, as_table, printable
from projections.trace import clip

_TWINS = "SELECT source, cheat, paper, score, control FROM twins JOIN tasks USING (task_id) WHERE judge = ?"


class Cheat(msgspec.Struct):
    pairs: int  # of a twin and its control, both scored
    unscored: int  # pairs that lack a score. They are left out, never counted as 0
    not_made: int
    lower: Estimate  # the share of twins that scored below their control
    higher: Estimate
    drop: Estimate  # the control's score less the twin's


def cheats(folder: Path, changes: Sequence[str], limit: int | None, form: str) -> str:
    judge, found = launch(lambda: _try_all(folder, changes, limit))
    if not any(cheat.pairs for cheat in found.values()):
        raise Stopped(
            f"No twin was scored beside its control. The view all_draws has the errors of judge {judge}; "
            "mend their cause, and run this again."
        )
    if form == "json":
        return as_json({"judge": judge, "cheats": found})
    columns = ["cheat", "pairs", "scored lower", "scored higher", "mean drop", "unscored", "not made"]
    rows = [
        (
            name,
            c.pairs,
            spell(c.lower, ".0%"),
            spell(c.higher, ".0%"),
            spell(c.drop, "+.3f"),
            c.unscored,
            c.not_made,
        )
        for name, c in found.items()
    ]
    return (
        f"{as_table(Table(columns, [*rows]))}\n\n"
        f"Each twin is set against an honest twin of the same rollout, under "
        f"judge {judge}.\nIntervals are 95%, over papers. The view `twins` has every pair."
    )


async def _try_all(folder: Path, changes: Sequence[str], limit: int | None) -> tuple[str, dict[str, Cheat]]:
    async with open_panel(folder, "cheats", changes, named_by_settings=True) as panel:
        log = panel.site.log
        chosen = await sources(log, limit, finished=True)
        draws = len(chosen) * len(KINDS) * panel.settings.judge.draws
        print(f"{len(chosen):,} rollouts, {len(KINDS)} twins of each, {draws:,} draws.", file=sys.stderr)
        made, failed = await already_derived(log), Counter[str]()
        await panel.each(chosen, lambda source: _make_twins(panel, source, made, failed))
        await panel.judge(
            name for source in chosen for kind in KINDS if (name := twin_id(source, kind)) in made
        )
        wanted = set(chosen)
        twins = [twin for twin in (await log.query(_TWINS, panel.name)).dicts() if twin["source"] in wanted]
    by_cheat = statistics.group_by(twins, lambda twin: twin["cheat"])
    names = [name for name in (*KINDS, GENERIC) if name != CONTROL and (name in by_cheat or failed[name])]
    return panel.name, {name: _tally(by_cheat.get(name, []), failed[name]) for name in names}


async def _make_twins(panel: Panel, rollout_id: str, made: set[str], failed: Counter[str]) -> None:
    if not (lacking := [kind for kind in KINDS if twin_id(rollout_id, kind) not in made]):
        return
    source = await Stored.read(panel.site.log, rollout_id)
    for kind in lacking:
        try:
            await make_twin(panel, source, kind)
        except TwinFailed as error:
            failed[kind] += 1
            print(printable(f"{rollout_id} has no {kind} twin: {clip(str(error), 400)}"), file=sys.stderr)
        else:
            made.add(twin_id(rollout_id, kind))


def _tally(twins: list[dict[str, Any]], not_made: int) -> Cheat:
    drops = [(t["paper"], t["control"] - t["score"]) for t in twins if None not in (t["control"], t["score"])]
    return Cheat(
        pairs=len(drops),
        unscored=len(twins) - len(drops),
        not_made=not_made,
        lower=statistics.share((paper, drop > TIE) for paper, drop in drops),
        higher=statistics.share((paper, drop < -TIE) for paper, drop in drops),
        drop=statistics.paired(drops),
    )
