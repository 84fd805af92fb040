"""`gemm-error` in fused MoEs. The kernels are stand-ins whose outputs NumPy has worked out."""

import numpy as np
import pytest

from harness.engine import ENGINE_RULES, ROWS, Engine
from harness.experts import ACTIVATIONS, BF16, MODES, Experts, as_bytes, global_scale, quantize
from harness.quantizers import heavy_tailed
from harness.routing import METHODS
from harness.shim import of_type, problems

DEEP = {"QUANTSAN_LEVEL": "deep"}
FAULTS = "half the sum", "wrong expert", "wrong weight", "swapped"
BIAS = np.random.default_rng(1).normal(0, 0.3, 16).astype(np.float32)
OAI = dict(alpha=1.702, beta=1.0, limit=1.5)


def errors(result):
    return [f for f in result.findings + result.alike if f["kind"] == "gemm-error"]


def judge(shim, calls, runs=1):
    """Each call is (Experts' keywords, fault, whether the kernel quantizes), with its own weights.
    The faulty ones, and no others, must be errors."""

    def program(machine):
        for keywords, fault, quantizes in calls:
            experts = Experts(**keywords)
            op = experts.op(machine, experts.result(fault, quantizes))
            for _ in range(runs):
                op()

    result = shim.run(program, **DEEP)
    assert result.planned_and_skipped("moe") == (runs * len(calls), 0)
    sites = sorted({line["site"] for line in of_type(result.log, "site")})
    blamed = [calls[sites.index(f["site"])] for f in errors(result)]
    assert sorted(map(str, blamed)) == sorted(str(call) for call in calls if call[1])
    assert {(f["severity"], f["role"]) for f in errors(result)} <= {("error", "output")}
    assert [f for f in problems(result) if f["kind"] != "gemm-error"] == []


def twins(keywords, *faults):
    return [(keywords, None, False), *((keywords, fault, True) for fault in (None, *faults))]


def test_each_fault_is_found_in_each_mode(shim):
    judge(shim, [x for mode in MODES for x in twins(dict(mode_name=mode, tokens=8), *FAULTS)])


def test_each_release_and_form_of_ids(host):
    trtllm = ["per-tensor", "per-channel", "deepseek", "nvfp4", "mxint4"]
    forms = [dict(mode_name=mode, given="packed") for mode in trtllm]
    forms += [dict(mode_name=mode, given="ids") for mode in ("per-tensor", "deepseek", "nvfp4")]
    for mode in ("per-tensor", "deepseek", "nvfp4", "mxint4", "cutlass fp8"):
        forms += [dict(mode_name=mode, given=x, signature=0) for x in ("logits", "packed")]
    judge(host, [call for form in forms for call in twins(form, "wrong expert")])


def test_each_routing_method(shim):
    """The methods that take no bias or factor are given both, and must ignore them."""
    base = dict(mode_name="mxfp4 x bf16", experts=16, stack=16, top_k=3, tokens=6, inner=128)
    given = dict(bias=BIAS, scale=2.5)
    forms = [dict(method=method, routing=given) for method in METHODS]
    grouped = dict(method="DeepSeekV3", routing=given | dict(groups=4, top_groups=2))
    forms += [grouped, grouped | dict(shared=1, stack=17), grouped | dict(first=8, stack=4)]
    forms += [grouped | dict(routing=grouped["routing"] | dict(bias=BIAS + 40))]
    forms += [dict(method="SigmoidRenorm", routing=dict(normalize=False))]
    forms += [dict(method="Default", experts=600, first=560, stack=40, hidden=128, top_k=24)]
    forms += [dict(mode_name="cutlass fp8", first=8, stack=8)]
    forms += [dict(mode_name="per-tensor", method="Llama4", top_k=1, on_input=True)]
    judge(shim, [x for form in forms for x in twins(base | form, "wrong weight")[1:]])


