"""Where the judge puts a rollout's credit: by position, and by type of turn."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from projections.analysis import statistics
from projections.analysis.agents import Agents
from projections.analysis.runs import Run, sql
from projections.analysis.statistics import AMOUNTS, Estimate, group_by


class Credit(msgspec.Struct):
    """Mean turn weights. Uniform credit would give 1 everywhere."""

    by_position: list[Estimate]  # for each tenth of the rollout
    by_type: dict[str, Estimate]


def credit(agents: Agents, seed: int) -> dict[str, Credit]:
    """For the agents whose judge weighted turns."""

    @functools.cache
    def weights(run: Run) -> dict[str, list[Sequence[Any]]]:
        return group_by(run.reader.query(sql("credit")).rows, lambda row: row[0])

    found = {}
    for name, rollouts in agents.items():
        values: defaultdict[int | str, list[tuple[str, float]]] = defaultdict(list)
        for run, group, paper in {(one.run, one.group, one.task.paper) for one in rollouts if one.settled}:
            for _, tenth, kind, weight in weights(run).get(group, ()):
                values[kind or tenth].append((paper, weight))
        if kinds := sorted(key for key in values if isinstance(key, str)):
            found[name] = Credit(
                [statistics.mean(values[tenth], seed, AMOUNTS) for tenth in range(10)],
                {kind: statistics.mean(values[kind], seed, AMOUNTS) for kind in kinds},
            )
    return found
