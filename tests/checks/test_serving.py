"""In a serving engine, padding is normal, and a fault in a live row is named where it starts."""

import pytest

from harness.engine import ENGINE_RULES, PAGE_SIZE, Engine, call, integers
from harness.modules import load
from harness.shim import of_type, problems
from harness.tensors import ones

NAN, INF = float("nan"), float("inf")
LEVELS = ["fast", "full"]


def run(shim, plant, level="full", sglang=False, **variables):
    """`plant` gets an engine that has been serving two live rows, with NaN in the other two."""

    def program(machine):
        engine = Engine(machine, sglang=sglang).start()
        engine.spoil_padding(2)
        engine.step(2, times=3)
        plant(engine)

    return shim.run(program, ENGINE_RULES, QUANTSAN_LEVEL=level, **variables)


def errors(result, *fields):
    found = problems(result)
    assert len(found) == result.summary["errors"] + result.summary["warnings"]
    return [tuple(f.get(field) for field in fields) for f in found]


@pytest.mark.parametrize("trap", ["0", "1"])
@pytest.mark.parametrize("sglang", [False, True])
@pytest.mark.parametrize("level", LEVELS)
def test_nan_in_padding_is_no_error_as_the_batch_changes(shim, level, sglang, trap):
    def serve(engine):
        for live in (3, 1, 4, 2, 0, 3, 4, 1):
            engine.spoil_padding(live)
            engine.step(live, times=2)

    result = run(shim, serve, level, sglang, QUANTSAN_TRAP=trap)
    assert errors(result, "op") == []
    assert result.summary["armed"]
    assert result.summary["ungraded"] > 0
    assert [f["zone"] for f in result.findings].count("padding-row") == 1
    assert result.stderr.count("NOTE") <= 2


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("layer", [0, 1, 2])
def test_a_nan_that_a_quantizer_erases_is_one_error_at_its_layer(shim, layer, level):
    def plant(engine):
        engine.spoil_padding(3)  # so the faulty row was padding a step ago
        for later in engine.layers[layer:]:
            later.x[2, 7 + engine.layers.index(later)] = NAN
        engine.step(3, times=4)

    result = run(shim, plant, level)
    verdict = "erased" if level == "full" else "arrived"
    assert errors(result, "op", "first", "verdict") == [("quantize", [2, 7 + layer], verdict)]
    # Layer 0 runs before the first KV write, and so counts the padding too.
    assert errors(result, "count", "zone") == [(1, "live") if layer else (33, "unknown-row")]
    assert result.summary["repeats"] == 3


def test_trap_mode_stops_at_the_kv_write_for_a_fault_in_layer_0(shim):
    def plant(engine):
        engine.layers[0].x[1, 7] = NAN
        engine.step(2)

    result = run(shim, plant, check=False, QUANTSAN_TRAP="1")
    assert result.returncode != 0
    assert errors(result, "op", "first") == [("quantize", [1, 7])]


def test_a_graph_captured_on_the_second_pass_does_not_class_layer_0_by_the_step_before(shim):
    def plant(engine):
        engine.spoil_padding(4)
        engine.step(4)
        engine.spoil_padding(1)
        engine.step(1)

    assert errors(run(shim, plant), "op") == []


def test_rows_are_known_in_a_model_whose_first_checked_op_is_the_kv_write(shim):
    def program(machine):
        engine = Engine(machine, layers=1)
        (layer,) = engine.layers
        write = layer.key, layer.cache, engine.slots, False
        engine.replay = machine.capture(lambda: (call(engine.module, "op", *write), layer.gemm()))
        engine.spoil_padding(2)
        engine.step(2, times=2)
        layer.gemm.x[1, 5] = NAN
        engine.step(2)

    assert errors(shim.run(program, ENGINE_RULES), "first", "count") == [([1, 5], 1)]


def test_garbage_in_a_pass_with_no_kv_write_is_not_held_against_the_next(shim):
    def plant(engine):
        engine.spoil_padding(0)
        engine.forward(attends=False)
        engine.forward(attends=False)
        engine.spoil_padding(4)
        engine.step(4)

    assert errors(run(shim, plant), "op") == []


@pytest.mark.parametrize("level", LEVELS)
def test_a_stored_nan_is_one_error_however_long_it_is_read(shim, level):
    def plant(engine):
        layer, later = engine.layers[1:]
        page, token = divmod(engine.slot(1), PAGE_SIZE)
        layer.key[1, 1, 5] = layer.cache[page, token, 1, 5] = NAN
        layer.out[1] = later.x[1] = NAN
        engine.step(2)
        layer.key[1, 1, 5] = 1
        engine.slots[1] = engine.slot(1) + 1
        engine.lengths[1] = 7
        for _ in range(5):
            engine.replay()

    result = run(shim, plant, level)
    verdict = "stored" if level == "full" else "arrived"
    assert errors(result, "op", "first", "verdict", "slot") == [
        ("write", [1, 1, 5], verdict, Engine.slot(1))
    ]
    ((site,),) = errors(result, "site")
    assert {line["follows"] for line in of_type(result.log, "consequence")} == {site}


@pytest.mark.parametrize("level", LEVELS)
def test_a_stored_nan_that_no_sequence_reads_any_more_hides_nothing(shim, level):
    def plant(engine):
        layer, later = engine.layers[1:]
        page, token = divmod(engine.slot(1), PAGE_SIZE)
        layer.key[1, 0, 0] = layer.cache[page, token, 0, 0] = NAN
        engine.step(2)
        engine.spoil_padding(1)
        later.x[0, 3] = NAN
        engine.step(1)

    assert errors(run(shim, plant, level), "op") == [("write",), ("quantize",)]


