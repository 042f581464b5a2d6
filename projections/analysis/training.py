"""A training run's curves."""

import msgspec

from events.training import StepTaken
from projections.analysis import statistics
from projections.analysis.agents import mean_of, sheet_of, task_mean
from projections.analysis.runs import Run, Task, first_scorings
from projections.analysis.statistics import Estimate, group_by


class Step(msgspec.Struct):
    step: int
    mean_reward: Estimate
    carry_forward: Estimate  # over every task seen so far, of its latest group
    entropy: float | None  # None for a skipped step
    js_divergence: float | None


class Evaluation(msgspec.Struct):
    step: int
    kind: str
    mean: Estimate


class Training(msgspec.Struct):
    steps: list[Step]
    evaluations: list[Evaluation]  # that are complete


def training(run: Run, seed: int) -> Training:
    batches = group_by((one for one in run.rollouts if one.training), lambda one: one.step)
    latest: dict[Task, tuple[str, float]] = {}
    steps = []
    for number, step in sorted(run.ledger.steps.items()):
        scorings = first_scorings(batches.get(number, ()))
        latest |= {task: (task.paper, task_mean(group)) for task, group in sheet_of(scorings).items()}
        mean = statistics.mean(((one.rollout.task.paper, one.score) for one in scorings), seed)
        metrics = (step.entropy, step.js_divergence) if isinstance(step, StepTaken) else (None, None)
        steps.append(Step(number, mean, statistics.mean(latest.values(), seed), *metrics))
    tests = group_by(
        (one for one in run.rollouts if not one.training), lambda one: (one.step or 0, one.task.kind)
    )
    evaluations = [
        Evaluation(number, kind, mean_of(sheet_of(first_scorings(rollouts)), seed))
        for (number, kind), rollouts in sorted(tests.items())
        if number not in run.incomplete
    ]
    return Training(steps, evaluations)
