"""One fault, one report: however often it repeats, and however far it spreads."""

import pytest

from harness.engine import ENGINE_RULES, Engine
from harness.modules import GEMM_RULES, Gemm, load
from harness.shim import of_type
from harness.tensors import ones

NAN = float("nan")


class Model:
    """Four stand-in layers. They compute nothing, so `spread` plants what NaN would lead to."""

    def __init__(self, machine):
        self.layers = [Gemm(machine) for _ in range(4)]
        self.step = machine.capture(lambda: [layer() for layer in self.layers])
        self.step()

    def spread(self, first_input, first_output):
        for number, layer in enumerate(self.layers):
            layer.x[1] = NAN if number >= first_input else 1
            layer.result[1] = NAN if number >= first_output else 1

    def run(self, steps):
        for _ in range(steps):
            self.step()


def places(result):
    return [(f["site"], f["role"], f["verdict"]) for f in result.findings]


def test_a_lasting_fault_is_one_report_with_a_count(shim):
    steps = 1_000_000 if shim.machine == "gpu" else 3000

    def program(machine):
        gemm = Gemm(machine)
        gemm.w_scale[2] = NAN
        replay = machine.capture(gemm)
        for _ in range(steps):
            replay()

    result = shim.run(program, GEMM_RULES, QUANTSAN_LEVEL="fast")
    assert result.found == [("scale-nan", "weight_scale", 1, [2])]
    assert result.summary["repeats"] == steps - 1
    assert result.summary["sites"] == [{"site": 1, "repeats": steps - 1}]
    assert len(result.log) < 50


def test_what_follows_from_a_bad_weight_is_folded_under_it(shim):
    def program(machine):
        model = Model(machine)
        model.layers[1].w_scale[0] = NAN
        model.spread(2, 1)
        model.run(10)
        model.spread(0, 0)  # the model is now fed its own output
        model.run(10)

    result = shim.run(program, GEMM_RULES)
    assert places(result) == [(2, "weight_scale", "arrived")]
    assert {line["follows"] for line in of_type(result.log, "consequence")} == {2}
    assert result.summary["consequences"] == 10 * 3 + 10 * 4


@pytest.mark.parametrize("level", ["fast", "full"])
def test_nan_that_arrives_names_the_last_op_checked_clean(shim, level):
    def program(machine):
        model = Model(machine)
        model.spread(2, 2)
        model.layers[2].x_scale[1] = NAN
        model.run(10)

    result = shim.run(program, GEMM_RULES, QUANTSAN_LEVEL=level)
    assert places(result) == [(3, "input_scale", "arrived")]
    assert result.findings[0]["last_clean"] == {"site": 2, "op": "test_gemm"}
    assert "this op is not the cause" in result.stderr


def test_a_later_fault_is_reported_once_the_first_is_gone(shim):
    def program(machine):
        model = Model(machine)
        model.spread(1, 0)
        model.run(3)
        model.spread(3, 3)
        model.run(1)

    assert places(shim.run(program, GEMM_RULES)) == [
        (1, "output", "created"),
        (4, "input", "arrived"),
    ]


def test_an_earlier_fault_and_a_second_bad_weight_are_not_hidden(shim):
    def program(machine):
        model = Model(machine)
        model.spread(2, 2)
        model.run(3)
        model.spread(1, 1)
        model.layers[3].w[0, 5] = NAN
        model.run(3)

    assert places(shim.run(program, GEMM_RULES)) == [
        (3, "input", "arrived"),
        (2, "input", "arrived"),
        (4, "weight", "arrived"),
    ]


def test_a_repaired_weight_does_not_take_the_blame_for_a_fault_before_it(shim):
    def program(machine):
        model = Model(machine)
        model.layers[2].w_scale[0] = NAN
        model.spread(3, 2)
        model.run(3)
        model.layers[2].w_scale[0] = 1
        model.spread(1, 1)
        model.run(3)

    assert places(shim.run(program, GEMM_RULES)) == [
        (3, "weight_scale", "arrived"),
        (2, "input", "arrived"),
    ]


