"""FlashInfer's mxfp8_quantize, whose kernel is empty before Blackwell: it writes nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.graphs import captured

pytestmark = pytest.mark.gpu

ROWS, COLUMNS, TILED, LINEAR = 128, 256, 0, 2
# The byte in every code, and in every scale. None is what an earlier batch left.
LEFT_OVER = {"zeros": (0, 0), "ones": (0x38, 127), "largest": (0x7E, 254), "earlier": None}


def quantize_over(left_over, layout):
    """Whether the outputs are as they were."""
    import torch
    from flashinfer.jit.fp8_quantization import gen_mxfp8_quantization_sm100_module

    torch.manual_seed(0)
    x, earlier = torch.randn(2, ROWS, COLUMNS, device="cuda").bfloat16()
    codes = (earlier * 64).to(torch.float8_e4m3fn)
    scales = torch.full((ROWS * COLUMNS // 32,), 121, dtype=torch.uint8, device="cuda")
    outputs = codes.view(torch.uint8), scales
    for output, byte in zip(outputs, left_over or (), strict=False):
        output.fill_(byte)
    before = [output.clone() for output in outputs]
    quantize = gen_mxfp8_quantization_sm100_module().build_and_load().mxfp8_quantize
    captured(lambda: quantize(x, codes, scales, layout, 32, False))()
    return all(map(torch.equal, outputs, before))


@pytest.mark.parametrize("layout", [TILED, LINEAR], ids=["128x4", "linear"])
def test_outputs_that_were_never_written(torch_shim, layout):
    def run(case):
        name, level = case
        result = torch_shim.run(
            lambda: quantize_over(LEFT_OVER[name], layout), QUANTSAN_LEVEL=level
        )
        assert result.value, "it writes nothing on this GPU"
        assert (result.summary["checked"], result.reasons) == (1, {})
        return [
            (f["op"], f["severity"], f["in_graph"])
            for f in result.findings
            if f["kind"] == "quant-error"
        ]

    expected = {"deep": [("mxfp8_quantize", "error", True)], "full": []}
    cases = [(name, level) for name in LEFT_OVER for level in expected]
    with ThreadPoolExecutor() as pool:
        found = dict(zip(cases, pool.map(run, cases), strict=True))
    assert found == {case: expected[case[1]] for case in cases}
