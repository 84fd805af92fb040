"""SGLang's block-scale GEMM and its DeepGEMM."""

import numpy as np

from ffi_rules.operands import (
    In,
    InScale,
    Integers,
    Out,
    Weight,
    WeightScale,
    packed,
    unread,
    words,
)
from ffi_rules.sglang import deep_gemm_entry_points, jit_entry_point

M, N, K = 5, 128, 1024
GROUPS, COUNTS = [0, 0, -1, 1, -1], [2, 4]


def deep_gemm(rows, experts, live=(), **more):
    common = more | dict(a=In("e4m3", *rows, K, live=live), d=Out("bf16", *rows, N, live=live))
    hopper = dict(
        a_sf=InScale("fp32", *rows, 8, column_major=len(rows) - 1, live=live),
        b=Weight("e4m3", *experts, N, K),
        b_sf=WeightScale("fp32", *experts, 1, 8),
    )
    blackwell = dict(
        a_sf=words(InScale, *rows, 2, live=live),
        b=packed(*experts, N, K),
        b_sf=words(WeightScale, *experts, N, 8),
    )
    return {"fp8": common | hopper, "fp4 with packed scales": common | blackwell}


DENSE = deep_gemm([M], [])
DENSE["accumulating"] = DENSE["fp8"] | dict(c=In("bf16", M, N), recipe=[1, 128, 128])
CONTIGUOUS = deep_gemm([M], [2], np.array(GROUPS) >= 0, grouped_layout=Integers(GROUPS))
CONTIGUOUS["by ends"] = (
    CONTIGUOUS["fp8"]
    | {name: unread(CONTIGUOUS["fp8"][name]) for name in ("a", "a_sf", "d")}
    | dict(grouped_layout=Integers([2, 4]), use_psum_layout=True)
)
MASKED = deep_gemm([2, M], [2], np.arange(M) < np.c_[COUNTS], masked_m=Integers(COUNTS))
BLOCKWISE = dict(
    mat_a=In("e4m3", M, K),
    mat_b=Weight("e4m3", K, N, column_major=0),
    scales_a=InScale("fp32", M, 8, column_major=0),
    scales_b=WeightScale("fp32", 8, 1),
    out=Out("bf16", M, N),
)

ENTRY_POINTS = [
    jit_entry_point(
        "sglang_fp8_blockwise_scaled_mm",
        "gemm/fp8_blockwise_gemm.py",
        "fp8_blockwise_scaled_mm",
        "",
        "fp8_blockwise_scaled_mm",
        "gemm/fp8_blockwise/fp8_blockwise_scaled_mm_entry.cuh",
        {"plain": BLOCKWISE},
    ),
    *deep_gemm_entry_points("sglang_deep_gemm", "fp8_fp4_gemm_nt", DENSE),
    *deep_gemm_entry_points(
        "sglang_deep_gemm_contiguous", "m_grouped_fp8_fp4_gemm_nt_contiguous", CONTIGUOUS
    ),
    *deep_gemm_entry_points("sglang_deep_gemm_masked", "m_grouped_fp8_fp4_gemm_nt_masked", MASKED),
]
