"""The gradient steps, and one step with its batch."""

from projections.web.pages.overview import METRICS
from projections.web.pages.tables import PAGE, Paged
from projections.web.routes import NotFound, Response
from projections.web.watched import Visit, whole

_MORE = {"clipped_share": "Clipped share", "staleness": "Staleness", "tokens": "Tokens"}


def steps(visit: Visit) -> Response:
    index = visit.index
    planned = {plan.event.step for plan in index.plans.values() if plan.event.purpose == "training"}
    numbers = sorted(filter(None, planned | set(index.steps)), reverse=True)
    start = visit.number("from")
    return visit.page("steps.html", table=Paged(numbers[start : start + PAGE], start, len(numbers), ""))


def step(visit: Visit, step: str) -> Response:
    index, number = visit.index, whole(step)
    plans = [record.event for record in index.plans.values() if record.event.step == number]
    if not plans:
        raise NotFound(f"This run has not come to step {number}.")
    groups = {
        purpose: [
            (plan, [index.rows[name] for name in plan.rollout_ids if name in index.rows])
            for plan in plans
            if plan.purpose == purpose
        ]
        for purpose in ("training", "evaluation")
    }
    rows = [row for _, members in groups["training"] for row in members]
    return visit.page(
        "step.html",
        number=number,
        taken=index.steps.get(number),
        closed=index.batches.get(number),
        metrics=METRICS | _MORE,
        groups=groups,
        rewards=sum(row.reward is not None for row in rows),
        members=sum(row.advantage is not None for row in rows),
        has_next=any(record.event.step == number + 1 for record in index.plans.values()),
    )
