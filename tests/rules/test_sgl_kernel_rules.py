"""Holds the rules for sglang-kernel's quantizers to the kernels in its pinned wheels.

The wheels have no source. c++filt gives each kernel's template arguments and parameter types, and
the stand-in driver launches it. tests/gpu/test_sgl_kernel.py runs the real ones.
"""

import re
import subprocess
from ctypes import c_float, c_int32, c_int64

import ml_dtypes
import numpy as np
import pytest

from harness.kernels import Kernel
from harness.shim import problems
from harness.tensors import ones
from harness.upstream import SGL_KERNELS, versions, wheel

DTYPES = {"__nv_bfloat16": "bf16", "__half": "fp16", "float": "fp32"}
SCALARS = {"int": c_int32, "long": c_int64, "float": c_float}
EXPERTS, ROWS, PADDED_ROWS, GROUPS = 2, 6, 8, 7


def quantizers(version):
    """Each kernel that writes FP8, as its symbol, name, template arguments and parameter types."""
    library = wheel("sglang-kernel", version).read(SGL_KERNELS)
    pattern = rb"\0(_Z\d\dper_t(?:oken|ensor)\w*?_kernelI\w*e4m3\w*)(?=\0)"
    symbols = sorted({symbol.decode() for symbol in re.findall(pattern, library)})
    lines = subprocess.check_output(["c++filt", *symbols], text=True).splitlines()
    parts = [re.fullmatch(r"void (\w+)<(.*)>\((.*)\)", line).groups() for line in lines]
    return [
        (symbol, name, template.split(", "), types.split(", "))
        for symbol, (name, template, types) in zip(symbols, parts, strict=True)
    ]


def column_major(machine, dtype, experts, columns):
    """As SGLang allocates scales, less the padding after the last. That between them is NaN."""
    stored = ones(machine, dtype, (*experts, columns, ROWS), pitch=PADDED_ROWS)
    return stored.view(lambda values: values.swapaxes(-1, -2))


