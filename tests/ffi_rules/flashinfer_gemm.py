"""FlashInfer's GEMMs."""

import numpy as np

from ffi_rules.flashinfer import entry_points
from ffi_rules.operands import In, InScale, Integers, Out, Unread, Weight, WeightScale, packed

M, N, K = 5, 32, 160
JIT = "jit/gemm/core.py"
BLOCKS = dict(scale_granularity_m=1, scale_granularity_n=128, scale_granularity_k=128)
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


def groupwise(major):
    scales = InScale("fp32", M, 2) if major == "K" else InScale("fp32", 2, M)
    return BLOCKS | dict(
        A=In("e4m3", M, 256),
        B=Weight("e4m3", 128, 256),
        SFA=scales,
        SFB=WeightScale("fp32", *((1, 2) if major == "K" else (2, 1))),
        C=Out("bf16", M, 128),
        scale_major_mode=major,
    )


def trtllm(scales, block, layout):
    is_fp8 = scales == "e8m0"
    return dict(
        a=In("e4m3", M, K) if is_fp8 else packed(M, K),
        b=Weight("e4m3", 128, K) if is_fp8 else packed(128, K),
        a_scale=InScale(scales, M, K // block, layout=layout, carrier="uint8"),
        b_scale=WeightScale(scales, 128, K // block, **TILED),
        globalScale=None if is_fp8 else InScale("fp32", 1),
        out=Out("bf16", M, 128),
        use_8x4_sf_layout=layout == "8x4",
    )


TRTLLM = {
    f"{scales} {layout}": trtllm(scales, block, layout)
    for scales, block in (("e8m0", 32), ("e4m3", 16))
    for layout in ("128x4", "8x4")
}
TRTLLM["deepseek"] = dict(
    a=In("e4m3", M, 256),
    b=Weight("e4m3", 128, 256),
    a_scale=InScale("fp32", M, 2),
    b_scale=WeightScale("fp32", 2, 1),
    out=Out("bf16", M, 128),
)

# Two groups fill 8 of 12 rows.
FILLED = np.s_[:8]
GROUPED = dict(m_indptr=Integers([0, 4, 8]), D=Out("bf16", 12, 128, live=FILLED))
GROUPED_A = dict(A=In("e4m3", 12, 256, live=FILLED))
GROUPED_FP8 = (
    GROUPED
    | GROUPED_A
    | BLOCKS
    | dict(
        B=Weight("e4m3", 2, 128, 256),
        SFB=WeightScale("fp32", 2, 1, 2),
        scale_major_mode="K",
    )
)
GROUPED_FILES = {f"gemm_sm{sm}": f"group_gemm_sm{sm}_binding.cu" for sm in (100, 120)}


def grouped_fp4(scales, block):
    return GROUPED | dict(
        B=packed(2, 96, 256),
        SFB=WeightScale(scales, 2, 96, 256 // block, **TILED, passed_as=(2, 128, -1)),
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
        {
            "e4m3": bmm("e4m3"),
            "e5m2": bmm("e5m2"),
            "as passed": bmm("e4m3") | dict(B=Weight("e4m3", 2, K, N, column_major=1), bias=None),
        },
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
    *entry_points(
        "fp8_gemm",
        JIT,
        {"fp8_gemm_cutlass": "fp8_gemm_cutlass.cu"},
        "fp8_gemm",
        {
            "plain": dict(
                mat1=In("e4m3", 2, M, K),
                mat2=Weight("e4m3", 2, N, K),
                scale_a=InScale("fp32", 1),
                scale_b=WeightScale("fp32", 1),
                out=Out("bf16", 2, M, N),
            )
        },
    ),
    *entry_points(
        "gemm_fp8_nt_groupwise",
        JIT,
        {f"gemm_sm{sm}": f"gemm_sm{sm}_binding.cu" for sm in (100, 120)},
        "gemm_fp8_nt_groupwise",
        {x: groupwise(x) for x in ("K", "MN")},
    ),
    *entry_points(
        "trtllm_gemm", JIT, {"trtllm_gemm": "trtllm_gemm_runner.cu"}, "trtllm_gemm", TRTLLM
    ),
    *entry_points(
        "trtllm_low_latency_gemm",
        JIT,
        {"trtllm_low_latency_gemm": "trtllm_low_latency_gemm_runner.cu"},
        "trtllm_low_latency_gemm",
        {
            "plain": dict(
                a=In("e4m3", M, 256),
                b=Weight("e4m3", 2, N, 128),
                globalScale=InScale("fp32", 1),
                out=Out("bf16", M, N),
            )
        },
    ),
    *entry_points(
        "group_gemm_fp8_nt_groupwise",
        JIT,
        GROUPED_FILES,
        "group_gemm_fp8_nt_groupwise",
        {
            "K": GROUPED_FP8 | dict(SFA=InScale("fp32", 12, 2, live=FILLED)),
            "MN": GROUPED_FP8
            | dict(SFA=InScale("fp32", 2, 12, live=np.s_[:, FILLED]), scale_major_mode="MN")
            | dict(SFB=WeightScale("fp32", 2, 2, 1)),
            "blocks of rows": GROUPED_FP8 | dict(scale_granularity_m=128),
        },
    ),
    *entry_points(
        "group_gemm_mxfp4_nt_groupwise",
        JIT,
        GROUPED_FILES,
        "group_gemm_mxfp4_nt_groupwise",
        {"plain": grouped_fp4("e8m0", 32) | GROUPED_A},
    ),
    *entry_points(
        "group_gemm_nvfp4_nt_groupwise",
        JIT,
        {"gemm_sm120": GROUPED_FILES["gemm_sm120"]},
        "group_gemm_nvfp4_nt_groupwise",
        {"plain": grouped_fp4("e4m3", 16) | dict(A=packed(12, 256), alpha=WeightScale("fp32", 2))},
    ),
]
