"""An MXFP8 model in CUDA graphs, and 1,056 bytes of 0xFF in one weight scale.

The module is a stand-in with the name and signature of FlashInfer's, which needs Blackwell.
"""

import numpy as np
import pytest

from harness.modules import load
from harness.tensors import Scales, ones

M, N, K = 16, 4096, 14336


def serve(machine, spoil):
    gemm = load(machine, "mxfp8_gemm_cutlass").mxfp8_gemm
    x, x_scale = ones(machine, "e4m3", (M, K)), Scales(machine, "e8m0", (M, 448), "128x4", "uint8")
    w, w_scale = ones(machine, "e4m3", (N, K)), Scales(machine, "e8m0", (N, 448), "128x4", "uint8")
    out, workspace = ones(machine, "bf16", (M, N)), ones(machine, "uint8", (64,))
    replay = machine.capture(lambda: gemm(x, w, x_scale, w_scale, out, workspace, -1))
    for _ in range(3):
        replay()
    if spoil:
        w_scale[np.unravel_index(96 * 448 + 12 + np.arange(1056), (N, 448))] = np.nan
    for _ in range(5):
        replay()
    return int((w_scale.storage == 0xFF).sum())


@pytest.mark.parametrize("level", ["fast", "full"])
def test_one_line_names_the_scale(shim, level):
    result = shim.run(lambda machine: serve(machine, spoil=True), QUANTSAN_LEVEL=level)
    assert result.value == 1056
    (finding,) = result.findings
    del finding["caller"], finding["text"]
    assert result.log[0]["time"] <= finding.pop("time") <= result.summary["time"]
    assert finding == {
        "number": 1,
        "position": 100,
        "type": "finding",
        "severity": "error",
        "kind": "scale-nan",
        "op": "mxfp8_gemm",
        "role": "weight_scale",
        "operand": "mat2Scale",
        "format": "e8m0",
        "shape": [4096, 448],
        "count": 1056,
        "first": [96, 12],
        "site": 1,
        "run": 4,
        "in_graph": shim.machine != "host",
        "zone": "live",
        "tactic": -1,
        "verdict": "arrived",
    }
    assert "(e8m0, 4096 x 448): 1056 scales are 0xFF (NaN), first at [96, 12]" in result.stderr
    assert "It was clean on earlier runs" in result.stderr
    assert result.stderr.count("ERROR") == 1
    assert (result.summary["errors"], result.summary["repeats"]) == (1, 4)


def test_the_healthy_model_is_silent(shim):
    result = shim.run(lambda machine: serve(machine, spoil=False))
    result.assert_silent(checked=8 if shim.machine == "host" else 1)
