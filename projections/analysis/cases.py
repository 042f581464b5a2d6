"""The tasks on which one agent's best rollout most exceeds the best of all the others."""

import msgspec

from projections.analysis.agents import shared
from projections.analysis.comparison import Sheets
from projections.analysis.runs import Scoring, sql
from projections.analysis.statistics import TIE, group_by
from projections.snapshot import checked_blob
from projections.trace import clip
from projections.web.routes import image_type

FOR_EACH_AGENT = 3
_LONGEST_TEXT = 4000


class Side(msgspec.Struct):
    run: str
    rollout_id: str
    score: float
    plot: str | None  # a file of the report
    writeup: str
    rationale: str  # of the first valid draw


class Case(msgspec.Struct):
    task_id: str
    caption: str
    gold: str | None
    winner: str
    margin: float
    sides: dict[str, Side]


def cases(sheets: Sheets, images: dict[str, bytes]) -> list[Case]:
    """Adds the plots that the cases show to `images`, by file name."""
    leads: dict[str, list[tuple[float, dict[str, Scoring]]]] = {name: [] for name in sheets}
    for task in shared(*sheets.values()) if len(sheets) > 1 else ():
        best = {name: max(sheet[task], key=lambda one: one.score) for name, sheet in sheets.items()}
        first, second, *_ = sorted(best, key=lambda name: -best[name].score)
        if (margin := best[first].score - best[second].score) > TIE:
            leads[first].append((margin, best))

    def image(scoring: Scoring, digest: str | None) -> str | None:
        data = checked_blob(scoring.rollout.run.reader.blobs, digest) if digest else b""
        if not (kind := image_type(data)):
            return None
        images[name := f"plots/{digest}.{kind.removeprefix('image/')}"] = data
        return name

    chosen = [
        (margin, winner, best)
        for winner, led in leads.items()
        for margin, best in sorted(led, key=lambda lead: -lead[0])[:FOR_EACH_AGENT]
    ]
    sides = {}
    for run, shown in group_by(
        (one for *_, best in chosen for one in best.values()), lambda one: one.rollout.run
    ).items():
        by_id = {one.rollout.id: one for one in shown}
        for name, writeup, rationale in run.reader.query(sql("cases"), list(by_id), shown[0].judge.name).rows:
            one, text = (
                by_id[name],
                checked_blob(run.reader.blobs, writeup).decode(errors="replace") if writeup else "",
            )
            texts = (clip(text, _LONGEST_TEXT), clip(rationale or "", _LONGEST_TEXT))
            sides[one] = Side(run.name, name, one.score, image(one, one.rollout.plot), *texts)
    found = []
    for margin, winner, best in sorted(chosen, key=lambda case: -case[0]):
        given, each = best[winner].rollout.source, {name: sides[one] for name, one in best.items()}
        found.append(
            Case(given.task_id, given.caption, image(best[winner], given.gold), winner, margin, each)
        )
    return found
