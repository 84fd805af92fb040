"""A quantizer of masked experts under its built-in rule. The kernel is a stand-in."""

import numpy as np

from harness.engine import call, integers
from harness.modules import load
from harness.tensors import Scales, ones


class MaskedQuantizer:
    """FlashInfer's NVFP4 quantizer, on 2 experts of 6 rows. Each value is 3: code 5, scale 1."""

    def __init__(self, machine, is_fused):
        self.module, self.is_fused = load(machine, "fp4_quantization_100"), is_fused
        self.x = ones(machine, "bf16", (12, 128 if is_fused else 64))
        self.codes = ones(machine, "uint8", (12, 32))
        self.scales = Scales(machine, "e4m3", (2, 6, 4), "128x4", "int32")
        self.globals, self.counts = ones(machine, "fp32", (2,)), integers(machine, [2, 4])
        self.x[:6], self.x[6:], self.codes[...], self.globals[1] = 3, 1.5, 0x55, 2
        # Rows past the counts.
        self.x[2:6], self.scales[0, 2:], self.scales[1, 4:] = np.nan, 0, np.nan

    def __call__(self):
        name = "silu_and_mul_scaled_nvfp4_experts_quantize"
        tensors = self.codes, self.scales, self.x, self.globals, self.counts
        call(self.module, name, *tensors, self.is_fused)
