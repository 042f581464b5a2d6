"""Causal attention whose queries are the last of its keys, with no mask in memory."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

BAND = 64  # tokens whose scores are held at once


def attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """An attention function for transformers. It takes [1, heads, tokens, width]."""
    return (fused if query.is_cuda else banded)(query, key, value, scaling), None


def fused(query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
    # With grouped heads, torch may fall back on a kernel that holds all the scores.
    key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for tensor in (key, value))
    causal = causal_lower_right(query.shape[2], key.shape[2])
    return scaled_dot_product_attention(query, key, value, causal, scale=scaling).transpose(1, 2)


def banded(query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
    """For the CPU, where torch's kernel needs a whole mask once queries and keys differ in number."""
    groups, tokens, width = key.shape[1], *query.shape[2:]
    queries = (query[0].view(groups, -1, tokens, width).transpose(1, 2).float() * scaling).contiguous()
    keys, values = key[0].float().contiguous(), value[0].float().contiguous()
    out: Tensor = _Banded.apply(queries, keys, values)  # type: ignore[no-untyped-call]
    return out.transpose(0, 1).reshape(1, tokens, -1, width).to(query.dtype)


def _bands(queries: Tensor, keys: Tensor) -> Iterator[tuple[tuple[int, slice], tuple[int, slice], Tensor]]:
    """Which queries, which keys, and the attention weights between them."""
    groups, tokens, heads, _ = queries.shape
    past = keys.shape[1] - tokens
    future = torch.full((BAND, BAND), -torch.inf).triu(1)[:, None]
    room = torch.empty(BAND * heads * keys.shape[1])
    for group in range(groups):
        for start in range(0, tokens, BAND):
            size = min(BAND, tokens - start)
            seen = past + start + size
            rows, columns = (group, slice(start, start + size)), (group, slice(seen))
            scores = room[: size * heads * seen].view(-1, seen)
            torch.mm(queries[rows].flatten(0, 1), keys[columns].T, out=scores)
            scores.view(size, heads, seen)[..., -size:].add_(future[:size, :, :size])
            yield rows, columns, torch.softmax(scores, -1, out=scores)


class _Banded(torch.autograd.Function):
    """Queries are [groups, tokens, heads, width], so all the heads of a group share each product."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        ctx.save_for_backward(queries, keys, values)
        out = torch.empty_like(queries)
        for rows, columns, weights in _bands(queries, keys):
            torch.mm(weights, values[columns], out=out[rows].flatten(0, 1))
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        queries, keys, values = ctx.saved_tensors
        grad = grads[0].contiguous()
        by_query, by_key, by_value = (
            torch.empty_like(queries),
            torch.zeros_like(keys),
            torch.zeros_like(values),
        )
        for rows, columns, weights in _bands(queries, keys):
            by_out = grad[rows].flatten(0, 1)
            by_value[columns].addmm_(weights.T, by_out)
            by_score = by_out @ values[columns].T
            torch._softmax_backward_data(by_score, weights, -1, weights.dtype, grad_input=by_score)
            torch.mm(by_score, keys[columns], out=by_query[rows].flatten(0, 1))
            by_key[columns].addmm_(by_score.T, queries[rows].flatten(0, 1))
        return by_query, by_key, by_value
