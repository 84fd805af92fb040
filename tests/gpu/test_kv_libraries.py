"""KV scales across libraries: vLLM's or FlashInfer's writer, then FlashInfer's decode, replayed."""

import pytest

from harness.decoder import needs_kernels
from harness.graphs import captured
from harness.shim import problems

pytestmark = [pytest.mark.gpu, needs_kernels]

TOKENS, HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE = 16, 4, 2, 128, 16


def vllm_writer(key, value, caches, scale):
    import torch
    from decoder.ops import load_vllm

    load_vllm()
    slots = torch.arange(TOKENS, device="cuda") + PAGE_SIZE
    scales = [torch.tensor(scale, device="cuda")] * 2
    kind = "auto" if caches[0].dtype == torch.bfloat16 else "fp8"
    views = caches if kind == "auto" else [cache.view(torch.uint8) for cache in caches]
    write = torch.ops._C_cache_ops.reshape_and_cache_flash
    return lambda: write(key, value, *views, slots, kind, *scales)


def rope_writer(key, value, caches, scale):
    """With a rotation by zero, so that both writers store the same."""
    import torch
    from flashinfer.rope import rope_quantize_fp8_append_paged_kv_cache as append

    query = torch.randn(TOKENS, HEADS, HEAD_DIM, device="cuda").bfloat16()
    cos_sin = torch.zeros(TOKENS, HEAD_DIM, device="cuda")
    cos_sin[:, : HEAD_DIM // 2] = 1
    positions = torch.arange(TOKENS, device="cuda").int()
    paging = [positions.new_tensor(x) for x in ([1], [0, 1], [0] * TOKENS)]
    data = query, key, None, None, value, cos_sin, positions
    return lambda: append(*data, tuple(caches), *paging, positions, quant_scale_kv=1 / scale)


WRITERS = {"reshape_and_cache_flash": vllm_writer, "rope_quantize_append": rope_writer}
ALIVE = []  # A new cache at a freed one's address would be taken for it.


def relative_error(writer, written, read, dtype="float8_e4m3fn", softmax=HEAD_DIM**-0.5):
    import flashinfer
    import torch

    torch.manual_seed(0)
    key, value = torch.randn(2, TOKENS, KV_HEADS, HEAD_DIM, device="cuda").bfloat16()
    query = torch.randn(1, HEADS, HEAD_DIM, device="cuda").bfloat16()
    shape, dtype = (2, PAGE_SIZE, KV_HEADS, HEAD_DIM), getattr(torch, dtype)
    caches = [torch.zeros(shape, device="cuda", dtype=dtype) for _ in "kv"]
    ALIVE.append(caches)
    write = WRITERS[writer](key, value, caches, written)

    table = [torch.tensor(x, dtype=torch.int32, device="cuda") for x in ([0, 1], [1], [TOKENS])]
    workspace = torch.empty(128 << 20, dtype=torch.uint8, device="cuda")
    decode = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace)
    types = {"q_data_type": torch.bfloat16, "kv_data_type": dtype}
    decode.plan(*table, HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE, sm_scale=softmax, **types)
    replay = captured(
        lambda: (write(), decode.run(query, tuple(caches), k_scale=read, v_scale=read))[1]
    )
    out = [replay().float() for _ in range(3)][-1]

    key, value = (x.float().repeat_interleave(HEADS // KV_HEADS, 1) for x in (key, value))
    shares = (torch.einsum("hd,thd->ht", query[0].float(), key) * softmax).softmax(1)
    exact = torch.einsum("ht,thd->hd", shares, value)
    return float((out[0] - exact).norm() / exact.norm())


@pytest.mark.parametrize("writer", WRITERS)
def test_a_cache_written_with_a_scale_and_decoded_with_none(torch_shim, writer):
    result = torch_shim.run(lambda: relative_error(writer, 0.03, None), QUANTSAN_LEVEL="fast")
    assert result.value > 10
    (error,) = problems(result)
    assert (error["kind"], error["op"], error["in_graph"]) == (
        "kv-scale-default",
        "batch_decode",
        True,
    )
    assert (error["written"], error["used"]) == pytest.approx((0.03, 1))
    assert result.summary["repeats"] == 2


def test_the_healthy_twins_are_right_and_raise_no_error(torch_shim):
    def program():
        return [
            *(relative_error(writer, 0.03, 0.03) for writer in WRITERS),
            *(relative_error(writer, 1.0, None) for writer in WRITERS),
            *(relative_error(writer, 0.03, 0.03, softmax=0.05) for writer in WRITERS),
            relative_error("reshape_and_cache_flash", 1.0, None, dtype="bfloat16"),
        ]

    result = torch_shim.run(program)
    assert max(result.value) < 0.1
    assert problems(result) == []
    assert [f["status"] for f in result.findings] == ["unverified", "uncalibrated"]


def test_a_scale_that_is_folded_in_over_a_16_bit_cache(torch_shim):
    def program():
        return relative_error("reshape_and_cache_flash", 1.0, 0.03, dtype="bfloat16")

    result = torch_shim.run(program, QUANTSAN_LEVEL="fast")
    assert result.value > 0.5
    (warning,) = problems(result)
    assert (warning["status"], warning["used"]) == ("unscaled-cache", pytest.approx(0.03))