def group_scales(machine, experts, is_column_major, is_packed):
    if not is_column_major:
        return ones(machine, "fp32", (ROWS, GROUPS))
    if not is_packed:
        return column_major(machine, "fp32", experts, GROUPS)
    scales = column_major(machine, "int32", experts, -(-GROUPS // 4))
    scales[...] = 0x7F7F7F7F
    return scales


def launch_of(machine, name, template):
    """The op that should be reported, the kernel's arguments in order, and its grid."""
    if "group" not in name:
        x, codes = (ones(machine, dtype, (ROWS, 48)) for dtype in (DTYPES[template[0]], "e4m3"))
        if "tensor" in name:
            return "sgl_per_tensor_quant_fp8", [x, codes, ones(machine, "fp32", (1,)), ROWS * 48], 1
        return "sgl_per_token_quant_fp8", [x, codes, ones(machine, "fp32", (ROWS,)), 48, ROWS], 1

    op, flags = "sgl_per_token_group_quant", [x == "true" for x in template]
    if "Scheduler" not in template[0]:
        x, codes = (ones(machine, t, (ROWS, GROUPS * 32)) for t in (DTYPES[template[0]], "e4m3"))
        numbers = 32, ROWS * GROUPS, 2, 1e-10, -448, 448, GROUPS * flags[2], PADDED_ROWS * flags[2]
        arguments = [x, codes, group_scales(machine, (), *flags[2:4]), *numbers]
        return op + "_colmajor" * flags[2], arguments, ROWS * GROUPS // 2

    experts, width = (EXPERTS,) * ("Masked" in template[0]), GROUPS * int(template[1])
    x = ones(machine, DTYPES[template[3]], (*experts, ROWS, width * (1 + flags[7])))
    codes, counts = ones(machine, "e4m3", (*experts, ROWS, width)), None
    scales = group_scales(machine, experts, *flags[5:7])
    if experts:
        counts = ones(machine, "int32", experts)
        counts[...] = [2, ROWS]
        x[0, 2:] = codes[0, 2:] = float("nan")
    strides = [stride // 4 for stride in scales.values.strides]
    arguments = [x, codes, scales, counts, 2, GROUPS, strides[0] * bool(experts), strides[-1], ROWS]
    if experts:
        return op + "_masked", arguments, (1, 1024, EXPERTS)
    return op + "_v2", arguments, ROWS * GROUPS // 2


def kernel_of(machine, symbol, name, template, types):
    op, arguments, grid = launch_of(machine, name, template)
    passed = [
        x if t.endswith("*") else SCALARS[t](x) for x, t in zip(arguments, types, strict=True)
    ]

    def launch():
        kernel = Kernel(machine, symbol, passed)
        kernel(grid=grid)
        machine.synchronize()
        kernel.unload()

    return op, arguments[:3], launch


@pytest.fixture(scope="module", params=versions("sglang-kernel"))
def kernels(request):
    found = quantizers(request.param)
    names = {"per_token_quant_fp8_kernel", "per_token_group_quant_8bit_kernel"}
    assert names | {"per_token_quant_fp8_small_batch_kernel"} <= {name for _, name, *_ in found}
    return found


def errors(result):
    """How many launches went wrong. Several kernels may share a site."""
    return sum(result.summary[count] for count in ("errors", "alike", "repeats", "consequences"))


def test_healthy_launches_are_checked_and_silent(standin, kernels):
    """Each tensor is alone in its allocation, so a rule that reaches too far checks nothing."""

    def program(machine):
        for kernel in kernels:
            _, (x, _, _), launch = kernel_of(machine, *kernel)
            x[(0,) * x.values.ndim] = ml_dtypes.finfo(x.values.dtype).max  # BF16's is NaN in FP16
            launch()

    result = standin.run(program)
    assert (problems(result), result.messages, result.reasons) == ([], [], {})
    assert result.summary["checked"] == len(kernels)


def with_last_spoilt(standin, kernels, operand, value, columns=1):
    """Each kernel with a fault at the end of an operand, then without."""

    def program(machine):
        ops = set()
        for kernel in kernels:
            op, tensors, launch = kernel_of(machine, *kernel)
            tensor = tensors[operand]
            last = (*[-1] * (tensor.values.ndim - 1), slice(-columns, None))
            if tensor.values.dtype == np.int32:
                tensor[last] = 0x7FFF7F7F  # the last of GROUPS scales
                launch()
                tensor[last] = 0x7F7F7F7F
            else:
                tensor[last] = value
                launch()
                tensor[last] = 1
            launch()
            ops.add(op)
        return ops

    result = standin.run(program)
    assert errors(result) == len(kernels)
    return result


@pytest.mark.parametrize(
    ("operand", "value", "kind", "role"),
    [(0, np.inf, "inf", "input"), (1, np.nan, "nan", "output")],
)
def test_the_last_value_is_read(standin, kernels, operand, value, kind, role):
    result = with_last_spoilt(standin, kernels, operand, value)
    assert {(f["op"], f["kind"], f["role"], f["count"]) for f in problems(result)} == {
        (op, kind, role, 1) for op in result.value
    }


def is_packed_by_the_first_version(template):
    return len(template) == 5 and template[-1] == "unsigned int"


def test_the_last_scale_is_read(standin, kernels):
    read = [kernel for kernel in kernels if not is_packed_by_the_first_version(kernel[2])]
    result = with_last_spoilt(standin, read, 2, np.nan)
    assert {(f["op"], f["kind"], f["count"]) for f in problems(result)} == {
        (op, "scale-nan", 1) for op in result.value
    }


def test_a_group_that_comes_out_as_zeros(standin, kernels):
    compared = [
        kernel
        for kernel in kernels
        if "group" in kernel[1] and not is_packed_by_the_first_version(kernel[2])
        if kernel[2][7:8] != ["true"]
    ]
    result = with_last_spoilt(standin, compared, 1, 0, columns=128)
    assert {f["kind"] for f in problems(result)} == {"scale-floor"}
