"""Holds the rules for kernels to pinned upstream source, and launches each on the stand-in driver.

Triton kernels are compiled from that source. A CUDA kernel's arguments are laid out by it.
"""

import importlib.util
import re
from ctypes import c_bool, c_float, c_int64
from pathlib import Path

import pytest
import triton.language as tl

from harness.kernels import Kernel, triton_kernel
from harness.tensors import ones
from harness.triton_kernels import compiled, modelopt, upstream_kernel
from harness.upstream import code, parameters, versions

POINTERS = {"e4m3": "*fp8e4nv", "bf16": "*bf16", "fp32": "*fp32", "int32": "*i32", "uint8": "*u8"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))


def check(standin, op, create, arguments, scanned, **dimensions):
    """A healthy launch, then NaN in the last element of each operand in turn.

    In `arguments`, a tuple is a tensor's dtype and shape. Each is alone in its allocation, so a
    rule that reaches too far leaves the launch unchecked.
    """

    def program(machine):
        values = {k: ones(machine, *x) if type(x) is tuple else x for k, x in arguments.items()}
        kernel = create(machine, values)
        kernel(**dimensions)
        for name in scanned:
            for value in (float("nan"), 1):
                values[name][(-1,) * values[name].values.ndim] = value
                kernel(**dimensions)

    result = standin.run(program)
    assert (result.reasons, result.messages) == ({}, [])
    assert [(f["op"], f["role"], f["count"], f["first"], f["run"]) for f in result.findings] == [
        (op, role, 1, [n - 1 for n in arguments[name][1]], 2 + 2 * i)
        for i, (name, role) in enumerate(scanned.items())
    ]


