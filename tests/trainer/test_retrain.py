import shutil

import pytest
import safetensors.torch
from msgspec.structs import replace

from events.log.reader import Reader
from events.training import StepSkipped
from projections.adapter import read_info
from projections.audit import Audit
from tests.trainer.runs import close_batch, started, train_here
from trainer.checkpoint import to_bytes
from trainer.retrain import retrain

ELSEWHERE = {"processor": "another", "dtype": "float32", "threads": "1"}


def retrained(folder):
    retrain(Reader(folder), result := Audit())
    return result


@pytest.fixture(scope="module")
def honest(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("honest")
    return folder, train_here(folder, llama, [1, 2])


@pytest.fixture
def forge(honest, llama, tmp_path):
    """Retrains a copy of the honest run whose second step is what `change(step, blobs)` gives."""

    def forge(change):
        folder, (first, second) = honest
        shutil.copytree(folder / "blobs", tmp_path / "blobs")
        with started(tmp_path, llama, steps=2) as log:
            close_batch(log, 1)
            close_batch(log, 2)
            log.append(first, change(second, log.blobs))
        return retrained(tmp_path)

    return forge


def scaled(blobs, digest, factor):
    tensors = {name: tensor * factor for name, tensor in safetensors.torch.load(blobs.get(digest)).items()}
    return blobs.put(to_bytes(tensors, read_info(blobs.path(digest))))


def test_each_step_repeats_under_the_settings_of_its_own_start(model, tmp_path):
    train_here(tmp_path, model, [1, 2], updates_per_batch=2)
    train_here(tmp_path, model, [3], learning_rate=1e-3)
    result = retrained(tmp_path)
    assert (result.problems, result.unchecked) == ([], [])
    assert result.notes == ["Steps taken again with an identical adapter: 3."]


@pytest.mark.parametrize(
    ("field", "factor", "machine", "fault"),
    [
        ("adapter_hash", 1 + 1e-6, None, "its adapter does not follow"),
        ("adapter_hash", 1.05, ELSEWHERE, "its adapter does not follow"),
        ("adapter_hash", float("nan"), ELSEWHERE, "its adapter does not follow"),
        ("optimizer_hash", 1 + 1e-6, None, "its optimiser's state does not follow"),
        ("optimizer_hash", 2, ELSEWHERE, "its optimiser's state does not follow"),
    ],
)
def test_a_wrong_blob_is_caught(forge, field, factor, machine, fault):
    def change(step, blobs):
        return replace(
            step, machine=machine or step.machine, **{field: scaled(blobs, getattr(step, field), factor)}
        )

    (problem,) = forge(change).problems
    assert f"(step 2): {fault}" in problem


def test_another_machines_rounding_passes_with_its_error_stated(forge):
    result = forge(
        lambda s, blobs: replace(s, machine=ELSEWHERE, adapter_hash=scaled(blobs, s.adapter_hash, 1 + 1e-6))
    )
    assert result.ok
    assert "another kind of machine: 1. The largest relative error of an update is " in result.notes[1]


@pytest.mark.parametrize("field", ["entropy", "tokens", "staleness"])
def test_a_wrong_metric_is_caught(forge, field):
    assert f"its {field} is 3," in forge(lambda step, _: replace(step, **{field: 3})).problems[0].replace(
        "3.0,", "3,"
    )


def test_a_step_that_should_not_have_been_skipped_is_caught(forge):
    result = forge(
        lambda s, _: StepSkipped(step=2, batch_digest=s.batch_digest, mean_reward=0.5, reason="nan")
    )
    assert "it was skipped, yet its gradient is finite" in result.problems[0]


def test_a_step_whose_predecessor_was_pruned_is_unchecked(honest, forge):
    result = forge(lambda step, blobs: blobs.path(honest[1][0].optimizer_hash).unlink() or step)
    assert result.ok
    assert result.unchecked == ["1 of the steps, whose adapter or predecessor the run pruned"]


def test_other_base_weights_are_named(llama, tmp_path):
    model = shutil.copytree(llama, tmp_path / "model")
    train_here(tmp_path / "run", model, [1])
    (model / "config.json").write_text((model / "config.json").read_text() + " ")
    assert "no longer the model that this run began on" in retrained(tmp_path / "run").problems[0]
