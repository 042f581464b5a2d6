import shutil

import pytest
import safetensors.torch
import torch

from events.errors import BadInput
from events.log.blobs import Blobs
from events.settings import ModelSettings
from projections.adapter import base_revision, module_name, read_info
from tests.trainer.batches import load_peft, make_learner, plain_logprobs
from trainer.checkpoint import to_bytes
from trainer.probe import make_probe


def test_the_hybrids_adapter_has_the_checkpoints_own_names_and_spares_the_vision_tower(hybrid):
    checkpoint = safetensors.torch.load_file(hybrid / "model.safetensors")
    linear = [
        n for n, w in checkpoint.items() if n.startswith("model.language_model.layers.") and w.ndim == 2
    ]
    network = make_learner(hybrid).network
    saved = safetensors.torch.load(to_bytes(network.adapter, network.info))
    assert set(saved) == {f"base_model.model.{n[:-7]}.lora_{f}.weight" for n in linear for f in "AB"}
    assert {tensor.dtype for tensor in saved.values()} == {torch.float32}
    assert len(network.info.targets) == 12
    assert "model.layers.0.linear_attn.in_proj_qkv" in map(module_name, saved)


def test_peft_computes_with_the_probe_what_the_trainer_logged(model, tmp_path):
    learner, blobs = make_learner(model, trained=False, rank=12), Blobs(tmp_path / "blobs")
    before = to_bytes(learner.adapter, learner.network.info)
    probe = make_probe(learner, blobs)
    assert to_bytes(learner.adapter, learner.network.info) == before
    assert read_info(blobs.path(probe.adapter_hash)).rank == 8
    plain, ids = load_peft(blobs.path(probe.adapter_hash), tmp_path / "peft"), list(probe.ids)
    assert plain_logprobs(plain, ids)[0].tolist() == pytest.approx(probe.logprobs, abs=1e-3)
    with plain.disable_adapter():
        assert plain_logprobs(plain, ids)[0].tolist() == pytest.approx(probe.base_logprobs, abs=1e-3)
    assert (torch.tensor(probe.logprobs) - torch.tensor(probe.base_logprobs)).abs().mean() > 0.5


def test_a_folders_revision_follows_its_weights_and_nothing_else(llama, tmp_path):
    def revision(folder):
        return base_revision(ModelSettings(model=f"local/{folder}"))

    copy = shutil.copytree(llama, tmp_path / "my model")
    for stray in (".DS_Store", "._model.safetensors", "README.md"):
        (copy / stray).write_text("stray")
    assert revision(copy) == revision(llama)
    with (copy / "model.safetensors").open("ab") as file:
        file.write(b" ")
    assert revision(copy) != revision(llama)
    with pytest.raises(BadInput, match=r"has no config\.json"):
        revision(tmp_path)
    with pytest.raises(BadInput, match="neither a folder nor a model"):
        revision(tmp_path / "absent")


def test_weights_out_of_the_trainers_reach_are_bad_input(llama, tmp_path):
    copy = shutil.copytree(llama, tmp_path / "model")
    (copy / "model.safetensors").unlink()
    with pytest.raises(BadInput, match="cannot load"):
        make_learner(copy)


def test_nobody_is_asked_to_run_code_that_comes_with_a_model(tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda question: "y")
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(BadInput, match="cannot load"):
        make_learner(tmp_path)
    assert not (tmp_path / "ran").exists()
