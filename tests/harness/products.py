"""A stand-in quantizer and GEMM, whose results NumPy has worked out."""

import numpy as np

from harness.engine import call
from harness.modules import load
from harness.quantizers import RECIPES, heavy_tailed, packed
from harness.tensors import Scales, ones


def filled(machine, dtype, values, pitch=None):
    tensor = ones(machine, dtype, np.shape(values), pitch)
    tensor[...] = values
    return tensor


def rules(recipe, written="linear", read="linear"):
    """The quantizer writes its scales in one layout, and the GEMM reads the input's in another."""
    made = RECIPES[recipe]
    blocks = f"{made.scales} block={made.block}"
    is_fp4 = recipe == "nvfp4"
    return f"""
rule quantize quantize
  tvm-ffi products other_op
  args x codes scales global
  input x
  input_scale global
  output codes {made.codes}
  output_scale scales {blocks} of=x layout={written}
  quantizes x codes scales=scales block={made.block} {"global=global" * is_fp4}

rule multiply gemm
  tvm-ffi products op
  args a a_scales w w_scales alpha:float bias? out
  input a {made.codes}
  input_scale a_scales {blocks} of=a layout={read}
  weight w {made.codes}
  weight_scale w_scales {blocks} of=w layout=128x4
  weight bias
  output out
  multiplies a w out input-scale=a_scales weight-scale=w_scales alpha=alpha bias=bias
"""


class Quantized:
    """Heavy-tailed values, and what a right quantizer makes of them."""

    def __init__(self, machine, recipe, shape, layout="linear", seed=0):
        self.module, self.recipe = load(machine, "products"), RECIPES[recipe]
        self.x = filled(machine, "bf16", heavy_tailed(np.random.default_rng(seed), shape))
        self.factor = self.recipe.global_scale(self.x.values)
        self.global_scale = filled(machine, "fp32", [self.factor])
        codes, self.made, self.values = self.recipe.quantize(self.x.values, self.factor)
        is_fp4 = self.recipe.codes == "e2m1"
        self.codes = filled(machine, "uint8" if is_fp4 else "e4m3", packed(codes))
        self.scales = Scales(machine, self.recipe.scales, self.made.shape, layout)
        self.scales[...] = self.made

    def __call__(self):
        call(self.module, "other_op", self.x, self.codes, self.scales, self.global_scale)


class Linear:
    """`out` holds the right product until a test spoils it."""

    def __init__(self, machine, recipe, shape=(128, 40, 512), layout="linear"):
        rows, columns, depth = shape
        self.input = Quantized(machine, recipe, (rows, depth), layout)
        self.weight = Quantized(machine, recipe, (columns, depth), "128x4", seed=1)
        self.bias = filled(machine, "bf16", np.random.default_rng(2).normal(0, 30, columns))
        product = self.input.values @ self.weight.values.T + self.bias.values.astype(np.float64)
        self.out = filled(machine, "bf16", product, columns + 8)

    def __call__(self):
        x, w = self.input, self.weight
        arguments = x.codes, x.scales, w.codes, w.scales, x.factor * w.factor, self.bias, self.out
        call(x.module, "op", *arguments)

    def after_quantizer(self):
        self.input()
        self()
