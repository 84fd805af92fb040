"""The Triton MoE kernel of each pinned release, launched by that release's own function.

On the stand-in driver the kernel is compiled, but computes nothing.
"""

import numpy as np
import pytest

from harness.engine import ENGINE_RULES, Engine
from harness.graphs import in_turn, open_device, plant_in_each, plant_in_turn, squeezed
from harness.records import RECORD, record_of
from harness.shim import brief, problems
from harness.upstream import versions

RELEASES = [(package, version) for package in ("vllm", "sglang") for version in versions(package)]
RECIPES = ("tensor", "channel", "block")
DEVICES = ["standin", pytest.param("gpu", marks=pytest.mark.gpu)]
each_release = pytest.mark.parametrize("release", RELEASES, ids="-".join)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "moe"))


@each_release
@pytest.mark.parametrize("kind", DEVICES)
def test_faults_planted_after_capture(torch_shim, tmp_path, kind, release):
    """Each comes after a healthy replay, which must be silent."""

    def program():
        from harness.fused_moe import projection

        device, expected, alive = open_device(kind, tmp_path), [], []
        for recipe in RECIPES:
            tensors, work, exact = projection(release, tmp_path, recipe, device.put)
            out = work()
            assert kind != "gpu" or (out.cpu() - exact).norm() / exact.norm() < 0.02
            step = device.captured(work)
            del tensors["output"]
            expected += plant_in_each(tensors, step)
            assert step().isfinite().all()
            alive.append(work)  # A new weight at a freed one's address would be taken for it.
        return expected

    result = torch_shim.run(program)
    assert squeezed(result.found) == squeezed(result.value)
    assert {(f["op"], f["in_graph"]) for f in result.findings} == {
        (f"{release[0]}_fused_moe", True)
    }
    assert (result.summary["checked"], result.reasons) == (2 * len(RECIPES), {})


@each_release
@pytest.mark.parametrize("kind", DEVICES)
def test_a_scale_per_shard_where_the_kernel_reads_one_per_expert(
    torch_shim, tmp_path, kind, release
):
    def program():
        import torch

        from harness.fused_moe import EXPERTS, projection

        device = open_device(kind, tmp_path)
        tensors, work, exact = projection(release, tmp_path, "tensor", device.put)
        work()
        per_shard = torch.tensor(tensors["weight_scale"].tolist())[:, None].repeat(1, 2)
        _, misread, _ = projection(release, tmp_path, "tensor", device.put, B_scale=per_shard)
        out = misread()
        assert kind != "gpu" or (out.cpu() - exact).norm() / exact.norm() > 0.05
        return EXPERTS

    result = torch_shim.run(program)
    (finding,) = result.findings
    assert (finding["kind"], finding["severity"]) == ("scale-shape", "error")
    assert (finding["operand"], finding["expected_shapes"]) == ("b_scale_ptr", [[result.value]])


def on_standin(shim, folder, release, recipe, plant):
    """`plant(build)` is given a function that builds a projection, with arguments replaced."""

    def program():
        from harness.fused_moe import projection

        device = open_device("standin", folder)

        def build(**replaced):
            tensors, work, _ = projection(release, folder, recipe, device.put, **replaced)
            return tensors, lambda: (work(), device.machine.synchronize())[0]

        plant(build)

    return shim.run(program)


@each_release
def test_the_output_is_checked(torch_shim, tmp_path, release):
    def plant(build):
        _, step = build()
        step()[5, 1, 255] = float("inf")
        step()

    result = on_standin(torch_shim, tmp_path, release, "block", plant)
    assert result.found == [("inf", "output", 1, [5, 1, 255])]


