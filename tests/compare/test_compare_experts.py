"""`quantsan compare` on MoE layers, as two grouped GEMMs and as one fused op."""

import numpy as np
import pytest

from checkpoints import methods
from checkpoints.files import BF16
from checkpoints.methods import F32
from checkpoints.served import HIDDEN, WIDTH, Served, is_clean, is_gap, only_error, silu

PARENT = "model.layers.1.mlp.experts"


def serve(model, halves, places, way=0, ways=1, down_places=None, name=PARENT, **options):
    gate, up, down = halves
    first = [np.vstack([np.split(x[i], ways)[way] for x in (gate, up)]) for i in places]
    model.grouped(name, first, coded=True, **options)
    second = [np.split(down[i], ways, 1)[way] for i in down_places or places]
    model.grouped(name, second, coded=True, **options)


# For each rank: its experts, and its slice of how many.
PARALLEL = {
    "one": [([0, 1, 2, 3], 0, 1)],
    "tensor": [([0, 1, 2, 3], way, 2) for way in range(2)],
    "blocks": [([0, 1], 0, 1), ([2, 3], 0, 1)],
    "in-turn": [([0, 2], 0, 1), ([1, 3], 0, 1)],
    "both": [(places, way, 2) for places in ([0, 1], [2, 3]) for way in range(2)],
    "balanced": [([3, 0, 1], 0, 1), ([2, 1, 3], 0, 1)],
}


@pytest.mark.parametrize("parallel", PARALLEL)
def test_two_experts_with_swapped_scales_are_one_error(tmp_path, parallel):
    model = Served(tmp_path)
    halves = model.add_experts(PARENT)
    for is_faulty in (False, True):
        model.samples.clear()
        for rank, (places, way, ways) in enumerate(PARALLEL[parallel]):
            serve(model, halves, places, way, ways, rank=rank)
        outcome = model.compare()
        if is_faulty:
            assert (
                "`down_proj` of expert 1" in only_error(outcome)["text"] or parallel == "balanced"
            )
            assert "its scale fits that of expert" in only_error(outcome)["text"]
        else:
            assert is_clean(outcome)
        one, other = f"{PARENT}.1.down_proj", f"{PARENT}.2.down_proj"
        model.give_scale(one, model.scale(other))
        model.give_scale(other, model.scale(one))


def test_experts_that_moved_in_only_one_projection(tmp_path):
    model = Served(tmp_path)
    halves = model.add_experts(PARENT)
    serve(model, halves, [0, 1, 2, 3], down_places=[0, 2, 1, 3])
    assert "`down_proj` of expert 1 in layer 1 does not" in only_error(model.compare())["text"]
    model.samples.clear()
    serve(model, halves, [0, 2, 1, 3])
    assert is_clean(model.compare())


@pytest.mark.parametrize(
    ("factors", "errors"), [([1.5] * 4, 1), ([1, 1.5, 1, 8], 2), ([2, 3, 4, 5], 1)]
)
def test_how_many_faults_the_experts_have(tmp_path, factors, errors):
    model = Served(tmp_path, "block")
    gate, up, down = model.add_experts(PARENT)
    serve(model, (gate, up, [x * y for x, y in zip(down, factors, strict=True)]), range(4))
    outcome = model.compare()
    assert (outcome.status, len(outcome.findings)) == (1, errors)


def test_mixtrals_names(tmp_path):
    model = Served(tmp_path)
    halves = model.add_experts("model.layers.1.block_sparse_moe.experts", ("w1", "w3", "w2"))
    serve(model, halves, range(4), name=f"{PARENT}.routed_experts")
    assert is_clean(model.compare())


def test_a_shared_expert_in_the_stack(tmp_path):
    model = Served(tmp_path, "block")
    halves = model.add_experts(PARENT)
    for stack, leaf in zip(halves, ("gate", "up", "down"), strict=True):
        stack.append(model.add(f"model.layers.1.mlp.shared_experts.{leaf}_proj", stack[0].shape))
    serve(model, halves, range(5))
    assert is_clean(model.compare())
    halves[1][4][:] = 0
    model.samples.clear()
    serve(model, halves, range(5))
    assert "`up_proj` of the shared expert in layer 1 gives" in only_error(model.compare())["text"]


