"""The installed FlashInfer, through its Python API, on a Hopper GPU."""

import pytest

from harness.graphs import captured, digest, plant_in_each

pytestmark = pytest.mark.gpu

N, K = 2048, 1024


def e4m3(*shape):
    import torch

    return torch.randn(shape, device="cuda").to(torch.float8_e4m3fn)


def scale(*shape):
    import torch

    return torch.rand(shape, device="cuda") + 0.5


def bmm_fp8():
    import flashinfer
    import torch

    x, w, x_scale, w_scale = e4m3(2, 16, K), e4m3(2, N, K).transpose(1, 2), scale(1), scale(1)
    tensors = {"input": x, "weight": w, "input_scale": x_scale, "weight_scale": w_scale}
    exact = (x.float() * x_scale) @ (w.float() * w_scale)
    return (
        tensors,
        lambda: flashinfer.bmm_fp8(x, w, x_scale, w_scale, torch.bfloat16, backend="cublas"),
        exact,
    )


def block_scale_gemm(rows, quantized_input):
    """Activation scales are transposed, with NaN in the rows that pad them to a multiple of 4."""
    from flashinfer.gemm import fp8_blockscale_gemm_sm90

    x, w, w_scale = e4m3(rows, K), e4m3(N, K), scale(N // 128, K // 128)
    weight = w.float() * w_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)
    tensors = {"weight": w, "weight_scale": w_scale}
    if not quantized_input:
        x = x.bfloat16()
        return (
            tensors | {"input": x},
            lambda: fp8_blockscale_gemm_sm90(x, w, None, w_scale),
            x.float() @ weight.t(),
        )
    stored = scale(K // 128, -(-rows // 4) * 4)
    stored[:, rows:] = float("nan")
    x_scale = stored.t()[:rows]
    exact = (x.float() * x_scale.repeat_interleave(128, 1)) @ weight.t()
    tensors |= {"input": x, "input_scale": x_scale}
    return tensors, lambda: fp8_blockscale_gemm_sm90(x, w, stored, w_scale), exact


CASES = {
    "bmm_fp8": ("bmm_fp8", bmm_fp8),
    "block scales, 6 rows": ("fp8_blockscale_gemm", lambda: block_scale_gemm(6, True)),
    "block scales, 66 rows": ("fp8_blockscale_gemm", lambda: block_scale_gemm(66, True)),
    "block scales, BF16 input": ("fp8_blockscale_gemm", lambda: block_scale_gemm(16, False)),
}


def warmed_up(build):
    import torch

    torch.manual_seed(0)
    tensors, work, exact = build()
    assert (work() - exact).norm() / exact.norm() < 0.05, "the kernel reads the layout assumed here"
    return tensors, captured(work)


@pytest.mark.parametrize("case", CASES)
def test_faults_planted_after_capture_and_the_healthy_twin(torch_shim, case):
    op, build = CASES[case]

    def healthy():
        _, step = warmed_up(build)
        return [digest(step()) for _ in range(40)]

    unchecked = torch_shim.run(healthy, preload=False)
    twin = torch_shim.run(healthy)
    assert (twin.value, twin.found, twin.messages) == (unchecked.value, [], [])

    result = torch_shim.run(lambda: plant_in_each(*warmed_up(build)))
    assert result.found == result.value
    assert all(f["in_graph"] and f["op"] == op for f in result.findings)
    assert result.summary["checked"] == 2, "the cuBLASLt call inside is not checked again"


def test_recomputing_the_products_finds_nothing(torch_shim):
    def program():
        steps = [warmed_up(build) for _, build in CASES.values()]
        return all(step().isfinite().all() for _, step in steps for _ in range(40))

    result = torch_shim.run(program, QUANTSAN_LEVEL="deep")
    assert (result.value, result.found, result.messages) == (True, [], [])
    assert result.summary["checked"] == 2 * len(CASES)


def test_the_1x128_quantizer_writes_what_is_checked(torch_shim):
    def program():
        import torch
        from flashinfer.gemm.gemm_base import get_fp8_blockscale_gemm_runner_sm90

        runner = get_fp8_blockscale_gemm_runner_sm90()
        x = torch.randn(6, K, device="cuda").bfloat16()
        codes, scales = e4m3(6, K), torch.full((K // 128, 8), float("nan"), device="cuda")
        runner.fp8_quantize_1x128(x, codes, scales, False)
        x[4, 700] = float("nan")
        runner.fp8_quantize_1x128(x, codes, scales, False)
        torch.cuda.synchronize()

    result = torch_shim.run(program)
    assert result.found == [("nan", "input", 1, [4, 700])]
    assert result.findings[0]["run"] == 2


@pytest.mark.parametrize(
    ("rows", "per_row_weight_scales"), [(1, False), (16, False), (64, False), (16, True)]
)
def test_scales_in_a_shape_that_the_block_scale_gemm_misreads(
    torch_shim, rows, per_row_weight_scales
):
    """The library accepts both. The healthy twins are the block-scale cases above."""
    blocks, padded_rows = K // 128, -(-rows // 4) * 4

    def program():
        import torch
        from flashinfer.gemm import fp8_blockscale_gemm_sm90

        torch.manual_seed(0)
        x, w = e4m3(rows, K), e4m3(N, K)
        # What the kernel reads past a single row's scales is then valid memory.
        x_scale = scale(padded_rows, blocks)[:rows]
        w_scale = scale(N if per_row_weight_scales else N // 128, blocks)
        weight = w.float() * w_scale.repeat_interleave(N // len(w_scale), 0).repeat_interleave(
            128, 1
        )
        exact = (x.float() * x_scale.repeat_interleave(128, 1)) @ weight.t()
        passed = x_scale.t().contiguous() if per_row_weight_scales else x_scale
        for _ in range(3):
            out = fp8_blockscale_gemm_sm90(x, w, passed, w_scale)
        return ((out - exact).norm() / exact.norm()).item()

    result = torch_shim.run(program)
    assert result.value > 0.1, "the kernel does misread them"
    (finding,) = result.findings
    assert (finding["kind"], finding["severity"]) == ("scale-shape", "error")
    assert (finding["operand"], finding["expected_shapes"]) == (
        ("scales_b", [[N // 128, blocks]])
        if per_row_weight_scales
        else ("scales_a", [[blocks, padded_rows]])
    )
    assert (result.summary["checked"], result.summary["repeats"]) == (3, 2)
