"""Scales that a kernel misreads or asserts on, and NVFP4 global scales that are too small. The
kernels are stand-ins, under the built-in rules."""

import os

import ml_dtypes
import numpy as np
import pytest

from harness.engine import call, integers
from harness.marlin import DEPTH, GROUPS, Marlin
from harness.modules import load
from harness.shim import of_type, problems
from harness.tensors import Scales, ones


def misfits(result):
    return [
        (f["site"], f["kind"], f["severity"], f["misfit"], f["operand"]) for f in result.findings
    ]


@pytest.mark.parametrize("experts", [(), (3,)], ids=["dense", "moe"])
def test_group_indices_must_lie_within_their_scales(cuda, experts):
    def program(machine):
        for groups in (GROUPS, 2 * GROUPS):
            gemm = Marlin(machine, experts)
            gemm.groups = integers(
                machine, np.tile(np.arange(DEPTH) * groups // DEPTH, (*experts, 1))
            )
            gemm()
            gemm()

    result = cuda.run(program, QUANTSAN_ARM="now")
    assert misfits(result) == [(2, "scale-shape", "error", "index", "b_scales")]
    (finding,) = result.findings
    assert (finding["index"], 2 * finding["count"]) == (7, DEPTH * np.prod(experts))


@pytest.mark.parametrize(
    ("dtype", "experts", "misfit"),
    [("bf16", 2, "short"), ("fp16", 3, "dtype"), ("fp32", 3, "dtype")],
)
def test_marlins_scales_need_every_expert_and_the_inputs_dtype(host, dtype, experts, misfit):
    def program(machine):
        healthy, faulty = (Marlin(machine, (3,)) for _ in range(2))
        faulty.scales = ones(machine, dtype, (experts, *healthy.scales.values.shape[1:]))
        healthy()
        faulty()

    result = host.run(program, QUANTSAN_ARM="now")
    assert misfits(result) == [(2, "scale-shape", "error", misfit, "b_scales")]


@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize("misfit", ["index", "dtype", None])
def test_nan_behind_a_misread_scale_is_its_consequence(cuda, misfit, level):
    """It lasts past the schedule's early turns. Once the scale is mended, NaN is a new fault."""

    def program(machine):
        first, second = Marlin(machine), Marlin(machine)
        first.groups = integers(machine, np.arange(DEPTH) * GROUPS // DEPTH)
        scales = first.scales
        if misfit == "index":
            first.groups[0] = GROUPS
        elif misfit == "dtype":
            first.scales = ones(machine, "fp16", scales.values.shape)
        first.out[0, 0] = second.x[0, 0] = np.nan if misfit else 1
        for _ in range(12):
            first()
            second()
        machine.synchronize()
        first.groups[0], first.scales, first.out[0, 0], second.x[0, 0] = 0, scales, 1, 1
        for value in (1, 1, 1, np.inf):
            machine.synchronize()
            second.x[0, 0] = value
            first()
            second()

    result = cuda.run(program, QUANTSAN_ARM="now", QUANTSAN_LEVEL=level)
    found = [(f["site"], f["kind"]) for f in problems(result)]
    assert found == [(1, "scale-shape")] * bool(misfit) + [(2, "inf")]
    followed = {f["follows"] for f in of_type(result.log, "consequence")}
    assert followed == ({1} if misfit else set())


def quantize(machine, x, inverse_global):
    """FlashInfer's NVFP4 quantizer on values whose blocks all keep a code."""
    rows, columns = x.shape
    source, codes = ones(machine, "bf16", x.shape), ones(machine, "uint8", (rows, columns // 2))
    source[...], codes[...] = x, 0x35
    scales = Scales(machine, "e4m3", (rows, columns // 16), "128x4", "uint8")
    flags = 16, False, True, False, False, False
    module = load(machine, "fp4_quantization_100")
    call(module, "fp4_quantize", source, inverse_global, codes, scales, *flags)


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp64", "int64"])
def test_a_global_scale_of_another_dtype_is_an_error_and_no_gap(host, dtype):
    def program(machine):
        for columns in (64, 128):
            quantize(machine, np.ones((4, columns)), ones(machine, dtype, (1,)))

    result = host.run(program)
    assert misfits(result) == [(1, "scale-shape", "error", "dtype", "globalScale")] * (
        dtype != "fp32"
    )
    assert (result.summary["checked"], result.summary["unchecked"]) == (2, 0)


def test_block_scales_and_alphas_of_another_dtype_are_errors(host):
    def program(machine):
        module, out = load(machine, "fp4_gemm_cutlass"), ones(machine, "bf16", (4, 8))
        for dtypes in (("uint8", "fp32"), ("bf16", "fp32"), ("uint8", "fp16")):
            a, b = (ones(machine, "uint8", (rows, 32)) for rows in (4, 8))
            scales = [ones(machine, x, (512,)) for x in ("e4m3", dtypes[0])]
            scales[1][...] = 0x38
            call(module, "fp4_gemm", a, b, *scales, ones(machine, dtypes[1], (1,)), out, a, 0)

    assert misfits(host.run(program, QUANTSAN_LEVEL="fast")) == [
        (2, "scale-shape", "error", "dtype", "mat2Scale"),
        (3, "scale-shape", "error", "dtype", "globalScale"),
    ]


def outliers():
    x = np.random.default_rng(5).normal(0, 300, (32, 512))
    x[:, ::48] *= 40
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


@pytest.mark.parametrize("is_default", [False, True])
def test_a_default_global_scale_clips_at_an_nvfp4_quantizer(cuda, is_default):
    def program(machine):
        scale = ones(machine, "fp32", (1,))
        scale[0] = 1 if is_default else 6 * 448 / np.abs(outliers()).max()
        quantize(machine, outliers(), scale)

    clipped = np.argwhere(np.abs(outliers()) > 7 * 448).tolist()
    assert cuda.run(program).found == [("clipping", "input", len(clipped), clipped[0])] * is_default


@pytest.mark.parametrize("data", ["default", "calibrated", "uniform"])
def test_block_scales_show_a_default_global_scale_whose_quantizer_was_not_seen(cuda, data):
    x = np.random.default_rng(5).uniform(-1, 1, (32, 512)) if data == "uniform" else outliers()
    factor = 1 if data == "default" else 6 * 448 / np.abs(x).max()
    made = (np.abs(x).reshape(32, 32, 16).max(2) * factor / 6).clip(max=448)
    made = made.astype(ml_dtypes.float8_e4m3fn)

    def program(machine):
        a, b = (ones(machine, "uint8", (rows, 256)) for rows in (32, 8))
        scales = [Scales(machine, "e4m3", (rows, 32), "128x4", "uint8") for rows in (32, 8)]
        scales[0][...] = made
        alpha, out = ones(machine, "fp32", (1,)), ones(machine, "bf16", (32, 8))
        call(load(machine, "fp4_gemm_cutlass"), "fp4_gemm", a, b, *scales, alpha, out, a, 0)

    found = [(f["kind"], f["flaw"], f["count"]) for f in cuda.run(program).findings]
    assert found == [("clipping", "saturated", (made == 448).sum())] * (data == "default")


def warm_up(machine, op, value):
    """A dozen healthy calls first, so that the schedule has no turn for the last."""
    module, scales = load(machine, "_C"), ones(machine, "fp32", (8, 4))
    a, b = (ones(machine, "e4m3", (rows, 512)) for rows in (5, 128))
    rest = b, ones(machine, "fp32", (1, 4)), ones(machine, "bf16", (5, 128)), *[None] * 4
    column_major = scales.view(lambda values: values.reshape(4, 8).T[:5])
    for planted in [0] * 11 + [value]:
        machine.synchronize()
        column_major[3, 1] = planted
        if op == "packer":
            call(module, "get_mn_major_tma_aligned_packed_ue8m0_tensor", column_major)
        else:
            call(module, "fp8_fp4_gemm_nt", a, column_major, *rest, "nk", False)


@pytest.mark.parametrize(
    ("op", "generation", "value", "is_found"),
    [
        ("packer", "9", 2.0**-33, False),
        ("packer", "9", 1e-10, True),
        ("packer", "9", np.nan, True),
        ("gemm", "9", 1e-10, False),
        ("gemm", "10", 1e-10, True),
        ("gemm", "10", 0.5, False),
    ],
)
def test_a_scale_that_a_kernel_asserts_on_counts_in_a_warm_up(
    standin, op, generation, value, is_found
):
    result = standin.run(lambda m: warm_up(m, op, value), STANDIN_GENERATION=generation)
    assert not result.summary["armed"]
    found = [(f["flaw"], f["severity"], f["first"]) for f in problems(result)]
    assert found == [("not-power-of-two", "error", [3, 1])] * is_found


def test_it_is_logged_before_the_kernel_runs(host):
    def program(machine):
        module, scales = load(machine, "_C"), ones(machine, "fp32", (5, 4))
        scales[3, 1] = 1e-10
        module.set_body(lambda: os.abort())
        module.get_mn_major_tma_aligned_packed_ue8m0_tensor(scales)

    result = host.run(program, check=False)
    assert (result.returncode, result.found) == (-6, [("scale-invalid", "input_scale", 1, [3, 1])])
