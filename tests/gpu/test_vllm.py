"""vLLM's own kernels, as examples/decoder builds them, replayed from a CUDA graph on Hopper."""

from functools import partial

import pytest

from harness.decoder import needs_kernels
from harness.graphs import captured, dequantized, digest, plant_in_each, squeezed
from harness.shim import brief, problems

pytestmark = [pytest.mark.gpu, needs_kernels]

M, N, K = 12, 384, 512
BLOCK_SIZE, FIRST_SLOT = 16, 40


def bf16(*shape):
    import torch

    return torch.randn(shape, device="cuda").bfloat16()


def e4m3(*shape):
    import torch

    return bf16(*shape).to(torch.float8_e4m3fn)


def scale(*shape):
    import torch

    return torch.rand(shape, device="cuda") / 16 + 0.03


def slots():
    import torch

    return torch.arange(M, device="cuda") + FIRST_SLOT


def product(x, w):
    """In a process with vLLM's kernels, a transposed view would make this a checked layer."""
    return x @ w.t().contiguous()


def scaled_mm(ops, recipe):
    x, w, out = e4m3(M, K), e4m3(N, K), bf16(M, N)
    x_scale, w_scale = {
        "tensor": (scale(1, 1), scale(1, 1)),
        "channel": (scale(M, 1), scale(N, 1)),
        "block": (scale(K // 128, M).t(), scale(N // 128, K // 128)),
    }[recipe]
    return (
        {"input": x, "weight": w.t(), "input_scale": x_scale, "weight_scale": w_scale.t()},
        lambda: ops._C.cutlass_scaled_mm(out, x, w.t(), x_scale, w_scale.t(), None) or out,
        product(dequantized(x, x_scale), dequantized(w, w_scale)),
    )


def moe_mm(_ops):
    import torch
    from decoder.linear import GroupedLinear

    layer, counts = GroupedLinear(3, K, N), torch.tensor([5, 0, M - 5], device="cuda")
    x, x_scale = e4m3(M, K), scale(M, 1)
    parts = dequantized(x, x_scale).split(counts.tolist())
    weights = dequantized(layer.weight, layer.scale)
    return (
        {"input": x, "weight": layer.weight, "input_scale": x_scale, "weight_scale": layer.scale},
        lambda: layer(x, x_scale, counts),
        torch.cat([product(part, weight) for part, weight in zip(parts, weights, strict=True)]),
    )


def quantizer(ops, op):
    from torch.nn.functional import rms_norm, silu

    x, codes, gain, residual = bf16(M, K), e4m3(M, K), bf16(K).clamp(-2, 2), bf16(M, K)
    whole, rows, groups, gate_up = scale(1, 1), scale(M, 1), scale(M, K // 128), bf16(M, 2 * K)
    summed = residual.clone()
    source, scales, arguments, exact = {
        "static_scaled_fp8_quant": (x, whole, (codes, x, whole.view(1)), x),
        "dynamic_scaled_fp8_quant": (x, whole, (codes, x, whole.view(1)), x),
        "dynamic_per_token_scaled_fp8_quant": (x, rows, (codes, x, rows, None), x),
        "per_token_group_fp8_quant": (
            x,
            groups,
            (x, codes, groups, 128, 1e-10, -448.0, 448.0, False, False, False),
            x,
        ),
        "rms_norm_static_fp8_quant": (
            x,
            whole,
            (codes, x, gain, whole.view(1), 1e-5),
            rms_norm(x, [K], gain, 1e-5),
        ),
        "fused_add_rms_norm_static_fp8_quant": (
            x,
            whole,
            (codes, x, summed, gain, whole.view(1), 1e-5),
            rms_norm(x + residual, [K], gain, 1e-5),
        ),
        "silu_and_mul_quant": (
            gate_up,
            whole,
            (codes, gate_up, whole.view(1)),
            silu(gate_up[:, :K]) * gate_up[:, K:],
        ),
    }[op]

    def work():
        summed.copy_(residual)
        getattr(ops._C, op)(*arguments)
        return dequantized(codes, scales)

    return {"input": source}, work, exact.float()


def written(cache):
    return cache.flatten(0, 1)[FIRST_SLOT : FIRST_SLOT + M].float()


def flash_writer(ops):
    import torch

    key, value, keys, values = bf16(M, 2, 64), bf16(M, 2, 64), *e4m3(2, 4, BLOCK_SIZE, 2, 64)
    caches, scales = (keys.view(torch.uint8), values.view(torch.uint8)), (scale(1), scale(1))
    arguments = key, value, *caches, slots(), "fp8", *scales
    return (
        {"input": value},
        lambda: ops._C_cache_ops.reshape_and_cache_flash(*arguments) or written(values) * scales[1],
        value.float(),
    )


def older_writer(ops):
    import torch

    key, value, keys = bf16(M, 2, 64), bf16(M, 2, 64), e4m3(4, 2, 4, BLOCK_SIZE, 16)
    values, scales = e4m3(4, 2, 64, BLOCK_SIZE), (scale(1), scale(1))
    arguments = key, value, keys.view(torch.uint8), values.view(torch.uint8), slots(), "fp8"

    def work():
        ops._C_cache_ops.reshape_and_cache(*arguments, *scales)
        return written(values.permute(0, 3, 1, 2)) * scales[1]

    return {"input": value}, work, value.float()


def mla_writer(ops):
    import torch

    latent, rope, cache, factor = bf16(M, 512), bf16(M, 64), e4m3(4, BLOCK_SIZE, 576), scale(1)
    arguments = latent, rope, cache.view(torch.uint8), slots(), "fp8", factor
    return (
        {"input": latent},
        lambda: ops._C_cache_ops.concat_and_cache_mla(*arguments) or written(cache) * factor,
        torch.cat([latent, rope], dim=1).float(),
    )


GEMMS = {
    f"cutlass_scaled_mm per {recipe}": partial(scaled_mm, recipe=recipe)
    for recipe in ("tensor", "channel", "block")
} | {"cutlass_moe_mm": moe_mm}
QUANTIZERS = {
    op: partial(quantizer, op=op)
    for op in (
        "static_scaled_fp8_quant",
        "dynamic_scaled_fp8_quant",
        "dynamic_per_token_scaled_fp8_quant",
        "per_token_group_fp8_quant",
        "rms_norm_static_fp8_quant",
        "fused_add_rms_norm_static_fp8_quant",
        "silu_and_mul_quant",
    )
}
WRITERS = {
    "reshape_and_cache_flash": flash_writer,
    "reshape_and_cache": older_writer,
    "concat_and_cache_mla": mla_writer,
}
CASES = GEMMS | QUANTIZERS | WRITERS


def warmed_up(build):
    """As in an engine, a step starts with a KV write, which arms and marks the rows live."""
    import torch
    from decoder.ops import load_vllm

    load_vllm()
    torch.manual_seed(0)
    _, write, _ = flash_writer(torch.ops)
    tensors, work, exact = build(torch.ops)

    def step():
        write()
        return work()

    assert (step() - exact).norm() / exact.norm() < 0.05, "the kernel reads the layout assumed here"
    replay = captured(step)
    return tensors, lambda keep_alive=step: replay()


@pytest.mark.parametrize("level", ["full", "deep"])
def test_the_healthy_twins_are_checked_silent_and_unchanged(torch_shim, level):
    def program():
        steps = [warmed_up(build)[1] for build in CASES.values()]
        return [digest(step()) for step in steps for _ in range(40)]

    unchecked = torch_shim.run(program, preload=False)
    twin = torch_shim.run(program, QUANTSAN_LEVEL=level)
    assert (twin.value, twin.found) == (unchecked.value, [])
    assert (twin.summary["checked"], twin.summary["unchecked"]) == (4 * len(CASES), 0)
    assert twin.summary["armed"] is True
    assert level == "full" or twin.planned_and_skipped("gemm") == (2 * len(GEMMS), 0)


@pytest.mark.parametrize("case", CASES)
def test_faults_planted_after_capture(torch_shim, case):
    build = CASES[case]
    result = torch_shim.run(lambda: plant_in_each(*warmed_up(build)))
    errors = problems(result)
    assert squeezed(brief(errors)) == squeezed(result.value)
    assert all(error["in_graph"] and error["op"] == case.split()[0] for error in errors)
    if case in QUANTIZERS:
        goes_on_in_residual = case.startswith("fused_add")
        assert errors[0]["verdict"] == ("arrived" if goes_on_in_residual else "erased")
    if case in WRITERS:
        assert (errors[0]["verdict"], errors[0]["slot"]) == ("stored", FIRST_SLOT + M * 2 // 3)
