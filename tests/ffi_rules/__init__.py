"""The entry points that have built-in TVM-FFI rules, and a call of each in each of its modes.

The tables are written from the libraries' source, not from the rules. operands.py has their
vocabulary, flashinfer.py and sglang.py find the signatures, and drive.py makes the calls.
"""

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
