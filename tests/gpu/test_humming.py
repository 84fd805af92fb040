"""The installed Humming, through its layer API, replayed from a CUDA graph."""

from importlib.util import find_spec

import pytest

from harness.graphs import captured, digest, plant_in_each

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not find_spec("humming"), reason="humming-kernels is not installed"),
]

M, N, K = 12, 1024, 512


def warmed_up(input_dtype):
    """A layer with E4M3 weights. Given an FP8 input type, it quantizes its input first."""
    import torch
    from humming.layer import HummingLayer

    torch.manual_seed(0)
    x, weight = (torch.randn(rows, K, device="cuda").bfloat16() for rows in (M, N))
    configs = {"dtype": "float8e4m3"}, {"dtype": input_dtype}
    layer = HummingLayer(N, K, *configs, torch_dtype=torch.bfloat16).cuda()
    layer.load_from_unquantized(weight)
    layer.transform()

    exact = x.float() @ weight.float().t()
    assert (layer(x) - exact).norm() / exact.norm() < 0.06
    replay = captured(lambda: layer(x))
    return {"input": x, "weight_scale": layer.weight_scale.data}, lambda keep_alive=layer: replay()


@pytest.mark.parametrize(("input_dtype", "calls"), [("bfloat16", 2), ("float8e4m3", 4)])
def test_faults_planted_after_capture_and_the_healthy_twin(torch_shim, input_dtype, calls):
    def healthy():
        _, step = warmed_up(input_dtype)
        return [digest(step()) for _ in range(40)]

    unchecked = torch_shim.run(healthy, preload=False)
    twin = torch_shim.run(healthy)
    assert (twin.value, twin.found, twin.messages) == (unchecked.value, [], [])
    assert twin.summary["checked"] == calls

    result = torch_shim.run(lambda: plant_in_each(*warmed_up(input_dtype)))
    assert result.found == result.value
    assert all(finding["in_graph"] for finding in result.findings)
