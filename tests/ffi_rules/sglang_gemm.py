"""SGLang's JIT GEMMs and its DeepGEMM."""

import numpy as np

from ffi_rules.operands import (
    In,
    InScale,
    Integers,
    Out,
    Unread,
    Weight,
    WeightScale,
    packed,
    unread,
    words,
)
from ffi_rules.sglang import deep_gemm_entry_points, jit_entry_points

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
PACKED = {"plain": dict(sf=InScale("fp32", M, 8))}
BLOCKWISE = dict(
    mat_a=In("e4m3", M, K),
    mat_b=Weight("e4m3", K, N, column_major=0),
    scales_a=InScale("fp32", M, 8, column_major=0),
    scales_b=WeightScale("fp32", 8, 1),
    out=Out("bf16", M, N),
)
ROUTER = dict(mat_a=In("bf16", M, K), mat_b=Weight("bf16", N, K), output=Out("fp32", M, N))
FUSED_A = ROUTER | dict(mat_b=Weight("bf16", K, N, column_major=0), output=Out("bf16", M, N))
TINY = {"plain": dict(x=In("bf16", M, K), w=Weight("bf16", N, K), out=Out("fp32", M, N))}


def marlin(*experts, **more):
    plain = more | dict(
        a=In("bf16", M, K),
        b_q_weight=packed(*experts, K // 16, 16 * N, dtype="int32"),
        b_scales=WeightScale("bf16", *experts, 8, N),
        global_scale=Unread("bf16", (0,)),
        g_idx=Unread("int32", (0,)),
    )
    nvfp4 = dict(
        b_scales=Unread("e4m3", (*experts, 64, N)), global_scale=WeightScale("bf16", *experts, 1)
    )
    mxfp4 = dict(b_scales=WeightScale("e8m0", *experts, 32, N))
    return {"int4": plain, "nvfp4": plain | nvfp4, "mxfp4": plain | mxfp4}


MARLIN_MOE = marlin(2, top_k=2, b_bias=Weight("bf16", 2, N))
MARLIN_MOE["second"] = MARLIN_MOE["int4"] | dict(
    a=Unread("bf16", (2 * M, K)), top_k=1, topk_weights=In("fp32", M, 2), mul_topk_weights=True
)


def dsv3(name, mode):
    places = f"gemm/{name}.py", name, "_7168_256_true", name, f"gemm/{name}.cuh"
    return jit_entry_points("sglang_dsv3_gemm", *places, {"plain": mode})


def tiny(marker, arguments, header, kernel=None):
    places = "gemm/tiny_gemm.py", marker, arguments, "run", f"gemm/{header}.cuh"
    return jit_entry_points("sglang_tiny_gemm", *places, TINY, kernel)


ENTRY_POINTS = [
    *dsv3("dsv3_router_gemm", ROUTER),
    *dsv3("dsv3_fused_a_gemm", FUSED_A),
    *tiny("tiny_gemm", "_256_7168", "tiny_gemm"),
    *tiny("tiny_gemm_", "mma_256_7168", "tiny_gemm/mma", "TinyMMAKernel"),
    *tiny("tiny_gemm_", "simt_256_7168", "tiny_gemm/simt", "TinySIMTKernel"),
    *jit_entry_points(
        "sglang_marlin_gemm",
        "quantization/gptq_marlin.py gemm/gptq_marlin.py",
        "gptq_marlin",
        "_bf16_t",
        "gptq_marlin_gemm",
        "gemm/marlin/gptq_marlin.cuh",
        marlin(c=Out("bf16", M, N)),
    ),
    *jit_entry_points(
        "sglang_marlin_moe",
        "moe/moe_wna16_marlin.py",
        "moe_wna16_marlin",
        "_bf16_t_false_true",
        "moe_wna16_marlin_gemm",
        "gemm/marlin_moe/moe_wna16_marlin.cuh",
        MARLIN_MOE,
    ),
    *jit_entry_points(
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
    *deep_gemm_entry_points(
        "sglang_deep_gemm_pack_scales", "get_mn_major_tma_aligned_packed_ue8m0_tensor", PACKED
    ),
    *deep_gemm_entry_points(
        "sglang_deep_gemm_transform_scales", "transform_sf_into_required_layout", PACKED
    ),
]
