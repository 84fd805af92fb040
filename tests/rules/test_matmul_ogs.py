"""gpt-oss's experts, through the matmul_ogs that vLLM's wheel holds.

On the stand-in driver the kernel is compiled, but computes nothing.
"""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from harness.graphs import in_turn, open_device, plant_in_turn
from harness.records import RECORD, record_of
from harness.shim import problems
from harness.upstream import source, versions, wheel

PACKAGE = "vllm/third_party/triton_kernels/"
TOKENS, TOP_K, EXPERTS, WIDTH = 6, 2, 4, 256
# The last three of the sorted rows belong to another rank.
COUNTS, LIVE = [4, 0, 3, 2], 9
# The place of each fault, and the operands that are then named.
FAULTS = {
    "first": ({"x": (0, 5, 3), "bias": (2, 9), "y": (0, 8, 7)}, ["XPtr", "B", "YPtr"]),
    "second": (
        {"x": (0, 8, 3), "gammas": (8,), "scales": (3, 5, 2)},
        ["XPtr", "Gammas", "WMxScale"],
    ),
}


def files(version):
    return [x for x in wheel("vllm", version).namelist() if x.startswith(PACKAGE) and ".py" in x]


def import_as_on_hopper(folder):
    import torch

    version = versions("vllm")[0]
    wheel("vllm", version).extractall(folder, files(version))
    sys.path.insert(0, str((folder / PACKAGE).parent))
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    torch.cuda.get_device_properties = lambda *_: SimpleNamespace(
        multi_processor_count=132, shared_memory_per_block_optin=227 << 10
    )


