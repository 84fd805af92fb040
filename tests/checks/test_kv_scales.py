"""The scale that a cache is read with, against the one that it was written with."""

import math
from itertools import permutations

import pytest

from harness import models
from harness.control import command
from harness.engine import HEAD_DIM, HEADS, PAGE_SIZE, ROWS, Engine, call, integers
from harness.models import await_lines, machine_for_torch, model_of, owner
from harness.modules import GEMM_RULES, Gemm
from harness.shim import of_type
from harness.tensors import ones

ROOT_D = math.sqrt(HEAD_DIM)
RULES = """
rule write kv-write
  tvm-ffi kernels op
  args key cache slots k:any v:any
  input key
  cache cache
  rows slots slots
  applies k k if k!=none
  applies v v if v!=none

rule attend attention
  tvm-ffi kernels op
  args q cache out table lengths how:str k:any v:any q_scale:any
  input q
  cache cache
  output out
  reads table table lengths
  applies k k softmax if how="folded"
  applies k k softmax log2e if how="log2e"
  applies k /k if how="inverse"
  applies k k
  applies v v unless-1 if how="later"
  applies v v if v!=none
  applies q q_scale if q_scale!=none

rule quantize quantize
  tvm-ffi kernels other_op
  args x codes scale
  input x
  output codes
  applies q scale

rule test_gemm gemm
  tvm-ffi kernels op
  args x x_scale w w_scale out:tensor _:int
  input x
  weight w
"""


def scale(machine, *values):
    tensor = ones(machine, "fp32", (len(values),))
    tensor[...] = values
    return tensor


def write(layer, k, v):
    call(layer.engine.module, "op", layer.key, layer.cache, layer.engine.slots, k, v)


def attend(layer, k, v, how="explicit", q_scale=None):
    engine = layer.engine
    pages = layer.cache, layer.out, engine.table, engine.lengths
    call(engine.module, "op", layer.q, *pages, how, k, v, q_scale)


def serve(machine, step, layers=1):
    engine = Engine(machine, layers)
    engine.replay = machine.capture(lambda: [step(layer) for layer in engine.layers])
    engine.step(2, times=3)
    return engine


def rulings(result):
    fields = "severity", "kind", "status", "role", "written", "used"
    return [tuple(f.get(field) for field in fields) for f in result.findings]


