"""`run --checkpoint` behind PyTorch's real GEMMs, under graph replay."""

import sys

import numpy as np
import pytest

from checkpoints.files import BF16, Checkpoint, run_for_json
from checkpoints.served import only_error

pytestmark = pytest.mark.gpu

# Loads a checkpoint with one layer 1.5 times too large, and quantizes it as it loads.
PROGRAM = """
import sys, time, torch
from safetensors.torch import load_file

torch.set_grad_enabled(False)
is_quantized, fp8 = sys.argv[2] == "fp8", torch.float8_e4m3fn

class Layer(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.register_buffer("scale", weight.abs().max().float() / 440)
        if is_quantized:
            self.register_buffer("weight", (weight / self.scale).to(fp8))
        else:
            self.weight = torch.nn.Parameter(weight)

    def forward(self, x):
        if not is_quantized:
            return torch.nn.functional.linear(x, self.weight)
        scale = x.abs().max().float() / 440
        codes = (x / scale).to(fp8)
        return torch._scaled_mm(
            codes, self.weight.T, scale, self.scale, out_dtype=x.dtype, use_fast_accum=True
        )

weights = load_file(sys.argv[1] + "/model.safetensors", device="cuda")
weights["layers.2.weight"] *= 1.5
model = torch.nn.Module()
model.layers = torch.nn.Sequential(*(Layer(weights[name]) for name in sorted(weights)))
x = torch.randn(16, 4096, dtype=torch.bfloat16, device="cuda")
model.layers(x)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    model.layers(x)
for _ in range(20):
    graph.replay()
torch.cuda.synchronize()
time.sleep(1)  # for the names
"""


@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
def test_the_one_wrong_layer_is_named(tmp_path, dtype):
    """The other three layers are its healthy twins."""
    weights = np.random.default_rng(0).standard_normal((4, 4096, 4096), np.float32) / 64
    tensors = {f"layers.{i}.weight": x.astype(BF16) for i, x in enumerate(weights)}
    model = Checkpoint(tensors).save(tmp_path / "model")
    program = sys.executable, "-c", PROGRAM, model, dtype
    outcome = run_for_json("run", "--checkpoint", model, "--log", tmp_path / "log", "--", *program)
    error = only_error(outcome)
    assert (error["layer"], error["factor"]) == ("layers.2", pytest.approx(1.5, 0.03))
    assert [x["mismatch"] for x in outcome.of_type("comparison")] == [False, False, True, False]
