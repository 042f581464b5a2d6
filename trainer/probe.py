"""An adapter so large that a server which ignores it, or a part of it, cannot match the trainer."""

from pathlib import Path

import msgspec
import torch
import transformers
from torch import Tensor

from events.errors import Stopped
from events.log.blobs import Blobs
from events.training import ProbeMade
from trainer.checkpoint import to_bytes
from trainer.head import score
from trainer.network import pretrained
from trainer.step import Learner

RANK = 8
ENOUGH_SHIFT = 1.0  # nats for each token, from the base model
GROWTHS = 13  # a model that is near chance already may never shift that far


@torch.no_grad()
def make_probe(learner: Learner, blobs: Blobs | None) -> ProbeMade | None:
    """Call it on a new learner, on every rank. Only the rank with the blobs gets the event."""
    network, info = learner.network, learner.network.info
    tokenizer = pretrained(transformers.AutoTokenizer, network.blueprint)
    ids = tokenizer.encode(Path(__file__).with_name("probe.txt").read_text(), add_special_tokens=False)[:128]

    def logprobs() -> Tensor:
        targets = torch.tensor(ids[1:], device=network.device)
        values, _ = score(network.hidden(ids[:-1]), network.head.weight, targets, 1.0)
        learner.ranks.copy_first([values])
        return values

    rank, base = min(RANK, info.rank), logprobs()
    generator = torch.Generator().manual_seed(0)
    ups = {name: weight[:, :rank] for name, weight in learner.adapter.items() if ".lora_B." in name}
    for up in ups.values():
        up.copy_(torch.randn(up.shape, generator=generator) * 0.002 / info.scale)
    for _ in range(GROWTHS):
        for up in ups.values():
            up.mul_(1.5)
        if (shift := ((found := logprobs()) - base).abs().mean()) >= ENOUGH_SHIFT:
            break
    if not (shift.isfinite() and shift > 0):
        raise Stopped(f"No adapter changes what {info.model} computes. Check that its weights are sound.")
    tensors = {name: weight[:rank] for name, weight in learner.adapter.items()} | ups
    data = to_bytes(tensors, msgspec.structs.replace(info, rank=rank, alpha=info.scale * rank))
    for up in ups.values():
        up.zero_()
    if blobs is None:
        return None
    return ProbeMade(
        adapter_hash=blobs.put(data),
        ids=tuple(ids),
        logprobs=tuple(found.tolist()),
        base_logprobs=tuple(base.tolist()),
    )
