"""NaN in rows that no later op can class is an error, unless padding can explain it."""

import pytest

from harness.command import verdict
from harness.engine import ENGINE_RULES, HEAD_DIM, HEADS, ROWS, Engine, call, integers
from harness.modules import Gemm
from harness.shim import of_type, problems
from harness.tensors import ones

NAN = float("nan")


def errors(result):
    return [(f["op"], f["role"], f["verdict"]) for f in problems(result)]


def with_head(machine, rows):
    """An engine with NaN in its one padding row, and a head on `rows` gathered ones."""
    engine, head = Engine(machine, layers=2), Gemm(machine)
    head.x, head.x_scale = ones(machine, "e4m3", (rows, 32)), ones(machine, "fp32", (rows,))
    head.result, head.out = ones(machine, "bf16", (rows, 8)), ones(machine, "bf16", (rows, 8))
    engine.forward(attends=False)
    head()
    engine.replay = machine.capture(lambda: (engine.forward(), head()))
    engine.spoil_padding(3)
    engine.step(3, times=2)
    return engine, head


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("fault", [None, "created", "arrived"])
def test_nan_in_a_head_on_gathered_rows_is_one_error(shim, fault, rows, steps):
    def program(machine):
        engine, head = with_head(machine, rows)
        head.result[-1, 2] = NAN if fault else 1
        head.x[-1, 2] = NAN if fault == "arrived" else 1
        engine.step(3, times=steps)

    result = shim.run(program, ENGINE_RULES)
    role = "output" if fault == "created" else "input"
    assert errors(result) == [("test_gemm", role, fault)] * bool(fault)
    assert verdict(result).returncode == bool(fault)


@pytest.mark.parametrize("fault", ["result", "x"])
def test_nan_in_a_head_traps(shim, fault):
    def program(machine):
        engine, head = with_head(machine, 1)
        getattr(head, fault)[0, 2] = NAN
        engine.step(3, times=2)

    result = shim.run(program, ENGINE_RULES, check=False, QUANTSAN_TRAP="1")
    assert (result.returncode != 0, len(errors(result))) == (True, 1)


@pytest.mark.parametrize(
    ("live", "bad_rows", "layers", "is_error"),
    [
        (ROWS, 1, [2], True),
        (3, 2, [2], False),
        (3, 3, [2], True),
        (ROWS, 3, [0, 1, 2], False),
    ],
    ids=["no padding", "padding's share", "more than that", "unwritten in every layer"],
)
def test_nan_from_the_last_experts_is_an_error_beyond_what_padding_gives(
    shim, live, bad_rows, layers, is_error
):
    def program(machine):
        engine = Engine(machine).start()
        for number in layers:
            engine.layers[number].expert_out[:bad_rows] = NAN
        engine.step(live, times=3)

    assert errors(shim.run(program, ENGINE_RULES)) == [("experts", "output", "created")] * is_error


def decoding_unwritten(machine, attends):
    """Prefill has a checked KV write. Decode has none."""
    engine = Engine(machine).start()
    engine.spoil_padding(2)
    engine.step(2)
    engine.spoil_padding(ROWS)

    def decode():
        for layer in engine.layers:
            call(engine.module, "other_op", layer.x, layer.codes, layer.scale)
            layer.gemm()
            if attends:
                pages = layer.cache, layer.out, engine.table, engine.lengths
                call(engine.module, "op", layer.q, *pages, 7)
            call(engine.module, "other_op", layer.routed, layer.experts, layer.expert_out, 0)

    engine.replay = machine.capture(decode)
    return engine


@pytest.mark.parametrize(
    ("attends", "row", "status"),
    [(True, 0, 1), (True, 3, 3), (True, None, 3), (False, 0, 3), (False, None, 3)],
)
def test_a_pass_with_no_kv_write_is_a_gap_and_its_first_row_is_live(shim, attends, row, status):
    def program(machine):
        engine = decoding_unwritten(machine, attends)
        if row is not None:
            engine.layers[1].x[row, 5] = engine.layers[2].x[row, 5] = NAN
        engine.step(2, times=3)

    result = shim.run(program, ENGINE_RULES)
    assert errors(result) == [("quantize", "input", "erased")] * (status == 1)
    assert [gap["reason"] for gap in of_type(result.log, "gap")] == ["rows"]
    assert verdict(result).returncode == status


def test_a_dummy_pass_whose_attention_has_no_sequence_is_no_gap(shim):
    def program(machine):
        decoding_unwritten(machine, attends=True).step(0)

    assert verdict(shim.run(program, ENGINE_RULES)).returncode == 0