def test_each_activation_with_its_numbers_and_biases(shim):
    numbers = {"Situ": dict(alpha=2.0, beta=3.0), "ClampedRelu2": dict(limit=1.5)}
    forms = [
        dict(mode_name="cutlass bf16", activation=x, glu=numbers.get(x, {})) for x in ACTIVATIONS
    ]
    for mode in ("nvfp4", "cutlass nvfp4"):
        forms += [
            dict(mode_name=mode, activation=x, glu=numbers.get(x, {}))
            for x in ("Relu2", "Situ", "SwigluStep")
        ]
    calls = [x for form in forms for x in twins(form, "half the sum")]
    for mode in ("deepseek", "mxfp8", "nvfp4", "mxfp4 x mxfp8", "mxint4", "cutlass fp8"):
        calls += twins(dict(mode_name=mode, glu=OAI), "no limit")
    for mode in ("mxfp8", "nvfp4", "mxfp4 x bf16", "cutlass fp8"):
        calls += twins(dict(mode_name=mode, biased=True, tokens=8), "no bias")
    calls += twins(
        dict(mode_name="per-tensor", activation="SwigluStep", glu=dict(limit=1.0)), "no limit"
    )
    judge(shim, calls)


def test_blocks_share_a_large_token(shim):
    large = dict(hidden=1024, inner=512, experts=2, stack=2)
    calls = twins(dict(mode_name="deepseek shuffled", **large), "half the sum")
    calls += twins(dict(mode_name="mxfp4 x bf16", **large | dict(experts=4, first=2)), "swapped")
    judge(shim, calls, runs=3)


def test_a_token_of_many_weights_is_taken_between_the_turns_of_the_schedule(host):
    def program(machine):
        experts = Experts("cutlass bf16", 1, 4096, 1024, experts=1, stack=1, top_k=1)
        op = experts.op(machine)
        for run in range(1, 9):  # its turns are runs 1, 2, 3, 5 and 9
            if run == 6:
                op.tensors["output"][...] = 0
            op()

    result = host.run(program, **DEEP)
    assert [(f["run"], result.summary["repeats"]) for f in result.findings] in ([(6, 1)], [(7, 0)])


def test_outliers_and_static_scales_that_clip_or_flush_are_silent(host):
    def program(machine):
        random = np.random.default_rng(0)
        for mode in ("per-tensor", "deepseek", "nvfp4", "cutlass deepseek", "cutlass nvfp4 x bf16"):
            for headroom in (0.02, 1, 3e4):
                experts = Experts(mode, tokens=16, headroom=headroom)
                experts.take(heavy_tailed(random, (16, 256)))
                op = experts.op(machine)
                for _ in range(4):
                    op()

    result = host.run(program, **DEEP)
    assert (result.planned_and_skipped("moe"), errors(result)) == ((60, 0), [])


def test_a_large_row_whose_gate_only_rounding_opens_is_silent(host):
    """The kernel rounds 2.4 down and 2.6 up, so its gate is 1 where the exact one is -2.2."""

    def program(machine):
        experts = Experts(
            "cutlass nvfp4 x bf16", 1, experts=1, stack=1, top_k=1, activation="Relu2"
        )
        experts.take(np.tile([6.0, 2.4, 2.6, 0.0], (1, 64)) * (np.arange(256) < 16))
        weights = experts.fc[0][2] / 100
        weights[0, 0] = np.tile([0.0, -1.0, 1.0, 0.0], 64) - (np.arange(256) == 0) / 2
        factor = global_scale("nvfp4", np.ones(1))
        experts.fc[0] = *quantize("nvfp4", weights, factor), factor
        experts.h_factor = 0.1
        experts.op(machine)()

    host.run(program, **DEEP).assert_silent(checked=1)


def test_the_finding_names_a_wrong_output_and_comes_once(shim):
    right = Experts("mxfp4 x bf16", tokens=40).result()

    def program(machine):
        op = Experts("mxfp4 x bf16", tokens=40).op(machine)
        replay = machine.capture(op)
        replay()
        machine.synchronize()
        op.tensors["output"][7] = -right[7]
        for _ in range(24):
            replay()

    (error,) = shim.run(program, **DEEP).findings
    assert (error["first"][0], error["count"], error["tried"]) == (7, 1, 16)
    value = float(right[tuple(error["first"])])
    assert (error["expected"], error["found"]) == pytest.approx((value, -value), rel=0.02)


