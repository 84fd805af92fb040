"""The entry points of all the tables."""

from ffi_rules import (
    flashinfer_allreduce,
    flashinfer_attention,
    flashinfer_fused_quantize,
    flashinfer_gemm,
    flashinfer_kv,
    flashinfer_moe,
    flashinfer_quantize,
    sglang_gemm,
    sglang_kv,
    sglang_quantize,
)

TABLES = (
    flashinfer_quantize,
    flashinfer_fused_quantize,
    flashinfer_allreduce,
    flashinfer_gemm,
    flashinfer_moe,
    flashinfer_kv,
    flashinfer_attention,
    sglang_quantize,
    sglang_gemm,
    sglang_kv,
)
ENTRY_POINTS = [entry for table in TABLES for entry in table.ENTRY_POINTS]
