"""Intervals and tests in which the unit is the paper, since one paper's tasks rise and fall together.

Values come as (paper, value) pairs. An interval is the estimate ± Student's t times the standard error of a
seeded bootstrap over whole papers. The bootstrap's own percentiles are too narrow for a few dozen papers.
"""

import functools
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import fmean
from typing import Any, TypeVar

import msgspec
import numpy as np
import scipy  # which loads a module at its first use. `stats` takes most of a second
from numpy.typing import NDArray

RESAMPLES = 2000
TIE = 1e-9  # scores that differ by less were equal before they were averaged
Interval = tuple[float, float]
SCORES: Interval = (0.0, 1.0)
DIFFERENCES: Interval = (-1.0, 1.0)
AMOUNTS: Interval = (0.0, math.inf)
Values = Iterable[tuple[Hashable, float]]
Array = NDArray[np.float64]
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Estimate(msgspec.Struct, frozen=True):
    mean: float | None = None  # None: no data
    interval: Interval | None = None  # 95%. One paper gives the whole scale, or None where that has no end
    count: int = 0
    papers: int = 0
    sem: float | None = None
    p_value: float | None = None  # two-sided, of a difference from 0


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def mean(values: Values, seed: int = 0, bounds: Interval | None = SCORES) -> Estimate:
    return _estimate(_totals((paper, 1, value) for paper, value in values), _ratio, seed, bounds)


def share(outcomes: Values, seed: int = 0) -> Estimate:
    """Korn and Graubard's interval, which stays honest near 0 and 1, where a bootstrap sees no spread."""
    found = mean(outcomes, seed)
    if found.mean is None or found.sem is None:
        return found
    spread = found.mean * (1 - found.mean)
    size = min(found.count, spread / max(found.sem, TIE) ** 2) if spread else found.papers
    size *= (scipy.stats.t.ppf(0.975, found.count - 1) / scipy.stats.t.ppf(0.975, found.papers - 1)) ** 2
    hits, misses = size * found.mean, size * (1 - found.mean)
    low = scipy.stats.beta.ppf(0.025, hits, misses + 1) if hits else 0
    high = scipy.stats.beta.ppf(0.975, hits + 1, misses) if misses else 1
    return msgspec.structs.replace(found, interval=(float(low), float(high)))


def paired(differences: Values, seed: int = 0, bounds: Interval | None = DIFFERENCES) -> Estimate:
    """A mean difference, with a permutation test that flips the signs of whole papers."""
    totals = _totals((paper, 1, value) for paper, value in differences)
    found = _estimate(totals, _ratio, seed, bounds)
    if found.papers < 2:
        return found
    test = scipy.stats.permutation_test(
        (totals[1].round(12),), np.sum, permutation_type="samples", batch=500, rng=seed
    )
    return msgspec.structs.replace(found, p_value=float(test.pvalue))


def gain(pairs: Iterable[tuple[Hashable, float, float]], seed: int = 0) -> Estimate:
    """By what share the mean of the first values exceeds that of the second."""
    totals = _totals((paper, 1, first, second) for paper, first, second in pairs)
    return _estimate(totals, lambda _, first, second: first / second - 1, seed, None)


def slope(points: Iterable[tuple[Hashable, float, float]], seed: int = 0) -> Estimate:
    """Of the least-squares line through (paper, x, y)."""

    def fit(n: Any, x: Any, y: Any, xx: Any, xy: Any) -> Any:
        spread = n * xx - x * x
        return (n * xy - x * y) / np.where(spread > TIE * n * xx, spread, np.nan)

    points = list(points)
    start = min((x for _, x, _ in points), default=0)
    totals = _totals((paper, 1, x - start, y, (x - start) ** 2, (x - start) * y) for paper, x, y in points)
    return _estimate(totals, fit, seed, None, fitted=2)


