"""Behind a fault that lasts, ops stop counting its NaN. That must hide no other fault."""

import pytest

from harness.command import verdict
from harness.control import command
from harness.engine import ENGINE_RULES, Engine
from harness.modules import GEMM_RULES, Gemm
from harness.shim import of_type, problems

NAN, INF = float("nan"), float("inf")
LIVE, STEPS = 2, 6


def with_lasting_fault(machine):
    """A scale in layer 0's GEMM makes NaN in row 1, which reaches every later op."""
    engine = Engine(machine).start()
    engine.step(LIVE, 2)
    engine.layers[0].gemm.w_scale[0] = NAN
    engine.layers[0].gemm.result[1] = NAN
    for tensor in (engine.layers[0].key, engine.layers[0].q, engine.layers[0].routed):
        tensor[1] = NAN
    for layer in engine.layers[1:]:
        layer.fill_rows(1, NAN)
        layer.routed[2] = NAN
    engine.step(LIVE, STEPS)
    return engine


@pytest.mark.parametrize("level", ["fast", "full"])
def test_every_step_counts_the_same_consequences(shim, level):
    def consequences(steps):
        result = shim.run(
            lambda machine: with_lasting_fault(machine).step(LIVE, steps),
            ENGINE_RULES,
            QUANTSAN_LEVEL=level,
        )
        errors = [(f["site"], f["role"], f["verdict"]) for f in problems(result)]
        assert errors == [(2, "weight_scale", "arrived")]
        return result.summary["consequences"]

    # The quantizer, GEMM, KV write and attention of two layers, and the last two in layer 0.
    assert consequences(70) - consequences(0) == 70 * (2 * 4 + 2)


def test_nan_that_goes_round_every_kv_write_stays_one_fault(shim):
    """As in the residual stream, where the cache's quantizer erases it."""

    def program(machine):
        engine = Engine(machine, layers=5).start()
        engine.layers[0].q[1] = NAN
        for layer in engine.layers[1:]:
            layer.q[1] = layer.out[1] = NAN
        engine.step(LIVE, 3 * STEPS)

    (error,) = problems(shim.run(program, ENGINE_RULES))
    assert (error["op"], error["run"]) == ("attend", 1)


@pytest.mark.parametrize("padding", [1, NAN])
def test_an_op_that_makes_nan_from_live_rows_that_are_clean_is_named_in_that_run(shim, padding):
    def program(machine):
        engine = with_lasting_fault(machine)
        gemm = engine.layers[2].gemm
        gemm.x[LIVE:] = engine.layers[1].key[LIVE:] = padding
        engine.step(LIVE, STEPS)
        gemm.x[1] = gemm.x_scale[1] = 1
        engine.step(LIVE)

    first, second = problems(shim.run(program, ENGINE_RULES))
    assert (second["site"], second["verdict"]) == (8, "created")
    assert (second["run"], second["count"]) == (first["run"] + 2 * STEPS, 8)


def test_a_second_bad_weight_is_named_in_that_run(shim):
    def program(machine):
        engine = with_lasting_fault(machine)
        engine.layers[2].gemm.w[3, 5] = NAN
        engine.step(LIVE, STEPS)

    first, second = problems(shim.run(program, ENGINE_RULES))
    assert (second["site"], second["role"], second["first"]) == (8, "weight", [3, 5])
    assert second["run"] == first["run"] + STEPS


def test_a_fault_behind_a_repaired_one_is_named_in_that_run(shim):
    def program(machine):
        engine = with_lasting_fault(machine)
        for layer in engine.layers[:2]:
            layer.fill_rows(1, 1)
            layer.routed[...] = layer.gemm.w_scale[...] = 1
        engine.step(LIVE)

    first, second = problems(shim.run(program, ENGINE_RULES))
    assert (second["site"], second["first"], second["count"]) == (7, [1, 0], 32)
    assert second["run"] == first["run"] + STEPS


@pytest.mark.parametrize(
    ("steps", "kinds"),
    [
        ([(NAN, INF)], ["nan"]),
        ([(1, INF), (NAN, INF)], ["inf"]),
        ([(1, INF), (NAN, 1)], ["inf"]),
        ([(1, INF), *[(1, 1)] * 4, (NAN, 1)], ["inf", "nan"]),
    ],
    ids=["together", "joined-later", "in-turn", "healed-between"],
)
def test_nan_and_infinity_in_one_activation_are_one_fault_while_it_lasts(shim, steps, kinds):
    def program(machine):
        engine = Engine(machine, layers=1).start()
        engine.step(LIVE)
        for values in steps:
            engine.layers[0].q[1, 0, :2] = values
            engine.step(LIVE)

    result = shim.run(program, ENGINE_RULES)
    assert sorted(line["kind"] for line in of_type(result.log, "finding")) == ["inf", "nan"]
    for source in (result, verdict(result)):
        assert [finding["kind"] for finding in problems(source)] == kinds


def lines_of_last_quantizer(result):
    lines = [x for x in of_type(result.log, "consequence") if x["site"] == 7]
    return [(x["kind"], x["count"]) for x in lines], lines[-1]["run"] - lines[0]["run"]


def test_a_consequence_of_another_kind_is_logged_within_64_runs(shim):
    def program(machine):
        engine = with_lasting_fault(machine)
        engine.layers[2].x[1, :3] = INF
        engine.step(LIVE, 64)

    lines, runs = lines_of_last_quantizer(shim.run(program, ENGINE_RULES))
    assert lines == [("nan", 32), ("inf", 3)]
    assert runs > STEPS, "the quantizer counted on every run"


def test_after_a_reset_consequences_are_logged_again_at_once(shim):
    def program(machine):
        engine = with_lasting_fault(machine)
        command(b"reset\n")
        engine.step(LIVE)

    assert lines_of_last_quantizer(shim.run(program, ENGINE_RULES)) == ([("nan", 32)] * 2, STEPS)


LARGE = (1024, 4096)  # a weight that is sampled
RUNS_PER_RECOUNT = 64


def with_bad_weight(machine):
    gemm = Gemm(machine, LARGE)
    gemm.w[[7, 900], [5, 6]] = NAN
    for _ in range(3):
        gemm()
    return gemm


def test_a_large_weight_that_stays_bad_repeats_one_finding_on_every_run(shim):
    def program(machine):
        gemm = with_bad_weight(machine)
        for _ in range(RUNS_PER_RECOUNT + 3):
            gemm()

    result = shim.run(program, GEMM_RULES)
    assert result.found == [("nan", "weight", 2, [7, 5])]
    assert result.summary["repeats"] == RUNS_PER_RECOUNT + 5


def test_more_damage_to_such_a_weight_is_found_when_it_is_next_counted(shim):
    def program(machine):
        gemm = with_bad_weight(machine)
        gemm.w[500, 1] = NAN
        for _ in range(RUNS_PER_RECOUNT):
            gemm()

    first, second = shim.run(program, GEMM_RULES).findings
    assert (first["count"], second["count"]) == (2, 3)
    assert second["run"] > 4, "the weight was swept on every run"


@pytest.mark.parametrize("moves", [False, True])
def test_the_repair_of_such_a_weight_is_seen_in_that_run(shim, moves):
    def program(machine):
        gemm = with_bad_weight(machine)
        gemm.w[[7, 900], [5, 6]] = 1
        gemm.w[500, 1] = NAN if moves else 1
        gemm()

    result = shim.run(program, GEMM_RULES)
    assert result.found[1:] == [("nan", "weight", 1, [500, 1])] * moves
    assert result.summary["repeats"] == 2
