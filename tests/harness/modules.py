"""The stand-in TVM-FFI module, and a GEMM made of it for tests that need any op at all."""

import math
import shutil

import tvm_ffi

from harness import BUILD
from harness.tensors import ones

GEMM_RULES = """
rule test_gemm gemm
  tvm-ffi kernels op
  args x x_scale w w_scale out
  input x
  input_scale x_scale
  weight w
  weight_scale w_scale
  output out

rule test_quantize quantize
  tvm-ffi kernels other_op
  args x out
  input x
  output out
"""
PRODUCT = "  multiplies x w out input-scale=x_scale weight-scale=w_scale nk"
PRODUCT_RULES = GEMM_RULES.replace("  output out\n", f"  output out\n{PRODUCT}\n", 1)
LARGE_SHAPE = (6400, 4000)  # over 24 MiB, and rows straddle tiles


def load(machine, name="kernels", **options):
    path = machine.folder / f"{name}.so"
    if not path.exists():
        shutil.copy(BUILD / "tests/standin_module.so", path)
    return tvm_ffi.load_module(str(path), **options)


class Gemm:
    """Its "kernel" copies `result` to `out`, in stream order; a test decides what that holds."""

    def __init__(self, machine, weight_shape=(8, 32)):
        self.machine, self.module = machine, load(machine)
        self.x = ones(machine, "e4m3", (4, 32))
        self.x_scale = ones(machine, "fp32", (4,))
        self.w = ones(machine, "e4m3", weight_shape)
        self.w_scale = ones(machine, "fp32", (8,))
        self.result = ones(machine, "bf16", (4, 8))
        self.out = ones(machine, "bf16", (4, 8))
        self.out[...] = float("nan")  # unwritten memory, which must not be read before the op

    def kernel(self):
        self.machine.enqueue_copy(self.out.address, self.result.address, self.out.storage.nbytes)

    def __call__(self):
        self.module.set_body(self.kernel)
        self.module.op(self.x, self.x_scale, self.w, self.w_scale, self.out)


class Product(Gemm):
    """Of any size, for PRODUCT_RULES."""

    def __init__(self, machine, shape=LARGE_SHAPE, columns=8, dtype="e4m3"):
        rows, depth = shape
        super().__init__(machine, (columns, depth))
        self.x, self.x_scale = ones(machine, dtype, shape), ones(machine, "fp32", (rows,))
        self.w_scale = ones(machine, "fp32", (columns,))
        self.result, self.out = (ones(machine, "bf16", (rows, columns), columns + 8) for _ in "ro")
        self.result[...] = depth

    def warmed_up(self, in_graph):
        self()
        step = self.machine.capture(self) if in_graph else self
        step()
        self.machine.synchronize()
        return step

    def spoil_input(self, row, column, value=math.nan):
        self.x[row, column] = self.result[row] = value
