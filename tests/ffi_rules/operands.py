"""How the tables describe an argument. Whatever a healthy kernel leaves undefined is NaN."""

from dataclasses import dataclass

import numpy as np

from harness.tensors import Scales, ones


@dataclass
class Operand:
    """A tensor that must be checked, and what a finding must say of it."""

    role: str
    format: str
    shape: tuple
    layout: str | None = None  # of a flat buffer of block scales
    carrier: str | None = None  # the dtype that it travels as
    passed_as: tuple | None = None  # the shape that it travels in
    column_major: int | None = None  # the axis that is stored after the next, padded to 4
    live: tuple = ()  # an index of the part that means something
    values: object = 1  # of that part

    @property
    def roles(self):
        return self.role.split("+")

    @property
    def is_scale(self):
        return "scale" in self.role

    def live_indices(self):
        grid = np.arange(np.prod(self.shape)).reshape(self.shape)
        return np.sort(grid[self.live], axis=None)

    def allocate(self, machine):
        if (axis := self.column_major) is None:
            return ones(machine, self.format, self.shape)
        rows, columns = self.shape[axis : axis + 2]
        stored = *self.shape[:axis], columns, -(-rows // 4) * 4, *self.shape[axis + 2 :]
        logical = tuple(map(slice, self.shape))
        tensor = Unread(self.format, stored).build(machine)
        return tensor.view(lambda values: values.swapaxes(axis, axis + 1)[logical])

    def build(self, machine):
        """The tensor to plant faults in, and the argument that shows its memory."""
        if self.layout:
            tensor = passed = Scales(machine, self.format, self.shape, self.layout, self.carrier)
        else:
            tensor = self.allocate(machine)
            passed = tensor.carried_as(self.carrier or self.format)
        tensor[...] = np.nan
        tensor[self.live] = self.values
        if self.passed_as:
            passed = passed.view(lambda values: values.reshape(self.passed_as))
        return tensor, passed


@dataclass
class Unread:
    """All bits set: NaN in any format, and in packed 4-bit data two ordinary values."""

    dtype: str
    shape: tuple
    is_named: bool = False  # by its rule, which needs its shape or its address

    def build(self, machine):
        tensor = ones(machine, self.dtype, self.shape)
        tensor.storage[...] = 0xFF
        tensor.upload()
        return tensor


@dataclass
class Integers:
    values: list
    dtype: str = "int32"

    def build(self, machine):
        tensor = ones(machine, self.dtype, np.shape(self.values))
        tensor[...] = self.values
        return tensor


def maker(role):
    return lambda format, *shape, **settings: Operand(role, format, shape, **settings)


In, InScale = maker("input"), maker("input_scale")
Weight, WeightScale = maker("weight"), maker("weight_scale")
Out, OutScale = maker("output"), maker("output_scale")
InPlace = maker("input+output")
QScale, KScale, VScale = maker("q_scale"), maker("k_scale"), maker("v_scale")
WrittenCache = maker("output cache")


def packed(*shape, dtype="uint8"):
    """4-bit data of that logical shape."""
    return Unread(dtype, (*shape[:-1], shape[-1] // (2 * np.dtype(dtype).itemsize)), is_named=True)


def words(scale, *shape, **settings):
    """A column-major matrix of int32, each four scales of E8M0."""
    major = len(shape) - 2
    return scale(
        "e8m0", *shape, 4, carrier="int32", passed_as=shape, column_major=major, **settings
    )


def unread(operand):
    return Unread(operand.format, operand.shape)
