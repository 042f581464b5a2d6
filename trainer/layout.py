"""A batch as forward passes. No pass holds two rollouts, so nothing is padded and no state can leak."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from projections.batch import Trajectory

# Below this many tokens, a pass of its own for the prompt costs more than it saves.
SHORTEST_SHARED = 32


class Row(NamedTuple):
    """One rollout. The hidden state at each of `places` predicts the target beside it."""

    ids: list[int]
    places: list[int]
    targets: list[int]
    sampler: list[float]
    advantages: list[float]


class Family(NamedTuple):
    """Rows whose first `shared` ids are the same and predict no sampled token."""

    shared: int
    rows: list[Row]


IDLE = Row([0], [], [], [], [])  # keeps a rank in step with the others


def row_of(trajectory: Trajectory) -> Row:
    row = Row([], [], [], [], [])
    for turn, weight in zip(trajectory.turns, trajectory.weights, strict=True):
        row.ids.extend(turn.prompt)
        row.places.extend(range(len(row.ids) - 1, len(row.ids) - 1 + len(turn.sampled)))
        row.ids.extend(turn.sampled)
        row.targets.extend(turn.sampled)
        row.sampler.extend(turn.logprobs)
        row.advantages.extend([trajectory.advantage * weight] * len(turn.sampled))
    del row.ids[row.places[-1] + 1 if row.places else 0 :]
    return row


def rows_of(trajectories: Sequence[Trajectory]) -> list[Row]:
    return [row for trajectory in trajectories if trajectory.turns and (row := row_of(trajectory)).places]


def families(rows: Sequence[Row]) -> list[Family]:
    """Rollouts with the same first prompt compute it once."""
    by_prompt: defaultdict[tuple[int, ...], list[Row]] = defaultdict(list)
    for row in rows:
        by_prompt[tuple(row.ids[: row.places[0]])].append(row)
    return [
        Family(len(prompt) if len(members) > 1 and len(prompt) >= SHORTEST_SHARED else 0, members)
        for prompt, members in by_prompt.items()
    ]


def deal(rows: Sequence[Row], ranks: int) -> list[list[Row]]:
    """Each rank's rows. Sharded ranks meet at every layer, so each round holds rows of like length."""
    ordered = sorted(rows, key=lambda row: -len(row.ids))
    ordered += [IDLE] * (-len(rows) % ranks)
    hands: list[list[Row]] = [[] for _ in range(ranks)]
    for start in range(0, len(ordered), ranks):
        lightest_first = sorted(hands, key=lambda hand: sum(len(row.ids) for row in hand))
        for hand, row in zip(lightest_first, ordered[start : start + ranks], strict=True):
            hand.append(row)
    return hands
