"""FlashInfer's fused all-reduces. Each mode passes every buffer, used or not."""

from ffi_rules.flashinfer import entry_points
from ffi_rules.operands import In, InScale, Out, OutScale, Unread, Weight, packed, unread

M, K = 5, 160
ROWS, RESULT, FP8 = In("bf16", M, K), Out("bf16", M, K), Out("e4m3", M, K)
GAMMA, STATIC, PER_TOKEN = Weight("bf16", K), InScale("fp32", 1), OutScale("fp32", M, 1)
WORDS = Unread("int32", (M, 1))


def only(used, operand):
    return operand if used else unread(operand)


def pattern(code):
    return dict(
        pattern_code=code,
        allreduce_in=ROWS,
        allreduce_out=only(code == 0, RESULT),
        residual_in=only(code != 0, ROWS),
        rms_gamma=only(code != 0, GAMMA),
        residual_out=only(code != 0, RESULT),
        norm_out=only(code in (1, 4, 5, 9, 11, 14), RESULT),
        scale_factor=only(code in (2, 3, 4, 5), STATIC),
        quant_out=packed(M, K) if code in (3, 5) else only(code > 1, FP8),
        scale_out=only(code in (10, 11), PER_TOKEN),
    )


def mnnvl(quant_type, sf_out=WORDS, layout_code=None, norm=True):
    return dict(
        input=ROWS,
        output=RESULT,
        rmsnorm_fusion=norm,
        residual_in=only(norm, ROWS),
        gamma=only(norm, GAMMA),
        residual_out=only(norm, RESULT),
        quant_type=quant_type,
        output_scale=only(quant_type in (1, 2), STATIC),
        quant_out=packed(M, K) if quant_type == 2 else only(quant_type, FP8),
        sf_out=sf_out,
        layout_code=layout_code,
    )


MNNVL = {
    "sum": mnnvl(None, norm=False),
    "norm": mnnvl(0),
    "static": mnnvl(1),
    "nvfp4": mnnvl(2, OutScale("e4m3", M, 10, layout="128x4")),
    "nvfp4 linear": mnnvl(2, OutScale("e4m3", M, 10, layout="linear"), layout_code=2),
    "per token": mnnvl(3, PER_TOKEN),
    "mxfp8": mnnvl(4, OutScale("e8m0", M, 5, layout="128x4", carrier="uint8"), layout_code=0),
    "mxfp8 linear": mnnvl(
        4, OutScale("e8m0", M, 5, layout="linear", carrier="uint8"), layout_code=2
    ),
    "packed": mnnvl(5),
}
MOE = dict(
    residual_in=ROWS,
    moe_reduction_token_input=ROWS,
    shared_expert_output=ROWS,
    rms_gamma=GAMMA,
    norm_weight=GAMMA,
    residual_out=RESULT,
    norm_out=RESULT,
)

ENTRY_POINTS = [
    *entry_points(
        "allreduce_fusion",
        "jit/comm.py",
        {"trtllm_comm": "trtllm_allreduce_fusion.cu"},
        "trtllm_allreduce_fusion",
        {f"pattern {code}": pattern(code) for code in (0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 13, 14)},
    ),
    *entry_points(
        "mnnvl_allreduce_fusion",
        "jit/comm.py",
        {"trtllm_mnnvl_comm": "trtllm_mnnvl_allreduce.cu"},
        "trtllm_mnnvl_allreduce_fusion",
        MNNVL,
    ),
    *entry_points(
        "moe_allreduce_fusion",
        "jit/comm.py",
        {"trtllm_comm": "trtllm_moe_allreduce_fusion.cu"},
        "trtllm_moe_allreduce_fusion trtllm_moe_finalize_allreduce_fusion",
        {"plain": MOE},
    ),
]
