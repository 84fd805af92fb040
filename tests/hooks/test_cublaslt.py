"""The cublasLtMatmul hook: on a stand-in library, and on NVIDIA's where a GPU can run the case."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest

from harness import cublaslt as lt
from harness.modules import GEMM_RULES, Gemm
from harness.tensors import Scales, fp4, ones

NAN = float("nan")
M, N, K = 256, 32, 640  # five blocks of 128, so 128x128 scales have padding
INCLUDE = Path(os.environ.get("QUANTSAN_CUDA_INCLUDE", "/usr/local/cuda/include"))
REAL = next(INCLUDE.parent.glob("lib*/libcublasLt.so.13"), "libcublasLt.so.13")
ROLES = {"a": "weight", "b": "input", "c": "input", "bias": "weight", "d": "output"}
ROLES |= {"a_scale": "weight_scale", "b_scale": "input_scale", "alpha": "input_scale"}
ROLES |= {"d_scale": "output_scale", "d_out_scale": "output_scale"}


def fp8(machine, batch=(), **more):
    """Rows are further apart than they are long, with NaN between them."""
    return {
        "a": ones(machine, "e4m3", (*batch, M, K), K + 16),
        "b": ones(machine, "e4m3", (*batch, N, K), K + 32),
        "d": ones(machine, "bf16", (*batch, N, M), M + 8),
    } | more


def scalars(m):
    return fp8(m, a_scale=ones(m, "fp32", (1,)), b_scale=ones(m, "fp32", (1,)))


def e5m2_to_fp32_with_bias(m):
    b, d, bias = ones(m, "e5m2", (N, K)), ones(m, "fp32", (N, M)), ones(m, "bf16", (M,))
    return fp8(m, b=b, d=d, bias=bias, epilogue=lt.EPILOGUE_BIAS)


def fp8_output_with_bias(m):
    more = {"d": ones(m, "e4m3", (N, M)), "d_scale": ones(m, "fp32", (1,))}
    more |= {"bias": ones(m, "fp16", (M,)), "epilogue": lt.EPILOGUE_BIAS}
    return fp8(m, c=ones(m, "fp16", (N, M)), **more)


def batch_with_c(m):
    return fp8(m, (3,), c=ones(m, "bf16", (3, N, M), M + 8), beta=1.0)


def factors_on_device(m):
    alpha, beta = ones(m, "fp32", (1,)), ones(m, "fp32", (1,))
    return fp8(m, c=ones(m, "bf16", (N, M), M + 8), alpha=alpha, beta=beta, pointer_mode=1)


def outer_vectors(m, batch=()):
    scales = {"a_scale": ones(m, "fp32", (M,)), "b_scale": ones(m, "fp32", (N,))}
    return fp8(m, batch, a_mode=lt.OUTER_VEC, b_mode=lt.OUTER_VEC, **scales)


def blocks_1x128(m):
    a_scale, b_scale = (Scales(m, "fp32", (rows, 5), "transposed") for rows in (M, N))
    return fp8(m, a_scale=a_scale, b_scale=b_scale, a_mode=lt.VEC128, b_mode=lt.VEC128)


def blocks_128x128(m):
    return blocks_1x128(m) | {"a_scale": ones(m, "fp32", (2, 5), 8), "a_mode": lt.BLK128X128}


def mxfp8(m, batch=()):
    a_scale, b_scale = (Scales(m, "e8m0", (*batch, rows, 20), "128x4") for rows in (M, N))
    modes = {"a_mode": lt.VEC32_UE8M0, "b_mode": lt.VEC32_UE8M0}
    return fp8(m, batch, a_scale=a_scale, b_scale=b_scale, **modes)


def nvfp4_in_and_out(m):
    return {
        "a": fp4(m, (M, K)),
        "b": fp4(m, (N, K)),
        "c": ones(m, "bf16", (N, M)),
        "d": fp4(m, (N, M)),
        "a_scale": Scales(m, "e4m3", (M, 40), "128x4"),
        "b_scale": Scales(m, "e4m3", (N, 40), "128x4"),
        "d_out_scale": Scales(m, "e4m3", (N, 16), "128x4"),
    } | dict.fromkeys(("a_mode", "b_mode", "d_out_mode"), lt.VEC16_UE4M3)


HOPPER = {
    "scalars": (scalars, "a b a_scale b_scale"),
    "e5m2_to_fp32_with_bias": (e5m2_to_fp32_with_bias, "b bias"),
    "fp8_output_with_bias": (fp8_output_with_bias, "bias d_scale"),
    "batch_with_c": (batch_with_c, "a b c"),
    "factors_on_device": (factors_on_device, "alpha c"),
    "outer_vectors": (outer_vectors, "a_scale b_scale"),
    "blocks_1x128": (blocks_1x128, "a_scale b_scale"),
    "blocks_128x128": (blocks_128x128, "a_scale b_scale"),
}
BLACKWELL = {
    "mxfp8": (mxfp8, "a b a_scale b_scale d"),
    "mxfp8_batch": (lambda m: mxfp8(m, (2,)), "a_scale b_scale d"),
    "nvfp4_in_and_out": (nvfp4_in_and_out, "a_scale b_scale d_out_scale"),
}


def plant_in_each(library, arguments, names, check_output=False):
    """NaN in the last element of one operand at a time, with healthy replays in between."""
    statuses = []
    replay = library.machine.capture(lambda: statuses.append(library.matmul(**arguments)))
    assert statuses == [0]
    expected = []
    for name in names.split():
        tensor = arguments[name]
        last = [n - 1 for n in getattr(tensor, "offsets", tensor.values).shape]
        for value in (1, NAN):
            tensor[tuple(last)] = value
            replay()
            if check_output:
                output = arguments["d"].download().astype(np.float32)
                assert np.isnan(output).any() == np.isnan(value), name
        tensor[tuple(last)] = 1
        expected.append(("scale-nan" if "scale" in ROLES[name] else "nan", ROLES[name], 1, last))
    return expected


@pytest.mark.parametrize("case", HOPPER | BLACKWELL)
def test_each_operand_is_found_on_the_stand_in(standin, case):
    build, names = (HOPPER | BLACKWELL)[case]
    result = standin.run(lambda m: plant_in_each(lt.Library(m).open(), build(m), names))
    assert result.found == result.value


@pytest.mark.parametrize("case", HOPPER)
def test_the_real_kernel_reads_what_is_checked_and_not_the_padding(gpu, case):
    build, names = HOPPER[case]

    def program(machine):
        library = lt.Library(machine, path=REAL).open()
        assert library.matmul(**build(machine)) == 0
        return plant_in_each(library, build(machine), names, check_output=True)

    result = gpu.run(program)
    assert result.found == result.value


def test_nvidias_own_descriptors_are_read_right(standin):
    """With no GPU the call is refused, but only after its inputs have been checked."""

    def program(machine):
        library = lt.Library(machine, path=REAL)
        statuses = set()
        for build, name, index in (
            (batch_with_c, "a", (2, 7, 9)),
            (fp8_output_with_bias, "bias", 5),
            (blocks_128x128, "a_scale", (1, 4)),
            (mxfp8, "a_scale", (130, 7)),
        ):
            arguments = build(machine)
            arguments[name][index] = NAN
            statuses.add(library.matmul(**arguments))
        return statuses

    result = standin.run(program)
    assert result.value == standin.run(program, preload=False).value != {0}
    assert [(f["operand"], f["format"], f["count"], f["first"]) for f in result.findings] == [
        ("A", "e4m3", 1, [2, 7, 9]),
        ("bias", "fp16", 1, [5]),
        ("A_scale", "fp32", 1, [1, 4]),
        ("A_scale", "e8m0", 1, [130, 7]),
    ]


@pytest.mark.parametrize("transa", [0, 1])
@pytest.mark.parametrize("row_order", [0, 1])
def test_the_weight_is_m_by_k_however_it_is_stored(standin, transa, row_order):
    def program(machine):
        k_is_inner = transa != row_order
        a = ones(machine, "e4m3", (M, K) if k_is_inner else (K, M), 1024)
        a[(7, 9) if k_is_inner else (9, 7)] = NAN
        b = ones(machine, "e4m3", (K, N), 64)
        b[600, 30] = NAN
        layout = [(lt.ORDER, row_order)]
        arguments = fp8(machine, a=a, b=b)
        lt.Library(machine).open().matmul(**arguments, transa=transa, transb=1, a_layout=layout)

    result = standin.run(program)
    assert result.found == [("nan", "weight", 1, [7, 9]), ("nan", "input", 1, [30, 600])]
    assert [f["shape"] for f in result.findings] == [[M, K], [N, K]]


def test_a_weight_shared_by_a_batch_and_a_bias_per_batch(standin):
    def program(machine):
        a, bias = ones(machine, "e4m3", (M, K)), ones(machine, "fp32", (3, M), M + 4)
        a[4, 5] = bias[2, 6] = NAN
        shared = a.view(lambda values: np.broadcast_to(values, (3, M, K)))
        more = {"epilogue": lt.EPILOGUE_BIAS, "bias_type": 0, "bias_batch_stride": M + 4}
        lt.Library(machine).open().matmul(**fp8(machine, (3,), a=shared, bias=bias, **more))

    assert standin.run(program).found == [
        ("nan", "weight", 3, [0, 4, 5]),
        ("nan", "weight", 1, [2, 6]),
    ]


def test_c_is_not_read_when_beta_is_zero(standin):
    def program(machine):
        library = lt.Library(machine).open()
        on_host, on_device = batch_with_c(machine) | {"beta": 0.0}, factors_on_device(machine)
        on_device["beta"][0] = 0
        for arguments in (on_host, on_device):
            arguments["c"][...] = NAN
            library.matmul(**arguments)

    standin.run(program).assert_silent(checked=2)


def test_what_is_not_understood_is_forwarded_and_counted(standin):
    def program(m):
        library = lt.Library(m).open()
        forwarded = []
        library.set_body(lambda: forwarded.append(1) or 0)
        arguments = scalars(m)
        arguments["a"][...] = arguments["a_scale"][...] = NAN
        for change in (
            {"a_mode": 99},
            {"d": ones(m, "fp64", (N, M))},
            {"a_layout": [(lt.BATCH_MODE, 1)]},
            {"a": ones(m, "bf16", (M, K)), "b": ones(m, "bf16", (N, K))},
        ):
            library.matmul(**arguments | change)
        return len(forwarded)

    result = standin.run(program)
    assert (result.value, result.found) == (4, [])
    reasons = {"scale-mode": 1, "dtype": 1, "layout": 1, "not-quantized": 1}
    assert result.reasons == {"cublasLtMatmul": reasons}


def test_each_major_version_reaches_its_own_library_and_keeps_its_status(standin):
    def program(machine):
        libraries = {major: lt.Library(machine, major).open() for major in (12, 13)}
        for major, library in libraries.items():
            library.set_body(lambda status=major: status)
        statuses = []
        for major, library in libraries.items():
            arguments = scalars(machine)
            arguments["a"][0, major] = NAN
            statuses.append(library.matmul(**arguments))
        return statuses, hasattr(ctypes.CDLL(None), "cublasLtMatmul")

    result = standin.run(program)
    assert result.value == ([12, 13], False)
    assert result.found == [("nan", "weight", 1, [0, 12]), ("nan", "weight", 1, [0, 13])]


@pytest.mark.parametrize(("rules", "op"), [(GEMM_RULES, "test_gemm"), ("", "cublasLtMatmul")])
def test_of_nested_calls_the_outermost_with_a_rule_is_checked(standin, rules, op):
    def program(machine):
        library, gemm, arguments = lt.Library(machine).open(), Gemm(machine), scalars(machine)
        gemm.w[0, 0] = arguments["a"][0, 0] = NAN
        gemm.kernel = lambda: (library.matmul(**arguments), Gemm.kernel(gemm))
        gemm()

    result = standin.run(program, rules)
    assert [f["op"] for f in result.findings] == [op]
    assert result.summary["checked"] == 1
