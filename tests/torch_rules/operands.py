"""How the tables describe an argument. Whatever a healthy kernel leaves undefined is NaN."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

DTYPES = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e8m0": torch.float8_e8m0fnu,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
}


def as_is(tensor):
    return tensor


@dataclass
class Operand:
    """A tensor that must be checked, in the shape that findings index it by."""

    role: str
    format: str
    shape: tuple
    live: tuple = ()  # an index of the part that means something
    passed: Callable = as_is  # makes the argument from it
    is_cache: bool = False
    values: object = 1  # of the live part

    def places(self):
        """The middle and the last of the live elements, which may be one and the same."""
        grid = np.arange(np.prod(self.shape)).reshape(self.shape)
        live = np.sort(grid[self.live], axis=None)
        return np.unravel_index(np.unique(live[[len(live) // 2, -1]]), self.shape)

    def build(self, faulty=False):
        values = torch.full(self.shape, torch.nan)
        values[self.live] = torch.as_tensor(self.values, dtype=torch.float32)
        if faulty:
            values[self.places()] = torch.nan
        return self.passed(values.to(DTYPES[self.format]))


@dataclass
class Unread:
    """All bits set: NaN in any format, and in packed data ordinary values."""

    dtype: torch.dtype
    shape: tuple
    is_named: bool = False  # by an operand line, for its shape or its address

    def build(self):
        return spoil(torch.empty(self.shape, dtype=self.dtype))


def spoil(tensor):
    tensor.untyped_storage().fill_(0xFF)
    return tensor


def maker(role, **fixed):
    return lambda format, *shape, **settings: Operand(role, format, shape, **fixed, **settings)


In, InScale = maker("input"), maker("input_scale")
Weight, WeightScale = maker("weight"), maker("weight_scale")
Out, OutScale = maker("output"), maker("output_scale")
InPlace = maker("input+output")
QScale, KScale, VScale = maker("q_scale"), maker("k_scale"), maker("v_scale")
WrittenCache, ReadCache = maker("output", is_cache=True), maker("input", is_cache=True)


def unread(dtype, *shape):
    return Unread(DTYPES.get(dtype) or getattr(torch, dtype), shape)


def packed(*shape, dtype=torch.uint8):
    """4-bit data of that logical shape."""
    return Unread(dtype, (*shape[:-1], shape[-1] // (2 * dtype.itemsize)), is_named=True)


def integers(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype)


def as_bytes(tensor):
    return tensor.view(torch.uint8)


def padded(tensor, *shape):
    """The whole of a larger, spoiled tensor, with `tensor` in its first corner."""
    whole = spoil(torch.empty(shape, dtype=tensor.dtype))
    whole[tuple(map(slice, tensor.shape))] = tensor
    return whole


def with_spare_rows(tensor):
    return padded(tensor, 17, *tensor.shape[1:])


def column_major(tensor):
    """With each column padded to a multiple of 4, as TMA wants."""
    *batch, rows, columns = tensor.shape
    return padded(tensor.mT, *batch, columns, rows + -rows % 4)[..., :rows].mT


def in_words(tensor):
    """From [..., rows, words, 4] bytes to a column-major matrix of int32."""
    return column_major(tensor.view(torch.int32).squeeze(-1))


def tiled(tensor):
    """The 128x4 layout of block scales, as cuBLAS documents it."""
    *batch, rows, columns = tensor.shape
    whole = padded(tensor, *batch, rows + -rows % 128, columns + -columns % 4)
    tiles = whole.reshape(-1, 4, 32, whole.shape[-1] // 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(whole.shape)


def tiled_words(tensor):
    return tiled(tensor).view(torch.int32)
