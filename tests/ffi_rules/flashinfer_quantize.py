"""FlashInfer's block quantizers."""

import numpy as np

from ffi_rules.flashinfer import entry_points
from ffi_rules.operands import In, InScale, Integers, Out, OutScale, Unread, packed

M = 5
LAYOUTS = ("128x4", "8x4", "linear")  # in the order of FlashInfer's enum
THOP = "nv_internal/tensorrt_llm/thop"
FP4 = "quantization/fp4_quantization.py", {"fp4_quantization_100": f"{THOP}/fp4Quantize.cpp"}
MXFP8 = "jit/fp8_quantization.py", {"mxfp8_quantization_sm100": f"{THOP}/fp8Quantize.cpp"}


def mxfp8(layout):
    return dict(
        input=In("bf16", M, 160),
        valMxFP8=Out("e4m3", M, 192),
        scaleFP8SF=OutScale("e8m0", M, 6, layout=layout, carrier="uint8"),
        sfSwizzleLayout=LAYOUTS.index(layout),
        alignment=64,
    )


def fp4(scales, block, layout):
    return dict(
        self=In("fp16", M, 96),
        globalScale=InScale("fp32", 1) if block == 16 else Unread("fp32", (1,)),
        valueE2M1=packed(M, 96),
        scaleFP8SF=OutScale(scales, M, 96 // block, layout=layout, carrier="uint8"),
        sfVecSize=block,
        sfUseUE8M0=scales == "e8m0",
        isSfSwizzledLayout=layout != "linear",
        isSf8x4Layout=layout == "8x4",
    )


def batched(scales):
    return dict(
        self=In("bf16", 2, M, 96),
        globalScale=InScale("fp32", 1),
        valueE2M1=packed(2, M, 96),
        scaleFP8SF=OutScale(scales, 2, M, 6, layout="128x4", carrier="uint8", passed_as=(2, -1)),
        sfUseUE8M0=scales == "e8m0",
    )


def per_token(layout):
    return dict(
        input=In("bf16", M, 96),
        output_scale=OutScale("e4m3", M, 6, layout=layout, carrier="uint8"),
        output_per_token_scale=OutScale("fp32", M),
        sfLayout_=LAYOUTS.index(layout),
    )


GROUPS = dict(
    input=In("bf16", M, 256), output_q=Out("e4m3", M, 256), output_s=OutScale("fp32", M, 2)
)
COUNTS = [2, 0, 4]
FILLED = np.arange(M) < np.c_[COUNTS]

ENTRY_POINTS = [
    *entry_points("mxfp8_quantize", *MXFP8, "mxfp8_quantize", {x: mxfp8(x) for x in LAYOUTS}),
    *entry_points(
        "fp4_quantize",
        *FP4,
        "fp4_quantize",
        {f"nvfp4 {x}": fp4("e4m3", 16, x) for x in LAYOUTS}
        | {f"mxfp4 {x}": fp4("e8m0", 32, x) for x in LAYOUTS},
    ),
    *entry_points(
        "fp8_quantize_1x128",
        None,
        {"fp8_blockscale_gemm_runner": "fp8_blockscale_gemm_sm90_binding.cu"},
        "fp8_quantize_1x128",
        {
            "plain": dict(
                input=In("bf16", M, 384),
                outValueE4M3=Out("e4m3", M, 384),
                outScaleFP8SF=OutScale("fp32", M, 3, layout="transposed"),
            )
        },
    ),
    *entry_points(
        "fp4_batched_quantize",
        *FP4,
        "fp4_batched_quantize",
        {x: batched(x) for x in ("e4m3", "e8m0")},
    ),
    *entry_points(
        "nvfp4_quant_and_per_token_scale",
        *FP4,
        "nvfp4_quant_and_per_token_scale",
        {x: per_token(x) for x in LAYOUTS},
    ),
    *entry_points(
        "nvfp4_kv_quant",
        "jit/fp4_kv_quantization.py",
        {"fp4_kv_quant": "fp4_kv_quantization.cu"},
        "nvfp4_kv_quant",
        {
            "plain": dict(
                input=In("bf16", M, 96),
                global_scale=InScale("fp32", 1),
                fp4_output=packed(M, 96),
                block_scales=OutScale("e4m3", M, 6, carrier="uint8"),
            )
        },
    ),
    *entry_points(
        "per_token_group_quant_8bit",
        "jit/quantization.py",
        {"quantization": "flashinfer_quantization_binding.cu"},
        "per_token_group_quant_8bit",
        {
            "rows": GROUPS | dict(group_size=128),
            "columns": GROUPS | dict(output_s=Unread("fp32", (2, 8)), column_major=True),
            "int8": GROUPS | dict(output_q=Unread("uint8", (M, 256))),
        },
    ),
    *entry_points(
        "nvfp4_experts_quantize",
        *FP4,
        "silu_and_mul_scaled_nvfp4_experts_quantize",
        {
            "plain": dict(
                input=In("bf16", 3 * M, 128, live=FILLED.ravel()),
                input_global_scale=InScale("fp32", 3),
                mask=Integers(COUNTS),
                output=packed(3 * M, 128),
                output_scale=OutScale(
                    "e4m3", 3, M, 8, layout="128x4", carrier="int32", live=FILLED
                ),
            )
        },
    ),
    *entry_points(
        "mxfp8_experts_quantize",
        *MXFP8,
        "silu_and_mul_mxfp8_experts_quantize",
        {
            "plain": dict(
                input=In("bf16", 3, M, 256, live=FILLED),
                mask=Integers(COUNTS),
                valMxFP8=Out("e4m3", 3, M, 128, live=FILLED),
                scaleFP8SF=OutScale(
                    "e8m0",
                    3,
                    M,
                    4,
                    layout="128x4",
                    carrier="uint8",
                    passed_as=(3, 128, 4),
                    live=FILLED,
                ),
            )
        },
    ),
]
