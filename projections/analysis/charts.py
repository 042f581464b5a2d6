"""The shapes that the report's figures are made of."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from projections.analysis.comparison import THRESHOLDS, Curve
from projections.analysis.statistics import Estimate
from projections.analysis.style import label

Looks = Mapping[str, Mapping[str, Any]]
_SCORE_TICKS = (0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


def dots(axes: Axes, rows: Mapping[str, Mapping[str, Estimate]], looks: Looks) -> None:
    """A row for each name, in which each series has its mean and interval."""
    for at, series in enumerate(rows.values()):
        for place, (name, found) in enumerate(series.items()):
            y = at + (place - (len(series) - 1) / 2) * 0.6 / len(series)
            if found.mean is not None:
                axes.plot([found.mean], [y], marker="o", clip_on=False, **looks[name])
            if found.interval and found.papers > 1:
                axes.plot(found.interval, [y, y], **looks[name])
    axes.set_yticks(range(len(rows)), [textwrap.fill(label(name, 64), 36) for name in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")


def rows_height(rows: int, series: int = 1) -> float:
    """Inches for `dots`, with its titles and key."""
    return min(1.1 + rows * max(0.3, 0.11 * series), 14)


def line(axes: Axes, points: Mapping[Any, Estimate], look: Mapping[str, Any]) -> None:
    """Means against the keys, in a band of their intervals."""
    known = {x: found for x, found in points.items() if found.mean is not None}
    marker: dict[str, Any] = {"marker": "o"} if len(known) <= 30 else {}
    axes.plot(list(known), np.array([found.mean for found in known.values()]), **(marker | dict(look)))
    if spans := {x: found.interval for x, found in known.items() if found.interval and found.papers > 1}:
        low, high = np.array(list(spans.values())).T
        axes.fill_between(list(spans), low, high, color=look["color"], alpha=0.14, linewidth=0)


def survival(panels: Sequence[Axes], curves: Sequence[Mapping[str, Curve]], looks: Looks) -> None:
    """On the paper's axis, −log10(1 − σ), as far as any curve goes."""
    x = -np.log10(1 - np.array(THRESHOLDS))
    last = max(int(np.count_nonzero(curve.share)) for panel in curves for curve in panel.values())
    reach = max(x[min(last + 1, len(x) - 1)], 0.55)
    ticks = [tick for tick in _SCORE_TICKS if reach < 1.3 or tick not in (0.3, 0.7)]
    for axes, panel in zip(panels, curves, strict=True):
        for name, curve in panel.items():
            share, sem = np.array(curve.share), np.array(curve.sem)
            axes.plot(x, share, **looks[name])
            axes.fill_between(
                x, share - sem, share + sem, color=looks[name]["color"], alpha=0.14, linewidth=0
            )
        axes.set_xticks(
            [-math.log10(1 - tick) for tick in ticks], [f"{t:g}".lstrip("0") or "0" for t in ticks]
        )
        axes.set(xlim=(0, reach), ylim=(-0.02, 1.02), xlabel="Score σ")
    for axes in panels[::3]:
        axes.set_ylabel("Share of tasks ≥ σ")


def whole_numbers(axes: Axes, name: str) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.set_xlabel(name)
