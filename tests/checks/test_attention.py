"""`attention-error`. The ops are stand-ins whose outputs NumPy has worked out."""

from dataclasses import replace

import numpy as np
import pytest

from harness.attention import ATTENTION_RULES, Attention, Batch, Kernel, Problem
from harness.engine import ENGINE_RULES, Engine
from harness.shim import of_type, problems

DEEP = {"QUANTSAN_LEVEL": "deep"}
PLAIN = Problem()
FP8 = Problem(q_format="e4m3", kv_format="e4m3", k_scale=[1.5], v_scale=[0.02])
BY_HEAD = replace(FP8, v_scale=[[1, 2], [3, 0.5], [0.25, 4]])
MLA = Problem(kv_heads=1, width=16, value_width=128, has_latent=True, scale=0.1)

# A problem, and how a faulty kernel misreads it.
FAULTS = {
    "a dropped last key": (PLAIN, {"drops": 1}),
    "a dropped tail in FP8": (FP8, {"drops": 3}),
    "a wrong softmax scale": (PLAIN, {"scale": 0.15}),
    "no causal mask": (PLAIN, {"causal": False}),
    "a causal mask in an encoder": (Problem(causal=False), {"causal": True}),
    "a window that is one too long": (Problem(left=7), {"left": 8}),
    "no window ahead": (Problem(causal=False, left=6, right=2), {"right": -1}),
    "no soft cap": (Problem(cap=2.0, scale=0.4), {"cap": 0}),
    "no sinks": (Problem(sinks=(3, -np.inf, 0.5, 2)), {"sinks": None}),
    "no scale of K": (FP8, {"k_scale": None}),
    "another sequence's scale of V": (BY_HEAD, {"v_scale": [1, 2]}),
    "no latent part": (MLA, {"has_latent": False}),
    "FP16 with a shorter value head": (
        Problem(q_format="fp16", kv_format="fp16", width=192, value_width=128, page_size=1),
        {"drops": 1},
    ),
    "E5M2 keys": (Problem(kv_format="e5m2"), {"scale": 0.25}),
    "more queries than keys": (Problem(queries=(9, 30), keys=(4, 11)), {"causal": False}),
}


def wrong_ops(result):
    """The numbers of the ops with a finding, each of which has just the one."""
    findings = [x for x in of_type(result.log, "finding") if x["severity"] != "note"]
    assert {(x["kind"], x["severity"], x["role"]) for x in findings} <= {
        ("attention-error", "error", "output")
    }
    return [x["tactic"] for x in findings]


@pytest.mark.parametrize("is_faulty", [False, True])
def test_each_misreading_is_found_at_once(shim, is_faulty):
    def program(machine):
        for number, (problem, misread) in enumerate(FAULTS.values()):
            batch = Batch(problem)
            out = batch.result(**misread) if is_faulty else batch.result()
            machine.capture(Attention(machine, batch, out, number))()

    result = shim.run(program, ATTENTION_RULES, **DEEP)
    assert [list(FAULTS)[x] for x in wrong_ops(result)] == list(FAULTS) * is_faulty
    assert result.planned_and_skipped("attention") == (len(FAULTS), 0)


def test_a_wrong_last_head_of_ragged_keys_is_one_finding(shim):
    def program(machine):
        batch = Batch(PLAIN)
        right = batch.result()
        attention = Attention(machine, batch, right, is_paged=False)
        replay = machine.capture(attention)
        replay()
        machine.synchronize()
        attention.out[-1, -1] = -right[-1, -1]
        for _ in range(4):
            replay()
        return right

    result = shim.run(program, ATTENTION_RULES, **DEEP)
    (error,) = result.findings
    right = result.value[tuple(error["first"])]
    assert (error["first"][:2], error["run"], result.summary["repeats"]) == ([24, 3], 2, 3)
    assert (error["expected"], -error["found"]) == pytest.approx((right, right), rel=2**-7)


def test_samples_move_until_they_meet_one_wrong_page(shim):
    def program(machine):
        batch = Batch(Problem(queries=(1,) * 300, keys=(20,) * 300, heads=2, width=16))
        attention = Attention(machine, batch, batch.result())
        attention.table[123, 0] = batch.table[7, 0]
        replay = machine.capture(attention)
        for _ in range(40):
            replay()

    (error,) = shim.run(program, ATTENTION_RULES, **DEEP).findings
    assert error["first"][0] == 123


def test_a_long_context_is_recomputed_on_fewer_runs(host):
    """8,000 keys of 64 values are four times what every run has time for."""

    def program(machine):
        batch = Batch(Problem(queries=(1,), keys=(8000,), heads=1, kv_heads=1))
        attention = Attention(machine, batch, -batch.result())
        for _ in range(9):
            attention()

    result = host.run(program, ATTENTION_RULES, **DEEP)
    assert ([x["run"] for x in result.findings], result.summary["repeats"]) == ([1], 2)


