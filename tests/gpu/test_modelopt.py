"""ModelOpt's real Triton fake quantizer, in a release that floors block scales and in one that
does not."""

import pytest

from harness.graphs import captured, plant_in_each

pytestmark = pytest.mark.gpu

FLOORED, CORRECTED = "0.47.1", "0.49.0"


def quantizer(version, folder):
    from harness.triton_kernels import modelopt

    return modelopt(version, folder).fp4_fake_quant_block


def zeroed_blocks(version, folder, exponents):
    """Of 1024 blocks of normal data, at each scale."""
    import torch

    torch.manual_seed(0)
    quantize, x = quantizer(version, folder), torch.randn(64, 256, device="cuda")
    results = [quantize(x * 2.0**n, x.abs().max() * 2.0**n) for n in exponents]
    return [(y.view(-1, 16) == 0).all(1).sum().item() for y in results]


def test_the_floor_is_found_where_it_zeroes_every_block(torch_shim, tmp_path):
    result = torch_shim.run(lambda: zeroed_blocks(FLOORED, tmp_path, [0, -20]))
    assert result.value == [0, 1024]
    assert result.found == [("scale-floor", "input", 1024, [0, 0])]
    assert (result.findings[0]["op"], result.reasons) == ("modelopt_fp4_fake_quant", {})


def test_the_corrected_release_is_silent_at_every_scale(torch_shim, tmp_path):
    result = torch_shim.run(lambda: zeroed_blocks(CORRECTED, tmp_path, [0, -10, -20]))
    assert result.value == [0, 0, 0]
    result.assert_silent(checked=3)


def test_nan_in_the_input_is_found_under_replay(torch_shim, tmp_path):
    def program():
        import torch

        quantize = quantizer(CORRECTED, tmp_path)
        x, amax = torch.randn(64, 256, device="cuda"), torch.tensor(5.0, device="cuda")
        quantize(x, amax)
        return plant_in_each({"input": x}, captured(lambda: quantize(x, amax)))

    result = torch_shim.run(program)
    assert result.found == result.value
