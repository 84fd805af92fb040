"""QUANTSAN_RECORD in fused MoEs. The kernels are stand-ins."""

import numpy as np
import pytest

from harness.engine import ENGINE_RULES, ROWS, Engine
from harness.experts import MODES, Experts, as_bytes
from harness.records import RECORD, joined, missed, record_of

GROUPED = dict(bias=np.linspace(0, 0.2, 16, dtype=np.float32), scale=2.5, groups=4, top_groups=2)
FORMS = [dict(mode_name=mode) for mode in MODES] + [
    dict(mode_name="deepseek", experts=16, first=4, method="DeepSeekV3", routing=GROUPED),
    dict(mode_name="nvfp4", given="packed", biased=True),
    dict(mode_name="per-tensor", method="Llama4", top_k=1, on_input=True),
    dict(mode_name="cutlass fp8", experts=8, first=4),
]


def tokens_of(sample, experts):
    return [int(np.flatnonzero((experts.result() == row).all(1))[0]) for row in sample["output"]]


@pytest.mark.parametrize("level", ["fast", "deep"])
def test_a_sample_holds_each_modes_tokens_with_their_routes(shim, level):
    def program(machine):
        for form in FORMS:
            machine.capture(Experts(tokens=12, **form).op(machine))()

    result = shim.run(program, QUANTSAN_LEVEL=level, **RECORD)
    assert (result.findings, missed(result)) == ([], {})
    for form, (sample,) in zip(FORMS, record_of(result).values(), strict=True):
        experts = Experts(tokens=12, **form)
        tokens, (ids, weights) = tokens_of(sample, experts), experts.routes()
        local = np.where((ids - experts.first) // experts.stack == 0, ids - experts.first, -1)
        assert (sample["experts"] == local[tokens]).all(), form
        assert set(sample["experts"].flat) - {-1} == set(local.flat) - {-1}, form
        expected = (weights.astype(float) * (local >= 0))[tokens]
        np.testing.assert_allclose(sample["routing_weights"], expected, rtol=2**-8)

        is_wide = experts.mode.input == "bf16"
        first = [next(x for x in row if x >= 0) for row in sample["experts"]]
        factor = 1 if is_wide else sample.get("alpha", 1) / experts.fc[0][3][first]
        values = sample.values * np.reshape(factor, (-1, 1))
        np.testing.assert_allclose(values, experts.x[2][tokens], rtol=1e-5, err_msg=str(form))
        flags = dict(bias=experts.biased, weighs_input=experts.on_input)
        flags["quantizes_input"] = is_wide and experts.mode.hidden != "bf16"
        assert {name: name in sample.metadata for name in flags} == flags
        described = [sample.metadata[x] for x in ("function", "stack", "first_expert")]
        assert described == ["mlp", "4", str(experts.first)]


def test_an_unknown_layout_is_recorded_and_an_unwritten_output_is_missed(host):
    def program(machine):
        experts = Experts("cutlass mxfp4 x mxfp8")
        experts.op(machine, **as_bytes(experts))()
        Experts("deepseek").op(machine, do_finalize=False)()

    result = host.run(program, **RECORD)
    assert (list(record_of(result)), missed(result)) == ([1], {2: "layout"})


def test_padding_and_near_ties_are_passed_over(shim):
    def made():
        experts = Experts("deepseek", tokens=ROWS)
        experts.logits[1] = [2, 1, 1, 0]
        return experts

    def program(machine):
        engine = Engine(machine, layers=1)
        engine.capture_with([made().op(machine)])
        engine.step(3, times=3)

    (samples,) = record_of(shim.run(program, ENGINE_RULES, **RECORD)).values()
    assert set(tokens_of({"output": joined(samples, "output")}, made())) == {0, 2}
