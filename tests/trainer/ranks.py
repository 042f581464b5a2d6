"""Run under torchrun with a model and a file: saves the sharded gradient for each way of saving memory."""

import sys

import torch
from torch.distributed.tensor import DTensor

from tests.trainer.batches import flat_gradient, make_batch, make_learner
from trainer.sharding import Ranks

ranks = Ranks()
ranks.join()
found = {}
for model in sys.argv[2:]:
    learner = make_learner(model, ranks=ranks)
    for saving in ("keep", "recompute", "offload"):
        learner.network.saving = lambda _, saving=saving: saving
        found[model, saving] = flat_gradient(learner, ranks.tell(make_batch() if ranks.rank == 0 else None))
    frozen = [weight for weight in learner.network.body.layers.parameters() if not weight.requires_grad]
    assert all(isinstance(w, DTensor) and w.to_local().numel() * ranks.size == w.numel() for w in frozen)
if ranks.rank == 0:
    torch.save(found, sys.argv[1])
ranks.leave()
