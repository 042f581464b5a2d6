import shutil

import pytest
import safetensors.torch
from tensorboardX.proto.event_pb2 import Event

from events.errors import BadInput, Stopped
from events.log.reader import Reader
from events.training import AdapterAdopted, ProbeMade, StepSkipped, StepTaken
from tests.trainer.runs import close_batch, started, steps_of, train_here
from trainer import follow
from trainer.follow import lead
from trainer.sharding import Ranks


def hashes(steps):
    return [(step.adapter_hash, step.optimizer_hash) for step in steps]


def test_a_resumed_run_ends_bit_for_bit_where_an_unbroken_one_does(model, tmp_path):
    unbroken = train_here(tmp_path / "a", model, [1, 2, 3])
    train_here(tmp_path / "b", model, [1, 2])
    assert hashes(train_here(tmp_path / "b", model, [3])) == hashes(unbroken)
    assert len(set(hashes(unbroken))) == 3
    assert [step.staleness for step in unbroken] == [0, 1, 1]
    assert unbroken[0].kl == 0 < unbroken[1].kl


def test_a_lost_optimiser_state_stops_the_run(llama, tmp_path):
    (step,) = train_here(tmp_path, llama, [1])
    Reader(tmp_path).blobs.path(step.optimizer_hash).unlink()
    with pytest.raises(Stopped, match=f"{step.optimizer_hash}, which is missing"):
        train_here(tmp_path, llama, [2])


def test_equal_rewards_skip_the_step_and_a_resume_looks_past_it(llama, tmp_path):
    with started(tmp_path, llama, steps=2) as log:
        close_batch(log, 1)
        close_batch(log, 2, scores=(0.5, 0.5))
        lead(log, tmp_path, Ranks())
    first, skipped, last = train_here(
        tmp_path, llama, [3], stages=({"from_step": 3, "train": {"learning_rate": 0}},)
    )
    assert (type(skipped), skipped.mean_reward, skipped.reason) == (StepSkipped, 0.5, follow.NOTHING_TO_LEARN)
    assert last.adapter_hash == first.adapter_hash
    assert last.optimizer_hash != first.optimizer_hash


def test_a_gradient_that_is_not_finite_is_logged_as_a_skipped_step(llama, tmp_path, capsys):
    broken = shutil.copytree(llama, tmp_path / "model") / "model.safetensors"
    weights = safetensors.torch.load(broken.read_bytes())
    weights["model.norm.weight"][0] = float("inf")
    safetensors.torch.save_file(weights, broken)
    (step,) = train_here(tmp_path / "run", broken.parent, [1])
    assert (type(step), step.reason) == (StepSkipped, follow.NOT_FINITE)
    assert "step 1 was skipped" in capsys.readouterr().err


def test_training_starts_from_an_adopted_adapter_of_the_same_rank(llama, tmp_path):
    (theirs,) = train_here(tmp_path / "a", llama, [1])
    with started(tmp_path / "b", llama) as log:
        digest = log.blobs.put_file(Reader(tmp_path / "a").blobs.path(theirs.adapter_hash))
        log.append(AdapterAdopted(source_head="", source_step=1, adapter_hash=digest))
    with pytest.raises(BadInput, match="rank 4 and alpha 8"):
        train_here(tmp_path / "b", llama, [1], lora_rank=2)
    assert train_here(tmp_path / "b", llama, [1], learning_rate=0)[0].adapter_hash == digest


def test_a_vllm_run_gets_one_probe_which_changes_no_step(llama, tmp_path):
    train_here(tmp_path / "a", llama, [1], provider="vllm")
    probed = train_here(tmp_path / "a", llama, [2], provider="vllm")
    assert [type(e) for e in Reader(tmp_path / "a").events(ProbeMade, StepTaken)] == [
        ProbeMade,
        StepTaken,
        StepTaken,
    ]
    assert hashes(probed) == hashes(train_here(tmp_path / "b", llama, [1, 2]))


def test_tensorboard_holds_each_step_once_across_a_resume(llama, tmp_path):
    train_here(tmp_path, llama, [1])
    train_here(tmp_path, llama, [2], tensorboard=True)
    train_here(tmp_path, llama, [3], tensorboard=True)
    (file,) = (tmp_path / "tensorboard").iterdir()
    data, found = file.read_bytes(), []
    while data:  # a record is a length, a checksum, the event and a checksum
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        found += [(event.step, value.simple_value) for value in event.summary.value if value.tag == "entropy"]
    assert found == [(step.step, pytest.approx(step.entropy)) for step in steps_of(Reader(tmp_path))]
