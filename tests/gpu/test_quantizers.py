"""Real quantizers on a Hopper GPU, replayed from a CUDA graph."""

import numpy as np
import pytest

from harness.decoder import needs_kernels
from harness.graphs import captured
from harness.quantizers import NVFP4, RECIPES, heavy_tailed

pytestmark = pytest.mark.gpu

TOKENS, HEADS, HEAD_DIM, PAGE_SIZE, PAGES = 24, 4, 128, 16, [5, 2]


def activations(*shape):
    import torch

    return torch.tensor(heavy_tailed(np.random.default_rng(0), shape), device="cuda").bfloat16()


def on_host(tensor):
    return tensor.float().cpu().numpy()


@pytest.mark.parametrize("layout", ["NHD", "HND"])
@pytest.mark.parametrize("factor", [1, 2**13], ids=["healthy", "underflowing"])
def test_flashinfers_nvfp4_append_with_a_global_scale_that_is_too_large(torch_shim, layout, factor):
    def program():
        import torch
        from flashinfer.page import nvfp4_quantize_append_paged_kv_cache

        def integers(values):
            return torch.tensor(values, dtype=torch.int32, device="cuda")

        def caches(width):
            page = (PAGE_SIZE, HEADS) if layout == "NHD" else (HEADS, PAGE_SIZE)
            return torch.zeros(8, 2, *page, width, dtype=torch.uint8, device="cuda")

        key, value = activations(2, TOKENS, HEADS, HEAD_DIM)
        codes, scales = caches(HEAD_DIM // 2), caches(HEAD_DIM // 16).view(torch.float8_e4m3fn)
        rows = integers([0] * TOKENS), integers(range(TOKENS))
        paging = integers(PAGES), integers([0, 2]), integers([TOKENS - PAGE_SIZE])
        k_scale, v_scale = NVFP4.global_scale(on_host(key)), NVFP4.global_scale(on_host(value))
        arguments = key, value, *rows, codes, scales, *paging, k_scale * factor, v_scale, layout
        nvfp4_quantize_append_paged_kv_cache(*arguments)
        replay = captured(lambda: nvfp4_quantize_append_paged_kv_cache(*arguments))
        for _ in range(3):
            replay()
        written = on_host(scales)[PAGES, 0]
        written = written if layout == "NHD" else written.swapaxes(1, 2)
        return written.reshape(-1, HEADS, HEAD_DIM // 16)[:TOKENS] == 0

    result = torch_shim.run(program)
    if factor == 1:
        result.assert_silent(checked=2)
        return
    assert result.found == [("scale-underflow", "input", *NVFP4.count_and_first(result.value))]
    (warning,) = result.findings
    assert (warning["severity"], warning["operand"]) == ("warning", "append_key")
    assert result.summary["repeats"] == 3


@needs_kernels
@pytest.mark.parametrize("column_major", [False, True])
@pytest.mark.parametrize("factor", [1, 2**-70], ids=["healthy", "under epsilon"])
def test_vllms_group_quantizer_loses_only_what_is_under_its_epsilon(
    torch_shim, column_major, factor
):
    groups = RECIPES["groups"]

    def program():
        import torch
        from decoder.ops import load_vllm

        load_vllm()
        x = activations(64, 1024)
        x[3] = 0
        codes = torch.empty_like(x, dtype=torch.float8_e4m3fn)
        scales = torch.empty((8, 64) if column_major else (64, 8), device="cuda")
        scales = scales.t() if column_major else scales
        arguments = x, codes, scales, 128, 1e-10, -448.0, 448.0, False, False, False
        torch.ops._C.per_token_group_fp8_quant(*arguments)
        replay = captured(lambda: torch.ops._C.per_token_group_fp8_quant(*arguments))
        replay()
        x[40:] *= factor
        replay()
        return groups.lost(on_host(x), on_host(codes))

    result = torch_shim.run(program, QUANTSAN_ARM="now")
    if factor == 1:
        result.assert_silent(checked=2)
        return
    assert result.found == [("scale-underflow", "input", *groups.count_and_first(result.value))]
    (warning,) = result.findings
    assert (warning["severity"], warning["in_graph"], warning["limit"]) == ("warning", True, 1e-10)


@needs_kernels
@pytest.mark.parametrize("factor", [1, 2**-6], ids=["healthy", "too small"])
def test_vllms_static_quantizer_clips_under_a_scale_that_is_too_small(torch_shim, factor):
    def program():
        import torch
        from decoder.ops import load_vllm

        load_vllm()
        x = activations(64, 1024)
        codes = torch.empty_like(x, dtype=torch.float8_e4m3fn)
        scale = (x.abs().max().float().view(1) / 448).log2().ceil().exp2()
        torch.ops._C.static_scaled_fp8_quant(codes, x, scale)
        replay = captured(lambda: torch.ops._C.static_scaled_fp8_quant(codes, x, scale))
        scale *= factor
        for _ in range(33):
            replay()
        clipped = on_host(x.float().abs() / scale) > 464
        assert (np.abs(on_host(codes))[clipped] == 448).all()
        return np.argwhere(clipped).tolist()

    result = torch_shim.run(program, QUANTSAN_ARM="now")
    if factor == 1:
        result.assert_silent(checked=2)
        return
    assert result.found == [("clipping", "input", len(result.value), result.value[0])]
    assert result.findings[0]["in_graph"]
