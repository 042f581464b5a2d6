import os
import subprocess

import pytest
import torch

from tests.lab import ROOT
from tests.trainer.batches import error, flat_gradient, make_batch, make_learner
from tests.trainer.runs import ENVIRONMENT, torchrun
from trainer.network import Network
from trainer.sharding import Ranks


def gpus(count):
    return [
        pytest.mark.gpu,
        pytest.mark.skipif(torch.cuda.device_count() < count, reason=f"needs {count} GPUs"),
    ]


@pytest.mark.parametrize("environment", [ENVIRONMENT, pytest.param({}, marks=gpus(2))], ids=["cpu", "cuda"])
def test_two_ranks_give_the_gradient_of_one(llama, hybrid, tmp_path, environment):
    command = [*torchrun(), "-m", "tests.trainer.ranks", tmp_path / "found", llama, hybrid]
    subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True)
    found = torch.load(tmp_path / "found")
    assert len(found) == 6
    for (model, _), (gradient, means) in found.items():
        alone, own_means = flat_gradient(make_learner(model), make_batch())
        assert error(gradient, alone) < (1e-4 if environment else 1e-2)
        assert means == pytest.approx(own_means, rel=1e-4 if environment else 1e-2)


@pytest.mark.parametrize("saving", ["keep", "recompute", "offload"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [pytest.param("float32", 1e-2, marks=gpus(1)), pytest.param("bfloat16", 0.3, marks=gpus(1))],
)
def test_a_gpu_gives_the_cpus_gradient(model, monkeypatch, saving, dtype, tolerance):
    monkeypatch.setattr(Network, "saving", lambda *_: saving)
    on_gpu = make_learner(model, dtype, Ranks())
    assert on_gpu.network.head.weight.is_cuda
    assert (
        error(flat_gradient(on_gpu, make_batch())[0], flat_gradient(make_learner(model), make_batch())[0])
        < tolerance
    )
