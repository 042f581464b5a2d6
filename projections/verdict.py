"""What makes a judge's answer a verdict."""

from statistics import fmean
from typing import Annotated

import msgspec

from events.judging import Scores, Verdict


class _Answer(msgspec.Struct):
    scores: Scores
    rationale: str = ""


class _WeightedAnswer(_Answer, kw_only=True):
    turn_weights: tuple[Annotated[float, msgspec.Meta(ge=0)], ...]


def verdict_of(scores: Scores, rationale: str, weights: tuple[float, ...] | None = None) -> Verdict:
    score = fmean(msgspec.structs.astuple(scores))
    return Verdict(score=score, scores=scores, turn_weights=weights, rationale=rationale)


def parse_verdict(arguments: str, turns: int) -> Verdict:
    """Read the arguments of `submit_verdict`, with weights for `turns` turns (0: uniform credit).

    Raises ValueError with a reason that the judge can act on.
    """
    try:
        answer = msgspec.json.decode(arguments, type=_WeightedAnswer if turns else _Answer)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if not isinstance(answer, _WeightedAnswer):
        return verdict_of(answer.scores, answer.rationale)
    if len(answer.turn_weights) != turns:
        raise ValueError(f"`turn_weights` has {len(answer.turn_weights)} values, and the trace {turns} turns")
    if not any(answer.turn_weights):
        raise ValueError("`turn_weights` are all zero")
    return verdict_of(answer.scores, answer.rationale, answer.turn_weights)
