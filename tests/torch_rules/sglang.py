"""The ops of sglang-kernel and of SGLang's DeepGEMM, as SGLang calls them."""

import numpy as np
import torch
from numpy import s_

from torch_rules.operands import (
    In,
    InScale,
    KScale,
    Out,
    OutScale,
    QScale,
    ReadCache,
    VScale,
    Weight,
    WeightScale,
    column_major,
    in_words,
    integers,
    packed,
    unread,
    with_spare_rows,
)

M, N, K = 5, 128, 1024
X, CODES = In("bf16", M, K), Out("e4m3", M, K)
PADDED = {"input": X, "output_q": Out("e4m3", M, K, passed=with_spare_rows)}
COUNTS, GROUPS = [2, 4], [0, 0, -1, 1, -1]
FILLED = np.arange(M) < np.c_[COUNTS]


def groups(packed_scales):
    plain = {"input": X, "output_q": CODES, "group_size": 128, "eps": 1e-10}
    rows = plain | {"output_s": OutScale("fp32", M, 8)}
    return {
        "rows": rows,
        "columns": plain | {"output_s": OutScale("fp32", M, 8, passed=column_major)},
        "packed": plain | {"output_s": packed_scales},
        "int8": rows | {"output_q": unread("int8", M, K)},
    }


MASKED_GROUPS = {
    "input": In("bf16", 2, M, 2 * K, live=FILLED),
    "output_q": Out("e4m3", 2, M, K, live=FILLED),
    "output_s": OutScale("e8m0", 2, M, 2, 4, live=FILLED, passed=in_words),
    "masked_m": integers(COUNTS),
    "fuse_silu_and_mul": True,
}
SCALED_MM = {
    "mat_a": In("e4m3", M, K),
    "mat_b": Weight("e4m3", K, N, passed=column_major),
    "scales_a": InScale("fp32", M, 1),
    "scales_b": WeightScale("fp32", N, 1),
    "out_dtype": torch.bfloat16,
    "result": Out("bf16", M, N),
}
BLOCK_SCALES = {
    "scales_a": InScale("fp32", M, 8, passed=column_major),
    "scales_b": WeightScale("fp32", 8, 1, passed=column_major),
}


def deep_gemm(rows, experts, live=(), **more):
    plain = more | {
        "a": In("e4m3", *rows, K, live=live),
        "a_sf": InScale("fp32", *rows, 8, live=live, passed=column_major),
        "b": Weight("e4m3", *experts, N, K),
        "b_sf": WeightScale("fp32", *experts, 1, 8),
        "d": Out("bf16", *rows, N, live=live),
    }
    fp4 = {
        "a_sf": InScale("e8m0", *rows, 2, 4, live=live, passed=in_words),
        "b": packed(*experts, N, K),
        "b_sf": WeightScale("e8m0", *experts, N, 8, 4, passed=in_words),
    }
    epilogue = {"d": unread("bf16", *rows, N), "epilogue_kind": 1}
    return {"fp8": plain, "fp4": plain | fp4, "epilogue": plain | epilogue}


DENSE = deep_gemm([M], [])
DENSE["accumulating"] = DENSE["fp8"] | {"c": In("bf16", M, N), "recipe": [1, 128, 128]}
DENSE["row-major scales"] = DENSE["fp8"] | {"a_sf": InScale("fp32", M, 8)}
CONTIGUOUS = deep_gemm([M], [2], np.array(GROUPS) >= 0, grouped_layout=integers(GROUPS))
CONTIGUOUS["by ends"] = CONTIGUOUS["fp8"] | {
    "a": unread("e4m3", M, K),
    "a_sf": unread("fp32", M, 8),
    "d": unread("bf16", M, N),
    "grouped_layout": integers([2, 4]),
    "use_psum_layout": True,
}

