"""FP8 weights with a scale per output channel, for vLLM's CUTLASS GEMMs."""

import torch
from torch import Tensor

from .ops import FP8, Quantized

SWAPPED_UP_TO = 64  # Rows up to which the grouped GEMM exchanges its operands.


def random_weight(*shape: int) -> Quantized:
    """A stand-in for a checkpoint, scaled to keep the variance of its input."""
    codes = torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(std=32).to(FP8)
    scale = torch.rand(*shape[:-1], 1, device="cuda") + 0.5
    return codes, scale / (32 * shape[-1] ** 0.5)


class Linear:
    def __init__(self, k: int, n: int) -> None:
        self.weight, self.scale = random_weight(n, k)

    def __call__(self, x: Tensor, x_scale: Tensor) -> Tensor:
        out = x.new_empty(len(x), len(self.weight), dtype=torch.bfloat16)
        torch.ops._C.cutlass_scaled_mm(out, x, self.weight.t(), x_scale, self.scale, None)
        return out


class GroupedLinear:
    def __init__(self, experts: int, k: int, n: int) -> None:
        self.weight, self.scale = random_weight(experts, n, k)
        self.k, self.n = (torch.full((experts,), size, device="cuda") for size in (k, n))

    def __call__(self, x: Tensor, x_scale: Tensor, counts: Tensor) -> Tensor:
        """The rows of `x` are sorted by expert, and `counts` says how many each has."""
        out = x.new_empty(len(x), self.weight.shape[1], dtype=torch.bfloat16)
        m_and_n = (self.n, counts) if len(x) <= SWAPPED_UP_TO else (counts, self.n)
        problems = torch.stack([*m_and_n, self.k], dim=1).int()
        offsets, strides = counts.cumsum(0) - counts, (self.k, self.k, self.n)
        torch.ops._C.cutlass_moe_mm(
            out, x, self.weight, x_scale, self.scale, offsets, problems, *strides, True, True
        )
        return out