def test_a_kv_write_that_saturates_infinity_erases_it(shim):
    def plant(engine):
        engine.layers[1].key[0, 1, 2] = INF
        engine.step(2)

    assert errors(run(shim, plant), "kind", "verdict") == [("inf", "erased")]


def test_only_the_entries_that_a_step_writes_are_scanned(shim):
    def plant(engine):
        cache = engine.layers[2].cache
        page, token = divmod(engine.slot(1), PAGE_SIZE)
        cache[...] = NAN
        cache[2, 1] = cache[page, token] = 1
        engine.step(2)
        cache[page, token, 1, 9:12] = NAN
        engine.step(2)

    assert errors(run(shim, plant), "role", "count", "first", "slot", "verdict") == [
        ("output", 3, [4, 1, 1, 9], Engine.slot(1), "stored")
    ]


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ((3, 2, 1, 6), ("input", [3, 2, 1, 6], "arrived", 14, None)),
        ((4, 3, 0, 1), ("output", [1, 1, 6], "created", None, ("page-tail", [4, 3, 0, 1]))),
        ((0, 2, 0, 1), ("output", [1, 1, 6], "created", None, ("block-0", [0, 2, 0, 1]))),
        ((1, 0, 0, 0), ("output", [1, 1, 6], "created", None, None)),
    ],
    ids=["a token it read", "its page's tail", "block 0", "another sequence's page"],
)
def test_nan_from_finite_queries_is_traced_to_the_pages_that_were_read(shim, place, expected):
    def plant(engine):
        engine.spoil_padding(4)
        engine.layers[1].cache[place] = engine.layers[1].out[1, 1, 6] = NAN
        engine.step(4, times=3)

    result = run(shim, plant)
    ((*found, suspect),) = errors(result, "role", "first", "verdict", "slot", "suspect")
    assert (*found, suspect and (suspect["zone"], suspect["first"])) == expected
    assert errors(result, "op", "tactic") == [("attend", 7)]


def test_padding_that_poisons_a_per_tensor_scale_is_named(shim):
    def plant(engine):
        engine.spoil_padding(4)
        engine.layers[1].x[3, 9] = engine.layers[1].scale[0] = INF
        engine.layers[1].gemm.x_scale[...] = INF
        engine.layers[1].gemm.result[...] = engine.layers[2].x[...] = NAN
        engine.step(3, times=2)

    result = run(shim, plant)
    ((*found, suspect),) = errors(result, "kind", "role", "verdict", "suspect")
    assert found == ["scale-invalid", "output_scale", "created"]
    assert (suspect["operand"], suspect["zone"], suspect["first"]) == ("x", "padding-row", [3, 9])
    assert "Suspect: a non-finite value in a padding row of input `x`" in result.stderr


def test_nan_made_in_permuted_rows_is_the_origin_once_a_live_row_goes_bad(shim):
    def plant(engine):
        engine.layers[1].routed[5] = 1
        engine.step(2)
        engine.layers[2].x[1] = NAN
        engine.step(2)

    assert errors(run(shim, plant), "op", "verdict", "zone") == [
        ("experts", "created", "unknown-row")
    ]


def test_permuted_padding_does_not_take_the_blame_for_the_next_op(shim):
    def plant(engine):
        engine.layers[2].x[1, 4] = NAN
        engine.step(2)

    assert errors(run(shim, plant), "op", "first") == [("quantize", [1, 4])]


@pytest.mark.parametrize("sglang", [False, True])
def test_nan_written_to_slot_0_is_one_warning_unless_that_is_the_padding_slot(shim, sglang):
    def program(machine):
        engine = Engine(machine, sglang=sglang).start()
        engine.slots[...] = 0
        engine.replay()
        engine.spoil_padding(0)
        engine.replay()
        engine.replay()

    result = shim.run(program, ENGINE_RULES)
    assert errors(result, "severity", "op", "slot") == [("warning", "write", 0)] * (not sglang)
    assert not result.summary["armed"]


def test_slots_and_pages_out_of_range_are_never_followed(shim):
    def plant(engine):
        engine.slots[...] = [1 << 40, 1 << 62, -(1 << 62), 48]
        engine.table[...] = [[1 << 30, -5]] * 4
        engine.lengths[...] = (1 << 31) - 1
        engine.spoil_padding(4)
        engine.layers[1].out[0, 0, 0] = NAN
        engine.replay()

    assert errors(run(shim, plant), "op", "verdict") == [("attend", "created")]


BYTES_RULES = """
rule write kv-write
  tvm-ffi kernels op
  args key cache slots
  input key float|e4m3
  cache cache float|e4m3 tokens=0
  rows slots slots

rule attend attention
  tvm-ffi kernels other_op
  args cache out
  cache cache
  output out
"""


@pytest.mark.parametrize(("dtype", "kinds"), [("e5m2", ["inf"]), ("e4m3", [])])
def test_a_cache_that_is_written_as_bytes_has_the_format_that_attention_reads(shim, dtype, kinds):
    """As in SGLang. 0x7C is infinity in E5M2, and 384 in E4M3."""

    def program(machine):
        module, slots = load(machine), integers(machine, [1, 2], "int64")
        key, cache = ones(machine, "uint8", (2, 32)), ones(machine, dtype, (4, 32))
        for code in (0x38, 0x7C):
            key[1, 5] = code
            call(module, "op", key, cache.carried_as("uint8"), slots)
            call(module, "other_op", cache, ones(machine, "bf16", (2, 32)))

    assert [finding["kind"] for finding in problems(shim.run(program, BYTES_RULES))] == kinds
