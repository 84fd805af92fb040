"""The stand-in TVM-FFI module, and a GEMM made of it for tests that need any op at all."""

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
