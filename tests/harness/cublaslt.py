"""cublasLtMatmul through ctypes, on the stand-in library or NVIDIA's, with cublasLt.h's values."""

import ctypes
from ctypes import byref, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p

from harness import BUILD
from harness.tensors import NAME_OF, Tensor

TYPES = {"fp32": 0, "fp64": 1, "fp16": 2, "bf16": 14, "e4m3": 28, "e5m2": 29, "uint8": 33}
COMPUTE_32F = 68
SCALAR, VEC16_UE4M3, VEC32_UE8M0, OUTER_VEC, VEC128, BLK128X128 = range(6)
EPILOGUE_BIAS = 4
ATTRIBUTES = {
    "pointer_mode": 2,
    "transa": 3,
    "transb": 4,
    "epilogue": 7,
    "bias": 8,
    "bias_batch_stride": 10,
    "a_scale": 17,
    "b_scale": 18,
    "d_scale": 20,
    "bias_type": 26,
    "a_mode": 31,
    "b_mode": 32,
    "d_out_scale": 36,
    "d_out_mode": 37,
}
ORDER, BATCH_COUNT, BATCH_STRIDE, BATCH_MODE = 1, 5, 6, 8
WORKSPACE_BYTES = 32 << 20


class Library:
    def __init__(self, machine, major=13, path=None):
        self.machine = machine
        self.is_standin = path is None
        soname = f"libcublasLt.so.{major}"
        self.library = ctypes.CDLL(str(path or BUILD / f"tests/cublaslt_{major}/{soname}"))
        self.caller = ctypes.CDLL(str(BUILD / f"tests/matmul_caller_{major}.so"))
        self.handle = c_void_p()
        self.workspace = machine.allocate(1 if self.is_standin else WORKSPACE_BYTES)

    def open(self):
        assert self.library.cublasLtCreate(byref(self.handle)) == 0
        return self

    def set_body(self, body):
        self.body = ctypes.CFUNCTYPE(c_int32)(body)
        address = ctypes.cast(self.body, c_void_p).value
        c_void_p.in_dll(self.library, "standin_matmul_body").value = address

    def set(self, thing, handle, attribute, value):
        setter = getattr(self.library, f"cublasLt{thing}SetAttribute")
        assert setter(handle, attribute, byref(value), c_size_t(ctypes.sizeof(value))) == 0

    def layout(self, tensor, settings=()):
        """A row-major [batch, rows, columns] tensor is a column-major matrix of columns x rows."""
        values, layout = tensor.values, c_void_p()
        per_byte = 2 if NAME_OF[values.dtype] == "uint8" else 1
        strides = [stride * per_byte // values.itemsize for stride in values.strides]
        extents = [values.shape[-1] * per_byte, values.shape[-2]]
        if dict(settings).get(ORDER):
            extents.reverse()
        arguments = TYPES[NAME_OF[values.dtype]], *map(c_uint64, extents), c_int64(strides[-2])
        assert self.library.cublasLtMatrixLayoutCreate(byref(layout), *arguments) == 0
        if values.ndim == 3:
            self.set("MatrixLayout", layout, BATCH_COUNT, c_int32(values.shape[0]))
            self.set("MatrixLayout", layout, BATCH_STRIDE, c_int64(strides[0]))
        for attribute, value in settings:
            self.set("MatrixLayout", layout, attribute, c_int32(value))
        return layout

    def matmul(self, a, b, d, c=None, alpha=1.0, beta=0.0, a_layout=(), **attributes):
        """d[n, m] = b[n, k] @ a[m, k].T unless `attributes` say otherwise. Returns the status."""
        operation = c_void_p()
        assert self.library.cublasLtMatmulDescCreate(byref(operation), COMPUTE_32F, 0) == 0
        for name, value in ({"transa": 1} | attributes).items():
            if isinstance(value, Tensor):
                value = c_uint64(value.address)
            else:
                value = c_int64(value) if name.endswith("stride") else c_int32(value)
            self.set("MatmulDesc", operation, ATTRIBUTES[name], value)

        self.factors = [x if isinstance(x, Tensor) else c_float(x) for x in (alpha, beta)]
        alpha, beta = (
            x.address if isinstance(x, Tensor) else ctypes.addressof(x) for x in self.factors
        )
        c = c or d
        arguments = (c_void_p * 14)(
            *(self.handle, operation, alpha, a.address, self.layout(a, a_layout)),
            *(b.address, self.layout(b), beta, c.address, self.layout(c)),
            *(d.address, self.layout(d), self.workspace, self.machine.stream),
        )
        return self.caller.call_matmul(arguments, c_size_t(WORKSPACE_BYTES))
