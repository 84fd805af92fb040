"""Layers whose weights NumPy quantizes in each usual way, and then updates in place."""

from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np

from harness.engine import call
from harness.modules import load
from harness.shim import of_type
from harness.tensors import FLOATS, Scales, ones

RUNS = 64  # within which a fault must be found
DENSE, STACK = (256, 256), (4, 128, 128)
E2M1 = ml_dtypes.float4_e2m1fn


@dataclass(frozen=True)
class Recipe:
    """`block` is rows and columns, where 0 is all of them. `lines` follow the weight's name."""

    block: tuple | None
    codes: str = "e4m3"
    scales: str = "fp32"
    lines: tuple = ("", "")
    is_power_of_two: bool = False
    has_alphas: bool = False

    @property
    def is_swizzled(self):
        return "128x4" in self.lines[1]


SWIZZLED = "{} of={{w}} block={} layout=128x4 batched"
RECIPES = {
    "bf16": Recipe(None, "bf16"),
    "tensor": Recipe((0, 0)),
    "channel": Recipe((1, 0)),
    "block": Recipe((128, 128)),
    "ue8m0": Recipe((128, 128), is_power_of_two=True),
    "mxfp8": Recipe((1, 32), "e4m3", "e8m0", ("", SWIZZLED.format("e8m0", 32)), True),
    "mxfp4": Recipe((1, 32), "e2m1", "e8m0", ("e2m1", SWIZZLED.format("e8m0", 32)), True),
    "nvfp4": Recipe((1, 16), "e2m1", "e4m3", ("e2m1", SWIZZLED.format("e4m3", 16)), False, True),
    "marlin": Recipe((1, 128), "int4", "fp16", ("int4", "")),
}


def rules(name):
    recipe = RECIPES[name]

    def weight(w):
        codes, scales = recipe.lines
        return f"""
  weight {w} {codes}
  weight_scale {w}_scales {scales.format(w=w)}
  weight_scale {w}_alphas {f"fp32 of={w} shape=expert" * recipe.has_alphas}"""

    dense = weight("w").replace(" fp32 of=w shape=expert", "")
    return f"""
rule dense gemm
  tvm-ffi updates op
  args x w w_scales? w_alphas?
  input x{dense}

rule dense_too gemm
  tvm-ffi updates other_op
  args x w w_scales? w_alphas?
  input x{dense}

rule grouped moe
  tvm-ffi updates op
  args x w w_scales? w_alphas? _:int
  input x{weight("w")}

rule fused moe
  tvm-ffi updates op
  args x w w_scales? w_alphas? w2 w2_scales? w2_alphas?
  input x{weight("w")}{weight("w2")}
"""


def spread(recipe, scales, shape):
    """A scale for each value."""
    for axis in -2, -1:
        scales = scales.repeat(recipe.block[axis] or shape[axis], axis)
    return scales[..., : shape[-2], : shape[-1]]


def block_amax(recipe, values):
    for axis in -2, -1:
        starts = np.arange(0, values.shape[axis], recipe.block[axis] or values.shape[axis])
        values = np.maximum.reduceat(abs(values), starts, axis)
    return values.clip(1e-12)


