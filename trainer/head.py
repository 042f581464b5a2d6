"""From hidden states to log-probabilities, a few rows of logits at a time."""

from typing import Any

import torch
from torch import Tensor

from trainer.precision import wide

CHUNK_LOGITS = {"cpu": 2**23, "cuda": 2**28}


class _Head(torch.autograd.Function):
    """The head is frozen, so each token's gradient is found with its logits, which are then let go."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor]:
        weight = wide(weight)
        learning = ctx.needs_input_grad[0]
        logprobs, entropy = torch.zeros(2, len(targets), device=hidden.device).unbind()
        slopes = torch.empty_like(hidden) if learning else hidden
        size = max(1, CHUNK_LOGITS[hidden.device.type] // len(weight))
        for start in range(0, len(targets), size):
            rows = slice(start, start + size)
            logits = (wide(hidden[rows]) @ weight.T).float()
            every = (logits if temperature == 1 else logits.div_(temperature)).log_softmax(-1)
            chosen = targets[rows, None]
            logprobs[rows] = every.gather(1, chosen)[:, 0]
            if learning:
                shares = torch.exp(every, out=logits)
                entropy[rows] = -every.mul_(shares).sum(-1)
                shares.scatter_(1, chosen, logprobs[rows, None].expm1())
                slopes[rows] = shares.to(weight.dtype) @ weight / -temperature
        ctx.save_for_backward(slopes)
        ctx.mark_non_differentiable(entropy := entropy.clone())
        return logprobs.clone(), entropy

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (slopes,) = ctx.saved_tensors
        return (grads[0][:, None] * slopes).to(slopes.dtype), None, None, None


def score(hidden: Tensor, weight: Tensor, targets: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """Each target's log-probability and, where `hidden` needs a gradient, its distribution's entropy."""
    logprobs, entropy = _Head.apply(hidden, weight, targets, temperature)  # type: ignore[no-untyped-call]
    return logprobs, entropy
