"""`weight-drift` in real cuBLASLt GEMMs, whose weights are large enough to be sampled."""

import pytest

from harness.graphs import captured
from harness.shim import problems

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (None, []),
        ("factor", [("weight_scale", "jumped", [0, 4095])]),
        ("zeros", [("weight", "zeroed", [3072, 4095])]),
    ],
)
def test_an_update_is_silent_and_a_fault_after_it_is_found(torch_shim, level, fault, expected):
    def program():
        import torch

        torch.manual_seed(0)
        x = torch.randn(16, 2048, device="cuda").to(torch.float8_e4m3fn)
        x_scale, scales = torch.ones(16, 1, device="cuda"), torch.ones(4096, 1, device="cuda")
        codes = torch.zeros(4096, 2048, device="cuda").to(torch.float8_e4m3fn)

        def load(values):
            scales.copy_(values.abs().amax(1, keepdim=True) / 448)
            codes.copy_(values / scales)

        def multiply():
            return torch._scaled_mm(x, codes.t(), x_scale, scales.t(), out_dtype=torch.bfloat16)

        def serve():
            for _ in range(64):
                replay()
            torch.cuda.synchronize()

        load(0.02 * torch.randn(codes.shape, device="cuda"))
        multiply()
        replay = captured(multiply)
        serve()
        load(codes.float() * scales + 1e-3 * torch.randn(codes.shape, device="cuda"))
        serve()
        before = codes.clone(), scales.clone()
        scales.mul_(1.5 if fault == "factor" else 1)
        codes.view(torch.uint8)[3072:].mul_(int(fault != "zeros"))
        serve()
        codes.copy_(before[0])
        scales.copy_(before[1])
        serve()

    result = torch_shim.run(program, QUANTSAN_LEVEL=level)
    assert [(x["role"], x.get("drift"), x.get("rows")) for x in problems(result)] == expected
    assert result.check("drift")["completed"] > 1
