"""Tensors of any format, stride and alignment, as NumPy views of bytes that a machine mirrors."""

import ctypes
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p

import ml_dtypes
import numpy as np
import tvm_ffi

FLOATS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
}
DTYPES = FLOATS | {"fp64": np.float64, "uint8": np.uint8, "int32": np.int32, "int64": np.int64}
DLPACK_CODES = {"e4m3": 10, "e5m2": 12, "e8m0": 14, "bf16": 4, "uint8": 1, "int32": 0, "int64": 0}
NAME_OF = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    )


new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
CAPSULE_NAME = b"dltensor"
EXPORTED = []


class Tensor:
    """`values` is the logical view that a test reads and plants faults in; `upload` publishes it.

    The rest of `storage` (gaps between rows, scale padding) is 0xFF: NaN in every format.
    """

    def __init__(self, machine, storage, values, address=None):
        self.machine, self.storage, self.values = machine, storage, values
        self.base = machine.allocate(storage.nbytes) if address is None else address
        if address is None:
            self.upload()

    @property
    def address(self):
        return self.base + self.values.ctypes.data - self.storage.ctypes.data

    def upload(self):
        self.machine.copy(self.base, self.storage.ctypes.data, self.storage.nbytes)

    def download(self):
        self.machine.copy(self.storage.ctypes.data, self.base, self.storage.nbytes)
        return self.values

    def __setitem__(self, index, value):
        self.values[index] = value
        self.upload()

    def view(self, change):
        return Tensor(self.machine, self.storage, change(self.values), self.base)

    def carried_as(self, dtype):
        return self.view(lambda values: values.view(DTYPES[dtype]))

    def __tvm_ffi_object__(self):
        values = self.values
        axes = c_int64 * values.ndim
        managed = ManagedTensor(
            self.base,
            (c_int32 * 2)(*self.machine.device),
            values.ndim,
            DLPACK_CODES.get(NAME_OF[values.dtype], 2),
            8 * values.itemsize,
            1,
            axes(*values.shape),
            axes(*(stride // values.itemsize for stride in values.strides)),
            self.address - self.base,
        )
        EXPORTED.append(managed)
        EXPORTED.append(tvm_ffi.from_dlpack(new_capsule(ctypes.byref(managed), CAPSULE_NAME, None)))
        return EXPORTED[-1]


def ones(machine, dtype, shape, pitch=None):
    """`pitch` is the distance between rows, in elements."""
    dtype = np.dtype(DTYPES[dtype])
    padded = (*shape[:-1], pitch) if pitch else shape
    storage = np.full(int(np.prod(padded)) * dtype.itemsize, 0xFF, np.uint8)
    values = storage.view(dtype).reshape(padded)
    values = values[..., : shape[-1]] if pitch else values
    values[...] = 1
    return Tensor(machine, storage, values)


def fp4(machine, shape):
    """Packed pairs. 0x7F and 0xFF, which are NaN as bytes of FP8, are data here."""
    tensor = ones(machine, "uint8", (*shape[:-1], shape[-1] // 2))
    tensor[...] = 0xFF
    return tensor


def swizzled_offsets(shape, tile_rows):
    """Where each scale of a batch of matrices lies, and the size of their buffer.

    Built by reshaping, as the callers of these kernels do, not by the shim's arithmetic.
    """
    *batch, rows, columns = shape
    down, across = -(-rows // tile_rows), -(-columns // 4)
    size = int(np.prod(batch, dtype=int)) * down * tile_rows * across * 4
    if tile_rows == 128:
        tiles = np.arange(size).reshape(-1, down, across, 32, 4, 4).transpose(0, 1, 4, 3, 2, 5)
    else:
        tiles = np.arange(size).reshape(-1, down, across, 8, 4).transpose(0, 1, 3, 2, 4)
    return tiles.reshape(*batch, down * tile_rows, across * 4)[..., :rows, :columns], size


class Scales(Tensor):
    """A flat buffer of ones in a kernel's layout, set by logical index, with NaN in its padding."""

    def __init__(self, machine, dtype, shape, layout, carrier=None):
        if layout in ("128x4", "8x4"):
            self.offsets, size = swizzled_offsets(shape, int(layout.removesuffix("x4")))
        elif layout == "transposed":
            size = shape[1] * -(-shape[0] // 4) * 4
            self.offsets = np.arange(size).reshape(shape[1], -1).T[: shape[0]]
        else:
            size = int(np.prod(shape))
            self.offsets = np.arange(size).reshape(shape)
        storage = np.full(size * np.dtype(DTYPES[dtype]).itemsize, 0xFF, np.uint8)
        self.scales = storage.view(DTYPES[dtype])
        self.scales[self.offsets] = 1
        super().__init__(machine, storage, storage.view(DTYPES[carrier or dtype]))

    def __setitem__(self, index, value):
        self.scales[self.offsets[index]] = value
        self.upload()