@pytest.mark.parametrize("writes", [True, False])
def test_a_model_with_no_checked_weight_is_followed_by_its_attention(shim, writes):
    def program(machine):
        engine = Engine(machine, layers=2)
        engine.load(2)
        for step in range(6):
            for layer in engine.layers:
                if writes or step == 0:
                    call(engine.module, "op", layer.key, layer.cache, engine.slots, False)
                pages = layer.cache, layer.out, engine.table, engine.lengths
                call(engine.module, "op", layer.q, *pages, 7)

    assert verdict(shim.run(program, ENGINE_RULES)).returncode == (0 if writes else 3)


def test_a_quantizer_between_two_moe_ops_is_not_classed_by_the_batch(shim):
    """With one expert per token, it has as many rows as the batch, in another order."""

    def program(machine):
        engine = Engine(machine, layers=2)
        middle, second = ones(machine, "bf16", (ROWS, 32)), ones(machine, "e4m3", (2, 32, 32))

        def forward():
            first, last = engine.layers
            first(attends=True)
            call(engine.module, "other_op", middle, first.codes, first.scale)
            call(engine.module, "other_op", first.routed, second, first.expert_out, 0)
            last(attends=True)

        forward()
        engine.replay = machine.capture(forward)
        engine.spoil_padding(3)
        middle[0] = NAN
        engine.step(3, times=2)

    assert errors(shim.run(program, ENGINE_RULES)) == []


in_padding_and_in_a_live_row = pytest.mark.parametrize(
    ("row", "expected"),
    [(ROWS - 1, []), *[(row, [("quantize", "input", "erased")]) for row in (0, ROWS - 2)]],
)


@in_padding_and_in_a_live_row
@pytest.mark.parametrize("live_before", [0, 1, ROWS])
@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize("had_quantizer", [True, False])
def test_a_second_pass_does_not_open_with_the_rows_of_the_first(
    shim, had_quantizer, in_graph, live_before, row, expected
):
    """Its first op follows the last weight, and looks new until the first weight comes again."""

    def program(machine):
        engine = Engine(machine)
        first = engine.layers[0]
        if not had_quantizer:
            first.codes = first.gemm.x  # only that shows that the quantizer opens the pass
        engine.load(live_before)
        for layer in engine.layers:
            layer(attends=True, quantizes=had_quantizer or layer is not first)
        engine.replay = machine.capture(engine.forward) if in_graph else engine.forward
        first.x[row] = NAN
        engine.step(ROWS - 1, times=3)

    result = shim.run(program, ENGINE_RULES)
    assert errors(result) == expected
    assert [f["run"] for f in problems(result)] == [1] * len(expected)


@in_padding_and_in_a_live_row
@pytest.mark.parametrize("ends_there", [False, True])
def test_an_op_in_the_middle_of_the_first_pass_keeps_that_pass_s_rows(
    shim, ends_there, row, expected
):
    def program(machine):
        engine = Engine(machine)
        first, second, _ = engine.layers
        engine.load(ROWS - 1)
        second.x[row] = NAN
        first(attends=True)
        second.quantize() if ends_there else second(attends=True)

    assert errors(shim.run(program, ENGINE_RULES)) == expected


@pytest.mark.parametrize(("bad_rows", "is_error"), [(1, False), (2 * ROWS, True)])
def test_its_padding_does_not_hide_a_fault_in_the_experts_behind_it(shim, bad_rows, is_error):
    def program(machine):
        engine = Engine(machine)
        first, second, _ = engine.layers
        engine.load(ROWS - 1)
        second.x[-1] = second.routed[:bad_rows] = NAN
        first(attends=True)
        second.quantize()
        call(engine.module, "other_op", second.routed, second.experts, second.expert_out, 0)

    assert errors(shim.run(program, ENGINE_RULES)) == [("experts", "input", "arrived")] * is_error


@in_padding_and_in_a_live_row
def test_nor_does_a_second_pass_open_with_the_rows_of_a_larger_batch(shim, row, expected):
    def program(machine):
        engine = Engine(machine)
        last, slots = engine.layers[-1], engine.slots
        engine.load(ROWS)
        engine.layers.pop()
        engine.forward()
        last.key = ones(machine, "bf16", (2 * ROWS, HEADS, HEAD_DIM))
        engine.slots = integers(machine, range(ROWS, 3 * ROWS), "int64")
        last(attends=True)
        engine.slots = slots
        engine.layers[0].x[row] = float("nan")
        engine.load(ROWS - 1)
        engine.forward()

    assert errors(shim.run(program, ENGINE_RULES)) == expected
