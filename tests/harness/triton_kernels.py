"""A small Triton kernel of our own, its rule, and ways to get other Triton kernels."""

import ast
import importlib
import runpy
import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from harness.upstream import syntax, wheel

RULES = """
rule scale_rows quantize
  kernel scale_rows
  named x y scale rows:int columns:int pitch:int
  tensor x rows:pitch columns
  tensor y rows columns
  tensor scale 1
  input x
  input_scale scale
  output y
"""


@triton.jit
def scale_rows(x, y, scale, rows, columns, pitch, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    inside = (row < rows) & (column < columns)
    values = tl.load(x + row * pitch + column, inside) / tl.load(scale)
    tl.store(y + row * columns + column, values.to(y.dtype.element_ty), inside)


@triton.jit
def matmul_rows(x, y):
    """Its name is a GEMM's, and says nothing of its types."""
    tl.store(y, tl.load(x).to(tl.float32))


def compiled(kernel, **arguments):
    """Needs no GPU. A string is an argument's type, and anything else is compiled in."""
    constants = {name: x for name, x in arguments.items() if not isinstance(x, str)}
    types = {x: "constexpr" if x in constants else arguments[x] for x in kernel.arg_names}
    return triton.compile(ASTSource(kernel, types, constants), target=GPUTarget("cuda", 90, 32))


def modelopt(version, folder):
    """The module of fp4_fake_quant_block, without the package's __init__ files and their needs."""
    archive = wheel("nvidia-modelopt", version)
    needed = ("fp4_kernel.py", "fp4_kernel_hopper.py", "nvfp4_quant.py", "numeric_utils.py")
    archive.extractall(folder, [name for name in archive.namelist() if name.endswith(needed)])
    for name in [name for name in sys.modules if name.split(".")[0] == "modelopt"]:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module("modelopt.torch.kernels.quantization.gemm.fp4_kernel_hopper")
    finally:
        sys.path.remove(str(folder))


def upstream_kernel(package, version, path, folder, *names, **stand_ins):
    """The first of these functions of a file, cut loose from the rest of its package."""
    functions = [x for x in syntax(package, version, path).body if getattr(x, "name", "") in names]
    file = folder / f"{names[0]}.py"
    head = "import triton\nimport triton.language as tl\n"
    file.write_text(head + "\n".join(map(ast.unparse, functions)) + "\n")
    return runpy.run_path(file, stand_ins)[names[0]]
