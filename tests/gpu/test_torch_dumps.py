"""A dump of a real GEMM in a real graph, opened by PyTorch and explained with no GPU."""

import pytest

from harness.dumps import assert_reproduced, run_dumping
from harness.graphs import captured

pytestmark = pytest.mark.gpu

M, K = 32, 4096


@pytest.mark.parametrize("channels", [2048, 28672], ids=["whole", "window"])
def test_a_replay_is_saved_before_its_memory_is_reused(torch_shim, channels):
    def program():
        import torch

        source = (torch.arange(M * K, device="cuda") % 13).float().reshape(M, K)
        w = (torch.arange(channels, device="cuda") % 7)[:, None].expand(-1, K)
        w = w.half().contiguous().to(torch.float8_e4m3fn)
        scale = torch.full((1, 1), 1 / 64, device="cuda")

        def step():
            x = source.to(torch.float8_e4m3fn)
            y = torch._scaled_mm(x, w.t(), scale, scale, out_dtype=torch.bfloat16)
            x.view(torch.uint8).zero_()
            return y

        step()
        replay = captured(step)
        replay()
        source[5, 1000] = float("nan")
        replay()
        torch.cuda.synchronize()

    _, dump = run_dumping(torch_shim, program, None)
    assert_reproduced(dump)
    assert dump.call["partial"] == (channels * K > 64 << 20)

    import torch
    from safetensors.torch import load_file

    tensors = load_file(dump.path)
    operands = {operand["role"]: operand for operand in reversed(dump.call["operands"])}
    x, w = (
        tensors[operands[role]["tensor"]].float().reshape(-1, K) for role in ("input", "weight")
    )
    expected = (torch.arange(M * K) % 13).float().reshape(M, K)
    expected[5, 1000] = float("nan")
    torch.testing.assert_close(x, expected, equal_nan=True)
    start = operands["weight"].get("window_start", [0])[0]
    assert (w == (torch.arange(start, start + len(w)) % 7)[:, None]).all()
