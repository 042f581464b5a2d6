"""The geometry of the viewer's small charts. `parts.html` draws them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

LEFT, RIGHT, TOP, BOTTOM = 46, 312, 8, 122


class Curve(NamedTuple):
    title: str
    points: list[tuple[float, float, int, str]]  # where it is drawn, its step and its value
    levels: list[tuple[float, str]]


def curve(title: str, values: Sequence[tuple[int, float | None]]) -> Curve | None:
    if not (known := [(step, value) for step, value in values if value is not None]):
        return None
    low, high = min(value for _, value in known), max(value for _, value in known)
    if high - low <= 1e-9 * abs(high) + 1e-300:
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    power = 10.0 ** math.floor(math.log10((high - low) / 4))
    gap = next(power * times for times in (1, 2, 5, 10, 20) if power * times >= (high - low) / 4)
    levels = [at * gap for at in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
    first, steps = known[0][0], known[-1][0] - known[0][0]

    def x(step: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * ((step - first) / steps if steps else 0.5), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    points = [(x(step), y(value), step, f"{value:.4g}") for step, value in known]
    return Curve(title, points, [(y(level), f"{level:.4g}") for level in levels])


def histogram(scores: Sequence[float], bins: int = 20) -> list[tuple[float, float, int]]:
    """Of scores in [0, 1]: each bin's edges and count."""
    counts = [0] * bins
    for score in scores:
        counts[min(int(score * bins), bins - 1)] += 1
    return [(at / bins, (at + 1) / bins, count) for at, count in enumerate(counts)]
