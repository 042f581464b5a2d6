"""What a reader must know before believing the numbers."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from projections.analysis.agents import Agents, run_names, shared, sheet_of
from projections.analysis.conditions import budget_differences, differences
from projections.analysis.runs import PUBLISHED, Rollout, Run, first_scorings
from projections.analysis.statistics import group_by

FEW_PAPERS = 6  # with fewer, no paired test can reach p < 0.05


def notes(runs: Sequence[Run], agents: Agents) -> list[str]:
    found = [note for run in runs for note in _of_run(run)]
    found += [note for name, rollouts in agents.items() for note in _of_agent(name, rollouts)]
    evaluated = [
        name for name, rollouts in agents.items() if not rollouts[0].training and first_scorings(rollouts)
    ]
    for names in group_by(evaluated, lambda name: agents[name][0].task.kind).values():
        for first, second in itertools.combinations(names, 2):
            found += _of_pair(f"{first} and {second}", agents[first], agents[second])
    found += _of_rubrics(runs)
    for kind in dict.fromkeys(rollouts[0].task.kind for rollouts in agents.values()):
        if kind != PUBLISHED:
            found.append(f"The paper never validated its judge on {kind} tasks, so they are reported apart.")
    return found


def _of_rubrics(runs: Sequence[Run]) -> Iterator[str]:
    scorings = (one for run in runs for rollout in run.rollouts for one in rollout.scorings.values())
    alike = group_by(scorings, lambda one: (one.judge, one.rollout.task, one.basis))
    judges = Counter(key[0].name for key, found in alike.items() if len({one.rubrics for one in found}) > 1)
    for name, tasks in judges.items():
        yield (
            f"Judge {name} had rubrics written anew in each run, and on {tasks} of the tasks they differ. "
            "Its comparisons include that chance."
        )


def _of_run(run: Run) -> Iterator[str]:
    if not run.ledger.finished:
        yield f"Run {run.name} is unfinished. Only its scored groups count."
    if run.stand_in:
        yield f"Run {run.name} took no draws, so its scores are those of judge {run.stand_in.name}."
    elif not run.ledger.start.settings.judge.draws and not first_scorings(run.rollouts):
        yield f"Run {run.name} is not judged yet. Resume it with judge.draws above 0, or rejudge it."


def _of_agent(name: str, rollouts: list[Rollout]) -> Iterator[str]:
    first, runs, scorings = rollouts[0], run_names(rollouts), first_scorings(rollouts)
    if len(runs) > 1:
        yield f"{name} pools the runs {', '.join(runs)}, which have one agent, budget, judge and rubric."
    if first.training:
        yield f"{name} is a mean over training steps, of a changing policy, and is compared with nobody."
    elif first.step is not None:
        yield f"{name} is the evaluation at step {first.step} of run {first.run.name}."
    changed = differences(one.setup for one in rollouts)
    if len(judges := dict.fromkeys(one.judge.about for one in rollouts)) > 1:
        changed.append(f"the judge ({'; '.join(judges)})")
    sheet = sheet_of(scorings)
    if edited := sum(len(frozenset().union(*(one.basis for one in found))) > 1 for found in sheet.values()):
        changed.append(f"the caption, gold plot or rubric of {edited} of its tasks")
    if changed:
        yield f"The rollouts of {name} span a change in {', and in '.join(changed)}."
    if scorings and (unscored := sum(one.settled for one in rollouts) - len(scorings)):
        yield f"{name} has no valid draw for {unscored} of its rollouts. They are left out, not counted as 0."
    if 0 < (papers := len({task.paper for task in sheet})) < FEW_PAPERS:
        yield f"{name} has scores on only {papers} paper{'s' * (papers > 1)}: too few to speak for others."


def _of_pair(both: str, first: list[Rollout], second: list[Rollout]) -> Iterator[str]:
    one, other = (sheet_of(first_scorings(rollouts)) for rollouts in (first, second))
    common = one.keys() & other.keys()
    if first[0].judge.about != second[0].judge.about:
        yield (
            f"{both} are not compared: they have different judges ({first[0].judge.about}; "
            f"{second[0].judge.about}). Give both one judge with replica rejudge."
        )
    elif not common:
        yield f"{both} are not compared: they share no task."
    elif unlike := len(common) - len(shared(one, other)):
        yield (
            f"{both} had different rubrics, captions or gold plots on {unlike} of their {len(common)} common "
            "tasks, which their comparison leaves out."
        )
    if common and (budgets := budget_differences(rollouts[0].setup for rollouts in (first, second))):
        yield f"{both} had different budgets: {', '.join(budgets)}."
