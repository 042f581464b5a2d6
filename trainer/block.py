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

# A delta-net layer needs much memory for each token, and its state is small, so it takes this many at once.
SEGMENT = 16384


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
        def run(hidden: Tensor, state: State) -> tuple[Tensor, State]:
            cache = _Cache(state)
            return self.layer(hidden, *args, **kwargs | {"cache": cache}), cache.state

        state = this_pass.before[self.index] if this_pass.before else {}
        outs = []
        for part in torch.split(hidden, SEGMENT, dim=1) if hasattr(self.layer, "linear_attn") else [hidden]:
            if this_pass.saving == "keep" or not torch.is_grad_enabled():
                out, state = run(part, state)
            else:
                with save_on_cpu() if this_pass.saving == "offload" else contextlib.nullcontext():
                    out, state = checkpoint(run, part, state, use_reentrant=False, preserve_rng_state=False)
            outs.append(out)
        if this_pass.after is not None:
            this_pass.after.append(state)
        return torch.cat(outs, dim=1) if len(outs) > 1 else outs[0]