def serve_fused(model, halves, activation, places=range(4), **options):
    gate, up, down = (np.stack(x)[list(places)] for x in halves)
    experts = np.array([[0, 1], [1, len(gate) - 1], [len(gate) // 2, -1], [1, 0]], np.int32)
    routing = model.rng.uniform(0.3, 1, experts.shape).astype(F32)

    def compute(x):
        inner = activation(*(np.einsum("rk,rtnk->rtn", x, w[experts]) for w in (gate, up)))
        inner = methods.fp8(inner.reshape(8, -1), 1, 128)[1].reshape(inner.shape)
        return np.einsum("rt,rtk,rtnk->rn", routing * (experts >= 0), inner, down[experts])

    x = model.normal(4, HIDDEN) * np.array([[20], [1], [1], [1]], F32)
    tensors = {"experts": experts, "routing_weights": routing}
    model.record(PARENT, compute, x, tensors=tensors, stack=len(gate), function="mlp", **options)


def clamped(gate, up):
    return silu(gate.clip(None, 10)) * up.clip(-10, 10)


FUSED_FAULTS = {
    "clamp": "not clamped at the `swiglu_limit` of 10",
    "halves": "`gate_proj` and `up_proj` are swapped",
    "factor": "expert 1 in layer 1 computes 1.5",
    "gate-for-up": "the scale of its `up_proj` fits that of `gate_proj`",
    "swap": "fits that of expert",
}


@pytest.mark.parametrize("fault", [None, *FUSED_FAULTS])
@pytest.mark.parametrize("coded", [128, False])
def test_a_fused_moe(tmp_path, coded, fault):
    model = Served(tmp_path, swiglu_limit=10)
    halves, activation = model.add_experts(PARENT), clamped
    if fault == "clamp":
        activation = lambda gate, up: silu(gate) * up  # noqa: E731
    if fault == "halves":
        halves[:2] = halves[1::-1]
    if fault == "factor":
        halves[2][1] *= 1.5
    for i in range(4 * (fault == "gate-for-up")):
        model.give_scale(f"{PARENT}.{i}.up_proj", model.scale(f"{PARENT}.{i}.gate_proj"))
    for i in range(2 * (fault == "swap")):
        model.give_scale(f"{PARENT}.{i}.down_proj", model.scale(f"{PARENT}.{1 - i}.down_proj"))
    serve_fused(model, halves, activation, coded=coded)
    outcome = model.compare()
    assert FUSED_FAULTS[fault] in only_error(outcome)["text"] if fault else is_clean(outcome)


@pytest.mark.parametrize("parallel", ["tensor", "blocks", "in-turn", "both"])
def test_a_fused_moe_on_several_ranks(tmp_path, parallel):
    model = Served(tmp_path, "bf16", swiglu_limit=10)
    halves = [[methods.per_tensor(x)[1] for x in stack] for stack in model.add_experts(PARENT)]
    for rank, (places, way, ways) in enumerate(PARALLEL[parallel]):
        own = [[np.split(x, ways, i // 2)[way] for x in stack] for i, stack in enumerate(halves)]
        serve_fused(model, own, clamped, places, rank=rank)
    assert is_clean(model.compare())


def test_a_fused_moe_whose_experts_moved_is_a_gap(tmp_path):
    model = Served(tmp_path, swiglu_limit=10)
    halves = model.add_experts(PARENT)
    serve_fused(model, halves, clamped, [0, 2, 1, 3])
    assert is_gap(model.compare(), "out of order")
    model.samples.clear()
    model.gemm("lm_head", model.add("lm_head", (128, HIDDEN)))
    halves[2][1:3] = halves[2][2:0:-1]
    serve_fused(model, halves, clamped)
    only_error(model.compare())


def test_two_faults_in_a_fused_moe_are_one_error(tmp_path):
    model = Served(tmp_path, swiglu_limit=10)
    halves = model.add_experts(PARENT)
    halves[2][0] *= 3
    halves[1][3] *= 0
    serve_fused(model, halves, clamped)
    only_error(model.compare())


@pytest.mark.parametrize("method", ["nvfp4", "mxfp4"])
def test_a_stack_that_is_packed_along_its_rows_is_a_gap(tmp_path, method):
    model = Served(tmp_path, method)
    for leaf, shape in ("gate_up_proj", (2 * WIDTH, HIDDEN)), ("down_proj", (HIDDEN, WIDTH)):
        tensors, real = model.quantize(model.normal(*shape))
        for part, x in tensors.items():
            stack = np.stack([np.asarray(x).T] * 4).copy() if np.ndim(x) == 2 else x
            model.tensors[f"{PARENT}.{leaf}" + (f"_{part}" if part != "weight" else "")] = (
                np.asarray(stack)
            )
        model.grouped(PARENT, [real] * 4)
    assert is_gap(model.compare(), "NOT COMPARED")


def test_routing_weights_on_the_input(tmp_path):
    model = Served(tmp_path)
    gate, up, down = (x[2] for x in model.add_experts(PARENT))
    tensors = {
        "experts": np.full((4, 1), 2, np.int32),
        "routing_weights": np.full((4, 1), F32(0.5)),
    }

    def compute(x):
        return (silu(x / 2 @ gate.T) * (x / 2 @ up.T)) @ down.T

    x = model.normal(4, HIDDEN)
    model.record(PARENT, compute, x, tensors=tensors, stack=4, function="mlp", weighs_input=1)
    assert is_clean(model.compare())


def test_an_unknown_activation_is_a_gap(tmp_path):
    model = Served(tmp_path, hidden_act="xielu")
    serve_fused(model, model.add_experts(PARENT), clamped)
    assert is_gap(model.compare(), "activation")


def add_stack(model, name, rows, columns, is_quantized):
    """As gpt-oss is published, or as Transformers holds it, inputs first."""
    weight = model.normal(4 * rows, columns) * F32(0.2)
    tensors, real = (methods.mxfp4 if is_quantized else methods.plain)(weight)
    if is_quantized:
        model.tensors[f"{name}_blocks"] = tensors["weight"].reshape(4, rows, -1, 16)
        model.tensors[f"{name}_scales"] = tensors["weight_scale"].reshape(4, rows, -1)
    else:
        model.tensors[name] = tensors["weight"].reshape(4, rows, -1).transpose(0, 2, 1).copy()
    bias = model.tensors[f"{name}_bias"] = model.normal(4, rows).astype(BF16)
    return real.reshape(4, rows, columns), bias.astype(F32)


@pytest.mark.parametrize("is_quantized", [True, False])
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("form", ["activation", "interleaved", "apart", "no-clamp"])
def test_gpt_oss(tmp_path, form, ranks, is_quantized):
    model = Served(tmp_path, "bf16", model_type="gpt_oss", swiglu_limit=7.0)
    hidden, width, share = 224, 160, -(-5 // ranks) * 32
    first, first_bias = add_stack(model, f"{PARENT}.gate_up_proj", 2 * width, hidden, is_quantized)
    down, down_bias = add_stack(model, f"{PARENT}.down_proj", hidden, width, is_quantized)
    options = {"tensors": {"experts": np.arange(4, dtype=np.int32)[:, None]}, "stack": 4, "bias": 1}

    def padded(x, size):
        return np.pad(x, ((0, 0), (0, size - x.shape[1])))

    for rank in range(ranks):
        own, room = slice(rank * share, (rank + 1) * share), 256 // ranks

        def compute_first(x, own=own, room=room):
            y = np.einsum("rk,rnk->rn", x[:, :hidden], first) + first_bias
            gate, up = padded(y[:, ::2][:, own], room), padded(y[:, 1::2][:, own], room)
            if form in ("interleaved", "apart"):
                return (np.dstack if form == "interleaved" else np.hstack)([gate, up]).reshape(
                    4, -1
                )
            if form == "activation":
                gate, up = gate.clip(None, 7), up.clip(-7, 7)
            return silu(1.702 * gate) / 1.702 * (up + 1)

        def compute_down(x, own=own, rank=rank):
            weight = down[:, :, own]
            y = np.einsum("rk,rnk->rn", x[:, : weight.shape[2]], weight)
            return padded(y + down_bias * (rank == 0), 256)

        function = "linear" if form in ("interleaved", "apart") else "activation"
        model.record(
            PARENT, compute_first, model.normal(4, 256) * 2, rank=rank, function=function, **options
        )
        model.record(PARENT, compute_down, model.normal(4, room), rank=rank, **options)
    outcome = model.compare()
    assert "not clamped" in only_error(outcome)["text"] if form == "no-clamp" else is_clean(outcome)


def test_experts_stacked_outputs_first(tmp_path):
    model = Served(tmp_path, "bf16", model_type="qwen3_moe")
    first, down = (
        model.normal(4, 2 * WIDTH, HIDDEN).astype(BF16),
        model.normal(4, HIDDEN, WIDTH).astype(BF16),
    )
    model.tensors = {f"{PARENT}.gate_up_proj": first, f"{PARENT}.down_proj": down}
    model.grouped(PARENT, first.astype(F32))
    model.grouped(PARENT, down.astype(F32))
    assert is_clean(model.compare())
