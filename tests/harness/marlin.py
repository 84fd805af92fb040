"""SGLang's Marlin GEMMs under their built-in rules. The kernels are stand-ins."""

import numpy as np

from harness.engine import call, integers
from harness.modules import load
from harness.tensors import ones

ROWS, DEPTH, CHANNELS, GROUPS = 4, 512, 384, 4


class Marlin:
    """Dense, or with `experts` the MoE kind. `groups` is act-order's g_idx, or empty."""

    def __init__(self, machine, experts=()):
        self.machine, self.is_moe = machine, bool(experts)
        self.x, self.out = (ones(machine, "bf16", (ROWS, n)) for n in (DEPTH, CHANNELS))
        self.codes = ones(machine, "int32", (*experts, DEPTH // 16, CHANNELS * 2))
        self.codes[...] = np.random.default_rng(2).integers(1 << 31, size=self.codes.values.shape)
        self.scales = ones(machine, "bf16", (*experts, GROUPS, CHANNELS))
        self.groups = self.empty = ones(machine, "int32", (0,))

    def __call__(self):
        empty, order = self.empty, [self.groups, self.groups]
        if not self.is_moe:
            module = load(self.machine, "sgl_kernel_jit_gptq_marlin_bf16_t")
            tensors = self.x, self.codes, self.scales, empty, empty, *order, self.out, *[empty] * 3
            call(module, "gptq_marlin_gemm", *tensors, 0, *[False] * 4)
            return
        module = load(self.machine, "sgl_kernel_jit_moe_wna16_marlin_bf16_t")
        routing = [integers(self.machine, x) for x in (range(ROWS), [0], [ROWS])]
        tensors = self.x, self.out, self.codes, empty, self.scales, empty, empty, *order, empty
        numbers = ROWS, 1, False, False, 0, ROWS, CHANNELS, DEPTH, *[False] * 4, GROUPS, 128
        name = "moe_wna16_marlin_gemm"
        call(module, name, *tensors, *routing, *[empty] * 3, *numbers, *[False] * 3)
