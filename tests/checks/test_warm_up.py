"""What an engine does before it serves neither raises an alarm nor uses up the checks."""

import ctypes
import shutil
import sys
import types

import pytest

from harness import BUILD
from harness.api import WEIGHT, Api
from harness.command import verdict
from harness.control import command
from harness.engine import ENGINE_RULES, Engine
from harness.modules import GEMM_RULES, Gemm
from harness.shim import problems
from harness.statics import STATIC_RULE, TOO_SMALL, Static
from harness.tensors import ones

NAN = float("nan")


def kinds(result):
    return [finding["kind"] for finding in problems(result)]


@pytest.mark.parametrize("scale", [TOO_SMALL, 1])
@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
@pytest.mark.parametrize("event", ["arm", "reset", "new weight"])
def test_sampled_checks_start_their_schedule_again(shim, event, captured, scale):
    def program(machine):
        static, gemm = Static(machine), Gemm(machine)

        def forward():
            static()
            gemm()

        step = machine.capture(forward) if captured else forward
        for _ in range(140):
            step()
        machine.synchronize()
        static.scale[0] = scale
        if event == "new weight":
            gemm.w[...] = 2
        else:
            command(event.encode())
        step()
        step()

    arm = "manual" if event == "arm" else "auto"
    result = shim.run(program, STATIC_RULE + GEMM_RULES, QUANTSAN_ARM=arm)
    assert kinds(result) == ["clipping"] * (scale != 1)


@pytest.mark.parametrize("scale", [TOO_SMALL, 1])
@pytest.mark.parametrize("arms_first", [False, True])
def test_dummy_passes_do_not_use_up_the_samples(shim, arms_first, scale):
    def program(machine):
        engine, static = Engine(machine, layers=1), Static(machine)
        engine.forward(attends=False)
        engine.replay = machine.capture(lambda: (engine.forward(), static()))
        engine.step(2, times=arms_first)
        engine.step(0, times=140)
        static.scale[0] = scale
        engine.step(2)

    assert kinds(shim.run(program, STATIC_RULE + ENGINE_RULES)) == ["clipping"] * (scale != 1)


@pytest.mark.parametrize("holds_gil", [False, True])
@pytest.mark.parametrize(
    ("module", "is_engine"),
    [
        ("sglang.srt.managers.scheduler", True),
        ("vllm.v1.worker.gpu_worker", True),
        ("sglang.srt.layers.quantization", False),
    ],
)
def test_an_engine_is_known_by_its_modules_before_its_first_kv_write(
    host, module, is_engine, holds_gil
):
    def program(machine):
        sys.modules[module] = types.ModuleType(module)
        api, x = Api(machine), ones(machine, "bf16", (4, 32))
        x[1, 2] = NAN
        if holds_gil:
            api._check = ctypes.cast(api._check, ctypes.PYFUNCTYPE(ctypes.c_int))
        api.check("x", 0, x)

    result = host.run(program)
    assert (kinds(result), result.summary["armed"]) == (["nan"] * (not is_engine), not is_engine)


@pytest.mark.parametrize("library", ["vllm/_C.abi3.so", "other/_C.abi3.so"])
def test_an_engine_is_known_by_its_library(host, library):
    def program(machine):
        (machine.folder / library).parent.mkdir()
        ctypes.CDLL(shutil.copy(BUILD / "tests/libdecode.so", machine.folder / library))
        Gemm(machine)()

    assert host.run(program, GEMM_RULES).summary["armed"] == library.startswith("other")


def on_dummy_weights(machine, layers=3):
    engine = Engine(machine, layers)
    for layer in engine.layers:
        layer.gemm.w_scale[...] = [1e-4, -3e-4] * 4
    engine.start().step(0, times=2)
    return engine


def update(engine, weights=True):
    for layer in engine.layers:
        layer.gemm.w_scale[...] = 0.5
        layer.gemm.w[...] = 2 if weights else 1


@pytest.mark.parametrize("trap", ["0", "1"])
@pytest.mark.parametrize("weights", [True, False], ids=["all", "scales alone"])
def test_dummy_weights_that_are_replaced_before_serving_are_no_error(shim, weights, trap):
    def program(machine):
        engine = on_dummy_weights(machine)
        update(engine, weights)
        engine.step(2, times=2)

    result = shim.run(program, ENGINE_RULES, QUANTSAN_TRAP=trap)
    assert (result.findings, verdict(result).returncode) == ([], 0)
    assert result.stderr.count("may be dummy weights") == 1


@pytest.mark.parametrize("steps", [0, 1, 3])
@pytest.mark.parametrize("layers", [1, 3])
def test_dummy_weights_that_are_served_or_never_replaced_are_errors(shim, layers, steps):
    result = shim.run(
        lambda machine: on_dummy_weights(machine, layers).step(2, times=steps), ENGINE_RULES
    )
    assert kinds(result) == ["scale-invalid"] * layers


def test_dummy_weights_that_are_served_trap(shim):
    result = shim.run(
        lambda machine: on_dummy_weights(machine).step(2),
        ENGINE_RULES,
        check=False,
        QUANTSAN_TRAP="1",
    )
    assert (result.returncode != 0, set(kinds(result))) == (True, {"scale-invalid"})


def test_replaced_weights_are_no_error_in_a_run_that_never_serves(shim):
    def program(machine):
        engine = on_dummy_weights(machine)
        update(engine)
        engine.step(0)

    result = shim.run(program, ENGINE_RULES)
    assert (result.findings, verdict(result).returncode) == ([], 3)


@pytest.mark.parametrize(("dtype", "is_error"), [("e8m0", False), ("e4m3", True)])
def test_nan_is_taken_for_a_dummy_only_where_a_loader_leaves_memory_as_it_was(
    shim, dtype, is_error
):
    def program(machine):
        api, weight = Api(machine), ones(machine, dtype, (8, 32))
        weight[3, 4] = NAN
        api.check("w", WEIGHT, weight)
        machine.synchronize()
        weight[...] = 2
        api.arm()
        api.check("w", WEIGHT, weight)

    assert len(shim.run(program, QUANTSAN_ARM="manual").findings) == is_error
