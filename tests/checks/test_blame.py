"""An op is never said to have created a NaN that its weight holds, or that another rank sent."""

import numpy as np
import pytest

from harness.command import merged
from harness.engine import ENGINE_RULES, Engine
from harness.modules import GEMM_RULES, Gemm
from harness.shim import problems
from harness.tensors import ones

NAN = float("nan")
OPERANDS = {"w": "weight", "w_scale": "weight_scale"}


def blamed(result):
    return [(f["role"], f["verdict"], f["first"]) for f in problems(result)]


def spread_from(engine, number):
    """What a NaN weight in that layer's GEMM leads to."""
    engine.layers[number].gemm.result[:, 5] = engine.layers[number].key[...] = NAN
    for later in engine.layers[number + 1 :]:
        later.fill_rows(slice(None), NAN)


@pytest.mark.parametrize("trap", ["0", "1"])
@pytest.mark.parametrize("serves_before", [True, False], ids=["serving", "first request"])
@pytest.mark.parametrize("layer", [0, 1])
@pytest.mark.parametrize("operand", [*OPERANDS, None])
def test_an_update_of_all_weights_with_one_nan_names_it(shim, operand, layer, serves_before, trap):
    def program(machine):
        engine = Engine(machine).start()
        engine.step(2 * serves_before, times=4)
        for each in engine.layers:
            each.gemm.w[...] = each.gemm.w_scale[...] = each.experts[...] = 2
        if operand:
            getattr(engine.layers[layer].gemm, operand)[5] = NAN
            spread_from(engine, layer)
        engine.step(2, times=3)

    result = shim.run(program, ENGINE_RULES, check=False, QUANTSAN_TRAP=trap)
    first = [5, 0] if operand == "w" else [5]
    assert blamed(result) == ([(OPERANDS[operand], "arrived", first)] if operand else [])
    assert (result.returncode != 0) == (trap == "1" and operand is not None)


@pytest.mark.parametrize("trap", ["0", "1"])
@pytest.mark.parametrize("operand", [*OPERANDS, None])
def test_weights_that_pass_through_one_buffer_name_the_weight(shim, operand, trap):
    def program(machine):
        engine = Engine(machine)
        buffers = engine.layers[0].gemm.w, engine.layers[0].gemm.w_scale
        stores = [
            {"w": ones(machine, "e4m3", (8, 32)), "w_scale": ones(machine, "fp32", (8,))}
            for _ in engine.layers
        ]
        for number, (layer, store) in enumerate(zip(engine.layers, stores, strict=True)):
            store["w"][...] = number + 1
            layer.gemm.w, layer.gemm.w_scale = buffers

        def forward():
            for layer, store in zip(engine.layers, stores, strict=True):
                for buffer, source in zip(buffers, store.values(), strict=True):
                    machine.enqueue_copy(buffer.address, source.address, source.storage.nbytes)
                layer(attends=True)

        forward()
        engine.replay = machine.capture(forward)
        engine.step(2, times=2)
        if operand:
            stores[1][operand][5] = NAN
            spread_from(engine, 1)
        engine.step(2, times=4)

    result = shim.run(program, ENGINE_RULES, check=False, QUANTSAN_TRAP=trap)
    assert [found[:2] for found in blamed(result)] == (
        [(OPERANDS[operand], "arrived")] if operand else []
    )


@pytest.mark.parametrize("weight_is_bad", [True, False])
def test_experts_with_routine_garbage_have_their_sampled_weight_scanned_before_they_are_blamed(
    shim, weight_is_bad
):
    def program(machine):
        engine = Engine(machine, layers=2)
        first, second = engine.layers
        first.experts = ones(machine, "e4m3", (2, 1024, 1024))
        engine.start()
        first.expert_out[5] = NAN
        engine.step(3, times=5)
        first.experts[1, 1000, 77] = NAN if weight_is_bad else 1
        first.expert_out[0] = second.x[0] = np.nan
        engine.step(3, times=2)

    expected = ("weight", "arrived") if weight_is_bad else ("output", "created")
    assert [found[:2] for found in blamed(shim.run(program, ENGINE_RULES))] == [expected]


@pytest.mark.parametrize("receives", [True, False])
def test_nan_out_of_an_all_reduce_is_blamed_on_the_rank_that_sent_it(shim, receives):
    def on_rank(rank):
        def program(machine):
            gemm = Gemm(machine)
            gemm.x[1, 2] = NAN if rank else 1
            gemm.result[1] = NAN
            gemm()

        rules = GEMM_RULES.replace("output out", "output out\n" + "receives" * receives, 1)
        logs = str(shim.folder / "logs")
        shim.run(program, rules, RANK=str(rank), QUANTSAN_LOG=logs, QUANTSAN_RUN="job")

    on_rank(0)
    on_rank(1)
    found = [(f["role"], f["ranks"]) for f in merged(shim.folder / "logs").findings]
    assert sorted(found) == [("input", [1])] + [("output", [0])] * (not receives)