def test_vllms_sorted_rows_are_read_only_up_to_their_count(torch_shim, tmp_path):
    def plant(build):
        import torch

        from harness.fused_moe import EXPERTS, TILE_ROWS, K, N

        rows, count = EXPERTS * TILE_ROWS, torch.tensor([3 * TILE_ROWS]).int()
        unwritten = torch.full((rows, 1, N), torch.nan).bfloat16()
        build(C=unwritten, C_is_sorted=True)[1]()
        x, x_scale = torch.ones(rows, K), torch.ones(rows, K // 128)
        x[count:] = x_scale[count:] = torch.nan
        x = x.to(torch.float8_e4m3fn)
        tensors, step = build(
            A=x, A_scale=x_scale, num_tokens_post_padded=count, top_k=1, A_is_sorted=True
        )
        step()
        tensors["input"][47, 3] = torch.nan
        step()

    result = on_standin(torch_shim, tmp_path, ("vllm", versions("vllm")[-1]), "block", plant)
    errors = problems(result)
    assert (brief(errors), errors[0]["run"]) == ([("nan", "input", 1, [47, 3])], 2)
    assert (result.summary["checked"], result.reasons) == (3, {})


def test_sglangs_unwritten_rows_are_not_read_and_its_byte_scales_are_e8m0(torch_shim, tmp_path):
    def plant(build):
        import torch

        from harness.fused_moe import EXPERTS, SCALE_SHAPES, TILE_ROWS, K, N

        unwritten = torch.full((EXPERTS * TILE_ROWS, N), torch.nan).bfloat16()
        exponents = torch.full(SCALE_SHAPES["block"][1], 127, dtype=torch.uint8)
        x = torch.full((len(unwritten), K), torch.nan).to(torch.float8_e4m3fn)
        x_scale = torch.full((len(x), K // 128), torch.nan)
        build(A=x, A_scale=x_scale, a_use_tma=True)[1]()
        tensors, step = build(C=unwritten, c_sorted=True, B_scale=exponents)
        step()
        tensors["weight_scale"][3, 1, 2] = 0xFF
        step()

    result = on_standin(torch_shim, tmp_path, RELEASES[-1], "block", plant)
    assert result.found == [("scale-nan", "weight_scale", 1, [3, 1, 2])]
    assert (result.summary["checked"], result.reasons) == (3, {})


@pytest.mark.parametrize("is_local", [False, True])
def test_rows_of_another_ranks_experts_are_no_error_in_an_engine(torch_shim, tmp_path, is_local):
    def program():
        from harness.fused_moe import projection

        device = open_device("standin", tmp_path)
        engine = Engine(device.machine, layers=1).start()
        lists = {} if is_local else with_two_local_experts(RELEASES[0])
        _, work, _ = projection(RELEASES[0], tmp_path, "block", device.put, **lists)
        engine.step(live=4)
        out = work()
        device.machine.synchronize()
        out[2, 1] = float("nan")
        for _ in range(3):
            engine.step(live=4)
            work()
        device.machine.synchronize()

    result = torch_shim.run(program, ENGINE_RULES)
    expected = [("vllm_fused_moe", "error")] if is_local else []
    assert [(f["op"], f["severity"]) for f in result.findings] == expected
    assert result.summary["armed"] is True


@pytest.mark.parametrize("kind", DEVICES)
def test_each_recorded_row_is_the_product_with_its_expert(torch_shim, tmp_path, kind):
    def program():
        from harness.fused_moe import dequantized, projection

        device = open_device(kind, tmp_path)
        tensors, work, exact = projection(RELEASES[0], tmp_path, "block", device.put)
        tensors["output"].copy_(exact)
        work()
        device.captured(work)()
        return np.array(dequantized(tensors["weight"].cpu(), tensors["weight_scale"].cpu()))

    result = torch_shim.run(program, **RECORD)
    ((sample,),) = record_of(result).values()
    experts = sample["experts"][:, 0]
    expected = np.einsum("rk,rnk->rn", sample.values, result.value[experts])
    assert set(experts) == set(range(len(result.value)))
    assert np.linalg.norm(sample["output"].astype(float) - expected) < 0.02 * np.linalg.norm(
        expected
    )


def test_int8_data_is_passed_over_and_bf16_is_read(torch_shim, tmp_path):
    def plant(build):
        import torch

        from harness.fused_moe import EXPERTS, TOKENS, K, N

        shapes = {"A": (TOKENS, K), "B": (EXPERTS, N, K)}
        codes = {name: torch.full(shape, 127, dtype=torch.int8) for name, shape in shapes.items()}
        build(**codes, use_fp8_w8a8=False, use_int8_w8a8=True)[1]()
        plain = {name: x.bfloat16() for name, x in codes.items()}
        plain["B"][3, 2, 1] = torch.nan
        build(**plain, use_fp8_w8a8=False, A_scale=None, B_scale=None)[1]()

    result = on_standin(torch_shim, tmp_path, RELEASES[0], "channel", plant)
    assert result.found == [("nan", "weight", 1, [3, 2, 1])]
    assert (result.findings[0]["expert"], result.summary["checked"]) == (3, 2)


@each_release
def test_nan_routing_weights_arrive_where_they_are_multiplied_in(torch_shim, tmp_path, release):
    def plant(build):
        import torch

        from harness.fused_moe import TOKENS, TOP_K

        weights = torch.ones(TOKENS, TOP_K)
        weights[4, 1] = torch.nan
        build(topk_weights=weights)[1]()
        tensors, step = build(topk_weights=weights, mul_routed_weight=True)
        tensors["output"][4, 1] = torch.nan
        step()

    result = on_standin(torch_shim, tmp_path, release, "block", plant)
    assert [(f["operand"], f["first"], f["verdict"]) for f in result.findings] == [
        ("topk_weights_ptr", [4, 1], "arrived")
    ]


def with_two_local_experts(release):
    """vLLM counts only the local experts' tiles, and SGLang gives the others the expert -1. Token
    2 then has no local expert, and token 1 has one, in its first place."""
    import torch

    from harness.fused_moe import TILE_ROWS

    if release[0] == "vllm":
        return {"num_tokens_post_padded": torch.tensor([2 * TILE_ROWS]).int()}
    return {"expert_ids": torch.tensor([0, 1, -1, -1]).int()}


@each_release
def test_only_the_rows_of_this_ranks_experts_count(torch_shim, tmp_path, release):
    def plant(build):
        _, step = build(**with_two_local_experts(release))
        out = step()
        out[2] = out[1, 1] = float("nan")
        step()
        out[1, 0, 7] = float("nan")
        step()

    errors = problems(on_standin(torch_shim, tmp_path, release, "block", plant))
    assert (brief(errors), errors[0]["run"]) == ([("nan", "output", 1, [1, 0, 7])], 3)


@each_release
def test_the_kernel_for_integer_weights(torch_shim, tmp_path, release):
    faults = {"A": (7, 5), "topk_weights": (3, 1), "B_scale": (2, 9, 1), "C": (5, 1, 8)}

    def program():
        from harness.fused_moe import int4_projection

        device = open_device("standin", tmp_path)
        tensors, work = int4_projection(release, tmp_path, device.put)
        plant_in_turn(tensors, faults, device.captured(work))

    result = torch_shim.run(program)
    operands = ["a_ptr", "topk_weights_ptr", "b_scale_ptr", "c_ptr"]
    assert [f["operand"] for f in result.findings] == operands
    assert [(tuple(f["first"]), f["run"]) for f in result.findings] == in_turn(faults)
    assert (result.summary["checked"], result.reasons) == (1, {})


def variants(release):
    """Arguments that change which rows the kernel reads and writes, and where the rows of the exact
    result then lie in the output, or -1."""
    import torch

    from harness.fused_moe import EXPERTS, TILE_ROWS, TOKENS, TOP_K, N, aligned, chosen_experts

    routes, chosen = torch.arange(TOKENS * TOP_K), chosen_experts().flatten()
    yield {}, routes
    yield with_two_local_experts(release), routes.where(chosen < 2, -1)
    if release[0] == "vllm":
        count = torch.tensor([len(routes) * TILE_ROWS]).int()
        naive = {"sorted_token_ids": None, "expert_ids": chosen, "num_tokens_post_padded": count}
        yield naive, routes
    if release != RELEASES[0]:
        out = torch.zeros(EXPERTS * TILE_ROWS, 1, N).bfloat16()
        flag = "C_is_sorted" if release[0] == "vllm" else "c_sorted"
        yield {"C": out, flag: True}, aligned(chosen)[0].argsort()[: len(routes)]


@each_release
@pytest.mark.parametrize("kind", DEVICES)
def test_products_are_recomputed_with_their_routing_weights(torch_shim, tmp_path, kind, release):
    """A stand-in's output is filled in by hand, so it is wrong once a scale changes. The real
    kernel follows the change."""

    def program():
        import torch

        from harness.fused_moe import TOKENS, TOP_K, N, projection

        device, alive = open_device(kind, tmp_path), []
        routing = torch.linspace(0.1, 3, TOKENS * TOP_K).view(TOKENS, TOP_K)
        for replaced, rows in variants(release):
            more = replaced | {"topk_weights": routing, "mul_routed_weight": True}
            tensors, work, exact = projection(release, tmp_path, "block", device.put, **more)
            out, right = tensors["output"].view(-1, N), (exact * routing[..., None]).view(-1, N)
            out.fill_(777)
            if kind == "standin":
                out[rows[rows >= 0]] = right[rows >= 0].bfloat16()
            work()
            step = device.captured(work)
            step()
            tensors["weight_scale"][1] *= 2
            step().isfinite().all().item()
            alive.append(work)
        return len(alive)

    result = torch_shim.run(program, QUANTSAN_LEVEL="deep")
    faults = [("gemm-error", 3)] * result.value * (kind == "standin")
    assert [(f["kind"], f["run"]) for f in result.findings + result.alike] == faults
    assert result.planned_and_skipped("gemm") == (2 * result.value, 0)
