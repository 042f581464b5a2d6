import json
from pathlib import Path
from statistics import fmean

import pytest
import torch

from events.conversation import Tokens
from events.judging import Verdict
from events.settings import TrainSettings
from projections.batch import Trajectory, members
from projections.rewards import Outcome, score_group
from trainer.layout import rows_of
from trainer.loss import Sampled, token_sums

CASES = json.loads((Path(__file__).parents[1] / "grpo-vectors.json").read_text())


def close(value):
    return None if value is None else pytest.approx(value, rel=1e-9, abs=1e-12)


def outcome(rollout):
    verdicts = tuple(
        Verdict(score=fmean(draw["scores"].values()), turn_weights=draw.get("turn_weights"))
        for draw in rollout["valid_draws"]
    )
    return Outcome(rollout["id"], tuple(len(turn["sampler"]) for turn in rollout["turns"]), verdicts)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_the_recipe_gives_the_worked_values(case):
    expected = case["expected"]
    rollouts = {rollout["id"]: rollout for group in case["groups"] for rollout in group}
    groups = [score_group("g", 3, list(map(outcome, group))) for group in case["groups"]]
    credits = [credit for group in groups for credit in group.credits]
    for credit, wanted in zip(credits, expected["rollouts"].values(), strict=True):
        assert (credit.reward, credit.advantage) == (close(wanted["reward"]), close(wanted["advantage"]))
        assert list(credit.weights) == close(wanted.get("turn_weights", []))
    batch = []
    for _, credit in members(groups):
        turns = rollouts[credit.rollout_id]["turns"]
        tokens = tuple(Tokens((1, 2), (3,) * len(turn["sampler"]), turn["sampler"], 0) for turn in turns)
        batch.append(Trajectory(credit.rollout_id, "g", tokens, credit.advantage, credit.weights))

    def given(key):
        return [value for one in batch for turn in rollouts[one.rollout_id]["turns"] for value in turn[key]]

    rows = rows_of(batch)
    columns = [[a for row in rows for a in row.advantages], [s for row in rows for s in row.sampler]]
    columns += map(given, ("old", "current", "base"))
    tokens = Sampled(*(torch.tensor(column, dtype=torch.float64) for column in columns))
    tokens.current.requires_grad_()
    sums, count = token_sums(tokens, TrainSettings()), len(tokens.current)
    (sums.loss / count).backward()
    assert (count, sums.masked) == (expected["tokens"], expected["masked_tokens"])
    assert sums.loss.item() / count == close(expected["loss"])
    assert sums.js_divergence.item() / count == close(expected["js_divergence"])
    slopes = [
        slope
        for rollout in expected["rollouts"].values()
        for slope in rollout.get("loss_gradient_by_current", [])
    ]
    assert tokens.current.grad.tolist() == close(slopes)


@pytest.mark.parametrize(("sampler", "now", "base"), [(-1, -5000, -1), (-1, -1, -5000), (-9999, -1, -1)])
def test_no_distance_between_the_models_overflows(sampler, now, base):
    tokens = Sampled(*torch.tensor([[1.0], [sampler], [now], [now], [base]]))
    tokens = tokens._replace(current=tokens.current.clone().requires_grad_())
    sums = token_sums(tokens, TrainSettings())
    sums.loss.backward()
    assert all(total.isfinite() for total in sums)
    assert sums.kl <= 10
    assert tokens.current.grad.abs() <= 1
