"""FlashInfer's GEMMs."""

from ffi_rules.flashinfer import entry_points
from ffi_rules.operands import In, InScale, Out, Unread, Weight, WeightScale, packed

M, N, K = 5, 32, 160
JIT = "jit/gemm/core.py"
TILED = dict(layout="128x4", carrier="uint8")


def mxfp8(*batch, **scales):
    return dict(
        mat1=In("e4m3", *batch, M, K),
        mat2=Weight("e4m3", *batch, N, K),
        mat1Scale=InScale("e8m0", *batch, M, K // 32, **scales),
        mat2Scale=WeightScale("e8m0", *batch, N, K // 32, **scales),
        out=Out("bf16", *batch, M, N),
    )


def nvfp4(*batch):
    return dict(
        mat1=packed(*batch, M, K),
        mat2=packed(*batch, N, K),
        mat1Scale=InScale("e4m3", *batch, M, K // 16, **TILED),
        mat2Scale=WeightScale("e4m3", *batch, N, K // 16, **TILED),
        globalScale=InScale("fp32", 1),
        out=Out("bf16", *batch, M, N),
    )


def bmm(data):
    return dict(
        A=In(data, 2, M, K),
        B=Weight("e4m3", 2, K, N),
        D=Out("fp16", 2, M, N),
        A_scale=InScale("fp32", 1),
        B_scale=WeightScale("fp32", 1),
        bias=Weight("fp16", N),
    )


BLOCKSCALE = dict(
    weight=Weight("e4m3", 256, 384),
    scales_b=WeightScale("fp32", 2, 3),
    output=Out("bf16", M, 256),
)

ENTRY_POINTS = [
    *entry_points(
        "mxfp8_gemm",
        JIT,
        {f"mxfp8_gemm_cutlass{x}": f"mxfp8_gemm_cutlass{x}.cu" for x in ("", "_sm120")},
        "mxfp8_gemm",
        {"swizzled": mxfp8(**TILED), "batched": mxfp8(2, **TILED), "rows": mxfp8(carrier="uint8")},
    ),
    *entry_points(
        "fp4_gemm",
        JIT,
        {f"fp4_gemm_cutlass{x}": f"fp4_gemm_cutlass{x}.cu" for x in ("", "_sm103", "_sm120")},
        "fp4_gemm",
        {"plain": nvfp4(), "batched": nvfp4(2)},
    ),
    *entry_points(
        "bmm_fp8",
        JIT,
        {"gemm": "flashinfer_gemm_binding.cu"},
        "bmm_fp8 bmm_fp8_run_with_algo bmm_fp8_run_with_descriptor",
        {"e4m3": bmm("e4m3"), "e5m2": bmm("e5m2")},
    ),
    *entry_points(
        "fp8_blockscale_gemm",
        None,
        {"fp8_blockscale_gemm_runner": "fp8_blockscale_gemm_sm90_binding.cu"},
        "run_gemm",
        {
            "fp8": BLOCKSCALE
            | dict(input=In("e4m3", M, 384), scales_a=InScale("fp32", M, 3, layout="transposed")),
            "bf16": BLOCKSCALE | dict(input=In("bf16", M, 384), scales_a=Unread("fp32", (M, 3))),
        },
    ),
]
