"""Quantizers that torch.compile generates, on a real GPU, from a cold cache and then a warm one."""

import pytest

from harness.graphs import captured, digest

pytestmark = pytest.mark.gpu

M, K = 48, 1024
QUANTIZERS = {"inductor_per_tensor_quant", "inductor_per_token_quant"}


def serve(clipped):
    """A pure static quantizer, a fused one and a pure per-token one, each in front of a GEMM."""
    import torch

    from harness.quantizer_graphs import per_token, silu_and_mul, static

    torch.manual_seed(0)
    x = torch.randn(M, K, device="cuda", dtype=torch.bfloat16)
    weights = [torch.randn(n, K, device="cuda").to(torch.float8_e4m3fn) for n in (2 * K, K, K)]
    scales = {name: torch.full((), 30 / 448, device="cuda") for name in ("pure", "fused")}
    scales["pure"] /= 5
    one, each = (torch.full(shape, K**-0.5, device="cuda") for shape in ((), (1, K)))

    def linear(codes, scale, weight, weight_scale):
        return torch._scaled_mm(codes, weight.t(), scale, weight_scale, out_dtype=torch.bfloat16)

    @torch.compile(fullgraph=True)
    def model(x):
        x = linear(static(x, scales["pure"]), scales["pure"], weights[0], one)
        x = linear(static(silu_and_mul(x), scales["fused"]), scales["fused"], weights[1], one)
        return linear(*per_token(x), weights[2], each)

    if clipped:
        scales[clipped] /= 30
    torch._dynamo.mark_dynamic(x, 0)
    model(x)
    step = captured(lambda: model(x))
    return digest(step())


def test_generated_quantizers_are_checked(torch_shim, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
    healthy = torch_shim.run(lambda: serve(None), QUANTSAN_LEVEL="deep")
    assert healthy.findings == []
    calls = {op["op"]: op["checked"] for op in healthy.summary["ops"]}
    # The autotuner's launches would add hundreds.
    assert all(2 <= calls.get(op, 0) <= 4 for op in QUANTIZERS), calls
    assert healthy.value == torch_shim.run(lambda: serve(None), preload=False).value

    for clipped, op in {"pure": "inductor_per_tensor_quant", "fused": "cublasLtMatmul"}.items():
        result = torch_shim.run(lambda clipped=clipped: serve(clipped))
        assert [(f["kind"], f["op"]) for f in result.findings] == [("clipping", op)]
