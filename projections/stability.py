"""The paper's sign of a coming collapse: the sampler and the trainer drift apart by orders of magnitude."""

from collections.abc import Iterable
from statistics import median

from events.training import StepSkipped, StepTaken

HEALTHY_GROWTH = 3
ALARMING_GROWTH = 30
FIRST_STEPS = 5  # these set the usual level, while rollouts are still reaching their full staleness
WINDOW = 50
FLOOR = 1e-5  # a divergence below this is rounding


def collapse_warning(steps: Iterable[StepTaken | StepSkipped]) -> str | None:
    """A warning, if the newest step's divergence is far above that of the healthy steps before it."""
    healthy: list[float] = []
    last_healthy, warning = 0, None
    for step in steps:
        if not isinstance(step, StepTaken):
            continue
        divergence = float("inf") if step.js_divergence is None else step.js_divergence
        usual = max(FLOOR, median(healthy[:WINDOW])) if len(healthy) >= FIRST_STEPS else None
        warning = None
        if usual is None or divergence <= HEALTHY_GROWTH * usual:
            healthy.append(divergence)
            last_healthy = step.step
        elif divergence >= ALARMING_GROWTH * usual:
            warning = (
                f"Warning: training may be collapsing. The Jensen-Shannon divergence is {divergence:.2g} at "
                f"step {step.step}, against a usual {usual:.2g}. The last healthy step was {last_healthy}; "
                "`agent.from_run` and `agent.from_step` start a new run from a saved step."
            )
    return warning
