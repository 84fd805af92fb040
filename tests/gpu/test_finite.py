"""Faults that leave finite numbers, in real cuBLASLt GEMMs."""

import numpy as np
import pytest

from harness.graphs import captured
from harness.models import MODEL
from harness.quantizers import heavy_tailed

pytestmark = pytest.mark.gpu

# The block of the input, and of the weight. None is a whole axis.
RECIPES = {
    "tensorwise": ((None, None), (None, None)),
    "rowwise": ((1, None), (1, None)),
    "1x128 by 128x128": ((1, 128), (128, 128)),
    "1x128 by 1x128": ((1, 128), (1, 128)),
}


def quantize(x, block):
    import torch

    down, across = (size or extent for size, extent in zip(block, x.shape, strict=True))
    blocks = x.float().view(-1, down, x.shape[1] // across, across)
    scales = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-12) / 448
    codes = (blocks / scales).view(x.shape).to(torch.float8_e4m3fn)
    scales = scales[:, 0, :, 0]
    return codes, scales.t().contiguous().t() if block == (1, 128) else scales.contiguous()


def multiply(x, w, recipe, **options):
    import torch

    (x, x_scale), (w, w_scale) = map(quantize, (x, w), RECIPES[recipe])
    return torch._scaled_mm(x, w.t(), x_scale, w_scale.t(), out_dtype=torch.bfloat16, **options)


def activations(*shape):
    import torch

    return torch.tensor(heavy_tailed(np.random.default_rng(0), shape), device="cuda").bfloat16()


@pytest.mark.parametrize("level", ["fast", "full", "deep"])
def test_trained_weights_and_heavy_tails_are_silent(torch_shim, level):
    def program():
        from pathlib import Path

        from safetensors.torch import load_file

        if Path(MODEL).is_dir():
            path = Path(MODEL, "model.safetensors")
        else:
            from huggingface_hub import hf_hub_download

            path = hf_hub_download(MODEL, "model.safetensors")
        tensors = load_file(path, device="cuda")
        weights = [w for name, w in tensors.items() if "encoder" in name and w.ndim == 2]
        for w in weights:
            x = activations(48, w.shape[1])
            for recipe in RECIPES:
                if recipe != "1x128 by 128x128" or w.shape[1] % 512 == 0:
                    multiply(x, w, recipe)
        return len(weights)

    result = torch_shim.run(program, QUANTSAN_LEVEL=level)
    assert (result.found, result.messages) == ([], [])
    assert result.summary["checked"] >= 3 * result.value > 0


def test_long_sums_are_within_their_rounding(torch_shim):
    """Fast accumulation loses most where the terms share a sign."""

    def program():
        import torch

        torch.manual_seed(0)
        w, x = torch.randn(512, 14336, device="cuda"), activations(80, 14336)
        bias = torch.randn(512, device="cuda").bfloat16()
        for pair in ((x, w), (x.abs(), w), (x.abs(), w.abs()), (w[:80], w)):
            for _ in range(25):
                for recipe in RECIPES:
                    multiply(*pair, recipe)
                multiply(*pair, "tensorwise", bias=bias, use_fast_accum=True)

    result = torch_shim.run(program, QUANTSAN_LEVEL="deep")
    assert (result.found, result.messages) == ([], [])
    assert result.summary["checked"] == 4 * 25 * 5


@pytest.mark.parametrize("misfit", [1, 1 / 64], ids=["healthy", "too small"])
def test_codes_show_clipping_and_a_replay_shows_a_negative_scale(torch_shim, misfit):
    def program():
        import torch

        x, (w, w_scale) = activations(64, 1024), quantize(activations(256, 1024), (None, None))
        scale = x.abs().max().float() / 448 * misfit

        def step():
            codes = (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
            return torch._scaled_mm(codes, w.t(), scale, w_scale, out_dtype=torch.bfloat16)

        torch.cuda.current_blas_handle()  # PyTorch cannot create it during capture
        replay = captured(step)
        for _ in range(6):
            replay()
        w_scale.neg_()
        replay()

    findings = torch_shim.run(program).findings
    expected = [("clipping", "input", 1)] * (misfit < 1) + [("scale-invalid", "weight_scale", 7)]
    assert [(f["kind"], f["role"], f["run"]) for f in findings] == expected
    assert all(f["in_graph"] for f in findings)
