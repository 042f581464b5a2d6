import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from events.judging import DIMENSIONS, Verdict
from projections.batch import members
from projections.rewards import Outcome, score_group, turn_weights
from projections.verdict import parse_verdict


@st.composite
def outcomes(draw, name="r"):
    tokens = draw(st.lists(st.integers(0, 16384), min_size=1, max_size=6))
    weights = st.lists(st.floats(0, 1e308), min_size=len(tokens), max_size=len(tokens)).filter(any).map(tuple)
    verdicts = st.builds(Verdict, score=st.floats(0, 1), turn_weights=st.none() | weights, scores=st.none())
    return Outcome(name, tuple(tokens), tuple(draw(st.lists(verdicts, max_size=3))))


groups = st.integers(1, 6).flatmap(lambda size: st.tuples(*(outcomes(f"r{at}") for at in range(size))))


def scored(name, *scores):
    return Outcome(name, (5,), tuple(Verdict(score=score) for score in scores))


@given(outcomes().filter(lambda outcome: outcome.verdicts))
def test_weights_move_credit_between_turns_and_keep_its_total(outcome):
    weights = turn_weights(outcome)
    assert all(math.isfinite(weight) and weight >= 0 for weight in weights)
    total = sum(weight * count for weight, count in zip(weights, outcome.turn_tokens, strict=True))
    assert total == pytest.approx(sum(outcome.turn_tokens))


@given(groups)
def test_advantages_sum_to_zero_and_stay_within_one(group):
    advantages = [credit.advantage for _, credit in members([score_group("g", 3, group)])]
    assert len(advantages) != 1
    assert sum(advantages) == pytest.approx(0, abs=1e-12)
    assert all(abs(advantage) <= 1 for advantage in advantages)


@given(groups, st.randoms())
def test_neither_order_nor_an_unscored_rollout_changes_the_credit_of_the_others(group, random):
    others = random.sample([*group, scored("lost")], len(group) + 1)
    credits = {credit.rollout_id: credit for credit in score_group("g", 3, others).credits}
    assert (credits["lost"].reward, credits["lost"].advantage) == (None, None)
    assert all(credits[credit.rollout_id] == credit for credit in score_group("g", 3, group).credits)


@given(st.floats(0, 1), st.integers(2, 8))
def test_equal_rewards_give_no_advantage_at_all(score, size):
    group = score_group("g", 1, [scored(str(at), score) for at in range(size)])
    assert [credit.advantage for credit in group.credits] == [0] * size


def test_a_tiny_difference_stays_tiny():
    group = score_group("g", 1, [scored("a", 0.5), scored("b", 0.5), scored("c", 0.5 + 1e-9)])
    assert [credit.advantage for credit in group.credits] == pytest.approx([-5e-10, -5e-10, 1e-9])


def answer(weights="[1, 2]", **scores):
    return f'{{"scores": {json.dumps(dict.fromkeys(DIMENSIONS, 0.5) | scores)}, "turn_weights": {weights}}}'


@pytest.mark.parametrize(
    "text",
    [
        *map(
            answer,
            [
                "[1]",
                "[1, 2, 3]",
                "[0, 0]",
                "[1, -1]",
                "[1, NaN]",
                "[1, 1e999]",
                "[1, null]",
                '["1", 2]',
                "null",
            ],
        ),
        *(answer(visual_fidelity=score) for score in (1.01, -0.1, math.nan, None, "0.5", True)),
        '{"scores": {}, "turn_weights": [1, 2]}',
        f"The agent wrote {answer()}",
        "[" * 100_000,
    ],
    ids=lambda text: text[-40:],
)
def test_an_invalid_verdict_is_refused_with_a_reason(text):
    assert parse_verdict(answer(), 2).score == 0.5
    with pytest.raises(ValueError, match=r"\w"):
        parse_verdict(text, 2)
