"""Warm-up on garbage is counted apart; what is constant counts always; the control file."""

import os
import time
from pathlib import Path

import pytest

from harness.control import command
from harness.engine import ENGINE_RULES, Engine, call
from harness.modules import GEMM_RULES, Gemm, load
from harness.shim import of_type, problems
from harness.tensors import ones

NAN = float("nan")


def errors(result):
    return [(f["op"], f["role"], f["first"]) for f in problems(result)]


def warmed_up_on_garbage(machine):
    engine = Engine(machine)
    engine.spoil_padding(0)
    engine.start().step(0)
    engine.spoil_padding(4)
    return engine


def test_warm_up_is_counted_apart_and_a_run_that_never_armed_says_so(shim):
    result = shim.run(lambda machine: warmed_up_on_garbage(machine) and None, ENGINE_RULES)
    assert result.findings == []
    assert result.summary["unarmed"] > 0
    assert (result.summary["armed"], result.summary["never_armed"]) == (False, True)
    assert "NEVER ARMED" in result.stderr


def test_the_step_that_arms_is_checked_from_its_first_op(shim):
    def program(machine):
        engine = warmed_up_on_garbage(machine)
        engine.layers[0].x[1, 3] = NAN
        engine.step(2)

    result = shim.run(program, ENGINE_RULES)
    assert errors(result) == [("quantize", "input", [1, 3])]
    assert "NEVER ARMED" not in result.stderr


@pytest.mark.parametrize(
    ("rules", "mode", "counts"),
    [
        (GEMM_RULES, "auto", True),
        (GEMM_RULES, "manual", False),
        (ENGINE_RULES, "auto", False),
        (ENGINE_RULES, "now", True),
    ],
    ids=["no engine", "manual", "an engine", "now"],
)
def test_weights_count_always_and_activations_once_armed(shim, rules, mode, counts):
    def program(machine):
        first, second = Gemm(machine), Gemm(machine)
        first.x[1, 2] = second.w[3, 4] = NAN
        first()
        second()

    result = shim.run(program, rules, QUANTSAN_ARM=mode)
    expected = [("test_gemm", "input", [1, 2])] * counts + [("test_gemm", "weight", [3, 4])]
    assert errors(result) == expected
    assert result.summary["armed"] == counts


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("x_scale\n", "x_scale\n"), ["weight_scale"]),
        (("input_scale x_scale", "input_scale x_scale static"), ["input_scale", "weight_scale"]),
        (("input_scale x_scale", "warms-up\n input_scale x_scale static"), []),
    ],
    ids=["dynamic", "static", "warms-up"],
)
def test_static_scales_count_unarmed_except_in_an_op_that_warms_up(shim, change, expected):
    def program(machine):
        gemm = Gemm(machine)
        gemm.x_scale[0] = gemm.w_scale[0] = NAN
        gemm()

    result = shim.run(program, GEMM_RULES.replace(*change), QUANTSAN_ARM="manual")
    assert [role for _, role, _ in errors(result)] == expected


def quantize_weights(engine, shapes, bad):
    for number, shape in enumerate(shapes):
        weight = ones(engine.machine, "bf16", shape)
        weight[5, 6] = NAN if number == bad else 1
        outputs = ones(engine.machine, "e4m3", shape), ones(engine.machine, "fp32", (1,))
        call(engine.module, "other_op", weight, *outputs)


@pytest.mark.parametrize("bad", [None, 0, 2])
@pytest.mark.parametrize("warms_up", [False, True])
def test_a_nan_weight_entering_an_online_quantizer_counts_before_arming(shim, warms_up, bad):
    def program(machine):
        engine = Engine(machine)
        quantize_weights(engine, [(8, 32), (16, 32), (8, 32)], bad)
        if warms_up:
            engine.spoil_padding(0)
            engine.start()

    result = shim.run(program, ENGINE_RULES)
    assert errors(result) == [("quantize", "weight", [5, 6])] * (bad is not None)


