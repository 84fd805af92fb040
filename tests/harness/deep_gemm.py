"""SGLang's DeepGEMM under its built-in rules, with packed E8M0 scales. The kernel is a stand-in."""

import ml_dtypes
import numpy as np

from harness.engine import call, integers
from harness.modules import load
from harness.tensors import ones


class Words:
    """E8M0 scales, four to an int32, in columns that are padded for TMA. Spare bytes are NaN."""

    def __init__(self, machine, exponents):
        *batch, rows, blocks = exponents.shape
        stored = ones(machine, "int32", (*batch, -(-blocks // 4), rows + -rows % 4))
        stored.storage[...] = 0xFF
        self.tensor = stored.view(lambda values: values.swapaxes(-1, -2)[..., :rows, :])
        self.bytes = stored.storage.reshape(*stored.values.shape, 4)
        self.exponents = exponents
        self[...] = exponents

    def __setitem__(self, index, value):
        self.exponents[index] = value
        rows, blocks = self.exponents.shape[-2:]
        for block in range(blocks):
            self.bytes[..., block // 4, :rows, block % 4] = self.exponents[..., block]
        self.tensor.upload()


class Factor:
    def __init__(self, machine, random, shape, block):
        self.codes = ones(machine, "e4m3", shape)
        self.codes[...] = random.normal(0, 50, shape).clip(-416, 416)
        blocks = *shape[:-1], shape[-1] // block
        self.scales = Words(machine, random.integers(118, 124, blocks, np.uint8))
        self.block = block

    @property
    def decoded(self):
        scales = self.scales.exponents.view(ml_dtypes.float8_e8m0fnu).astype(np.float64)
        return self.codes.values.astype(np.float64) * scales.repeat(self.block, -1)


class DeepGemm:
    """Dense, or with `counts` the masked kind."""

    def __init__(self, machine, rows=5, depth=640, block=128, counts=None, channels=96):
        random, experts = np.random.default_rng(7), [len(counts)] if counts else []
        self.module, self.counts = load(machine, "_C"), counts and integers(machine, counts)
        self.input = Factor(machine, random, (*experts, rows, depth), block)
        self.weight = Factor(machine, random, (*experts, channels, depth), block)
        self.out = ones(machine, "bf16", (*experts, rows, channels))
        self.multiply()

    def multiply(self):
        self.out[...] = self.input.decoded @ self.weight.decoded.swapaxes(-1, -2)

    def __call__(self):
        tensors = [x for y in (self.input, self.weight) for x in (y.codes, y.scales.tensor)]
        if self.counts:
            name, more = "m_grouped_fp8_fp4_gemm_nt_masked", [self.counts, 1]
        else:
            name, more = "fp8_fp4_gemm_nt", [None]
        call(self.module, name, *tensors, self.out, *more, None, None, None, "nk", False)
