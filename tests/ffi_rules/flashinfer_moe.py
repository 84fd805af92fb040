"""FlashInfer's fused MoEs. The first matrix of each expert holds its gate too."""

from ffi_rules.flashinfer import entry_points
from ffi_rules.operands import In, InScale, Out, Unread, Weight, WeightScale, packed, unread

TOKENS, EXPERTS, HIDDEN, INNER = 5, 3, 256, 128
FC1, FC2 = (EXPERTS, 2 * INNER, HIDDEN), (EXPERTS, HIDDEN, INNER)
PER_EXPERT, ONE = WeightScale("fp32", EXPERTS), InScale("fp32", 1)
OUTPUT = Out("bf16", TOKENS, HIDDEN)


def blocks(scales, weight, block, **settings):
    return WeightScale(scales, *weight[:2], weight[2] // block, **settings)


def tiles(scales, weight, block):
    return blocks(scales, weight, block, layout="128x4", carrier="int32")


def squares(weight):
    return WeightScale("fp32", EXPERTS, weight[1] // 128, weight[2] // 128)


def cutlass(data, weights, scales, **more):
    def weight(shape):
        return packed(*shape, dtype=weights) if "int" in weights else Weight(weights, *shape)

    return more | dict(
        output=OUTPUT,
        input=packed(TOKENS, HIDDEN) if data == "e2m1" else In(data, TOKENS, HIDDEN),
        token_final_scales=In("fp32", TOKENS, 2),
        fc1_expert_weights=weight(FC1),
        fc2_expert_weights=weight(FC2),
        quant_scales=scales,
    )


def input_blocks(scales, block, layout):
    return dict(
        input_sf=InScale(scales, TOKENS, HIDDEN // block, layout=layout, carrier="uint8"),
        swizzled_input_sf=layout == "128x4",
    )


MX = [tiles("e8m0", FC1, 32), PER_EXPERT, tiles("e8m0", FC2, 32), PER_EXPERT]
NVFP4 = [ONE, tiles("e4m3", FC1, 16), PER_EXPERT, ONE, tiles("e4m3", FC2, 16), PER_EXPERT]
OFFSETS = Unread("int32", (EXPERTS, 64))
GROUPS = [blocks("bf16", FC1, 128), blocks("bf16", FC2, 128)]
CUTLASS = {
    "bf16": cutlass(
        "bf16",
        "bf16",
        None,
        fc1_expert_biases=Weight("bf16", *FC1[:2]),
        fc2_expert_biases=Weight("bf16", *FC2[:2]),
    ),
    "fp8": cutlass("e4m3", "e4m3", [PER_EXPERT, ONE, PER_EXPERT, ONE]),
    "deepseek": cutlass("bf16", "e4m3", [squares(FC1), squares(FC2)]),
    "mxfp8": cutlass("e4m3", "e4m3", MX, **input_blocks("e8m0", 32, "128x4")),
    "mxfp4 x mxfp8": cutlass("e4m3", "int64", MX, **input_blocks("e8m0", 32, "linear")),
    "mxfp4 x fp8": cutlass("e4m3", "int64", [*MX[:2], ONE, *MX[2:]]),
    "mxfp4 x bf16": cutlass(
        "bf16", "uint8", [blocks("e8m0", x, 32, carrier="int32") for x in (FC1, FC2)]
    ),
    "humming": cutlass("bf16", "uint8", [OFFSETS, PER_EXPERT, unread(ONE), OFFSETS, PER_EXPERT]),
    "nvfp4 x bf16": cutlass("bf16", "int64", NVFP4),
    "nvfp4 128x4": cutlass("e2m1", "int64", NVFP4, **input_blocks("e4m3", 16, "128x4")),
    "nvfp4 linear": cutlass("e2m1", "int64", NVFP4, **input_blocks("e4m3", 16, "linear")),
    "int4": cutlass(
        "bf16",
        "uint8",
        [*GROUPS, InScale("bf16", HIDDEN), InScale("bf16", INNER), *GROUPS, PER_EXPERT, PER_EXPERT],
    ),
}
MIN_LATENCY = CUTLASS["nvfp4 128x4"] | dict(min_latency_mode=True, output=unread(OUTPUT))
CUTLASS_FILES = {
    "fused_moe_runner": "fused_moe/cutlass_backend/flashinfer_cutlass_fused_moe_binding.cu"
}

FINALIZED = dict(output=OUTPUT, do_finalize=True)
FP8 = FINALIZED | dict(
    hidden_states=In("e4m3", TOKENS, HIDDEN),
    gemm1_weights=Weight("e4m3", *FC1),
    gemm2_weights=Weight("e4m3", *FC2),
)
GLOBALS = dict.fromkeys(
    ("output1_scales_scalar", "output1_scales_gate_scalar", "output2_scales_scalar"), PER_EXPERT
)
BIASES = dict(gemm1_bias=Weight("fp32", *FC1[:2]), gemm2_bias=Weight("fp32", *FC2[:2]))


def block_scales(scales, block, carrier=None):
    return dict(
        gemm1_weights_scale=blocks(scales, FC1, block, carrier=carrier),
        gemm2_weights_scale=blocks(scales, FC2, block, carrier=carrier),
    )


def four_bit(hidden_states, scales, block, **more):
    weights = dict(gemm1_weights=packed(*FC1), gemm2_weights=packed(*FC2))
    weights |= block_scales(scales, block, carrier="e4m3" if scales == "e8m0" else None)
    return FINALIZED | weights | more | dict(hidden_states=hidden_states)


def trtllm(rule, modes, also=""):
    unfinalized = next(iter(modes.values())) | dict(do_finalize=False, output=unread(OUTPUT))
    files = {"fused_moe_trtllm_sm100": "trtllm_fused_moe_kernel_launcher.cu"}
    modes = modes | {"unfinalized": unfinalized}
    return entry_points(rule, "jit/fused_moe.py", files, f"{rule} {also}", modes)


ENTRY_POINTS = [
    *entry_points("cutlass_fused_moe", None, CUTLASS_FILES, "run_moe", CUTLASS),
    *entry_points(
        "cutlass_fused_moe", None, CUTLASS_FILES, "run_moe_min_latency", {"nvfp4": MIN_LATENCY}
    ),
    *trtllm(
        "trtllm_fp8_per_tensor_scale_moe",
        {"plain": FP8 | GLOBALS},
        also="trtllm_fp8_per_tensor_scale_routed_moe",
    ),
    *trtllm(
        "trtllm_fp8_per_channel_scale_moe",
        {
            "plain": FP8
            | GLOBALS
            | dict(
                hidden_states_scale=InScale("fp32", TOKENS, 1),
                gemm1_per_channel_weight_scale=WeightScale("fp32", *FC1[:2]),
                gemm2_per_channel_weight_scale=WeightScale("fp32", *FC2[:2]),
            )
        },
    ),
    *trtllm(
        "trtllm_fp8_block_scale_moe",
        {
            "deepseek": FP8
            | dict(
                hidden_states_scale=InScale("fp32", HIDDEN // 128, TOKENS),
                gemm1_weights_scale=squares(FC1),
                gemm2_weights_scale=squares(FC2),
            ),
            "mxfp8": FP8
            | BIASES
            | block_scales("e8m0", 32, "uint8")
            | dict(hidden_states_scale=InScale("e8m0", TOKENS, HIDDEN // 32, carrier="uint8")),
        },
    ),
    *trtllm(
        "trtllm_fp4_block_scale_moe",
        {
            "nvfp4": four_bit(
                packed(TOKENS, HIDDEN),
                "e4m3",
                16,
                hidden_states_scale=InScale("e4m3", TOKENS, HIDDEN // 16),
                per_token_scales=InScale("fp32", TOKENS),
                **GLOBALS,
            ),
            "mxfp4 x mxfp8": four_bit(
                In("e4m3", TOKENS, HIDDEN),
                "e8m0",
                32,
                hidden_states_scale=InScale("e8m0", TOKENS, HIDDEN // 32, carrier="e4m3"),
            ),
            "mxfp4 x bf16": four_bit(In("bf16", TOKENS, HIDDEN), "e8m0", 32, **BIASES),
        },
    ),
    *trtllm(
        "trtllm_mxint4_block_scale_moe", {"plain": four_bit(In("bf16", TOKENS, HIDDEN), "bf16", 32)}
    ),
]
