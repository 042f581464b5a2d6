"""The tasks on which one agent's best rollout most exceeds the best of all the others."""

import msgspec

from projections.analysis.agents import shared
from projections.analysis.comparison import Sheets
from projections.analysis.runs import Scoring, sql
from projections.analysis.statistics import TIE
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
        data = scoring.rollout.run.reader.blobs.get(digest) if digest else b""
        if not (kind := image_type(data)):
            return None
        images[name := f"plots/{digest}.{kind.removeprefix('image/')}"] = data
        return name

    def side(scoring: Scoring) -> Side:
        rollout, reader = scoring.rollout, scoring.rollout.run.reader
        ((writeup, rationale),) = reader.query(sql("case"), rollout.id, scoring.judge.name).rows
        text = reader.blobs.get(writeup).decode(errors="replace") if writeup else ""
        texts = (clip(text, _LONGEST_TEXT), clip(rationale or "", _LONGEST_TEXT))
        return Side(rollout.run.name, rollout.id, scoring.score, image(scoring, rollout.plot), *texts)

    found = []
    for winner, led in leads.items():
        for margin, best in sorted(led, key=lambda lead: -lead[0])[:FOR_EACH_AGENT]:
            task, sides = best[winner].rollout.source, {name: side(one) for name, one in best.items()}
            found.append(
                Case(task.task_id, task.caption, image(best[winner], task.gold), winner, margin, sides)
            )
    return sorted(found, key=lambda case: -case.margin)
