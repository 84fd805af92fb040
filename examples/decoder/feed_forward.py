"""The second half of a layer, dense or mixture-of-experts. Each updates the residual in place."""

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from . import ops
from .linear import GroupedLinear, Linear
from .sizes import Sizes

EXPERTS, TOP_K = 8, 2


class Dense:
    def __init__(self, sizes: Sizes) -> None:
        self.norm_weight = torch.ones(sizes.hidden, dtype=torch.bfloat16, device="cuda")
        self.gate_up = Linear(sizes.hidden, 2 * sizes.inner)
        self.down = Linear(sizes.inner, sizes.hidden)
        self.gate_up_scale = torch.tensor([8 / 448], device="cuda")
        self.down_scale = torch.tensor([48 / 448], device="cuda")

    def __call__(self, x: Tensor, residual: Tensor) -> None:
        x = self.gate_up(*ops.add_norm_quantize(x, residual, self.norm_weight, self.gate_up_scale))
        residual += self.down(*ops.gate_quantize(x, self.down_scale))


class Experts:
    """Sorting by expert scatters the padding rows among the live ones."""

    def __init__(self, sizes: Sizes) -> None:
        inner = sizes.inner // 4
        self.router = torch.randn(sizes.hidden, EXPERTS, device="cuda") / sizes.hidden**0.5
        self.gate_up = GroupedLinear(EXPERTS, sizes.hidden, 2 * inner)
        self.down = GroupedLinear(EXPERTS, inner, sizes.hidden)
        self.ids = torch.arange(EXPERTS, device="cuda")

    def __call__(self, x: Tensor, residual: Tensor) -> None:
        residual += x
        x = rms_norm(residual, residual.shape[1:], eps=ops.EPSILON)
        shares, chosen = (x.float() @ self.router).softmax(dim=1).topk(TOP_K)
        order = chosen.flatten().argsort(stable=True)
        counts = (chosen.view(-1, 1) == self.ids).sum(dim=0)

        gate, up = self.gate_up(*ops.quantize_per_token(x[order // TOP_K]), counts).chunk(2, dim=1)
        x = self.down(*ops.quantize_per_token(silu(gate) * up), counts)
        residual += (x[order.argsort()].view(*shares.shape, -1) * shares[..., None]).sum(dim=1)