KERNELS = {
    "16-bit": ("bf16", "bf16", Kernel("bf16", backwards=True, tile=128)),
    "dequantizing": ("bf16", "e4m3", Kernel("bf16", dequantizes=True, tile=32)),
    "FlashAttention 3": ("e4m3", "e4m3", Kernel("e4m3", 256, backwards=True, tile=128)),
    "Triton": ("e4m3", "e4m3", Kernel("e4m3", tile=32)),
    "XQA": ("bf16", "e4m3", Kernel("e4m3", 448, queries="e4m3", tile=64)),
}


def diffuse(random, q, k, v):
    q *= 0.02


def peaked(random, q, k, v):
    q *= 12


def outliers(random, q, k, v):
    """As in Qwen2, whose biases put most of a logit in a few channels."""
    q[..., :2] += 20
    k[..., :2] += 120
    v[..., ::8] *= 50


def aligned(random, q, k, v):
    q += 2
    k += 3
    v += 4


def sink_tokens(random, q, k, v):
    """A few keys take most of the weight and have tiny values, as a trained model's first does."""
    q[..., 0] = 8
    k[..., 0], k[::1500, :, 0] = 0, 6
    v += 1
    v[::1500] *= 0.01


def cancelling(random, q, k, v):
    """Two tokens in turn, whose values are opposite."""
    q *= 0.2
    k[0::2], k[1::2], v[0::2], v[1::2] = k[0], k[1], v[0], -v[0]


SHAPES = None, diffuse, peaked, outliers, aligned, sink_tokens, cancelling


@pytest.mark.parametrize("name", KERNELS)
def test_a_healthy_kernels_rounding_is_silent(host, name):
    """The last op has the same rounding, and a fault."""
    q_format, kv_format, kernel = KERNELS[name]
    scales = {"k_scale": [1.3], "v_scale": [0.7]} if kv_format == "e4m3" else {}
    problem = Problem((1, 2, 4), (3000, 200, 9), 4, 1, 64, 32, q_format, kv_format, **scales)

    def program(machine):
        for shape in SHAPES:
            batch = Batch(problem, shape=shape)
            attention = Attention(machine, batch, batch.result(kernel))
            for _ in range(5):
                attention()
        batch = Batch(problem)
        Attention(machine, batch, batch.result(kernel, drops=2), 1)()

    assert wrong_ops(host.run(program, ATTENTION_RULES, **DEEP)) == [1]


def test_lengths_and_tables_are_not_trusted(shim):
    """Every output is wrong, but only the last op has a sequence that can be read."""
    large = 2**31 - 1
    spoiled = [
        ("table", [-1, 1000, large], True),
        ("lengths", [0, -5, 81, large], True),
        ("offsets", [-3, large, [26, 40, 50, 60], [20, 10, 5, 0]], True),
        ("key_offsets", [-3, large, [127, 200, 300, 400]], False),
    ]

    def program(machine):
        batch = Batch(Problem(causal=False))
        for name, values, is_paged in spoiled:
            for value in values:
                attention = Attention(machine, batch, -batch.result(), 0, is_paged)
                getattr(attention, name)[...] = value
                attention()
        Attention(machine, batch, -batch.result(), 1)()

    result = shim.run(program, ATTENTION_RULES, **DEEP)
    assert [x["tactic"] for x in problems(result) if x["kind"] == "attention-error"] == [1]


@pytest.mark.parametrize("operand", ["q", "k", "v"])
def test_a_nan_is_only_the_scans_to_report(host, operand):
    def program(machine):
        batch = Batch(PLAIN)
        attention = Attention(machine, batch, -batch.result())
        getattr(attention, operand)[..., ::8] = np.nan
        attention()

    kinds = [x["kind"] for x in problems(host.run(program, ATTENTION_RULES, **DEEP))]
    assert kinds == ["nan"] * (operand == "q")


@pytest.mark.parametrize(
    ("variables", "is_custom", "counted"),
    [({}, False, None), (DEEP | {"QUANTSAN_ARM": "manual"}, False, (1, 0)), (DEEP, True, (0, 1))],
)
def test_nothing_is_judged_at_full_unarmed_or_with_another_mask(
    host, variables, is_custom, counted
):
    def program(machine):
        batch = Batch(PLAIN)
        attention = Attention(machine, batch, -batch.result())
        attention.is_custom = is_custom
        attention()

    result = host.run(program, ATTENTION_RULES, **variables)
    assert (result.findings, counted and result.planned_and_skipped("attention")) == ([], counted)


@pytest.mark.parametrize(("sglang", "wrong_row"), [(False, None), (True, None), (True, 1)])
def test_padding_and_dummy_runs_are_not_judged(shim, sglang, wrong_row):
    """All values are 1, and so is a right output."""
    rules = ENGINE_RULES.replace("  tactic tactic", "  attends q cache cache scale=0.25")

    def program(machine):
        engine = Engine(machine, sglang=sglang).start()
        engine.step(live=4)
        for live in (0, 2):
            for layer in engine.layers:
                layer.out[:live], layer.out[live:] = 1, 5
            engine.step(live, times=2)
        if wrong_row:
            for layer in engine.layers:
                layer.out[wrong_row] = 5
            engine.step(live=2, times=2)

    found = [(x["kind"], x["first"][0]) for x in problems(shim.run(program, rules, **DEEP))]
    assert found == [("attention-error", 1)] * bool(wrong_row)
