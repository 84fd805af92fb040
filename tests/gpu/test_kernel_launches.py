"""The launch hook under real PyTorch and Triton."""

import pytest

from harness.graphs import captured, digest, plant_in_each

pytestmark = pytest.mark.gpu


def rules():
    from harness.triton_kernels import RULES

    return RULES


def scaling(rows):
    """The gaps between the rows of the input hold NaN."""
    import torch

    from harness.triton_kernels import scale_rows

    x = torch.full((rows, 128), float("nan"), dtype=torch.bfloat16, device="cuda")[:, :96]
    x.copy_(torch.arange(96))
    y = torch.empty((rows, 96), dtype=torch.float8_e4m3fn, device="cuda")
    scale = torch.ones(1, device="cuda")

    def step():
        scale_rows[(rows,)](x, y, scale, rows, 96, 128, BLOCK=128)
        return y.float()

    return {"input": x, "input_scale": scale}, step


@pytest.mark.parametrize("rows", [1, 24])
def test_faults_in_a_triton_kernel_under_replay(torch_shim, rows):
    def program():
        tensors, step = scaling(rows)
        step()
        return plant_in_each(tensors, captured(step))

    result = torch_shim.run(program, rules())
    assert result.found == result.value
    assert all(f["in_graph"] and f["op"] == "scale_rows" for f in result.findings)
    assert (result.summary["checked"], result.reasons) == (2, {})


def test_the_healthy_twin_is_silent_and_the_profiler_sees_it(torch_shim):
    def program():
        import torch
        from torch.profiler import ProfilerActivity, profile

        _, step = scaling(24)
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            out = step()
            torch.ones(8, device="cuda").to(torch.float8_e4m3fn)
            torch.cuda.synchronize()
        expected = torch.arange(96.0).to(torch.float8_e4m3fn).expand(24, 96)
        return digest(out) == digest(expected), [event.name for event in profiler.events()]

    result = torch_shim.run(program, rules())
    result.assert_silent(checked=1)
    is_right, events = result.value
    assert is_right
    assert events.count("scale_rows") == 1
    casts = [name for name in events if "float8_copy" in name]
    assert (len(casts), result.unruled_launches) == (1, {})


@pytest.mark.parametrize("batched", [False, True], ids=["offsets", "batched"])
def test_faults_in_a_scaled_grouped_mm(torch_shim, batched):
    def program():
        import torch

        rows = (4, 16) if batched else (64,)
        x, w = (
            torch.randn(*shape, 128, device="cuda").to(torch.float8_e4m3fn)
            for shape in (rows, (4, 32))
        )
        x_scale, w_scale = torch.ones(rows, device="cuda"), torch.ones(4, 32, device="cuda")
        ends = None if batched else torch.tensor([16, 16, 48, 64], dtype=torch.int32).cuda()
        step = captured(
            lambda: torch._scaled_grouped_mm(
                x, w.transpose(1, 2), x_scale, w_scale, ends, out_dtype=torch.bfloat16
            )
        )
        tensors = {"input": x, "weight": w, "input_scale": x_scale, "weight_scale": w_scale}
        return plant_in_each(tensors, step)

    result = torch_shim.run(program)
    assert result.found == result.value
    assert {f["op"] for f in result.findings} == {"scaled_grouped_mm"}
