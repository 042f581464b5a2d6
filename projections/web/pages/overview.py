"""The run at a glance."""

from collections import Counter, defaultdict
from statistics import fmean
from typing import Any

import msgspec

from events.rollout import AttemptLost
from events.run import RunFinished
from events.training import StepSkipped
from projections.web import charts
from projections.web.index import Index
from projections.web.routes import Response, json_response
from projections.web.watched import Visit

METRICS = {
    "mean_reward": "Mean reward",
    "loss": "Loss",
    "entropy": "Entropy",
    "kl": "KL from the base",
    "js_divergence": "JS from the sampler",
    "grad_norm": "Gradient norm",
    "masked_share": "Masked share",
}


def task_rewards(index: Index) -> dict[str, list[float]]:
    rewards = defaultdict(list)
    for row in index.rows.values():
        if row.reward is not None:
            rewards[row.task_id].append(row.reward)
    return rewards


def summary(index: Index) -> dict[str, Any]:
    by_task, planned = task_rewards(index).values(), sum(plan.event.size for plan in index.plans.values())
    return {
        # A run that was narrowed before it finished has plans that it never began.
        "planned": len(index.rows) if isinstance(index.end, RunFinished) else planned,
        "scored": sum(map(len, by_task)),
        "mean_reward": fmean(map(fmean, by_task)) if by_task else None,
        "cost_usd": sum(spent.cost_usd for spent in index.spent.values()),
        "unpriced": sum(spent.unpriced for spent in index.spent.values()),
    }


def overview(visit: Visit) -> Response:
    index, rows = visit.index, visit.index.rows.values()
    held_out = defaultdict(list)
    for row in rows:
        if row.purpose == "evaluation" and row.step is not None and row.reward is not None:
            held_out[row.step].append(row.reward)
    curves = [
        charts.curve(title, [(step, getattr(taken.event, name, None)) for step, taken in index.steps.items()])
        for name, title in METRICS.items()
    ]
    curves.insert(1, charts.curve("Test reward", [(at, fmean(held_out[at])) for at in sorted(held_out)]))
    life = [record for record in index.life if not isinstance(record.event, AttemptLost)]
    return visit.page(
        "overview.html",
        **summary(index),
        states=Counter(row.state for row in rows),
        ends=Counter(row.end_reason for row in rows if row.end_reason).most_common(),
        errors=Counter(error for row in rows for error in row.errors).most_common(),
        lost=len(index.life) - len(life),
        skipped=sum(isinstance(record.event, StepSkipped) for record in index.steps.values()),
        curves=[chart for chart in curves if chart and len(chart.points) > 1],
        dots=[chart for chart in curves if chart and len(chart.points) == 1],
        bins=charts.histogram([row.reward for row in rows if row.reward is not None]),
        latest=list(rows)[:-9:-1],
        life=life[:-11:-1],
        settings=msgspec.json.format(msgspec.json.encode(index.start and index.start.settings)).decode(),
    )


def head(visit: Visit) -> Response:
    """What an open page asks for, to learn whether it is out of date."""
    return json_response(f"{visit.index.head} {visit.run.state(visit.index)}")