# Pages of one token. Two sequences, of which faults fall in the second, and an unused row.
SLOTS, HEADS, D, QUERIES = 12, 2, 16, s_[:3]
TABLE, LENGTHS = integers([[1, 2, 0, 0, 0], [4, 5, 7, 9, 11]]), integers([2, 5])
READ = ([1, 2, 4, 5, 7, 9, 11],)


def queries(format, width=D):
    return In(format, 4, HEADS, width, live=QUERIES)


def cache(format, width=D):
    return ReadCache(format, SLOTS, 1, 1, width, live=READ)


ANSWER = Out("bf16", 4, HEADS, D, live=QUERIES)
RAGGED = {"q": queries("bf16"), "cu_seqlens_q": integers([0, 1, 3])}
PAGED = RAGGED | {"page_table": TABLE, "seqused_k": LENGTHS}
FP8 = PAGED | {"q": queries("e4m3"), "k": cache("e4m3"), "v": cache("e4m3"), "out": ANSWER}
MLA = PAGED | {"q_v": queries("bf16"), "v": cache("bf16"), "result[0]": ANSWER}
CHUNK = RAGGED | {"cu_seqlens_k": integers([0, 0, 7])}
DESCALES = {
    "q_descale": QScale("fp32", 2, 1),
    "k_descale": KScale("fp32", 2, 1),
    "v_descale": VScale("fp32", 2, 1),
}

MODES = {
    "sgl_per_token_quant_fp8": {
        "padded": PADDED | {"output_s": OutScale("fp32", M, 1, passed=with_spare_rows)}
    },
    "sgl_per_tensor_quant_fp8": {
        "static": PADDED | {"output_s": InScale("fp32", 1), "is_static": True},
        "dynamic": PADDED | {"output_s": OutScale("fp32", 1)},
    },
    "sgl_per_token_group_quant": groups(OutScale("e8m0", M, 2, 4, passed=in_words)),
    "sgl_per_token_group_quant_v2": groups(OutScale("e8m0", M, 2, 4, passed=in_words))
    | {"masked": MASKED_GROUPS},
    "sgl_fp8_scaled_mm": {
        "plain": SCALED_MM,
        "bias": SCALED_MM | {"bias": Weight("bf16", N)},
        "per block": SCALED_MM | BLOCK_SCALES,
    },
    "sgl_bmm_fp8": {
        "plain": {
            "A": In("e4m3", HEADS, M, K),
            "B": Weight("e4m3", HEADS, K, N, passed=column_major),
            "D": Out("bf16", HEADS, M, N),
            "A_scale": InScale("fp32", 1),
            "B_scale": WeightScale("fp32", 1),
        }
    },
    "sgl_dsv3_gemm": {
        "plain": {"mat_a": X, "mat_b": Weight("bf16", N, K), "output": Out("bf16", M, N)}
    },
    "sgl_flash_attention": {
        "fp8": FP8 | DESCALES,
        "fp8 with no scales": FP8,
        "mla": MLA | {"q": queries("bf16", 8), "k": cache("bf16", 8)},
        "mla with no rope": MLA
        | {"q": unread("bf16", 4, HEADS, 8), "k": unread("bf16", SLOTS, 1, 1, 8), "only_qv": True},
        "not paged": RAGGED
        | dict.fromkeys("kv", queries("bf16"))
        | {"cu_seqlens_k": RAGGED["cu_seqlens_q"], "result[0]": ANSWER},
        "with a prefix": CHUNK | {"is_causal": True, "result[0]": ANSWER},
        "a chunk of the prefix": CHUNK | {"result[0]": unread("bf16", 4, HEADS, D)},
        "a chunk into a buffer": CHUNK | {"out": unread("bf16", 4, HEADS, D)},
    },
    "sgl_deep_gemm": DENSE,
    "sgl_deep_gemm_contiguous": CONTIGUOUS,
    "sgl_deep_gemm_masked": deep_gemm([2, M], [2], FILLED, masked_m=integers(COUNTS)),
}
