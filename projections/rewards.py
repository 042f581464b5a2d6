"""From verdicts to rewards, turn weights and advantages."""

from collections.abc import Sequence
from math import fsum
from statistics import fmean

import msgspec

from events.judging import Credit, GroupScored, Verdict


class Outcome(msgspec.Struct, frozen=True):
    """All that credit depends on."""

    rollout_id: str
    turn_tokens: tuple[int, ...]
    verdicts: tuple[Verdict, ...]  # of the valid draws


def reward(verdicts: Sequence[Verdict]) -> float | None:
    """With no valid draw there is no reward: a failed judge says nothing of the agent."""
    return fmean(verdict.score for verdict in verdicts) if verdicts else None


def turn_weights(outcome: Outcome) -> tuple[float, ...]:
    draws = [_scaled(verdict.turn_weights, outcome.turn_tokens) for verdict in outcome.verdicts]
    return tuple(fmean(turn) for turn in zip(*draws, strict=True))


def _scaled(weights: Sequence[float] | None, tokens: Sequence[int]) -> list[float]:
    """Weights whose mean over the tokens is 1. Uniform where they fall on no token at all."""
    if weights:
        largest = max(weights)
        shares = [weight / largest for weight in weights]  # so that no sum overflows
        mass = fsum(share * count for share, count in zip(shares, tokens, strict=True))
        if mass > 1e-12:
            return [share * sum(tokens) / mass for share in shares]
    return [1.0] * len(tokens)


def advantage(own: float, others: Sequence[float]) -> float | None:
    """Leave-one-out, with no division by a deviation. Equal rewards give exactly 0."""
    return fmean(own - other for other in others) if others else None


def score_group(group: str, draws: int, outcomes: Sequence[Outcome]) -> GroupScored:
    rewards = {outcome.rollout_id: reward(outcome.verdicts) for outcome in outcomes}

    def credit(outcome: Outcome) -> Credit:
        name = outcome.rollout_id
        if (own := rewards[name]) is None:
            return Credit(rollout_id=name)
        others = [value for other, value in rewards.items() if other != name and value is not None]
        return Credit(
            rollout_id=name, reward=own, advantage=advantage(own, others), weights=turn_weights(outcome)
        )

    return GroupScored(group=group, draws=draws, credits=tuple(map(credit, outcomes)))
