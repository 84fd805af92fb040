"""vLLM's GEMMs and its DeepGEMM, as its Python calls them."""

import torch
from numpy import s_

from torch_rules.operands import (
    In,
    InScale,
    Out,
    OutScale,
    Weight,
    WeightScale,
    as_bytes,
    column_major,
    in_words,
    integers,
    packed,
    tiled,
    unread,
)

E, M, N, K = 2, 6, 32, 256
A, Y, BIAS = In("e4m3", M, K), Out("bf16", M, N), Weight("bf16", N)
TOKEN_SCALES = InScale("fp32", M, 1)

# Two experts' rows, each followed by unwritten ones.
GROUPED_ROWS = ([0, 1, 3],)
RANGES = {"expert_offsets": integers([0, 3]), "problem_sizes": integers([[2, N, K], [1, N, K]])}
GROUPED_Y = Out("bf16", M, N, live=GROUPED_ROWS)
COUNTED = s_[1, :2]

SCALED_MM = {"a": A, "b": Weight("e4m3", K, N, passed=column_major), "out": Y}
FP4_GROUPS = RANGES | {"a": packed(M, K), "b": packed(E, N, K), "out": GROUPED_Y}

MARLIN = {"a": In("bf16", M, K), "b_q_weight": packed(K // 16, N * 16, dtype=torch.int32)}
MARLIN_SCALES = {
    "int4 weights": {"b_scales": WeightScale("bf16", 2, N, values=-1)},
    "fp8 weights": {"b_scales": WeightScale("bf16", 2, N), "b_bias_or_none": BIAS},
    "mxfp4": {"b_scales": WeightScale("e8m0", K // 32, N)},
    "nvfp4": {"b_scales": unread("e4m3", K // 16, N), "global_scale": WeightScale("fp32", 1)},
    "int8 activations": {
        "a": unread("int8", M, K),
        "a_scales": TOKEN_SCALES,
        "b_scales": unread("fp16", 2, N),
        "b_bias_or_none": BIAS,
    },
}
ROUTING_WEIGHTS = In("fp32", M // 2, 2)
SECOND_MARLIN_GEMM = {"a": unread("bf16", M, K), "a_scales": unread("fp32", M, 1), "top_k": 1} | {
    "mul_topk_weights": True,
    "topk_weights": ROUTING_WEIGHTS,
}
MACHETE = {"A": In("bf16", M, K), "B": packed(K // 8, N * 8, dtype=torch.int32), "result": Y}
GROUP_SCALES = WeightScale("bf16", 2, N, values=-1)

# Tiles of two rows. The third is another rank's expert's, and the fourth is past the count.
LISTED = {
    "sorted_token_ids": integers([1, 0, 3, M, 2, M, 4]),
    "expert_ids": integers([0, 1, -1, 0]),
    "num_tokens_post_pad": integers([6]),
    "b_qweight": packed(E, N, K),
    "b_scales": WeightScale("bf16", E, N, 2),
    "output": GROUPED_Y,
    "BLOCK_SIZE_M": 2,
}


def cutlass_experts(rows, per_token):
    """For up to 64 rows, vLLM gives each problem's size as N, M, K."""
    sizes = [[N, count, K] if rows <= 64 else [count, N, K] for count in (2, 1)]
    scales = InScale("fp32", rows, 1, live=GROUPED_ROWS) if per_token else InScale("fp32", 1)
    return RANGES | {
        "problem_sizes": integers(sizes),
        "a_tensors": In("e4m3", rows, K, live=GROUPED_ROWS),
        "a_scales": scales,
        "b_tensors": Weight("e4m3", E, N, K),
        "b_scales": WeightScale("fp32", E, N),
        "out_tensors": Out("bf16", rows, N, live=GROUPED_ROWS),
    }


DEEP_DENSE = {"a": A, "sfa": InScale("fp32", M, 2, passed=column_major), "d": Y}
DEEP_WEIGHTS = {"b": Weight("e4m3", N, K), "sfb": WeightScale("fp32", 1, 2)}
DEEP_EXPERTS = {"b": Weight("e4m3", E, N, K), "sfb": WeightScale("fp32", E, 1, 2)}
DEEP_FP4_EXPERTS = {
    "b": packed(E, N, K, dtype=torch.int8),
    "sfb": WeightScale("e8m0", E, N, 2, 4, passed=in_words),
}
DEEP_CONTIGUOUS = {
    "grouped_layout": integers([0, 0, -1, 1, -1, -1]),
    "a": In("e4m3", M, K, live=GROUPED_ROWS),
    "d": GROUPED_Y,
}
DEEP_MASKED = {
    "masked_m": integers([0, 2]),
    "a": In("e4m3", E, M, K, live=COUNTED),
    "d": Out("bf16", E, M, N, live=COUNTED),
}

MODES = {
    "cutlass_scaled_mm": {
        "per token": SCALED_MM
        | {"a_scales": TOKEN_SCALES, "b_scales": WeightScale("fp32", N, 1), "bias": BIAS},
        "per block": SCALED_MM
        | {
            "a_scales": InScale("fp32", M, 2, passed=column_major),
            "b_scales": WeightScale("fp32", 2, 1),
        },
        "int8": {
            "a": unread("int8", M, K),
            "b": unread("int8", K, N),
            "a_scales": InScale("fp32", 1),
            "b_scales": WeightScale("fp32", 1),
            "out": Y,
        },
    },
    "cutlass_scaled_fp4_mm": {
        "plain": {
            "a": packed(M, K),
            "b": packed(N, K),
            "block_scale_a": InScale("e4m3", M, K // 16, passed=tiled),
            "block_scale_b": WeightScale("e4m3", N, K // 16, passed=tiled),
            "alpha": InScale("fp32", 1),
            "bias": BIAS,
            "out": Y,
        },
    },
    "cutlass_w4a8_mm": {
        "plain": {
            "A": A,
            "B": packed(N, K, dtype=torch.int32),
            "token_scales": TOKEN_SCALES,
            "channel_scales": WeightScale("fp32", N),
            "result": Y,
        },
    },
    "machete_mm": {
        "w4a16": MACHETE | {"group_scales": GROUP_SCALES, "group_zeros": Weight("bf16", 2, N)},
        "int8 activations": MACHETE
        | {"A": unread("int8", M, K), "token_scales": TOKEN_SCALES}
        | {"channel_scales": WeightScale("fp32", N)},
    },
    "small_batch_gemm": {
        title: {"mat_a": In("bf16", M, K), "mat_b": weight, "output": Out("fp32", M, N)}
        for title, weight in {
            "router": Weight("fp32", N, K),
            "projection": Weight("bf16", K, N, passed=column_major),
        }.items()
    },
    "moe_wna16_gemm": {
        "first GEMM": LISTED | {"input": In("bf16", M // 2, K), "top_k": 2},
        "second GEMM": LISTED
        | {
            "input": In("bf16", M, K, live=GROUPED_ROWS),
            "topk_weights": ROUTING_WEIGHTS,
            "top_k": 1,
        },
    },
    "cutlass_moe_mm": {
        "per token": cutlass_experts(65, per_token=True),
        "per token, swapped": cutlass_experts(64, per_token=True),
        "per tensor": cutlass_experts(M, per_token=False),
    },
    "cutlass_fp4_group_mm": {
        "plain": FP4_GROUPS
        | {
            "b_blockscales": WeightScale("e4m3", E, N, K // 16, passed=tiled),
            "alphas": WeightScale("fp32", E),
        },
    },
    "cutlass_mxfp4_group_mm": {
        "plain": FP4_GROUPS
        | {"b_blockscales": WeightScale("e8m0", E, N, 8, passed=lambda x: as_bytes(tiled(x)))},
    },
    "marlin_gemm": {title: MARLIN | x | {"result": Y} for title, x in MARLIN_SCALES.items()},
    "moe_wna16_marlin_gemm": {
        **{title: MARLIN | x | {"top_k": 2} for title, x in MARLIN_SCALES.items()},
        "second GEMM": MARLIN | MARLIN_SCALES["fp8 weights"] | SECOND_MARLIN_GEMM,
    },
    "deep_gemm_dense": {
        "float scales": DEEP_DENSE | DEEP_WEIGHTS,
        "accumulating": DEEP_DENSE | DEEP_WEIGHTS | {"c": In("bf16", M, N)},
        "packed scales": DEEP_DENSE
        | {
            "sfa": InScale("e8m0", M, 2, 4, passed=in_words),
            "b": packed(N, K, dtype=torch.int8),
            "sfb": WeightScale("e8m0", N, 2, 4, passed=in_words),
        },
        "epilogue": DEEP_DENSE | DEEP_WEIGHTS | {"epilogue_kind": 1, "d": unread("bf16", M, N)},
    },
    "deep_gemm_contiguous": {
        "float scales": DEEP_CONTIGUOUS
        | DEEP_EXPERTS
        | {"sfa": InScale("fp32", M, 2, live=GROUPED_ROWS)},
        "packed scales": DEEP_CONTIGUOUS
        | DEEP_FP4_EXPERTS
        | {"sfa": InScale("e8m0", M, 2, 4, live=GROUPED_ROWS, passed=in_words)},
        "prefix sums": DEEP_EXPERTS | {"use_psum_layout": True, "grouped_layout": integers([2, 4])},
    },
    "deep_gemm_masked": {
        "float scales": DEEP_MASKED
        | DEEP_EXPERTS
        | {"sfa": InScale("fp32", E, M, 2, live=COUNTED, passed=column_major)},
        "packed scales": DEEP_MASKED
        | DEEP_FP4_EXPERTS
        | {"sfa": InScale("e8m0", E, M, 2, 4, live=COUNTED, passed=in_words)},
    },
    "deep_gemm_pack_scales": {
        "activations": {
            "sf": InScale("fp32", M, 8),
            "result": OutScale("e8m0", M, 2, 4, passed=in_words),
        },
        "weights": {
            "is_sfa": False,
            "sf": WeightScale("fp32", E, 1, 2),
            "result": OutScale("fp32", E, 1, 2),
        },
    },
}
