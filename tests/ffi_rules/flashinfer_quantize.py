"""FlashInfer's block quantizers."""

from ffi_rules.flashinfer import entry_points
from ffi_rules.operands import In, InScale, Out, OutScale, Unread, packed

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
]
