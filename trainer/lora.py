"""A frozen linear projection with a low-rank adapter.

In bf16, peft's layer keeps an fp32 copy of every projection's input for the backward pass. This one does not.
"""

from typing import Any

import torch
from torch import Tensor, nn

from trainer.precision import wide


class _Adapted(torch.autograd.Function):
    """x @ (weight + scale * up @ down).T, adding in place and keeping no copy of x in another type."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, down: Tensor, up: Tensor, scale: float) -> Tensor:
        rows = wide(x)
        low = (rows @ down.to(rows.dtype).T).mul_(scale)
        ctx.save_for_backward(x, weight, down, up, low)
        ctx.scale = scale
        return (rows @ wide(weight).T).addmm_(low, up.to(rows.dtype).T).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, down, up, low = ctx.saved_tensors
        grad = wide(grads[0])
        grad_low = (grad @ up.to(grad.dtype)).mul_(ctx.scale)
        grad_x = None
        if ctx.needs_input_grad[0]:
            grad_x = (grad @ wide(weight)).addmm_(grad_low, down.to(grad.dtype)).to(x.dtype)
        return grad_x, None, (grad_low.T @ wide(x)).float(), (grad.T @ low).float(), None


class LoraLinear(nn.Module):
    """`down` and `up` are PEFT's lora_A and lora_B. They are fp32, where small steps do not round away."""

    def __init__(self, linear: nn.Linear, rank: int, scale: float, generator: torch.Generator) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.scale = scale
        self.enabled = True
        # Whole numbers, so that every machine starts from the same bits.
        steps = torch.randint(-(2**15), 2**15, (rank, linear.in_features), generator=generator)
        self.down = nn.Parameter(steps.float() * (linear.in_features**-0.5 / 2**15))
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        if self.enabled:
            y: Tensor = _Adapted.apply(rows, self.weight, self.down, self.up, self.scale)  # type: ignore[no-untyped-call]
        else:
            y = (wide(rows) @ wide(self.weight).T).to(x.dtype)
        return (y if self.bias is None else y + self.bias).view(*x.shape[:-1], -1)
