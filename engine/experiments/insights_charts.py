"""The latest and the best score against time, for each rollout and over all."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

import msgspec
from matplotlib.axes import Axes

from projections.analysis import style

_LOOKS = {"latest plot": style.look(1), "best so far": style.look(0)}
_MOST_LABELS = 8


class Version(msgspec.Struct):
    rollout_id: str  # of the derived rollout
    commit: str | None
    subject: str
    seconds: float
    turn: int
    score: float | None  # None: no valid draw
    best: float | None = None
    new_best: bool = False
    insight: str | None = None  # a model's label of a new best


def draw(curves: Mapping[str, Sequence[Version]], out: Path) -> None:
    scored = {name: [one for one in versions if one.score is not None] for name, versions in curves.items()}
    scored = {name: versions for name, versions in scored.items() if versions}
    times = sorted({0.0, *(one.seconds for versions in scored.values() for one in versions)})
    times = [*times[: -1 : len(times) // 500 + 1], times[-1]]
    with style.figure(out / "insights") as (axes,):
        standing = [[_at(versions, time) for versions in scored.values()] for time in times]
        latest, best = ([fmean(pair[side] for pair in pairs) for pairs in standing] for side in (0, 1))
        title = f"Mean over rollouts (n = {len(scored):,}), each at 0 until its first plot"
        _lines(axes, title, times, latest, best)
    for name, versions in scored.items():
        with style.figure(out / "rollouts" / quote(name, safe=""), height=3.0) as (axes,):
            _one_rollout(axes, name, versions)


def _at(versions: Sequence[Version], time: float) -> tuple[float, float]:
    past = [one for one in versions if one.seconds <= time]
    return (past[-1].score or 0, past[-1].best or 0) if past else (0, 0)


def _lines(
    axes: Axes, title: str, times: Sequence[float], latest: Sequence[float], best: Sequence[float]
) -> None:
    minutes = [time / 60 for time in (*times, times[-1] * 1.05 + 0.01)]
    axes.step(minutes, [*best, best[-1]], where="post", linewidth=2.6, **_LOOKS["best so far"])
    axes.step(minutes, [*latest, latest[-1]], where="post", linewidth=1.2, **_LOOKS["latest plot"])
    axes.set(title=title, xlabel="minutes on the agent's clock", ylabel="score")
    axes.set(xlim=(0, minutes[-1]), ylim=(-0.02, 1.1))
    style.legend(axes, _LOOKS)


def _one_rollout(axes: Axes, name: str, versions: Sequence[Version]) -> None:
    times, scores = [one.seconds for one in versions], [one.score or 0 for one in versions]
    _lines(axes, style.label(name, 60), times, scores, [one.best or 0 for one in versions])
    axes.plot(
        [time / 60 for time in times], scores, "o", markersize=3.5, color=_LOOKS["latest plot"]["color"]
    )
    key = []
    for number, one in list(enumerate((one for one in versions if one.insight), 1))[-_MOST_LABELS:]:
        spot = (one.seconds / 60, one.score or 0)
        axes.annotate(str(number), spot, xytext=(-2, 5), textcoords="offset points", ha="right")
        key.append(
            textwrap.fill(f"{number}. {style.label(one.insight or '', 62)}", 36, subsequent_indent="    ")
        )
    if key:
        axes.text(
            1.03, 1, "\n".join(["Model-labelled:", *key]), transform=axes.transAxes, va="top", size="small"
        )