def check_flooring(standin, create, arguments, result_name, block):
    """Zeros in half a block are no finding; a whole block of them is."""

    def program(machine):
        values = {k: ones(machine, *x) if type(x) is tuple else x for k, x in arguments.items()}
        kernel = create(machine, values)
        values[result_name][1, : block // 2] = 0
        values[result_name][2, :block] = 0
        kernel()

    assert standin.run(program).found == [("scale-floor", "input", 1, [2, 0])]


def from_triton(kernel, arguments, **constants):
    def type_of(x):
        if type(x) is tuple:
            return POINTERS[x[0]]
        return "fp32" if type(x) is float else "i32" if x not in (1, None) else x

    given = {name: type_of(arguments.get(name)) for name in kernel.arg_names}
    given |= {p.name: constants.get(p.name, False) for p in kernel.params if p.is_constexpr}
    binary = compiled(kernel, **given)
    name, image = binary.name, binary.asm["cubin"]
    order = [name for name in kernel.arg_names if name in arguments]

    def create(machine, values):
        passed = {k: c_float(values[k]) if type(values[k]) is float else values[k] for k in order}
        return triton_kernel(machine, name, image, **passed)

    return create


def from_cuda(text, function, name):
    declared = re.search(rf"__global__[^;{{]*?\b{function}\(([^()]*)\)", text)[1]
    order = [word.lstrip("*") for word, _ in parameters(declared)]
    return lambda machine, values: Kernel(machine, name, [values[word] for word in order])


@pytest.mark.parametrize("version", versions("nvidia-modelopt"))
def test_modelopts_triton_quantizer(standin, tmp_path, version):
    x = ("bf16", (6, 64))
    arguments = {"x_ptr": x, "y_ptr": x, "M": 6, "N": 64, "global_scale_ptr": ("fp32", (1,))}
    arguments |= dict(ROWS_PER_SCALE=6, stride_xm=64, stride_xn=1, stride_ym=64, stride_yn=1)
    create = from_triton(
        modelopt(version, tmp_path).fp4_fake_quant_kernel,
        arguments,
        **dict(BLOCK_SIZE=16, TILE_M=16, TILE_N=64, NUM_FP4_BLOCKS=4, OUT_DTYPE=tl.bfloat16),
    )
    scanned = {"x_ptr": "input", "global_scale_ptr": "input_scale", "y_ptr": "output"}
    check(standin, "modelopt_fp4_fake_quant", create, arguments, scanned)
    check_flooring(standin, create, arguments, "y_ptr", block=16)


def conv_source(version):
    path = "modelopt/torch/kernels/quantization/conv/implicit_gemm_kernel.cu"
    return code("nvidia-modelopt", version, path)


@pytest.mark.parametrize("version", versions("nvidia-modelopt"))
def test_modelopts_cuda_quantizer(standin, version):
    name = "_Z21fp4_fake_quant_kernelPKfPfS0_ii"
    create = from_cuda(conv_source(version), "fp4_fake_quant_kernel", name)
    x = ("fp32", (6, 32))
    arguments = dict(x=x, y=x, global_amax_ptr=("fp32", (1,)), num_blocks=6, block_size=32)
    scanned = {"x": "input", "global_amax_ptr": "input_scale", "y": "output"}
    check(standin, "modelopt_conv_fp4_fake_quant", create, arguments, scanned)
    check_flooring(standin, create, arguments, "y", block=32)


@pytest.mark.parametrize("version", versions("nvidia-modelopt"))
@pytest.mark.parametrize("bias", [0, 1])
def test_modelopts_conv3d(standin, version, bias):
    text = conv_source(version)
    assert re.search(r"template <bool QUANT_ACT, bool HAS_BIAS,[^>]*>\s*__global__", text)
    name = f"_Z25conv3d_implicit_gemm_wmmaILb1ELb{bias}ELi64EEv"
    create = from_cuda(text, "conv3d_implicit_gemm_wmma", name)
    arguments = dict(Cin=3, Dp=4, Hp=5, Wp=6, Cout=8, OD=3, OH=4, OW=5, kD=2, kH=2, kW=2)
    arguments |= dict.fromkeys(["sd", "sh", "sw", "dd", "dh", "dw"], 1) | dict(M=120, K=24)
    shapes = dict(x_pad=(2, 3, 4, 5, 6), w_flat=(24, 8), bias=(8 if bias else 1,), y=(120, 8))
    arguments |= {k: ("fp32", shape) for k, shape in (shapes | {"act_amax": (1,)}).items()}
    scanned = {"x_pad": "input", "act_amax": "input_scale", "w_flat": "weight", "y": "output"}
    scanned |= {"bias": "weight"} if bias else {}
    check(standin, "modelopt_conv3d" + "_no_bias" * (not bias), create, arguments, scanned)


@pytest.mark.parametrize("batched", [False, True], ids=["offsets", "batched"])
def test_torchs_grouped_gemm(standin, batched):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    text = (torch / "include/ATen/native/cuda/GroupMMCommon.cuh").read_text()
    name = "_ZN2at4cuda6detail25prepare_grouped_gemm_dataIN7cutlass12float_e4m3_tES4_"
    launch = from_cuda(re.sub("//.*", "", text), "prepare_grouped_gemm_data", name)
    rows = (3, 4) if batched else (12,)
    arguments = dict(A=("e4m3", (*rows, 32)), scale_A=("fp32", rows), B=("e4m3", (3, 8, 32)))
    arguments |= dict(scale_B=("fp32", (3, 8)), offs=None if batched else ("int32", (3,)))

    def create(machine, values):
        if not batched:
            values["offs"][...] = [4, 4, 12]
        lists = {
            "tensor_StrideA": (128, 32, 1) if batched else (32, 1),
            "tensor_StrideB": (256, 1, 32),
            "tensor_StrideOutput": (),
            "tensor_ShapeA": (*rows, 32),
            "tensor_ShapeB": (3, 32, 8),
        }
        unread = (
            "output A_ptrs B_ptrs output_ptrs inputA_scale_ptrs inputB_scale_ptrs problem_sizes"
        )
        more = dict.fromkeys(
            [*unread.split(), "stride_A", "stride_B", "stride_output"], values["A"]
        )
        more |= {key: (c_int64 * 3)(*items) for key, items in lists.items()}
        more |= dict(M=4 if batched else -1, N=8, K=32)
        more |= dict(a_scale_stride=c_int64(4), b_scale_stride=c_int64(8))
        return launch(machine, values | more | dict(a_row_major=c_bool(1), b_row_major=c_bool(0)))

    scanned = {"A": "input", "scale_A": "input_scale", "B": "weight", "scale_B": "weight_scale"}
    check(standin, "scaled_grouped_mm", create, arguments, scanned, block=3)


def sglang_kernel(version, folder, name):
    path = "sglang/kernels/ops/quantization/fp8_kernel.py"
    return upstream_kernel("sglang", version, path, folder, name)


@pytest.mark.parametrize("version", versions("sglang"))
@pytest.mark.parametrize("form", ["", "_colmajor"])
def test_sglangs_group_quantizers(standin, tmp_path, form, version):
    shape, scales = ((2, 64), (2, 2)) if form else ((4, 32), (4,))
    arguments = dict(y_ptr=("bf16", shape), y_q_ptr=("e4m3", shape), y_s_ptr=("fp32", scales))
    arguments |= dict(y_stride=32, N=32, group_size=32, y_num_columns=64, y_s_col_stride=2)
    arguments |= dict(eps=1e-10, bit8_min=-448.0, bit8_max=448.0)
    kernel = sglang_kernel(version, tmp_path, f"_per_token_group_quant_8bit{form}")
    create = from_triton(kernel, arguments, BLOCK=32)
    scanned = {"y_ptr": "input", "y_q_ptr": "output", "y_s_ptr": "output_scale"}
    check(standin, f"sglang_triton_group_quant{form}", create, arguments, scanned, grid=4)


@pytest.mark.parametrize("version", versions("sglang"))
def test_sglangs_static_quantizer(standin, tmp_path, version):
    arguments = dict(y_ptr=("bf16", (4, 32)), y_q_ptr=("uint8", (4, 32)), y_s_ptr=("fp32", (1,)))
    arguments |= dict(y_stride=32, N=32, fp8_min=-448.0, fp8_max=448.0)
    kernel = sglang_kernel(version, tmp_path, "_static_quant_fp8")
    create = from_triton(kernel, arguments, BLOCK=32, FP8_DTYPE=tl.float8e4nv)
    scanned = {"y_ptr": "input", "y_s_ptr": "input_scale"}
    check(standin, "sglang_triton_static_quant", create, arguments, scanned, grid=4)


TEMPLATE_RULES = """
rule probe quantize
  kernel *probe*
  args x template:list
  tensor x fp32 1 if {}
  input x
"""


@pytest.mark.parametrize(
    ("symbol", "conditions"),
    [
        ("_Z5probeIfLin3ELb1EEvPT_", 'template[0]="float" template[1]=-3 template[2]=true'),
        ("_ZN2ns5probeIN3c104HalfEhEEvPT_", 'template[0]="Half" template[1]="uint8_t"'),
        ("_ZL5probeILm128EEvPf", "template[0]=128 template.count=1"),
        ("_Z5probeIi3BoxIfEdEvPf", 'template[0]="int32_t" template.count=1'),
        ("_Z5probePf", "template.count=0"),
        ("_Z5probeIi99cut", "template.count=1"),
        ("_Z5probeIL", "template.count=0"),
        ("probe", "template.count=0"),
    ],
)
def test_template_arguments_are_read_as_far_as_they_are_plain(standin, symbol, conditions):
    def program(machine):
        Kernel(machine, symbol, [ones(machine, "fp32", (1,))])()

    standin.run(program, TEMPLATE_RULES.format(conditions)).assert_silent(checked=1)