DEFAULT, MISMATCH = "kv-scale-default", "kv-scale-mismatch"
CASES = {
    "both passed": ((0.03, 0.05), (0.03, 0.05), None),
    "inverted": ((0.25, 0.05), (4.0, 0.05, "inverse"), None),
    "folded": ((0.03, 1.0), (0.03 / ROOT_D, None, "folded"), None),
    "folded with log2(e)": ((0.03, 0.05), (0.03 / ROOT_D / math.log(2), 0.05, "log2e"), None),
    "K left at 1": ((0.03, 0.05), (1.0, 1.0), ("error", DEFAULT, "default", "k_scale", 0.03, 1)),
    "V left at 1": ((0.03, 0.05), (0.03, 1.0), ("error", DEFAULT, "default", "v_scale", 0.05, 1)),
    "written with 1": ((1.0, 1.0), (0.03, 1.0), ("error", DEFAULT, "default", "k_scale", 1, 0.03)),
    "swapped": ((0.03, 0.05), (0.05, 0.03), ("error", MISMATCH, "mismatch", "k_scale", 0.03, 0.05)),
    "not folded in": (
        (0.03, 0.05),
        (1 / ROOT_D, None, "folded"),
        ("error", DEFAULT, "default", "k_scale", 0.03, 1),
    ),
    "1 on both sides": ((1.0, 1.0), (1.0, 1.0), ("note", DEFAULT, "uncalibrated", "k_scale", 1, 1)),
    "an unusual softmax scale": (
        (0.03, 1.0),
        (0.03 * 1.5 / ROOT_D, None, "folded"),
        ("note", MISMATCH, "unverified", "k_scale", 0.03, 0.045),
    ),
    "not folded into an unusual softmax scale": (
        (0.03, 1.0),
        (0.9 / ROOT_D, None, "folded"),
        ("error", DEFAULT, "default", "k_scale", 0.03, 1),
    ),
    "folded in twice": (
        (0.02, 1.0),
        (0.02 * 0.02 / ROOT_D, None, "folded"),
        ("error", MISMATCH, "mismatch", "k_scale", 0.02, 0.0004),
    ),
    "a softmax scale of 1": (
        (0.03, 1.0),
        (0.03, None, "folded"),
        ("note", MISMATCH, "unverified", "k_scale", 0.03, 0.03 * ROOT_D),
    ),
    "V applied afterwards": (
        (0.03, 0.05),
        (0.03, 1.0, "later"),
        ("note", MISMATCH, "unverified", "v_scale", 0.05, None),
    ),
    "a writer that only copies": (
        (None, None),
        (0.03, 0.05),
        ("note", MISMATCH, "unverified", "k_scale", None, 0.03),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_read_is_held_to_the_write_and_every_layer_is_one_report(shim, case):
    written, read, expected = CASES[case]

    def program(machine):
        tensors = [x and scale(machine, x) for x in written]
        serve(machine, lambda layer: (write(layer, *tensors), attend(layer, *read)), layers=3)

    result = shim.run(program, RULES, QUANTSAN_LEVEL="fast")
    assert rulings(result) == [pytest.approx(expected)] * bool(expected)
    if expected and expected[0] == "error":
        assert result.findings[0]["writer"] == 1
        assert [other["like"] for other in result.alike] == [result.findings[0]["site"]] * 2


def test_scales_are_read_at_each_replay_down_to_the_last_head(shim):
    def program(machine):
        k, read = scale(machine, 0.03, 0.04), scale(machine, 0.03, 0.04)
        engine = serve(machine, lambda layer: (write(layer, k, 0.5), attend(layer, read, 0.5)))
        read[1] = 0.08
        engine.step(2)

    result = shim.run(program, RULES)
    assert rulings(result) == [("error", MISMATCH, "mismatch", "k_scale", 0.04, 0.08)]
    assert result.findings[0]["run"] == 4


@pytest.mark.parametrize(
    ("live", "after", "expected"),
    [
        (2, 1.0, [("error", DEFAULT, "reset", "k_scale", 0.03, 1)]),
        (2, 0.04, [("note", MISMATCH, "changed", "k_scale", 0.03, 0.04)]),
        (0, 1.0, []),
    ],
    ids=["falls to 1", "changes", "in a dummy run"],
)
def test_a_writers_scale_that_changes(shim, live, after, expected):
    def program(machine):
        k = scale(machine, 0.03)
        engine = serve(machine, lambda x: (write(x, k, 0.5), attend(x, k, 0.5)), layers=2)
        k[0] = after
        engine.step(live, times=2)

    found = [x for x in rulings(shim.run(program, RULES)) if x[2] != "uncalibrated"]
    assert found == expected


def test_layers_that_share_a_buffer_keep_their_own_scales(shim):
    def program(machine):
        scales = [scale(machine, value) for value in (0.03, 1.0)]
        serve(machine, lambda x: [(write(x, k, 0.5), attend(x, k, 0.5)) for k in scales])

    assert [x[2] for x in rulings(shim.run(program, RULES))] == ["uncalibrated"]


@pytest.mark.parametrize(
    ("read", "role"),
    [
        ((0.02, 1.0), "k_scale"),
        ((1.0, 0.02, "later"), "v_scale"),
        ((0.02 / ROOT_D, None, "folded"), "k_scale"),
        ((1.0, 1.0), None),
        ((1 / 128, None, "folded"), None),
    ],
)
def test_a_scale_on_a_16_bit_cache_is_a_warning(shim, read, role):
    def program(machine):
        engine = Engine(machine, 1)
        (layer,) = engine.layers
        layer.cache = ones(machine, "bf16", layer.cache.values.shape)
        engine.load(2)
        write(layer, None, None)
        attend(layer, *read)

    expected = ("warning", MISMATCH, "unscaled-cache", role, 1, 0.02)
    assert rulings(shim.run(program, RULES)) == [expected] * bool(role)


@pytest.mark.parametrize(
    ("read", "gemm_between", "expected"),
    [
        ((0.03, 0.5, "explicit", 0.2), False, []),
        ((0.03 * 0.2 / ROOT_D, 0.5, "folded"), False, []),
        ((0.03, 0.5, "explicit", 1.0), False, [("warning", MISMATCH, "query", "q_scale", 0.2, 1)]),
        ((0.03, 0.5, "explicit", 1.0), True, []),
        ((0.2 / ROOT_D, 0.5, "folded"), False, [("error", DEFAULT, "default", "k_scale", 0.03, 1)]),
    ],
    ids=["passed", "folded", "left at 1", "the address was reused", "folded without K"],
)
def test_queries_are_held_to_their_quantizer(shim, read, gemm_between, expected):
    def program(machine):
        codes, q_scale = ones(machine, "e4m3", (ROWS, HEADS, HEAD_DIM)), scale(machine, 0.2)
        gemm = Gemm(machine)

        def step(layer):
            layer.q = codes
            call(layer.engine.module, "other_op", layer.key, codes, q_scale)
            if gemm_between:
                call(gemm.module, "op", gemm.x, gemm.x_scale, gemm.w, gemm.w_scale, gemm.out, 0)
            write(layer, 0.03, 0.5)
            attend(layer, *read)

        serve(machine, step)

    assert rulings(shim.run(program, RULES)) == expected


def test_trap_mode_stops_at_a_wrong_scale(shim):
    def program(machine):
        serve(machine, lambda layer: (write(layer, 0.03, 0.05), attend(layer, 1.0, 1.0)))

    result = shim.run(program, RULES, check=False, QUANTSAN_TRAP="1")
    assert result.returncode != 0
    assert (
        "k_scale: the cache was written with 0.03 (by write, site 1), and this op reads with 1."
        in result.stderr
    )


def verdicts(result):
    return [(f["status"], f.get("written")) for f in result.findings if f["severity"] != "note"]


@pytest.mark.parametrize("has_table", [True, False])
@pytest.mark.parametrize("used", [0.25, 0.5, 3])
def test_a_layer_that_reads_another_layers_cache_is_held_to_that_writer(shim, used, has_table):
    """Two layers share a buffer, each with pages of its own. A third reads the first one's."""

    def program(machine):
        engine = Engine(machine)
        layer = engine.layers[0]
        scales = [scale(machine, value) for value in (0.25, 0.5, used)]
        slots = [integers(machine, [page * PAGE_SIZE, -1, -1, -1], "int64") for page in (1, 2)]
        tables = [integers(machine, [[page]] * ROWS) for page in (1, 2, 1)]
        engine.lengths[...] = [1, 0, 0, 0]
        projections = [Gemm(machine) for _ in scales]

        def forward():
            for number, (k, table) in enumerate(zip(scales, tables, strict=True)):
                gemm = projections[number]
                call(engine.module, "op", gemm.x, gemm.x_scale, gemm.w, gemm.w_scale, gemm.out, 0)
                if number < 2:
                    call(engine.module, "op", layer.key, layer.cache, slots[number], k, k)
                engine.table = table
                attend(layer, k, k)

        replay = machine.capture(forward)
        for _ in range(3):
            replay()

    rules = RULES if has_table else RULES.replace("reads table table lengths", "")
    is_wrong = used == 3 or (used == 0.5 and has_table)
    found = verdicts(shim.run(program, rules))
    assert [status for status, _ in found] == ["mismatch"] * is_wrong
    assert not has_table or found == [("mismatch", 0.25)] * is_wrong


@pytest.mark.parametrize("new_cache", [None, "other entries", "other pages"])
def test_a_new_cache_at_a_freed_ones_address_is_not_held_to_the_old_writer(shim, new_cache):
    def program(machine):
        engine = serve(machine, lambda layer: (write(layer, 0.25, 0.25), attend(layer, 0.25, 0.25)))
        (layer,) = engine.layers
        if new_cache == "other entries":
            layer.cache[...] = 2
        if new_cache == "other pages":
            engine.table[...] = 11
        attend(layer, 0.5, 0.5)

    assert verdicts(shim.run(program, RULES)) == [("mismatch", 0.25)] * (not new_cache)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_the_default_scale_of_a_new_model_at_a_freed_ones_addresses_is_no_reset(
    torch_shim, is_replaced
):
    def program():
        machine = machine_for_torch()
        k = scale(machine, 0.03)
        engine = Engine(machine, layers=1)
        (layer,) = engine.layers
        engine.replay = lambda: (write(layer, k, k), attend(layer, k, k))
        model_of({"first.attn": owner(cache=layer.cache, k_scale=k)})
        engine.step(2)
        await_lines("name")
        if is_replaced:
            models.KEPT.clear()
            model_of({"second.attn": owner(cache=layer.cache, k_scale=k)})
        k[0] = 1
        engine.step(2, times=2)

    found = verdicts(torch_shim.run(program, RULES))
    assert [status for status, _ in found] == ["reset"] * (not is_replaced)


@pytest.mark.parametrize("v_is_swapped", [False, True])
def test_a_lost_scale_is_one_report_though_the_writer_and_a_later_reader_see_it(shim, v_is_swapped):
    """As on waking from sleep: the writers' tensors fall to 1, and decode keeps its own."""

    def program(machine):
        k = scale(machine, 0.03)
        engine = serve(machine, lambda layer: write(layer, k, 0.5), layers=3)
        engine.step(2, times=20)
        k[0] = 1
        engine.step(2)
        for layer in engine.layers:
            attend(layer, *((1.0, 0.03) if v_is_swapped else (0.03, 0.5)))

    result = shim.run(program, RULES)
    assert [status for status, _ in verdicts(result)] == ["reset"] + ["mismatch"] * v_is_swapped
    assert len(result.alike) == 5 - v_is_swapped


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("prefill", 0.03), ("decode", 0.03)] * 2, []),
        ([("prefill", 0.03), ("decode", 0.04), ("prefill", 0.04), ("decode", 0.04)], []),
        ([("prefill", 1.0), ("decode", 0.03), ("prefill", 0.03)], []),
        ([("prefill", 0.03), ("decode", 1.0)] * 2, [("default", 0.03)]),
        ([("prefill", 0.03), ("decode", 0.05)] * 2, [("mismatch", 0.05)]),
        ([("decode", 0.03), ("decode", 1.0)], [("reset", 0.03)]),
    ],
    ids=["alike", "reloaded", "real over dummy", "one has none", "they differ", "lost"],
)
def test_the_readers_of_copied_codes_are_held_to_each_other(shim, steps, expected):
    decode = RULES[RULES.index("rule attend") : RULES.index("rule quantize")]
    decode = decode.replace("rule attend", "rule decode").replace("kernels op", "kernels other_op")

    def program(machine):
        engine = Engine(machine, 2)
        engine.load(2)
        for reader, k in steps:
            for layer in engine.layers:
                write(layer, None, None)
                pages = layer.cache, layer.out, engine.table, engine.lengths
                op = "op" if reader == "prefill" else "other_op"
                call(engine.module, op, layer.q, *pages, "explicit", k, 0.5, None)

    assert verdicts(shim.run(program, RULES + decode)) == expected


