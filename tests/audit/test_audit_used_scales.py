"""--checkpoint: the forms in which engines use a scale. The logs are written here."""

import json
import math

import pytest

from checkpoints import made
from checkpoints.files import run_for_json

LAYERS = range(4)
YARN = {"rope_type": "yarn", "factor": 40, "mscale_all_dim": 1.0}
MLA = {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "head_dim": 64}


def calibrated(layer, side):
    return (layer + 1) / {"k": 50, "v": 170, "q": 30}[side]


def with_scales(**config):
    checkpoint = made.static(layers=LAYERS)
    checkpoint.files["config.json"] |= config
    for layer in LAYERS:
        for side in "kvq":
            name = f"model.layers.{layer}.self_attn.{side}_scale"
            checkpoint.tensors[name] = made.full((), calibrated(layer, side))
    return checkpoint


def used(layer, side, value=None, op="attend", module="self_attn.attn", **fields):
    value = calibrated(layer, side) if value is None else value
    line = {"type": "measure", "op": op, "role": f"{side}_scale", "static": True}
    place = {"layer": f"model.layers.{layer}.{module}", "position": 100 * layer + len(op)}
    return line | place | {"min": value, "max": value} | fields


def healthy(**fields):
    sides = ("write", "k"), ("write", "v"), ("attend", "k"), ("attend", "v"), ("attend", "q")
    return [used(layer, side, op=op, **fields) for layer in LAYERS for op, side in sides]


