"""One decoder layer: what it carries over from a shared prompt, and how it saves memory.

transformers' caches update in place and its checkpointing drops them, so neither can carry a gradient.
"""

import contextlib
import dataclasses
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd.graph import save_on_cpu
from torch.utils.checkpoint import checkpoint

State = dict[str, Tensor]  # a layer's keys and values, or its convolution's and its recurrent state
Saving = Literal["keep", "recompute", "offload"]


@dataclasses.dataclass
class Pass:
    """One forward pass over consecutive tokens of one sequence."""

    saving: Saving
    before: list[State] | None = None  # each layer's state after the earlier tokens
    after: list[State] | None = None  # if a list, each layer adds its state after these tokens


class _Cache:
    """The part of transformers' `Cache` that one layer calls. It never writes into a tensor."""

    def __init__(self, state: State) -> None:
        self.state = dict(state)

    def _extend(self, name: str, new: Tensor) -> Tensor:
        self.state[name] = torch.cat([self.state[name], new], dim=2) if name in self.state else new
        return self.state[name]

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return self._extend("keys", keys), self._extend("values", values)

    def get_conv_state(self, *_: Any, **__: Any) -> None:
        """None keeps the layer off its in-place path for single tokens."""

    def update_conv_state(self, inputs: Tensor, *_: Any, conv_kernel_size: int, **__: Any) -> Tensor:
        joined = self._extend("conv", inputs)
        self.state["conv"] = joined[:, :, -conv_kernel_size:].clone()
        return joined

    def get_recurrent_state(self, *_: Any, **__: Any) -> Tensor | None:
        return self.state.get("recurrent")

    def get_recurrent_states_to_keep(self, *_: Any) -> int:
        return 0

    def update_recurrent_state(self, state: Tensor, *_: Any, **__: Any) -> None:
        self.state["recurrent"] = state


class Block(nn.Module):
    def __init__(self, layer: nn.Module, index: int) -> None:
        super().__init__()
        self.layer = layer
        self.index = index

    def forward(self, hidden: Tensor, *args: Any, this_pass: Pass, **kwargs: Any) -> Tensor:
        before, after = this_pass.before, this_pass.after

        def run(hidden: Tensor) -> tuple[Tensor, State]:
            if before is None and after is None:
                return self.layer(hidden, *args, **kwargs), {}
            cache = _Cache(before[self.index] if before else {})
            return self.layer(hidden, *args, **kwargs | {"cache": cache}), cache.state

        if this_pass.saving == "keep" or not torch.is_grad_enabled():
            hidden, state = run(hidden)
        else:
            offload = this_pass.saving == "offload"
            with save_on_cpu(pin_memory=hidden.is_cuda) if offload else contextlib.nullcontext():
                hidden, state = checkpoint(run, hidden, use_reentrant=False, preserve_rng_state=False)
        if after is not None:
            after.append(state)
        return hidden
