"""A tensor-parallel MXFP8 model on the CPU, for torchrun. It knows nothing of quantsan.

Its argument is `spoil` (rank 2 gets bad scales in layer 1) or `kill` (rank 1 is killed).
"""

import os
import signal
import sys

import torch
import torch.distributed as dist
import tvm_ffi

from harness import BUILD

WIDTH, LAYERS, STEPS = 128, 4, 6


class RowParallelLinear(torch.nn.Module):
    def __init__(self, kernels):
        super().__init__()
        self.kernels, self.share = kernels, WIDTH // dist.get_world_size()
        self.register_buffer("weight", torch.randint(0x7F, (WIDTH, self.share), dtype=torch.uint8))
        self.register_buffer("scale", torch.full((WIDTH, self.share // 32), 112, dtype=torch.uint8))

    def forward(self, x):
        mine = x.split(self.share, dim=1)[dist.get_rank()].contiguous()
        out = torch.empty_like(x)
        self.kernels.linear(mine, self.weight, self.scale, out)
        dist.all_reduce(out)
        return out


if __name__ == "__main__":
    dist.init_process_group("gloo")
    kernels = tvm_ffi.load_module(str(BUILD / "examples/host_gemm.so"))
    model = torch.nn.Module()
    model.layers = torch.nn.Sequential(*(RowParallelLinear(kernels) for _ in range(LAYERS)))
    for step in range(STEPS):
        if (sys.argv[1], dist.get_rank(), step) == ("spoil", 2, 3):
            model.layers[1].scale[5:8] = 0xFF
        if (sys.argv[1], dist.get_rank(), step) == ("kill", 1, 3):
            os.kill(os.getpid(), signal.SIGKILL)
        model.layers(torch.ones(2, WIDTH))
    dist.destroy_process_group()