def report(folder, checkpoint, *ranks):
    """Lines of one op at one position are one site's."""
    (folder / "log").mkdir()
    for rank, lines in enumerate(ranks):
        start = {"type": "start", "schema": 1, "pid": rank + 1, "host": "node", "run_id": "one"}
        start |= {"rank": rank, "world_size": len(ranks)} if len(ranks) > 1 else {}
        log = [start, *({"site": x["position"]} | x for x in lines)]
        log.append({"type": "summary", "checked": 1, "final": True})
        (folder / f"log/{rank}.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in log))
    path = checkpoint.save(folder / "model")
    outcome = run_for_json("report", folder / "log", "--checkpoint", path)
    found = [(x["kind"], x["role"], int(x["layer"].split(".")[2])) for x in outcome.findings]
    assert outcome.status == bool(found), outcome.lines
    assert {x["severity"] for x in outcome.findings} <= {"error"}
    return found


DEFAULT, MISMATCH = "kv-scale-default", "kv-scale-mismatch"
SOFTMAX = {
    "usual": ({"hidden_size": 768, "num_attention_heads": 8}, 128, 96**-0.5),
    "not described": ({}, 64, 1 / 8),
    "YaRN on the rotation": ({"head_dim": 64, "rope_parameters": YARN}, 64, 1 / 8),
    "Gemma 3": ({"text_config": {"head_dim": 128, "query_pre_attn_scalar": 168}}, 128, 168**-0.5),
    "Gemma 4": ({"text_config": {"model_type": "gemma4_text", "head_dim": 256}}, 512, 1),
    "Granite": ({"head_dim": 128, "attention_multiplier": 1 / 128}, 128, 1 / 128),
    "MLA": (MLA, 576, 192**-0.5),
    "MLA with YaRN": (MLA | {"rope_scaling": YARN}, 576, 0.1352338),
}


@pytest.mark.parametrize(
    ("factor", "kind"), [(1, None), (1 / calibrated(2, "k"), DEFAULT), (1.5, MISMATCH)]
)
@pytest.mark.parametrize("model", SOFTMAX)
def test_a_folded_scale_is_held_by_the_configs_softmax_scale(tmp_path, model, factor, kind):
    config, head, softmax = SOFTMAX[model]
    value = calibrated(2, "k") * factor * softmax * math.sqrt(head)
    found = report(tmp_path, with_scales(**config), [used(2, "k", value, head_size=head)])
    assert found == [(kind, "k_scale", 2)] * bool(kind)


K, V, Q = (calibrated(2, side) for side in "kvq")
FOLDED = {"head_size": 64, "op": "decode"}
LIVE = used(2, "k") | {"type": "finding", "kind": DEFAULT, "severity": "error"}
WARNING = LIVE | {"kind": MISMATCH, "severity": "warning"}
DRAFT = [used(layer, "k", 1, position=1000 + 100 * layer) for layer in (0, 1)]
# What follows a healthy run's measures, and the findings.
AFTERWARDS = {
    "nothing": ([], []),
    "lost on waking": ([used(2, "v", 1), used(2, "v", 1, op="write")], [(DEFAULT, "v_scale", 2)]),
    "lost for a while": ([used(2, "k", 1), used(2, "k")], [(DEFAULT, "k_scale", 2)]),
    "repaired and reset": ([used(2, "k", 1), used(2, "k", resets=1)], []),
    "lost everywhere": (healthy(min=1, max=1), [(DEFAULT, "k_scale", 0)]),
    "two faults": (
        [used(1, "k", 0.3), used(3, "v", 0.3)],
        [(MISMATCH, "k_scale", 1), (MISMATCH, "v_scale", 3)],
    ),
    "Q lost": ([used(2, "q", 1)], [(DEFAULT, "q_scale", 2)]),
    "Q with K's scale": ([used(2, "q", K)], []),
    "V with K's scale": ([used(2, "v", K)], [(MISMATCH, "v_scale", 2)]),
    "folded with Q": ([used(2, "k", K * Q, with_query=True, **FOLDED)], []),
    "only Q folded": ([used(2, "k", Q, with_query=True, **FOLDED)], [(DEFAULT, "k_scale", 2)]),
    "Q folded for 16-bit queries": ([used(2, "k", K * Q, **FOLDED)], [(MISMATCH, "k_scale", 2)]),
    "a 16-bit cache": ([used(2, "k", 1, cache="bf16", **FOLDED)], []),
    "folded on one": ([used(2, "k", cache="bf16", **FOLDED)], [(MISMATCH, "k_scale", 2)]),
    "the run named it": ([used(2, "k", 1), LIVE], [(DEFAULT, "k_scale", 2)]),
    "the run warned of it": ([used(2, "k", 1), WARNING], [(DEFAULT, "k_scale", 2)]),
    "the run named another": (
        [used(3, "k", 1), LIVE],
        [(DEFAULT, "k_scale", 2), (DEFAULT, "k_scale", 3)],
    ),
    "a draft model of the same class": (DRAFT, []),
    "one of another": ([DRAFT[0] | {"layer": "Eagle.model.layers.0.self_attn.attn"}], []),
    "the queries' quantizer": ([used(2, "input", 1, op="quantize")], []),
    "one layer doubled": ([used(2, "k", 2 * K), used(2, "v", 2 * V)], [(MISMATCH, "k_scale", 2)]),
}


@pytest.mark.parametrize("case", AFTERWARDS)
def test_a_wrong_scale_is_one_error_for_all_ops_and_ranks(tmp_path, case):
    lines, expected = AFTERWARDS[case]
    assert report(tmp_path, with_scales(), *[healthy() + lines] * 2) == expected


def test_scales_that_are_all_doubled_for_fnuz_are_right(tmp_path):
    doubled = [x | {"min": 2 * x["min"], "max": 2 * x["max"]} for x in healthy()]
    assert report(tmp_path, with_scales(), doubled) == []


def test_mla_has_one_scale_for_k_and_v(tmp_path):
    assert report(tmp_path, with_scales(**MLA), [used(2, "k"), used(2, "v", K)]) == []


@pytest.mark.parametrize(("last", "is_wrong"), [(0.04, False), (0.4, True)])
def test_each_rank_has_its_own_heads_scales(tmp_path, last, is_wrong):
    checkpoint = with_scales()
    heads = made.full((4,), [0.01, 0.02, 0.03, 0.04]).reshape(4, 1, 1)
    checkpoint.tensors["model.layers.2.self_attn.k_scale"] = heads
    ranks = [used(2, "k", 0.01, max=0.02)], [used(2, "k", 0.03, max=last)]
    assert report(tmp_path, checkpoint, *ranks) == [(MISMATCH, "k_scale", 2)] * is_wrong


def gemm(value, module="mlp.gate_up_proj", **fields):
    return used(1, "input", value, op=fields.pop("op", "gemm"), module=module, **fields)


def weight(value):
    return gemm(value, role="weight_scale")


QUANTIZER = {"op": "inductor", "placed": "before"}
# Gate's input scale is 0.003, and up's 0.006. Their weights' global scale is 1e-4.
INPUTS = {
    "the largest": ([gemm(0.006)], False),
    "the smaller": ([gemm(0.003)], True),
    "inverted": ([gemm(1 / 0.006, **QUANTIZER)], False),
    "in alpha": ([gemm(0.006e-4), weight(64)], False),
    "left out of alpha": ([gemm(1e-4), weight(64)], True),
    "alpha has a wrong weight's": ([gemm(0.006, **QUANTIZER), gemm(0.009e-4), weight(64)], False),
    "lost in the quantizer and the GEMM": ([gemm(1, **QUANTIZER), gemm(1e-4), weight(64)], True),
    "lost in the quantizer": ([gemm(1, **QUANTIZER)], True),
    "1 in the only run": ([gemm(1, static=False)], True),
    "applied after the GEMM": ([gemm(1), weight(1), gemm(0.003, module="mlp.down_proj")], False),
    "dummy weights first": ([gemm(0.006, armed=False), gemm(0.1, armed=False), gemm(0.006)], False),
    "the largest of the experts'": ([gemm(0.006, module="mlp.experts")], False),
    "each expert's": ([gemm(0.003, module="mlp.experts", max=0.006)], False),
    "no expert's": ([gemm(0.012, module="mlp.experts")], True),
}


@pytest.mark.parametrize("case", INPUTS)
def test_a_fused_layer_takes_the_largest_input_scale(tmp_path, case):
    lines, is_wrong = INPUTS[case]
    tensors = made.model(made.nvfp4) | made.model(made.nvfp4, experts=2)
    for module in ("up_proj", "experts.1.gate_proj"):
        tensors[f"model.layers.1.mlp.{module}.input_scale"] = made.full((), 0.006)
    found = report(tmp_path, made.modelopt(tensors, "NVFP4"), lines)
    assert found == [("scale-stale", "input_scale", 1)] * is_wrong


def test_a_run_that_quantizes_only_weights_needs_no_input_scale(tmp_path):
    assert report(tmp_path, made.static(), [weight(0.01)]) == []