def contrast(first: Estimate, second: Estimate) -> Estimate:
    """The difference of two means over different papers, with Welch's interval and test."""
    if first.mean is None or second.mean is None:
        return Estimate()
    gap, count, papers = first.mean - second.mean, first.count + second.count, first.papers + second.papers
    if first.sem is None or second.sem is None or first.sem + second.sem < TIE:
        return Estimate(gap, DIFFERENCES, count, papers)
    test = scipy.stats.ttest_ind_from_stats(
        *(first.mean, first.sem * math.sqrt(first.papers), first.papers),
        *(second.mean, second.sem * math.sqrt(second.papers), second.papers),
        equal_var=False,
    )
    sem = math.hypot(first.sem, second.sem)
    freedom = sem**4 / (first.sem**4 / (first.papers - 1) + second.sem**4 / (second.papers - 1))
    return Estimate(gap, _around(gap, sem, freedom, DIFFERENCES), count, papers, sem, float(test.pvalue))


def kendall_tau(first: Sequence[float], second: Sequence[float]) -> float | None:
    """τ-b, or None where one side does not tell any two apart."""
    sides = [[round(value, 9) for value in side] for side in (first, second)]
    if min(len(set(side)) for side in sides) < 2:
        return None
    return float(scipy.stats.kendalltau(*sides).statistic)


def noise_shares(draws: Sequence[Sequence[float]], most: int) -> list[float] | None:
    """The share of a group's variance that is noise with 1, 2, … `most` draws averaged."""
    repeated = [scores for scores in draws if len(scores) > 1]
    if len(repeated) < 2:
        return None
    noise = fmean(map(_variance, repeated))
    carried = noise * fmean(1 / len(scores) for scores in repeated)
    signal = max(0.0, _variance([fmean(scores) for scores in repeated]) - carried)
    if noise + signal < TIE**2:
        return None
    return [noise / (k * signal + noise) for k in range(1, most + 1)]


def _variance(values: Sequence[float]) -> float:
    centre = fmean(values)
    return math.fsum((value - centre) ** 2 for value in values) / (len(values) - 1)


def _ratio(count: Any, total: Any) -> Any:
    return total / count


def _totals(rows: Iterable[tuple[Any, ...]]) -> Array:
    """(columns, papers): each paper's sums, in an order that does not depend on that of the rows."""
    papers = group_by(rows, lambda row: str(row[0]))
    sums = [
        [math.fsum(cells) for cells in list(zip(*papers[name], strict=True))[1:]] for name in sorted(papers)
    ]
    return np.array(sums, dtype=float).T


def _estimate(
    totals: Array, formula: Callable[..., Any], seed: int, bounds: Interval | None, fitted: int = 1
) -> Estimate:
    """`formula` takes the sum of each row of `totals`, the first of which counts the values."""
    if not totals.size:
        return Estimate()
    count, papers = int(totals[0].sum()), totals.shape[1]
    # A resample may have no slope or no ratio, and is then left out.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        value = float(formula(*totals.sum(axis=1)))
        if not math.isfinite(value):
            return Estimate(None, None, count, papers)
        if papers <= fitted:
            return Estimate(value, bounds if bounds and math.isfinite(bounds[1]) else None, count, papers)
        resampled = formula(*np.einsum("cp,rp->cr", totals, _resamples(papers, seed)))
    sem = float(resampled[np.isfinite(resampled)].std(ddof=1)) * math.sqrt(papers / (papers - fitted))
    return Estimate(value, _around(value, sem, papers - fitted, bounds), count, papers, sem)


@functools.lru_cache(32)
def _resamples(papers: int, seed: int) -> NDArray[np.uint8]:
    """(resamples, papers): how often each is drawn. Hundreds of a report's estimates share these."""
    drawn = np.random.default_rng(seed).integers(papers, size=(RESAMPLES, papers))
    counts = np.zeros_like(drawn, np.uint8)
    np.add.at(counts, (np.arange(RESAMPLES)[:, None], drawn), np.uint8(1))
    return counts


def _around(value: float, sem: float, freedom: float, bounds: Interval | None) -> Interval:
    reach = float(scipy.special.stdtrit(freedom, 0.975)) * sem
    low, high = bounds or (-math.inf, math.inf)
    return max(value - reach, low), min(value + reach, high)


def spell(estimate: Estimate, form: str = ".3f") -> str:
    """As in 0.512 [0.480, 0.544]."""
    if estimate.mean is None:
        return "–"
    if estimate.interval is None or estimate.papers < 2:
        return f"{estimate.mean:{form}}"
    return f"{estimate.mean:{form}} [{estimate.interval[0]:{form}}, {estimate.interval[1]:{form}}]"
