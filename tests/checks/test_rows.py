"""Each way in which an op says which of its rows are live, and the search of an operand's slack."""

import numpy as np
import pytest

from harness.engine import ENGINE_RULES, Engine, call, integers
from harness.modules import Gemm, load
from harness.tensors import Scales, ones

NAN = float("nan")
RULE = "rule op {kind}\n tvm-ffi kernels op\n args x w a? b? c? d?\n input x\n {w} w\n {line}\n"

# The line, the shape of x, the lists, and the live rows of x's six. Pages hold two tokens.
CASES = {
    "groups": ("moe", "rows groups a", (6, 16), [[0, -1, 0, 3, -1, -1]], [0, 2, 3]),
    "counts": ("moe", "rows counts a", (2, 3, 16), [[1, 2]], [0, 3, 4]),
    "below": ("moe", "rows below a", (6, 16), [[0, 1, 4]], [0, 1, 2, 3]),
    "ranges": ("moe", "rows ranges a b", (6, 16), [[0, 4], [[2, 9], [1, 9]]], [0, 1, 4]),
    "slots": ("kv-write", "rows slots a", (6, 1, 16), [[5, -1, 0, 2]], [0, 2, 3]),
    "pages": (
        "kv-write",
        "rows pages a b c d",
        (6, 1, 16),
        [[0, 0, -1, 1, 7, 1], [0, 3, 0, 1, 0, 50], [4, 2, 3], [0, 2, 3]],
        [0, 1, 3],
    ),
    "table": (
        "attention",
        "reads table a b",
        (6, 1, 16),
        [[[1], [2], [3]], [2, 0, 1]],
        [0, 1, 4, 5],
    ),
    "indptr": (
        "attention",
        "reads indptr a b c queries=d",
        (6, 1, 16),
        [[1, 2], [0, 1, 1, 2], [1, 1, 1], [0, 2, 3, 5]],
        [0, 1, 3, 4],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_only_live_rows_count_and_the_lists_are_read_at_each_replay(shim, case):
    kind, line, shape, lists, live = CASES[case]

    def program(machine):
        module, x = load(machine), ones(machine, "bf16", shape)
        w = ones(machine, "e4m3", (6, 2, 1, 16))
        tensors = [integers(machine, np.zeros_like(values)) for values in lists]
        arguments = x, w, *tensors, *[None] * (4 - len(lists))
        replay = machine.capture(lambda: call(module, "op", *arguments))
        for tensor, values in zip(tensors, lists, strict=True):
            tensor[...] = values
        rows = x.view(lambda values: values.reshape(6, 16))
        rows[...] = NAN
        rows[live] = 1
        replay()
        rows[live, 3] = NAN
        replay()

    result = shim.run(
        program, RULE.format(kind=kind, w="weight" if kind == "moe" else "cache", line=line)
    )
    note, error = result.findings
    assert (note["severity"], note["count"]) == ("note", 16 * (6 - len(live)))
    assert (error["severity"], error["count"], error["run"]) == ("error", len(live), 2)


@pytest.mark.parametrize(
    ("shape", "tokens", "entry"),
    [
        ((5, 4, 2, 16), 1, np.s_[3, 1]),
        ((5, 2, 4, 16), 2, np.s_[3, :, 1]),
        ((5, 2, 16, 4), 3, np.s_[3, :, :, 1]),
        ((20, 2, 16), 0, np.s_[13]),
    ],
)
def test_an_entry_is_found_in_any_cache_layout(shim, shape, tokens, entry):
    def program(machine):
        cache = ones(machine, "e4m3", shape)
        cache[...] = NAN
        arguments = ones(machine, "bf16", (1, 2, 16)), cache, integers(machine, [13]), *[None] * 3
        cache[entry] = 1
        call(load(machine), "op", *arguments)
        cache[entry] = NAN
        call(load(machine), "op", *arguments)

    rule = RULE.format(kind="kv-write", w="cache", line="rows slots a")
    (error,) = shim.run(program, rule.replace("cache w", f"cache w tokens={tokens}")).findings
    assert (error["count"], error["slot"], error["run"]) == (32, 13, 2)


SLACK_RULE = """
rule op gemm
  tvm-ffi kernels op
  args x scales out
  input x
  input_scale scales e8m0 of=x block=32 layout=128x4
  output out
"""


@pytest.mark.parametrize(
    ("spoilt", "suspect"),
    [
        ("x", ("x", "k-padding", 3 * 128 + 100)),
        ("scales", ("scales", "scale-padding", 2 * 16 + 3)),
        (None, None),
    ],
)
def test_a_bad_output_from_clean_inputs_names_the_suspect_byte(shim, spoilt, suspect):
    def program(machine):
        x, out = ones(machine, "e4m3", (5, 96), pitch=128), ones(machine, "bf16", (5, 8))
        tensors = {"x": x, "scales": Scales(machine, "e8m0", (5, 3), "128x4")}
        for name, tensor in tensors.items():
            tensor.storage[tensor.storage == 0xFF] = 0
            if name == spoilt:
                tensor.storage[suspect[2]] = 0xFF
            tensor.upload()
        call(load(machine), "op", *tensors.values(), out)
        out[3] = NAN
        call(load(machine), "op", *tensors.values(), out)

    (error,) = shim.run(program, SLACK_RULE).findings
    assert (error["role"], error["verdict"], error["run"]) == ("output", "created", 2)
    named = error.get("suspect")
    assert (named and (named["operand"], named["zone"], named["byte"])) == suspect


@pytest.mark.parametrize("seed", [1, 2])
def test_one_live_nan_among_nan_padding_is_found_in_any_layout(shim, seed):
    """Past the first note, padding is skipped by where it lies in memory."""

    def program(machine):
        random, engine, expected = np.random.default_rng(seed), Engine(machine), []
        engine.start().spoil_padding(2)
        engine.step(2)
        engine.spoil_padding(4)
        cache = engine.layers[0].cache
        for _ in range(40):
            rows, width = random.integers(2, 70), random.choice([1, 3, 8, 100, 4096])
            live = random.integers(1, rows)
            x = ones(
                machine,
                random.choice(["e4m3", "bf16", "fp32"]),
                (rows, width),
                width + random.choice([0, 0, 5, 16]),
            )
            if random.random() < 0.2:
                x = ones(machine, "bf16", (width, rows)).view(np.transpose)
            x[live:] = NAN
            key = ones(machine, "bf16", (rows, *cache.values.shape[2:]))
            key[live:] = NAN
            slots = integers(machine, [5] * live + [-1] * (rows - live))
            gemm = Gemm(machine)
            gemm.x = x
            for is_faulty in (False, True):
                first = [int(live - 1), int(random.choice([0, width - 1]))]
                x[tuple(first)] = NAN if is_faulty else 1
                engine.layers[0].gemm()
                call(engine.module, "op", key, cache, slots, False)
                gemm()
            expected.append((1, first, 2))
            x[live - 1] = 1
            gemm()
        return expected

    result = shim.run(program, ENGINE_RULES)
    errors = [f for f in result.findings if f["severity"] == "error"]
    assert [(f["count"], f["first"], f["run"]) for f in errors] == result.value


@pytest.mark.parametrize(("row", "found"), [(1, ["quantize"]), (3, [])], ids=["live", "padding"])
def test_a_write_between_graphs_is_given_no_padding(shim, row, found):
    """As in SGLang's prefill. The quantizer erases the NaN, so no later op could confirm it."""

    def program(machine):
        engine = Engine(machine, layers=2)
        first, second = engine.layers
        key, slots = (x.view(lambda values: values[:3]) for x in (first.key, engine.slots))
        engine.load(3)
        second.x[row] = NAN
        for _ in range(2):
            first.gemm()
            call(engine.module, "op", key, first.cache, slots, False)
            second(attends=False)
        machine.synchronize()

    result = shim.run(program, ENGINE_RULES)
    assert [f["op"] for f in result.findings if f["severity"] == "error"] == found


LISTED_RULES = """
rule experts moe
  tvm-ffi kernels op
  args x w out rows count experts
  rows listed rows count experts
  input x
  weight w
  output out

rule quantize quantize
  tvm-ffi kernels other_op
  args x codes
  input x
  output codes
"""


@pytest.mark.parametrize(("row", "is_local"), [(2, True), (1, False)])
def test_a_quantizer_between_experts_has_the_first_gemms_rows(shim, row, is_local):
    """With no KV write. Rows 0 and 2 are this rank's, and the others are left unwritten."""

    def program(machine):
        module, x, w = load(machine), ones(machine, "e4m3", (2, 32)), ones(machine, "e4m3", (2, 8))
        out, activated = (ones(machine, "bf16", (4, 8)) for _ in "oa")
        lists = [integers(machine, values) for values in ([0, 2, 1, 3], [4], [0, -1])]
        out[1] = out[3] = activated[3] = activated[row] = NAN
        call(module, "op", x, w, out, *lists)
        call(module, "other_op", activated, ones(machine, "e4m3", (4, 8)))
        machine.synchronize()

    findings = shim.run(program, LISTED_RULES).findings
    errors = [(f["op"], f["first"]) for f in findings if f["severity"] == "error"]
    assert errors == [("quantize", [2, 0])] * is_local
