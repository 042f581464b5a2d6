import numpy as np
import pytest
from scipy import stats

from projections.analysis import statistics
from projections.analysis.statistics import Estimate

TRIALS = 300


def papers(rng, count, centre=0.5):
    """Papers of 1 to 13 tasks, most of whose variance is the paper's."""
    sizes, levels = np.minimum(rng.geometric(0.33, count), 13), rng.normal(centre, 0.1, count)
    return [(at, value) for at in range(count) for value in rng.normal(levels[at], 0.04, sizes[at])]


def coverage(estimate, truth):
    rng = np.random.default_rng(1)
    intervals = [estimate(rng).interval for _ in range(TRIALS)]
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("count", [3, 8, 30])
def test_the_interval_of_a_mean_holds_the_truth_about_95_times_in_100(count):
    assert 0.91 <= coverage(lambda rng: statistics.mean(papers(rng, count)), 0.5) <= 0.98


def test_resampling_tasks_instead_of_papers_would_fail_that_test():
    def by_task(rng):
        return statistics.mean(enumerate(value for _, value in papers(rng, 30)))

    assert coverage(by_task, 0.5) < 0.8


@pytest.mark.parametrize("truth", [0.5, 0.95])
def test_the_interval_of_a_share_holds_the_truth_also_near_one(truth):
    bar = stats.norm.ppf(truth, 0.5, np.hypot(0.1, 0.04))

    def estimate(rng):
        return statistics.share((paper, value < bar) for paper, value in papers(rng, 15))

    assert coverage(estimate, truth) >= 0.92


def test_the_intervals_of_a_slope_a_gain_and_a_contrast_hold_the_truth():
    def slope(rng):
        return statistics.slope((at, 2000 + at, value - 0.01 * at) for at, value in papers(rng, 20))

    def gain(rng):
        return statistics.gain(
            (at, 1.1 * value + rng.normal(0, 0.05), value) for at, value in papers(rng, 20)
        )

    def contrast(rng):
        return statistics.contrast(statistics.mean(papers(rng, 6, 0.6)), statistics.mean(papers(rng, 20)))

    for estimate, truth in ((slope, -0.01), (gain, 0.1), (contrast, 0.1)):
        assert 0.91 <= coverage(estimate, truth) <= 0.98, estimate.__name__


def test_the_paired_test_keeps_its_level_and_finds_a_real_difference():
    rng = np.random.default_rng(2)

    def rejected(shift, trials):
        return np.mean([statistics.paired(papers(rng, 10, shift)).p_value < 0.05 for _ in range(trials)])

    assert rejected(0, TRIALS) <= 0.075
    assert rejected(0.2, 50) > 0.9


def test_many_tasks_of_three_papers_are_three_pieces_of_evidence():
    assert statistics.paired((paper, 0.1) for paper in "abc" * 50).p_value == 2 / 2**3


def test_one_paper_gives_the_whole_scale_and_no_test():
    assert statistics.mean([("a", 0.25), ("a", 0.75)]) == Estimate(0.5, (0, 1), 2, 1)
    assert statistics.paired([("a", 0.25)]) == Estimate(0.25, (-1, 1), 1, 1)
    assert statistics.mean([]) == Estimate()


def test_what_has_no_value_is_none_and_never_nan():
    assert statistics.gain([("a", 0.5, 0), ("b", 0.5, 0)]).mean is None
    assert statistics.slope([("a", 2020, 0.1), ("b", 2020, 0.9), ("c", 2020, 0.3)]).mean is None
    assert statistics.kendall_tau([0.3, 0.1 + 0.2], [0, 1]) is None
    assert statistics.noise_shares([[0.5, 0.5], [0.5, 0.5]], 3) is None


def test_the_seed_decides_the_interval_and_the_order_of_the_values_does_not():
    values = papers(np.random.default_rng(0), 12)
    assert statistics.mean(values, 1) == statistics.mean(values[::-1], 1) != statistics.mean(values, 2)


def test_the_standard_error_is_that_of_scipys_bootstrap():
    values = np.random.default_rng(0).random(12)
    theirs = stats.bootstrap((values,), np.mean, n_resamples=statistics.RESAMPLES, rng=3).standard_error
    assert statistics.mean(zip("abcdefghijkl", values, strict=True), 3).sem == pytest.approx(
        theirs * (12 / 11) ** 0.5
    )


def test_tau_is_tau_b():
    assert statistics.kendall_tau([1, 2, 2, 3], [1, 3, 2, 4]) == pytest.approx(5 / 30**0.5)


def test_noise_shares_follow_the_formula():
    # v = 0.02; the means vary by 0.08, of which v / 2 is noise.
    assert statistics.noise_shares([[0.1, 0.3], [0.5, 0.7]], 2) == pytest.approx([0.02 / 0.09, 0.01 / 0.08])
    assert statistics.noise_shares([[0.1, 0.9], [0.2, 0.8]], 2) == [1, 1]
