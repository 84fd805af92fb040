"""Loads the kernels that kernels/Makefile builds, and allocates the outputs of vLLM's."""

import importlib.util
import os
import sys
from collections.abc import Callable
from functools import cache
from math import nan
from pathlib import Path

import torch
import tvm_ffi
from torch import Tensor

BUILT = Path(__file__).resolve().parents[2] / ".cache/decoder"
FP8 = torch.float8_e4m3fn
EPSILON = 1e-5
Quantized = tuple[Tensor, Tensor]  # codes, scale


@cache
def load_vllm() -> None:
    """Imported, since ctypes always binds at once and most of the kernels named are not built."""
    name = "_C_stable_libtorch"
    spec = importlib.util.spec_from_file_location(name, BUILT / f"{name}.abi3.so")
    assert spec
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_LAZY)
    importlib.util.module_from_spec(spec)
    sys.setdlopenflags(flags)


def load_store_cache(row_bytes: int) -> Callable[..., None]:
    (path,) = BUILT.glob(f"sgl_kernel_jit_kvcache_{row_bytes}_*.so")
    return tvm_ffi.load_module(path).store_cache


def uninitialised(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """The worst that `torch.empty` may return."""
    return torch.full(shape, nan, dtype=dtype, device="cuda")


def quantize_per_token(x: Tensor) -> Quantized:
    codes, scale = torch.empty_like(x, dtype=FP8), x.new_empty(len(x), 1, dtype=torch.float32)
    torch.ops._C.dynamic_per_token_scaled_fp8_quant(codes, x, scale, None)
    return codes, scale


def quantize_per_tensor(x: Tensor) -> Quantized:
    codes, scale = torch.empty_like(x, dtype=FP8), x.new_empty(1, dtype=torch.float32)
    torch.ops._C.dynamic_scaled_fp8_quant(codes, x, scale)
    return codes, scale


def add_norm_quantize(x: Tensor, residual: Tensor, weight: Tensor, scale: Tensor) -> Quantized:
    """Adds `x` to `residual` in place, and quantizes the normalised sum."""
    codes = torch.empty_like(x, dtype=FP8)
    torch.ops._C.fused_add_rms_norm_static_fp8_quant(codes, x, residual, weight, scale, EPSILON)
    return codes, scale


def gate_quantize(gate_up: Tensor, scale: Tensor) -> Quantized:
    codes = gate_up.new_empty(len(gate_up), gate_up.shape[1] // 2, dtype=FP8)
    torch.ops._C.silu_and_mul_quant(codes, gate_up, scale)
    return codes, scale