def swizzled_weights(put):
    """As vLLM prepares them. Every code has all bits set, and some scales are zeros of padding."""
    import torch
    from triton_kernels.tensor import FP4, convert_layout, wrap_torch_tensor
    from triton_kernels.tensor_details import layout

    codes = torch.full((EXPERTS, WIDTH, WIDTH // 2), 0xFF, dtype=torch.uint8).mT
    scales = torch.full((EXPERTS, WIDTH, WIDTH // 32), 127, dtype=torch.uint8).mT
    scales[:, -1] = 0
    w = convert_layout(wrap_torch_tensor(codes, FP4), layout.HopperMXValueLayout, mx_axis=1)
    scales = convert_layout(wrap_torch_tensor(scales), layout.HopperMXScaleLayout, mx_axis=1)
    for wrapper in (w, scales):
        wrapper.storage.data = put(wrapper.storage.data)
    return w, scales


def projection(which, put):
    """The first gathers its rows and applies SwiGLU. The second applies the routing weights."""
    import torch
    from triton_kernels import matmul_ogs as ogs
    from triton_kernels import routing, swiglu
    from triton_kernels.matmul_ogs_details.opt_flags import update_opt_flags_constraints

    update_opt_flags_constraints({"split_k": 1})
    rows, is_first, counts = TOKENS * TOP_K, which == "first", torch.tensor(COUNTS).int()
    tiles = routing.compute_expt_data_torch(counts, EXPERTS, rows)
    tiles.token_offs_raw = put(tiles.token_offs_raw)
    routes = routing.RoutingData(None, counts, EXPERTS, TOP_K, tiles)
    x = {"x": torch.ones(1, TOKENS if is_first else rows, WIDTH), "gammas": torch.ones(rows)}
    x["y"] = torch.ones(1, rows, WIDTH // 2 if is_first else WIDTH)
    x["x"][0, LIVE:] = x["y"][0, LIVE:] = x["gammas"][LIVE:] = torch.nan
    x = {name: put(tensor.bfloat16()) for name, tensor in x.items()}
    w, scales = swizzled_weights(put)
    x |= {"bias": put(torch.ones(EXPERTS, WIDTH)), "scales": scales.data}
    more = {"gammas": x["gammas"]}
    if is_first:
        order, function = torch.arange(rows).int(), ("swiglu", swiglu.swiglu_fn, ("alpha", "limit"))
        activation = ogs.FusedActivation(ogs.FnSpecs(*function), (1.702, 7.0), 2)
        more = {
            "gather_indx": routing.GatherIndx(put(order), order),
            "fused_activation": activation,
        }
    more |= {"precision_config": ogs.PrecisionConfig(weight_scale=scales), "y": x["y"]}
    return x, lambda: ogs.matmul_ogs(x["x"][0], w, x["bias"], routes, **more)


@pytest.mark.parametrize("which", FAULTS)
def test_faults_are_found_and_other_ranks_rows_are_not(torch_shim, tmp_path, which):
    faults, operands = FAULTS[which]

    def program():
        device = open_device("standin", tmp_path)
        import_as_on_hopper(tmp_path)
        tensors, work = projection(which, device.put)
        plant_in_turn(tensors, faults, device.captured(work))

    result = torch_shim.run(program, TRITON_CACHE_DIR=str(tmp_path / "cache"))
    errors = problems(result)
    assert [(f["op"], f["operand"]) for f in errors] == [("matmul_ogs", x) for x in operands]
    assert [(tuple(f["first"]), f["run"]) for f in errors] == in_turn(faults)
    assert (result.summary["checked"], result.reasons) == (1, {})


def test_every_pinned_release_holds_the_same_package():
    first, *others = [{x: source("vllm", v, x) for x in files(v)} for v in versions("vllm")]
    assert first
    assert others == [first] * len(others)


@pytest.mark.parametrize("which", FAULTS)
def test_bf16_experts_are_recomputed(torch_shim, tmp_path, which):
    """The first gathers its rows and adds a bias. The second applies the routing weights."""

    def program():
        import torch

        device = open_device("standin", tmp_path)
        import_as_on_hopper(tmp_path)
        from triton_kernels import matmul_ogs as ogs
        from triton_kernels import routing
        from triton_kernels.matmul_ogs_details.opt_flags import update_opt_flags_constraints

        update_opt_flags_constraints({"split_k": 1, "is_persistent": False})
        torch.manual_seed(0)
        put, rows, counts = device.put, TOKENS * TOP_K, torch.tensor(COUNTS).int()
        tiles = routing.compute_expt_data_torch(counts, EXPERTS, rows)
        tiles.token_offs_raw = put(tiles.token_offs_raw)
        routes = routing.RoutingData(None, counts, EXPERTS, TOP_K, tiles)
        x = torch.randn(TOKENS if which == "first" else rows, WIDTH).bfloat16()
        w, bias = torch.randn(EXPERTS, WIDTH, WIDTH).bfloat16(), torch.randn(EXPERTS, WIDTH) * 9
        order, gammas = torch.randperm(rows).int(), torch.rand(rows) + 0.1
        if which == "first":
            read, gammas = x[order // TOP_K], torch.ones(rows)
            more = {"gather_indx": routing.GatherIndx(put(order), order)}
        else:
            read, more = x, {"gammas": put(gammas)}
        experts = torch.arange(EXPERTS).repeat_interleave(counts)
        right = torch.einsum("rk,rkn->rn", read[:LIVE].float(), w[experts].float()) + bias[experts]
        y = put(torch.full((1, rows, WIDTH), 777.0).bfloat16())
        y[0, :LIVE] = right * gammas[:LIVE, None]
        operands = put(x), put(w), put(bias), routes
        step = device.captured(lambda: ogs.matmul_ogs(*operands, y=y, **more))
        step()
        y[0, 5] *= 2
        step()

    cache = str(tmp_path / "cache")
    (error,) = torch_shim.run(program, TRITON_CACHE_DIR=cache, QUANTSAN_LEVEL="deep").findings
    assert (error["kind"], error["run"], error["first"][1]) == ("gemm-error", 2, 5)


@pytest.mark.parametrize("which", FAULTS)
def test_mxfp4_experts_are_recorded(torch_shim, tmp_path, which):
    """Each row of the input and of the output is marked with its number."""

    def program():
        import torch

        device = open_device("standin", tmp_path)
        import_as_on_hopper(tmp_path)
        tensors, work = projection(which, device.put)
        for name in ("x", "y"):
            rows = tensors[name][0, :LIVE]
            rows[:, 0] = torch.arange(len(rows))
        tensors["gammas"][:LIVE] = torch.arange(LIVE) + 1
        device.captured(work)()

    result = torch_shim.run(program, TRITON_CACHE_DIR=str(tmp_path / "cache"), **RECORD)
    ((sample,),) = record_of(result).values()
    rows, is_first = sample["output"][:, 0].astype(int), which == "first"
    experts = np.repeat(range(EXPERTS), COUNTS)[rows]
    assert (sample["experts"][:, 0].tolist(), set(experts)) == (experts.tolist(), {0, 2, 3})
    assert sample["input"][:, 0].tolist() == (rows // TOP_K if is_first else rows).tolist()
    assert sample.metadata["function"] == ("activation" if is_first else "linear")
    assert is_first or sample["routing_weights"][:, 0].tolist() == (rows + 1).tolist()
