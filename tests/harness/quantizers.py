"""Block quantizers in NumPy and ml_dtypes: stand-ins for real kernels, and the reference."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from harness.tensors import FLOATS

CODES = FLOATS | {"e2m1": ml_dtypes.float4_e2m1fn}


def largest(name):
    return float(ml_dtypes.finfo(CODES[name]).max)


def packed(codes):
    """The bytes of FP4, and FP8 as it is."""
    if codes.dtype != CODES["e2m1"]:
        return codes
    nibbles = codes.view(np.uint8)
    return nibbles[..., ::2] | nibbles[..., 1::2] << 4


def heavy_tailed(random, shape):
    """Student's t, with a few channels 30 times the rest, and rows a decade apart."""
    channels = np.where(random.random(shape[-1]) < 0.02, 30, 1)
    rows = 10 ** random.uniform(-0.5, 0.5, (*shape[:-1], 1))
    return random.standard_t(3, shape) * channels * rows


@dataclass
class Recipe:
    codes: str
    scales: str
    block: int

    def amax(self, x):
        starts = np.arange(0, x.shape[-1], self.block)
        return np.maximum.reduceat(np.abs(x.astype(np.float64)), starts, axis=-1)

    def spread(self, per_block, width):
        return per_block.repeat(self.block, -1)[..., :width]

    def global_scale(self, x):
        """1 unless the block scales are too narrow to do without."""
        if self.scales != "e4m3":
            return 1.0
        return float(np.float32(self.amax(x).max() / (largest(self.codes) * largest("e4m3"))))

    def quantize(self, x, global_scale=1.0, floor=0.0):
        """Codes, block scales and dequantized values. `floor` plants the fault: a block whose whole
        scale is under it gets a scale of 1 instead."""
        top = largest(self.codes)
        ideal = np.minimum(self.amax(x) / top / global_scale, largest(self.scales))
        if self.scales == "e8m0":
            ideal = np.exp2(np.ceil(np.log2(np.maximum(ideal, 2.0**-127))))
        scales = ideal.astype(CODES[self.scales])
        whole = scales.astype(np.float64) * global_scale
        whole = self.spread(np.where(whole < floor, 1, whole), x.shape[-1])
        ratios = np.divide(x.astype(np.float64), whole, np.zeros(x.shape), where=whole != 0)
        codes = ratios.clip(-top, top).astype(CODES[self.codes])
        return codes, scales, codes.astype(np.float64) * whole

    def lost(self, x, dequantized):
        return (self.amax(x) > 0) & (self.amax(dequantized) == 0)

    def count_and_first(self, blocks):
        *row, column = map(int, np.argwhere(blocks)[0])
        return int(blocks.sum()), [*row, column * self.block]


NVFP4 = Recipe("e2m1", "e4m3", 16)
RECIPES = {
    "nvfp4": NVFP4,
    "mxfp4": Recipe("e2m1", "e8m0", 32),
    "mxfp8": Recipe("e4m3", "e8m0", 32),
    "groups": Recipe("e4m3", "fp32", 128),
}
