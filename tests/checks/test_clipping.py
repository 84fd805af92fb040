"""Static scales that do not fit their data. The quantizer is a stand-in that computes nothing."""

import numpy as np
import pytest

from harness.engine import ENGINE_RULES, Engine
from harness.quantizers import heavy_tailed, largest
from harness.statics import STATIC_RULE, Static
from harness.tensors import FLOATS


@pytest.mark.parametrize("codes", ["e4m3", "e5m2"])
@pytest.mark.parametrize("form", ["global", "inverse-global"])
@pytest.mark.parametrize("fault", ["clipped", "flushed", None])
def test_the_values_counted_are_those_that_ml_dtypes_cannot_hold(shim, codes, form, fault):
    def program(machine):
        static = Static(machine, (67, 1000), codes)
        static.x[...] = heavy_tailed(np.random.default_rng(2), (67, 1000))
        static.x[:, ::7] = 0
        x = static.x.values.astype(np.float64)
        fitting = np.exp2(np.ceil(np.log2(np.abs(x).max() / largest(codes))))
        too_large = 2.0 ** (12 if codes == "e4m3" else 26)
        scale = fitting * {"clipped": 2.0**-6, "flushed": too_large, None: 1}[fault]
        static.scale[...] = scale if form == "global" else 1 / scale
        machine.capture(static)()
        # Without saturation, what is too large becomes NaN or infinite. A tie is not clipped.
        cast = (x / scale * (1 - 2.0**-12)).astype(FLOATS[codes]).astype(np.float64)
        misfits = ~np.isfinite(cast) if fault == "clipped" else (cast == 0) & (x != 0)
        return np.argwhere(misfits).tolist(), np.count_nonzero(x), np.abs(x).max()

    result = shim.run(program, STATIC_RULE.replace("global", form))
    if not fault:
        result.assert_silent(checked=1)
        return
    misfits, values, amax = result.value
    assert result.found == [("clipping", "input", len(misfits), misfits[0])]
    (warning,) = result.findings
    assert (warning["severity"], warning["flushed"]) == ("warning", fault == "flushed")
    assert (warning["values"], warning["amax"]) == (values, pytest.approx(amax))
    assert fault in result.stderr


@pytest.mark.parametrize(
    ("outliers", "expected"), [(6, []), (7, [("clipping", "input", 7, [0, 0])])]
)
def test_one_value_in_a_thousand_may_be_clipped(shim, outliers, expected):
    def program(machine):
        static = Static(machine, (100, 64))
        static.x[:outliers, 0] = 1e4
        static()

    assert shim.run(program, STATIC_RULE).found == expected


def test_early_runs_are_measured_and_then_one_in_1024(shim):
    def program(machine):
        static = Static(machine)
        replay = machine.capture(static)
        replay()
        machine.synchronize()
        static.x[1] = 1e4
        for _ in range(256 + 2 * 1024):
            replay()

    result = shim.run(program, STATIC_RULE)
    assert result.found == [("clipping", "input", 64, [1, 0])]
    assert result.summary["repeats"] == len([1, 2, 4, 8, 16, 32, 64, 128]) + 2 - 1


@pytest.mark.parametrize(("value", "count"), [(1e4, 7), (1e-9, 3201)], ids=["clipped", "flushed"])
def test_at_deep_each_run_is_judged_by_its_own_values(shim, value, count):
    """One value fewer is healthy. The faulty run is not a turn of the schedule."""

    def program(machine):
        static = Static(machine, (100, 64))
        replay = machine.capture(static)
        for run in range(1, 13):
            x = np.ones(6400)
            x[: count - (run < 12)] = value
            static.x[...] = x.reshape(100, 64) if run % 2 == 0 else 1
            static.codes[...] = static.x.values.astype(np.float32).clip(max=448)
            replay()
            machine.synchronize()

    result = shim.run(program, STATIC_RULE, QUANTSAN_LEVEL="deep")
    assert result.found == [("clipping", "input", count, [0, 0])]
    assert (result.findings[0]["values"], result.findings[0]["run"]) == (6400, 12)


@pytest.mark.parametrize(
    ("data", "expected"), [(1, [("scale-invalid", "input_scale", 1, [0])]), (0, [])]
)
def test_a_scale_of_zero_is_seen_on_any_run_that_has_data(shim, data, expected):
    def program(machine):
        static = Static(machine)
        static()
        static.x[...], static.scale[...] = data, 0
        static()

    assert shim.run(program, STATIC_RULE).found == expected


@pytest.mark.parametrize("variables", [{"QUANTSAN_LEVEL": "fast"}, {"QUANTSAN_ARM": "manual"}])
def test_nothing_counts_at_fast_or_while_unarmed(shim, variables):
    def program(machine):
        static = Static(machine)
        static.x[...] = 1e4
        static()

    shim.run(program, STATIC_RULE, **variables).assert_silent(checked=1)


def test_padding_never_counts_and_all_layers_give_one_report(shim):
    def program(machine):
        engine, statics = Engine(machine), [Static(machine) for _ in range(3)]
        for static in statics:
            static.x[2:] = 1e4
        engine.capture_with(statics)
        engine.step(2, times=33)
        engine.step(3, times=32)

    result = shim.run(program, ENGINE_RULES + STATIC_RULE)
    assert result.found == [("clipping", "input", 64, [2, 0])]
    assert (result.findings[0]["values"], len(result.alike)) == (192, 2)