class Weight:
    """`codes`, `scales` and `alphas` are plain FP32 arrays, which `write` packs and uploads."""

    def __init__(self, machine, name, values):
        self.recipe = recipe = RECIPES[name]
        self.quantize(values)
        self.tensors = dict.fromkeys(("codes", "scales", "alphas"))
        self.tensors["codes"] = ones(machine, self.carrier, self.packed("codes").shape)
        if recipe.is_swizzled:
            self.tensors["scales"] = Scales(machine, recipe.scales, self.scales.shape, "128x4")
        elif recipe.block:
            self.tensors["scales"] = ones(machine, recipe.scales, self.packed("scales").shape)
        if recipe.has_alphas:
            self.tensors["alphas"] = ones(machine, "fp32", (self.alphas.size,))
        self.write()

    @property
    def carrier(self):
        return self.recipe.codes if self.recipe.codes in FLOATS else "uint8"

    @property
    def values(self):
        if not self.recipe.block:
            return self.codes.copy()
        return self.codes * spread(self.recipe, self.scales, self.codes.shape) * self.alphas

    def quantize(self, values, is_static=False):
        recipe, values = self.recipe, values.astype(np.float32)
        top = {"e2m1": 6, "int4": 7}.get(recipe.codes, 448)
        if not is_static:
            peak = abs(values).max((-2, -1), keepdims=True)
            self.alphas = peak / (6 * 448) if recipe.has_alphas else np.ones_like(peak)
            self.scales = np.ones_like(peak)
        if recipe.block and not is_static:
            scales = block_amax(recipe, values) / top / self.alphas.clip(1e-20)
            scales = np.exp2(np.ceil(np.log2(scales))) if recipe.is_power_of_two else scales
            self.scales = scales.astype(FLOATS[recipe.scales]).astype(np.float32)
        if recipe.block:
            scales = spread(recipe, self.scales, values.shape) * self.alphas
            values = (values / scales.clip(1e-30)).clip(-top, top)
        rounded = FLOATS.get(recipe.codes, E2M1)
        self.codes = values.round() if recipe.codes == "int4" else values.astype(rounded)
        self.codes = self.codes.astype(np.float32)

    def packed(self, part):
        values, codes = getattr(self, part), self.recipe.codes
        if part == "alphas":
            return values.ravel()
        if part == "scales" or codes in FLOATS:
            return values.swapaxes(-1, -2) if codes == "int4" else values
        if codes == "e2m1":
            nibbles = values.astype(E2M1).view(np.uint8)
        else:
            # Marlin's shape: a row for every 16 inputs, along which the output channels run.
            *stack, rows, _ = values.shape
            nibbles = (values + 8).astype(np.uint8).reshape(*stack, rows, -1, 16).swapaxes(-2, -3)
            nibbles = nibbles.reshape(*stack, -1, rows * 16)
        return nibbles[..., ::2] | nibbles[..., 1::2] << 4

    def write(self, *parts):
        for part in parts or self.tensors:
            if self.tensors[part]:
                self.tensors[part][...] = self.packed(part)

    def update(self, rng, noise, *parts, is_static=False):
        """As in reinforcement learning: every value moves a little, and is quantized again."""
        values = self.values
        moved = values + noise * values.std() * rng.standard_normal(values.shape, np.float32)
        self.quantize(moved, is_static)
        self.write(*parts)

    def permute(self, order, *parts):
        self.codes, self.scales, self.alphas = (
            x[order] for x in (self.codes, self.scales, self.alphas)
        )
        self.write(*parts)


def normal(rng, shape, deviation=0.02):
    """Experts differ in size, as trained ones do."""
    sizes = 1.2 ** (np.arange(shape[0]) % 5).reshape(-1, 1, 1) if len(shape) > 2 else 1
    return rng.standard_normal(shape, np.float32) * deviation * sizes


class Layer:
    """A dense GEMM on a matrix, a grouped one on a stack, or a fused MoE on two."""

    def __init__(self, machine, name, *values):
        self.machine, self.module = machine, load(machine, "updates")
        self.x = ones(machine, "bf16", (2, 32))
        self.weights = [Weight(machine, name, x) for x in values]
        self.w = self.weights[0]
        self.replays = {}

    def __call__(self, function="op"):
        tensors = [x for weight in self.weights for x in weight.tensors.values()]
        is_grouped = len(self.weights) == 1 and self.w.codes.ndim > 2
        call(self.module, function, self.x, *tensors, *[0] * is_grouped)

    def run(self, times=RUNS, function="op"):
        if function not in self.replays:
            self.replays[function] = self.machine.capture(partial(self, function))
        for _ in range(times):
            self.replays[function]()
        self.machine.synchronize()
        return self


def start(machine, name, *shapes, seed=0):
    rng = np.random.default_rng(seed)
    return rng, Layer(machine, name, *(normal(rng, shape) for shape in shapes)).run(3)


def drifts(result):
    """Every finding, grouped with another or not."""
    findings = [x for x in of_type(result.log, "finding") if x["severity"] != "note"]
    assert {(x["kind"], x["severity"]) for x in findings} <= {("weight-drift", "error")}
    return [(x["site"], x["operand"], x["drift"], x.get("experts"), x["rows"]) for x in findings]


def update_at_random(layer, rng, times):
    """Ordinary updates of every size and kind, from master weights or from the decoded ones. Only
    some wait for the last one to be accepted."""
    w, master = layer.w, layer.w.values
    for _ in range(times):
        master = master if rng.random() < 0.5 else w.values
        size = 10 ** rng.uniform(-4, -1) * (master.std() if rng.random() < 0.7 else abs(master))
        step = size * rng.standard_normal(master.shape, np.float32)
        # All of the values, a few of them, or a run of rows.
        rows = np.arange(master.shape[-2])[:, None] / master.shape[-2]
        moved = [1, rng.random(master.shape, np.float32) < 0.02, rows > rng.random()]
        master = master * (1 - rng.choice([0, 1e-4, 1e-3])) + step * moved[rng.integers(3)]
        is_in_bf16 = rng.random() < 0.5
        w.quantize(master.astype(FLOATS["bf16"]) if is_in_bf16 else master, rng.random() < 0.15)
        gap = rng.choice([0, 0, 1, 4])
        for part in rng.permutation(list(w.tensors)):
            w.write(part)
            layer.run(gap)
        layer.run(rng.choice([3, 40, 40]))
