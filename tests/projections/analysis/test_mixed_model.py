import numpy as np
from pytest import approx
from scipy import special, stats

from projections.analysis.mixed_model import fit_mixed


def simulated(rng, tasks, intercept):
    return [(hits, 12) for hits in rng.binomial(12, special.expit(rng.normal(intercept, 1.2, tasks)))]


def test_it_finds_the_simulated_probability_and_task_effect():
    fit = fit_mixed(simulated(np.random.default_rng(0), 400, 0.8))
    assert (fit.probability, fit.task_spread) == (approx(special.expit(0.8), abs=0.04), approx(1.2, abs=0.15))


def test_it_keeps_its_level_where_a_plain_binomial_test_does_not():
    rng = np.random.default_rng(0)
    studies = [simulated(rng, 10, 0) for _ in range(150)]
    fits = [fit_mixed(counts) for counts in studies]
    assert np.mean([fit.p_value < 0.05 for fit in fits]) <= 0.08
    assert all((fit.p_value >= 0.05) == (fit.interval[0] <= 0.5 <= fit.interval[1]) for fit in fits)
    plain = [stats.binomtest(sum(hits for hits, _ in counts), 120).pvalue for counts in studies]
    assert np.mean(np.array(plain) < 0.05) > 0.2


def test_one_task_or_unanimous_answers_give_no_false_certainty():
    assert (fit_mixed([(9, 9)]).interval, fit_mixed([(9, 9)]).p_value) == ((0, 1), None)
    assert fit_mixed([(9, 9)] * 2).p_value > 0.05
    low, high = fit_mixed([(9, 9)] * 10).interval
    assert (low > 0.5, high) == (True, 1)
