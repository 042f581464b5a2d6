"""One copy of a model's weights, which computes with any adapter or with none."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from engine.models.local_files import load
from events.errors import BadInput
from events.settings import ModelSettings
from projections.adapter import default_dtype, module_name, read_info


class Adapter(NamedTuple):
    version: int
    factors: dict[str, tuple[Tensor, Tensor]]  # by module: down, and up with the scale in it


BASE = Adapter(0, {})


class Weights:
    """Every method blocks."""

    def __init__(self, settings: ModelSettings, revision: str) -> None:
        if "OMP_NUM_THREADS" not in os.environ:
            # Torch's threads collapse on busy cores, and the trainer and the sandboxes need the other half.
            torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // 2))
        cuda = torch.cuda.is_available()
        dtype = getattr(torch, settings.dtype or default_dtype(cuda=cuda))
        self._model = load("AutoModelForCausalLM", settings, revision, dtype=dtype)
        self._model.to("cuda" if cuda else "cpu").eval()
        self.longest: int = getattr(self._model.config, "max_position_embeddings", None) or 1 << 30

    def read(self, version: int, blob: Path | None) -> Adapter:
        if blob is None:
            return Adapter(version, {})
        tensors, scale = load_file(blob, device=str(self._model.device)), read_info(blob).scale
        factors = {
            module_name(key): (down.clone(), tensors[key.replace(".lora_A.", ".lora_B.")] * scale)
            for key, down in tensors.items()
            if ".lora_A." in key
        }
        if unknown := factors.keys() - dict(self._model.named_modules()).keys():
            raise BadInput(f"The adapter is for another model: this one has no {min(unknown)}.")
        return Adapter(version, factors)

    @contextlib.contextmanager
    def under(self, adapter: Adapter) -> Iterator[Any]:
        """The model with this adapter beside its weights: merged into them, small steps would round away."""
        with contextlib.ExitStack() as hooks:
            for name, factors in adapter.factors.items():
                module = self._model.get_submodule(name)
                hooks.enter_context(module.register_forward_hook(functools.partial(_add, *factors)))
            yield self._model


def _add(down: Tensor, up: Tensor, _: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return (output + inputs[0].float() @ down.T @ up.T).to(output.dtype)
