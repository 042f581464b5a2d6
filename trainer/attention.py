"""Causal attention whose queries are the last of its keys, with no mask in memory."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from trainer.precision import wide


def attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """An attention function for transformers. Tensors are [1, heads, tokens, width]."""
    past = key.shape[2] - query.shape[2]
    out = scaled_dot_product_attention(
        wide(pad(query, (0, 0, past, 0))),
        wide(key),
        wide(value),
        is_causal=True,
        scale=scaling,
        enable_gqa=True,
    )
    return out[:, :, past:].transpose(1, 2).to(query.dtype), None
