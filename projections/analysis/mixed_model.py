"""A binomial model with a random effect for each task: logit(p) = intercept + effect, effect ~ N(0, spread²).

statsmodels fits this only by approximations with priors. With one effect the likelihood
is a one-dimensional integral, so it is maximised directly.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
import scipy

from projections.analysis.statistics import SCORES, Interval

_NODES = np.linspace(-5, 5, 101)
_LOG_WEIGHTS = -(_NODES**2) / 2 - np.logaddexp.reduce(-(_NODES**2) / 2)
_REACH, _WIDEST = 12.0, 5.0  # of the intercept and the spread, in logits


class MixedFit(msgspec.Struct):
    probability: float  # on a typical task
    interval: Interval  # 95%, from the profile likelihood
    task_spread: float | None  # in logits
    p_value: float | None  # two-sided, against one half


def fit_mixed(counts: Sequence[tuple[int, int]]) -> MixedFit:
    """From each task's successes and trials. Likelihood ratios are read against F(1, tasks − 1)."""
    hits, trials = np.array(counts, dtype=float).T[:, :, None]
    if len(counts) < 2:
        return MixedFit(float(hits.sum() / trials.sum()), SCORES, None, None)

    def deviance(intercept: float, spread: float) -> float:
        logits = intercept + spread * _NODES
        likelihood = hits * logits - trials * np.logaddexp(0, logits) + _LOG_WEIGHTS
        return float(-2 * np.logaddexp.reduce(likelihood, axis=1).sum())

    def best_spread(intercept: float) -> tuple[float, float]:
        found = scipy.optimize.minimize_scalar(
            lambda spread: deviance(intercept, spread), bounds=(0, _WIDEST), options={"xatol": 1e-3}
        )
        return float(found.fun), float(found.x)

    best = scipy.optimize.minimize_scalar(lambda at: best_spread(at)[0], bounds=(-_REACH, _REACH)).x
    least, spread = best_spread(best)
    bar = least + scipy.stats.f.ppf(0.95, 1, len(counts) - 1)

    def end(limit: float) -> float:
        if best_spread(limit)[0] <= bar:
            return float(limit > 0)
        logit = scipy.optimize.brentq(lambda at: best_spread(at)[0] - bar, best, limit, xtol=1e-3)
        return float(scipy.special.expit(logit))

    p_value = float(scipy.stats.f.sf(max(best_spread(0)[0] - least, 0), 1, len(counts) - 1))
    return MixedFit(float(scipy.special.expit(best)), (end(-_REACH), end(_REACH)), spread, p_value)
