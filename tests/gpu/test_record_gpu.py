"""QUANTSAN_RECORD behind PyTorch's real GEMMs, under graph replay."""

import numpy as np
import pytest

from harness.records import RECORD, joined, missed, record_of

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("level", ["fast", "full"])
def test_each_sample_is_the_product_of_its_own_input_and_the_latest_weight(torch_shim, level):
    def program():
        import torch

        torch.set_grad_enabled(False)
        head = torch.nn.Linear(1024, 32001, bias=False, dtype=torch.bfloat16, device="cuda")
        w = torch.randn(1024, 512, device="cuda").to(torch.float8_e4m3fn)
        x = torch.randn(48, 512, device="cuda").to(torch.float8_e4m3fn)
        x_scale, w_scale = (torch.tensor(value, device="cuda") for value in (0.5, 0.125))

        def forward():
            return head(torch._scaled_mm(x, w.T, x_scale, w_scale, out_dtype=torch.bfloat16))

        forward()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            forward()
        for step in range(20):
            x.copy_(torch.randn(48, 512, device="cuda"))
            if step == 10:
                w.copy_(torch.randn(1024, 512, device="cuda"))
                head.reset_parameters()
            graph.replay()
        torch.cuda.synchronize()
        return w.float().cpu().numpy() * 0.125, head.weight.float().cpu().numpy()

    result = torch_shim.run(program, QUANTSAN_LEVEL=level, **RECORD)
    sites = record_of(result).values()
    assert (result.findings, missed(result)) == ([], {})
    for samples, weight in zip(sites, result.value, strict=True):
        expected = np.concatenate([sample.values for sample in samples]) @ weight.T
        error = joined(samples, "output").astype(np.float32) - expected
        assert len(expected) == 4
        assert np.linalg.norm(error) < 0.01 * np.linalg.norm(expected)