@pytest.mark.parametrize(("gap", "is_error"), [(0, False), (2e-4, False), (0.05, True)])
def test_either_side_of_a_near_tie_is_right(shim, gap, is_error):
    def program(machine):
        experts = Experts("deepseek")
        experts.logits[:] = [2, 1, 0, -np.inf]
        output = experts.result()
        experts.logits[:, 2] = 1 + gap
        experts.op(machine, output)()

    assert len(shim.run(program, **DEEP).findings) == is_error


def test_ids_and_logits_of_any_value_are_survived(shim):
    def program(machine):
        ids = np.int32([[-1, 2**31 - 1], [4, -(2**31)], [1, 1]])
        Experts("cutlass fp8").op(machine, token_selected_experts=ids)()
        logits = np.float32([[np.nan, 0, 1, 2], [-np.inf] * 4, [np.inf, 0, 1, 2]])
        for routing in ({}, dict(bias=BIAS[:4], groups=2, top_groups=1)):
            experts = Experts("deepseek", method="DeepSeekV3", routing=routing)
            experts.op(machine, routing_logits=logits[:2])()
        Experts("deepseek").op(machine, routing_logits=logits)()

    result = shim.run(program, **DEEP)
    assert (result.planned_and_skipped("moe"), result.findings) == ((2, 2), [])


@pytest.mark.parametrize(("live", "is_error"), [(0, False), (2, False), (3, True)])
def test_padding_tokens_are_not_judged(shim, live, is_error):
    def program(machine):
        engine, experts = Engine(machine, layers=1), Experts("deepseek", tokens=ROWS)
        output = experts.result()
        output[2 if live else 0 :] *= -1
        engine.capture_with([experts.op(machine, output)])
        engine.step(live, times=3)

    assert len(errors(shim.run(program, ENGINE_RULES, QUANTSAN_ARM="now", **DEEP))) == is_error


@pytest.mark.parametrize(
    "variables", [{"QUANTSAN_LEVEL": "full"}, DEEP | {"QUANTSAN_ARM": "manual"}]
)
def test_nothing_is_recomputed_at_full_or_counts_unarmed(host, variables):
    def program(machine):
        experts = Experts("deepseek")
        experts.op(machine, experts.result("swapped"))()

    host.run(program, **variables).assert_silent(checked=1)


NOT_RECOMPUTED = {
    "the output is not written without do_finalize": ("deepseek", dict(do_finalize=False)),
    "minimum-latency mode writes each expert's rows": (
        "cutlass nvfp4",
        dict(min_latency_mode=True),
    ),
    "Hopper's 4-bit weights are interleaved": ("cutlass mxfp4 x mxfp8", as_bytes),
    "PowLU needs a logarithm": ("cutlass fp8", dict(base_activation_type=13)),
    "LoRA adds to the first GEMM": ("mxfp8", dict(gemm1_lora_delta=np.ones((3, 2, 256), BF16))),
    "MXFP8's layout without the shuffle is not documented": (
        "mxfp8",
        dict(use_shuffled_weight=False),
    ),
    "localized weights are in other tensors": ("nvfp4", dict(localized_weights=[np.float32([1])])),
    "the scalars' part in the identity is not documented": ("nvfp4", dict(act_type=9)),
    "nor is their part in the limit of SiTU": (
        "nvfp4",
        dict(act_type=10, gemm1_clamp_limit=np.ones(4, np.float32)),
    ),
    "per-channel scales displace the routing weights": (
        "per-channel",
        dict(use_routing_scales_on_input=True),
    ),
    "the routing method is unspecified": ("deepseek", dict(routing_method_type=10)),
}


def test_the_modes_that_are_not_recomputed_count_as_skipped(host):
    def program(machine):
        for mode, changes in NOT_RECOMPUTED.values():
            experts = Experts(mode)
            changed = changes(experts) if callable(changes) else changes
            experts.op(machine, experts.result("swapped"), **changed)()

    result = host.run(program, **DEEP)
    assert result.reasons == {}
    assert (result.planned_and_skipped("moe"), errors(result)) == ((0, len(NOT_RECOMPUTED)), [])
