import pytest
import torch
from msgspec.structs import replace

from tests.trainer.batches import TRAIN, error, make_batch, make_learner, peft_model, plain_gradient
from trainer.gradient import Gradient


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def test_two_steps_are_adam_on_the_clipped_gradient(llama, tmp_path):
    learner, train = make_learner(llama), replace(TRAIN, max_grad_norm=0.01)
    plain = peft_model(learner, tmp_path)
    weights = [weight for weight in plain.parameters() if weight.requires_grad]
    adam, start = torch.optim.Adam(weights, lr=train.learning_rate), flat(weights)
    for seed in range(2):
        gradient, _ = plain_gradient(plain, make_batch(seed))
        clipped = (gradient * 0.01 / gradient.norm()).split([weight.numel() for weight in weights])
        for weight, grad in zip(weights, clipped, strict=True):
            weight.grad = grad.view_as(weight)
        adam.step()
        assert learner.step(make_batch(seed), train, 1.0).grad_norm == pytest.approx(
            float(gradient.norm()), rel=1e-3
        )
    assert error(flat(learner.adapter.values()) - start, flat(weights) - start) < 1e-3


def test_the_clip_acts_only_after_the_first_update(llama):
    once = make_learner(llama, trained=False).step(make_batch(), TRAIN, 1.0)
    thrice = make_learner(llama, trained=False).step(make_batch(), replace(TRAIN, updates_per_batch=3), 1.0)
    assert once.clipped_share == 0 < thrice.clipped_share
    assert replace(thrice, clipped_share=0) == once


def test_the_papers_small_steps_are_not_rounded_away_beside_bf16_weights(llama):
    learner = make_learner(llama, "bfloat16")
    before = flat(learner.adapter.values())
    learner.step(make_batch(), replace(TRAIN, learning_rate=6e-6), 1.0)
    assert (flat(learner.adapter.values()) - before).abs().median() == pytest.approx(6e-6, rel=0.01)


@pytest.mark.parametrize("updates", [1, 2])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(llama, monkeypatch, updates, poison):
    def poison_the_last_update(gradient):
        means = accumulate(gradient)
        if next(left) == 1:
            next(iter(learner.adapter.values())).grad[0, 0] = poison
        return means

    learner, accumulate, left = make_learner(llama), Gradient.accumulate, iter(range(updates, 0, -1))
    learner.step(make_batch(1), TRAIN, 1.0)
    before = flat(learner.state)
    monkeypatch.setattr(Gradient, "accumulate", poison_the_last_update)
    assert learner.step(make_batch(), replace(TRAIN, updates_per_batch=updates), 1.0) is None
    assert torch.equal(flat(learner.state), before)
