import pytest

from events.training import StepSkipped, StepTaken
from projections.stability import collapse_warning

HEALTHY = [1e-6, 1e-4, 2e-4, 1e-4, 3e-4, 1e-4, 2e-4]


def steps(divergences):
    blank = dict.fromkeys(
        ("mean_reward", "loss", "kl", "entropy", "masked_share", "clipped_share", "grad_norm")
    )
    blank |= {"batch_digest": "", "adapter_hash": "", "optimizer_hash": "", "staleness": 0, "tokens": 1}
    return [StepTaken(step=step, js_divergence=value, **blank) for step, value in enumerate(divergences, 1)]


@pytest.mark.parametrize(
    "divergences", [HEALTHY, [*HEALTHY, 1e-3], [*HEALTHY, 1e-1, 2e-4], [1e-13] * 9 + [1e-8]]
)
def test_noise_a_warm_up_and_a_recovery_raise_no_warning(divergences):
    assert collapse_warning(steps(divergences)) is None


@pytest.mark.parametrize("last", [2e-2, None])
def test_a_hundredfold_divergence_names_the_last_healthy_step(last):
    skipped = StepSkipped(step=11, batch_digest="", mean_reward=None, reason="")
    warning = collapse_warning([*steps([*HEALTHY, 8e-4, 3e-3, last]), skipped])
    assert "at step 10," in warning
    assert "The last healthy step was 7;" in warning


def test_slow_growth_is_not_taken_for_the_usual_level():
    assert "healthy step was 1" in collapse_warning(steps([1e-4] * 60 + [1e-4 * 1.02**n for n in range(240)]))
