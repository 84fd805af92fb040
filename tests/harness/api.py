"""include/quantsan.h, through ctypes."""

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_void_p

from harness import BUILD
from harness.tensors import NAME_OF

ACTIVATION, ACTIVATION_SCALE, WEIGHT, WEIGHT_SCALE = range(4)
DTYPES = {"e4m3": 1, "e5m2": 2, "e8m0": 3, "fp16": 4, "bf16": 5, "fp32": 6, "uint8": 7}


class Api:
    def __init__(self, machine):
        class Tensor(ctypes.Structure):
            _fields_ = (
                ("data", c_void_p),
                *((name, c_int) for name in ("device", "dtype", "rank")),
                *((name, POINTER(c_int64)) for name in ("shape", "strides")),
            )

        class Argument(ctypes.Structure):
            _fields_ = (("name", c_char_p), ("tensor", POINTER(Tensor)), ("number", c_double))

        self.machine, self.Tensor, self.Argument = machine, Tensor, Argument
        self.stream = getattr(machine, "stream", None)
        library = ctypes.CDLL(str(BUILD / "tests/libapi_caller.so"))
        table = map(ctypes.CFUNCTYPE(c_int), (c_void_p * 7).in_dll(library, "through_header"))
        self.active, self._check, self._op, self.begin, self.end, self.arm, self.disarm = table

    def describe(self, tensor, **changes):
        values, axes = tensor.values, c_int64 * tensor.values.ndim
        fields = {
            "data": tensor.address,
            "device": 0 if self.stream else -1,
            "dtype": DTYPES[NAME_OF[values.dtype]],
            "rank": values.ndim,
            "shape": axes(*values.shape),
            "strides": axes(*(stride // values.itemsize for stride in values.strides)),
        }
        return ctypes.pointer(self.Tensor(**fields | changes))

    def check(self, name, role, tensor, **changes):
        self.check_described(name, role, self.describe(tensor, **changes))

    def check_described(self, name, role, description):
        self._check(name.encode(), role, description, self.stream)

    def op(self, name, run, **tensors):
        arguments = [self.Argument(key.encode(), self.describe(t)) for key, t in tensors.items()]
        listed = (self.Argument * len(arguments))(*arguments)
        body = ctypes.CFUNCTYPE(c_int, c_void_p)(lambda _: run())
        return self._op(name.encode(), listed, len(arguments), self.stream, body, None)
