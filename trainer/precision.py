"""The type in which matrices are multiplied."""

from torch import Tensor

from projections.adapter import default_dtype

_CPU_HAS_BF16 = default_dtype(cuda=False) == "bfloat16"


def wide(tensor: Tensor) -> Tensor:
    """bf16 hardware sums in fp32. A CPU that lacks it gets the same product far sooner from fp32 copies."""
    return tensor if tensor.is_cuda or _CPU_HAS_BF16 else tensor.float()
