"""The reference workload: 32 layers of four FP8 GEMMs, each after a cast, in one CUDA graph.

As a program it serves overhead.py: each line `RECIPE ROWS` is answered with a step time in ms.
"""

import sys
from functools import cache

import torch

from timing import milliseconds

LAYERS = 32
SHAPES = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))  # N x K
Recipe = str  # "tensor" or "block"


@cache
def weights() -> list[torch.Tensor]:
    torch.manual_seed(0)
    return [
        torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(torch.float8_e4m3fn)
        for shape in SHAPES * LAYERS
    ]


def scales(recipe: Recipe, rows: int, n: int, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """For the input and the weight: per tensor, or 1x128 and 128x128."""
    if recipe == "tensor":
        return torch.ones((), device="cuda"), torch.full((), 0.02, device="cuda")
    return (
        torch.ones(k // 128, rows, device="cuda").t(),
        torch.full((n // 128, k // 128), 0.02, device="cuda").t(),
    )


class Step:
    def __init__(self, recipe: Recipe, rows: int) -> None:
        self.inputs = {k: torch.randn(rows, k, device="cuda").bfloat16() for _, k in SHAPES}
        self.scales = [scales(recipe, rows, *weight.shape) for weight in weights()]
        self.run()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.run()
        self.repeats = 20 if rows <= 128 else 3

    def run(self) -> None:
        for weight, pair in zip(weights(), self.scales, strict=True):
            x = self.inputs[weight.shape[1]].to(torch.float8_e4m3fn)
            torch._scaled_mm(x, weight.t(), *pair, out_dtype=torch.bfloat16)

    def time(self) -> float:
        return milliseconds(self.graph.replay, self.repeats)


def main() -> None:
    step = cache(Step)
    for line in sys.stdin:
        recipe, rows = line.split()
        print(step(recipe, int(rows)).time(), flush=True)


if __name__ == "__main__":
    main()
