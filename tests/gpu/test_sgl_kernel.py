"""The quantizers in sglang-kernel's wheel, replayed from a CUDA graph on Hopper."""

import pytest

from harness.graphs import captured, dequantized, plant_in_each
from harness.shim import brief, problems
from harness.upstream import SGL_KERNELS, wheel

pytestmark = pytest.mark.gpu

RELEASE = "0.4.5"  # built for PyTorch 2.11
EXPERTS, ROWS, PADDED_ROWS, GROUP, GROUPS = 2, 6, 8, 128, 16


def load(folder):
    import torch

    torch.ops.load_library(wheel("sglang-kernel", RELEASE).extract(SGL_KERNELS, folder))
    torch.manual_seed(0)
    return torch.ops.sgl_kernel


def operands(*shape, fused=False):
    import torch

    x = torch.randn(*shape[:-1], shape[-1] * (1 + fused), device="cuda").bfloat16()
    exact = x.float()
    if fused:
        gate, up = exact.chunk(2, dim=-1)
        exact = torch.nn.functional.silu(gate) * up
    return x, x.new_zeros(shape, dtype=torch.float8_e4m3fn), exact


def per_token(ops, rows):
    """Many rows get another kernel than few."""
    x, codes, exact = operands(rows, 256)
    scales = exact.new_zeros(rows, 1)
    return (
        x,
        lambda: ops.sgl_per_token_quant_fp8(x, codes, scales) or dequantized(codes, scales),
        exact,
    )


def per_group(ops, version, layout, fused=False, masked=False):
    """The padding between columns of scales is NaN."""
    import torch

    batch, is_packed = (EXPERTS,) * masked, layout == "packed"
    x, codes, exact = operands(*batch, ROWS, GROUPS * GROUP, fused=fused)
    stored = x.new_full(
        (*batch, GROUPS // (4 if is_packed else 1), PADDED_ROWS), -1, dtype=torch.int32
    )
    scales = (stored if is_packed else stored.view(torch.float32)).mT[..., :ROWS, :]
    scales = scales.contiguous() if layout == "rows" else scales
    counts = stored.new_full(batch, ROWS) if masked else None
    arguments = x, codes, scales, GROUP, 1e-10, -448.0, 448.0, is_packed

    def work():
        if version == 1:
            ops.sgl_per_token_group_quant_8bit(*arguments)
        else:
            ops.sgl_per_token_group_quant_8bit_v2(*arguments, fused, counts)
        dense = scales.contiguous()
        return dequantized(codes, (dense.view(torch.uint8) - 127.0).exp2() if is_packed else dense)

    return x, work, exact


CASES = [
    ("sgl_per_token_quant_fp8", per_token, ROWS),
    ("sgl_per_token_group_quant", per_group, 1, "rows"),
    ("sgl_per_token_group_quant", per_group, 1, "columns"),
    ("sgl_per_token_group_quant_v2", per_group, 2, "packed"),
    ("sgl_per_token_group_quant_v2", per_group, 2, "packed", True, True),
]
MORE_CASES = [
    (None, per_token, 4096),
    (None, per_group, 2, "rows"),
    (None, per_group, 2, "columns"),
    (None, per_group, 2, "packed", True),
]


def warmed_up(ops, build, *arguments):
    x, work, exact = build(ops, *arguments)
    assert (work() - exact).norm() / exact.norm() < 0.05, (
        "the kernel writes the layout assumed here"
    )
    replay = captured(work)
    return x, lambda keep_alive=work: replay()


@pytest.mark.parametrize("level", ["full", "deep"])
def test_the_healthy_twins_are_checked_and_silent(torch_shim, tmp_path, level):
    def program():
        ops = load(tmp_path)
        steps = [warmed_up(ops, *case)[1] for _, *case in CASES + MORE_CASES]
        return all(step().isfinite().all() for step in steps for _ in range(3))

    result = torch_shim.run(program, QUANTSAN_LEVEL=level)
    assert (result.value, problems(result), result.reasons) == (True, [], {})
    assert result.summary["checked"] == 2 * len(CASES + MORE_CASES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case[2:])))
def test_nan_planted_in_the_input_after_capture(torch_shim, tmp_path, case):
    def program():
        x, step = warmed_up(load(tmp_path), *case[1:])
        expected = plant_in_each({"input": x}, step)
        assert step().isfinite().all()
        return expected

    result = torch_shim.run(program)
    assert brief(problems(result)) == result.value
    assert [(f["op"], f["in_graph"]) for f in problems(result)] == [(case[0], True)]
