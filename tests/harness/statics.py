"""A static quantizer that computes nothing."""

from harness.engine import ROWS, call
from harness.modules import load
from harness.tensors import ones

STATIC_RULE = """
rule static quantize
  tvm-ffi statics op
  args x codes scale
  input x
  input_scale scale static
  output codes
  quantizes x codes global=scale
"""

# A scale under which ones are clipped.
TOO_SMALL = 1e-4


class Static:
    def __init__(self, machine, shape=(ROWS, 64), codes="e4m3"):
        self.module = load(machine, "statics")
        self.x = ones(machine, "bf16", shape, shape[-1] + 3)
        self.codes, self.scale = ones(machine, codes, shape), ones(machine, "fp32", (1,))

    def __call__(self):
        call(self.module, "op", self.x, self.codes, self.scale)