def test_a_bad_weight_that_does_no_harm_yet_hides_nothing(shim):
    def program(machine):
        model = Model(machine)
        model.layers[0].w_scale[0] = NAN
        model.spread(2, 2)
        model.run(3)

    assert places(shim.run(program, GEMM_RULES)) == [
        (1, "weight_scale", "arrived"),
        (3, "input", "arrived"),
    ]


def test_an_origin_that_never_runs_again_stops_hiding_others(shim):
    def program(machine):
        gone, stays = Gemm(machine), Gemm(machine)
        gone.x[0, 0] = stays.x[0, 0] = NAN
        gone()
        for _ in range(3):
            stays()

    assert places(shim.run(program, GEMM_RULES)) == [
        (1, "input", "arrived"),
        (2, "input", "arrived"),
    ]


def test_a_weight_damaged_anew_is_reported_anew_but_not_without_end(shim):
    def program(machine):
        gemm = Gemm(machine)
        for column in range(1, 30):
            gemm.w_scale[column % 8] = NAN
            gemm()
            gemm()
            gemm.w_scale[column % 8] = 1

    result = shim.run(program, GEMM_RULES)
    assert [f["first"] for f in result.findings] == [[column] for column in range(1, 8)]


@pytest.mark.parametrize("gemms", [0, 2])
def test_a_quantizer_that_hides_nan_is_named_once_over_many_passes(shim, gemms):
    def program(machine):
        module = load(machine)
        x, codes = ones(machine, "bf16", (4, 32)), ones(machine, "e4m3", (4, 32))
        x[2, 9] = NAN
        layers = [Gemm(machine) for _ in range(gemms)]
        for _ in range(20):
            module.other_op(x, codes)
            for layer in layers:
                layer()

    result = shim.run(program, GEMM_RULES)
    assert places(result) == [(1, "input", "erased")]
    assert result.found == [("nan", "input", 1, [2, 9])]


@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize("suppressed", [False, True])
def test_a_fault_that_goes_no_further_does_not_hide_a_later_one(shim, level, suppressed):
    def program(machine):
        model = Model(machine)
        model.layers[0].w[1, 1] = model.layers[0].result[:, 1] = NAN
        model.run(3)
        model.layers[3].x[2, 2] = NAN
        model.run(3)

    (shim.folder / "known").write_text("role=weight" * suppressed)
    known = str(shim.folder / "known")
    result = shim.run(program, GEMM_RULES, QUANTSAN_LEVEL=level, QUANTSAN_SUPPRESS=known)
    assert places(result) == [(1, "weight", "arrived"), (4, "input", "arrived")][suppressed:]
    assert [line for line in of_type(result.log, "consequence") if line["site"] == 4] == []


def test_nan_from_finite_inputs_follows_from_nothing(shim):
    def program(machine):
        model = Model(machine)
        model.layers[0].result[1] = model.layers[1].result[2] = NAN
        model.run(3)

    assert places(shim.run(program, GEMM_RULES)) == [
        (1, "output", "created"),
        (2, "output", "created"),
    ]


def test_nan_that_passes_beside_clean_branches_is_one_fault(shim):
    """As from a query projection, past those of the keys and the values."""

    def program(machine):
        model = Model(machine)
        model.spread(3, 3)
        model.layers[0].result[1] = NAN
        model.run(5)

    assert places(shim.run(program, GEMM_RULES)) == [(1, "output", "created")]


@pytest.mark.parametrize(("later", "faults"), [(1, 1), (2, 2)])
def test_nan_does_not_pass_through_a_whole_layer_of_clean_ops(shim, later, faults):
    def program(machine):
        engine = Engine(machine).start()
        engine.layers[0].gemm.result[0, 0] = engine.layers[later].x[0, 0] = NAN
        engine.step(4, times=3)

    assert len(shim.run(program, ENGINE_RULES).findings) == faults