@pytest.mark.parametrize(
    ("shape", "count", "is_reload"), [((8, 32), 6, True), ((8, 32), 1, False), ((9, 32), 6, False)]
)
def test_a_nan_weight_counts_when_weights_are_quantized_again(shim, shape, count, is_reload):
    def program(machine):
        engine = Engine(machine).start()
        engine.step(2)
        quantize_weights(engine, [shape] * count, bad=0)
        engine.forward()

    assert errors(shim.run(program, ENGINE_RULES)) == [("quantize", "weight", [5, 6])] * is_reload


def test_a_chain_of_quantizers_between_unseen_gemms_is_not_taken_for_weights(shim):
    def program(machine):
        quantize_weights(Engine(machine), [(8, 32), (8, 32), (8, 64), (8, 32)], bad=0)

    assert errors(shim.run(program, ENGINE_RULES)) == []


def test_commands_reach_a_graph_that_is_already_captured(shim):
    def program(machine):
        gemm = Gemm(machine)
        replay = machine.capture(gemm)
        replay()
        for column, text in enumerate(
            [b"disarm", b"arm\n", b"arm ", b"\xef\xbb\xbf RESET\r\n", b"disarm"]
        ):
            machine.synchronize()
            command(text)
            gemm.x[...] = 1
            gemm.x[0, column] = NAN
            replay()

    result = shim.run(program, GEMM_RULES, QUANTSAN_ARM="manual")
    assert [first for _, _, first in errors(result)] == [[0, 1], [0, 3]]
    commands = [line["command"] for line in of_type(result.log, "control")]
    assert commands == ["disarm", "arm", "arm", "reset", "disarm"]
    assert (result.summary["armed"], result.summary["never_armed"]) == (False, False)
    assert (result.summary["unarmed"], result.summary["repeats"]) == (2, 1)


@pytest.mark.parametrize(
    ("text", "mode", "complaint"),
    [
        (
            b"\narn\x1b",
            0o600,
            "control:2: unknown command 'arn\\x1b'. Allowed: arm, disarm, reset.",
        ),
        (b"arm", 0o666, "writable by its owner alone"),
        ("arm".encode("utf-16"), 0o600, "UTF-16"),
        (b"arm " * 2000, 0o600, "4096 bytes"),
    ],
    ids=["misspelt", "writable by all", "UTF-16", "huge"],
)
def test_a_bad_control_file_gets_one_message(host, text, mode, complaint):
    def program(machine):
        Gemm(machine)()
        command(text, obeyed=0, mode=mode)

    result = host.run(program, GEMM_RULES, QUANTSAN_ARM="manual")
    (message,) = result.messages
    assert complaint in message
    assert not result.summary["armed"]


def test_a_control_file_is_not_obeyed_on_the_permissions_of_the_one_that_it_replaced(host):
    def program(machine):
        Gemm(machine)()
        folder = Path(os.environ["QUANTSAN_LOG"])
        for word, mode in (("disarm", 0o600), ("arm", 0o666)):
            (folder / word).write_text(word)
            (folder / word).chmod(mode)
        for word in ["disarm", "arm"] * 40_000 + ["disarm"]:
            os.link(folder / word, folder / "new")
            os.replace(folder / "new", folder / "control")
        command(b"disarm")

    result = host.run(program, GEMM_RULES, QUANTSAN_ARM="manual")
    assert {line["command"] for line in of_type(result.log, "control")} == {"disarm"}


@pytest.mark.parametrize(("age", "armed"), [(3600, False), (0, True)])
def test_a_control_file_left_by_an_earlier_run_is_not_obeyed(host, age, armed):
    def program(machine):
        control = Path(os.environ["QUANTSAN_LOG"]) / "control"
        control.parent.mkdir()
        control.write_text("arm")
        control.chmod(0o600)
        os.utime(control, (time.time() - age,) * 2)
        load(machine)
        Gemm(machine)()

    assert host.run(program, GEMM_RULES, QUANTSAN_ARM="manual").summary["armed"] == armed
