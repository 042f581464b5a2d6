import msgspec
import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoTokenizer

from tests.trainer.batches import (
    TRAIN,
    error,
    flat_gradient,
    make_batch,
    make_learner,
    peft_model,
    plain_gradient,
)
from trainer import head, layout


@pytest.mark.parametrize("temperature", [1.0, 0.7])
def test_the_gradient_and_the_metrics_are_those_of_plain_peft(model, tmp_path, temperature):
    learner, batch = make_learner(model), make_batch()
    assert [family.shared for family in layout.families(layout.rows_of(batch))] == [69, 69]
    ours, our_means = flat_gradient(learner, batch, temperature)
    theirs, their_means = plain_gradient(peft_model(learner, tmp_path), batch, temperature)
    assert error(ours, theirs) < 1e-4
    assert our_means == pytest.approx(their_means, rel=1e-4)
