"""The adapter and the optimiser's state as blobs. Equal tensors give equal bytes."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import safetensors.torch
from torch import Tensor

from events.errors import BadInput, Stopped
from events.log.blobs import Blobs
from events.training import StepTaken
from projections.adapter import METADATA_KEY, AdapterInfo, read_info
from projections.ledger import Ledger
from trainer.step import Learner


def to_bytes(tensors: Mapping[str, Tensor], info: AdapterInfo) -> bytes:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, {METADATA_KEY: msgspec.json.encode(info).decode()})


def load(tensors: Mapping[str, Tensor], blob: Path) -> None:
    with safetensors.safe_open(blob, "pt") as file:
        for name, tensor in tensors.items():
            tensor.detach().copy_(file.get_tensor(name))


def predecessor(ledger: Ledger, step: int) -> tuple[str | None, str | None]:
    """The adapter and the optimiser's state from which a step starts. None: as they are first made."""
    for earlier in range(step - 1, 0, -1):
        if isinstance(taken := ledger.steps[earlier], StepTaken):
            return taken.adapter_hash, taken.optimizer_hash
    return ledger.adapters[0], None


def restore(learner: Learner, blobs: Blobs, adapter: str | None, optimizer: str | None) -> None:
    ours = learner.network.info
    for digest, tensors in ((adapter, learner.adapter), (optimizer, learner.moments)):
        if digest is None:
            continue
        if not blobs.is_sound(digest):
            raise Stopped(
                f"Training goes on from {blobs.path(digest)}, which is missing or changed. Put it back, "
                "or start a new run from a saved step with `agent.from_run`."
            )
        theirs = read_info(blobs.path(digest))
        if (theirs.rank, theirs.alpha) != (ours.rank, ours.alpha):
            raise BadInput(
                f"Training goes on from an adapter of rank {theirs.rank} and alpha {theirs.alpha:g}. "
                "Set `train.lora_rank` and `train.lora_alpha` to those."
            )
        load(tensors, blobs.path(digest))