def test_served_scales_are_measured_again_after_a_change_or_a_reset(shim):
    def program(machine):
        k = scale(machine, 0.25)
        engine = serve(
            machine, lambda x: (write(x, k, 0.5), attend(x, 0.25 / ROOT_D, 0.5, "folded"))
        )
        k[0] = 0.125
        engine.step(0, times=2)
        k[0] = 0.375
        engine.step(2, times=2)
        await_lines("measure")
        command(b"reset")
        engine.step(2, times=3)

    measures = of_type(shim.run(program, RULES).log, "measure")
    fields = "op", "min", "resets", "head_size"
    assert [tuple(map(x.get, fields)) for x in measures if x["role"] == "k_scale"] in (
        [
            ("write", 0.25, 0, None),
            ("attend", 0.25, 0, HEAD_DIM),
            ("write", 0.375, 0, None),
            *again,
        ]
        for again in permutations([("write", 0.375, 1, None), ("attend", 0.25, 1, HEAD_DIM)])
    )
    assert {(x["cache"], x["writer"]) for x in measures} == {("e4m3", 1)}


@pytest.mark.parametrize(
    ("values", "static"),
    [([0.5] * 3 + [0.25] * 7, [0.5, 0.25]), ([0.5, 0.25, 0.25, 0.25], [])],
    ids=["steady", "dynamic"],
)
def test_a_gemms_input_scale_is_measured_as_static_while_it_is_steady(shim, values, static):
    def program(machine):
        gemm = Gemm(machine)
        for gemm.x_scale[...] in values:
            gemm()
            machine.synchronize()

    measures = of_type(shim.run(program, GEMM_RULES).log, "measure")
    assert [x["min"] for x in measures if x["role"] == "input_scale" and x["static"]] == static
