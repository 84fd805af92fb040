"""Blocks that a quantizer turns into zeros. The kernels are stand-ins, computed in NumPy."""

import signal
from functools import partial

import numpy as np
import pytest

from harness.engine import ENGINE_RULES, ROWS, Engine, call, integers
from harness.modules import load
from harness.quantizers import NVFP4, RECIPES, heavy_tailed, packed
from harness.shim import brief
from harness.tensors import NAME_OF, Scales, ones

FLOOR = 1e-5
FAKE_RULE = """
rule fake quantize
  tvm-ffi fakes op
  args x y amax
  input x
  input_scale amax
  output y
  quantizes x y emulates=nvfp4 global-amax=amax
"""
GROUP_RULE = """
rule groups quantize
  tvm-ffi kernels op
  args x codes scales size:int eps:float
  input x
  output codes
  output_scale scales float|e8m0
  quantizes x codes scales=scales block=size epsilon=eps
"""


def holding(machine, values, gap=0):
    tensor = ones(machine, NAME_OF[values.dtype], values.shape, values.shape[-1] + gap)
    tensor[...] = values
    return tensor


class Fake:
    """A fake NVFP4 quantizer. Its "kernel" copies `result` to `y`, in stream order."""

    def __init__(self, machine, shape=(ROWS, 64), dtype="fp32"):
        self.machine, self.module = machine, load(machine, "fakes")
        self.x, self.y, self.result = (ones(machine, dtype, shape) for _ in "xyr")
        self.amax = ones(machine, "fp32", (1,))
        self.y[...] = 0  # unwritten memory, which must not be read before the op

    def fill(self, x, floor=0.0):
        self.x[...] = x
        self.amax[...] = np.abs(self.x.values).max()
        *_, y = NVFP4.quantize(self.x.values, NVFP4.global_scale(self.x.values), floor)
        self.result[...] = y
        return NVFP4.lost(self.x.values, y)

    def kernel(self):
        self.machine.enqueue_copy(self.y.address, self.result.address, self.y.storage.nbytes)

    def __call__(self):
        self.module.set_body(self.kernel)
        self.module.op(self.x, self.y, self.amax)


def normal(shape, exponent=0):
    return np.random.default_rng(0).standard_normal(shape) * 2.0**exponent


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize("floor", [FLOOR, 0], ids=["floored", "corrected"])
def test_a_floor_under_block_scales_shows_once_the_data_is_small(shim, dtype, floor):
    def program(machine):
        fake = Fake(machine, (64, 256), dtype)
        replay = machine.capture(fake)
        for exponent in (0, -10, -20, -20):
            fake.fill(normal((64, 256), exponent), floor)
            replay()
            machine.synchronize()

    result = shim.run(program, FAKE_RULE)
    if not floor:
        result.assert_silent(checked=4 if shim.machine == "host" else 1)
        return
    assert result.found == [("scale-floor", "input", 1024, [0, 0])]
    (error,) = result.findings
    assert (error["severity"], error["run"], error["blocks"]) == ("error", 3, 1024)
    assert error["block_amax"] == pytest.approx(np.abs(normal(16, -20)).max(), rel=0.01)
    assert error["limit"] == pytest.approx(error["global"] / 458752, rel=1e-4)
    assert result.summary["repeats"] == 1
    assert "1024 of 1024 blocks (100%) held data and came out as zeros" in result.stderr


CASES = [
    (name, recipe, layout, form)
    for name, recipe in RECIPES.items()
    for layout in ("as-passed", "linear", "transposed", "128x4", "8x4")
    for form in (["global", "inverse-global", "global-amax"] if recipe is NVFP4 else ["global"])
    for _with_batch in range(2)
]


def random_call(machine, seed, is_healthy):
    """Makes one call, under a rule of its own. Returns the findings that it should give."""
    random, (_, recipe, layout, form) = np.random.default_rng(seed), CASES[seed]
    # Any shape will do for the reference. A row may end in part of a block.
    batch = [int(random.integers(2, 4))] if layout != "transposed" and seed % 2 else []
    shape = (*batch, int(random.choice([1, 7, 130])), 2 * int(random.integers(40, 300)))
    dtype = random.choice(["fp16", "bf16", "fp32"])
    x = ones(machine, dtype, shape, shape[-1] + random.choice([0, 1, 8]))
    zeros = recipe.spread(random.random(recipe.amax(x.values).shape) < 0.1, shape[-1])
    sparse = random.random(shape) < random.choice([0, 0.9])
    x[...] = np.where(zeros | sparse, -0.0, heavy_tailed(random, shape).clip(-6e4, 6e4))

    scale = recipe.global_scale(x.values)
    if not is_healthy and recipe is NVFP4:
        scale *= 2.0 ** random.choice([0, 13, 15])
    codes, scales, y = recipe.quantize(x.values, scale)
    underflowed = recipe.lost(x.values, y)
    # Blocks that a correct quantizer keeps, and would keep if they were a little smaller.
    kept = recipe.amax(recipe.quantize(x.values.astype(float) * 0.95, scale)[2]) > 0
    floored = kept & (random.random(kept.shape) < (0 if is_healthy else random.choice([0.01, 0.3])))
    by_scale = floored & (random.random(kept.shape) < 0.5) & (recipe.scales != "e8m0")
    scales[by_scale] = 0
    codes[recipe.spread(floored & ~by_scale, shape[-1])] = -0.0

    if layout == "as-passed":
        stored = holding(machine, scales, 3)
    else:
        stored = Scales(machine, recipe.scales, scales.shape, layout)
        stored[...] = scales
    passed = {"global": scale, "inverse-global": 1 / scale, "global-amax": scale * 6 * 448}[form]
    arguments = x, holding(machine, packed(codes), random.choice([0, 1, 16])), stored
    factor = holding(machine, np.float32([passed])) if recipe is NVFP4 else None
    call(load(machine, f"case{seed}"), "op", *arguments, factor)

    expected = [("scale-floor", "input", *recipe.count_and_first(floored))] if floored.any() else []
    if underflowed.sum() >= max(4, 0.05 * underflowed.size):
        expected.append(("scale-underflow", "input", *recipe.count_and_first(underflowed)))
    return expected


def rule_of(seed):
    _, recipe, layout, form = CASES[seed]
    laid_out = f"of=x block={recipe.block} layout={layout} batched" * (layout != "as-passed")
    return f"""
rule case{seed} quantize
  tvm-ffi case{seed} op
  args x codes scales factor?
  input x
  input_scale factor
  output codes {recipe.codes}
  output_scale scales {recipe.scales} {laid_out}
  quantizes x codes scales=scales block={recipe.block} {form}=factor
"""


@pytest.mark.parametrize("is_healthy", [False, True], ids=["faulty", "healthy"])
def test_any_format_and_layout_gives_what_the_reference_does(shim, is_healthy):
    seeds = range(len(CASES))
    result = shim.run(
        lambda machine: [random_call(machine, seed, is_healthy) for seed in seeds],
        "".join(map(rule_of, seeds)),
    )
    for seed, expected in zip(seeds, result.value, strict=True):
        found = brief(f for f in result.findings if f["op"] == f"case{seed}")
        assert found == expected, CASES[seed]
    assert (result.summary["checked"], result.summary["unchecked"]) == (len(CASES), 0)
    kinds = set() if is_healthy else {"scale-floor", "scale-underflow"}
    assert {f["kind"] for f in result.findings} == kinds


def test_scales_that_are_packed_in_column_major_words_are_found(shim):
    """Only a scale that is NaN shows which one was read: its block is then the NaN scan's."""

    def program(machine):
        x, codes = ones(machine, "bf16", (5, 1024)), ones(machine, "e4m3", (5, 1024))
        stored = ones(machine, "e8m0", (2, 8, 4))
        words = stored.view(lambda values: values.view(np.int32)[:, :5, 0].T)
        codes[3, 5 * 128 : 7 * 128] = 0
        stored[1, 3, 1] = np.nan
        call(load(machine), "op", x, codes, words, 128, 1e-10)

    assert shim.run(program, GROUP_RULE).found == [
        ("scale-nan", "output_scale", 1, [3, 1, 1]),
        ("scale-floor", "input", 1, [3, 6 * 128]),
    ]


@pytest.mark.parametrize(
    ("epsilon", "blocks", "expected"),
    [
        (1e-10, 5, [("scale-underflow", "warning")]),
        (1e-10, 4, []),
        (1e-20, 1, [("scale-floor", "error")]),
    ],
)
def test_a_documented_epsilon_is_at_most_a_warning(shim, epsilon, blocks, expected):
    def program(machine):
        x, codes = ones(machine, "bf16", (100, 128)), ones(machine, "e4m3", (100, 128))
        x[:blocks], codes[:blocks] = 1e-18, 0
        call(load(machine), "op", x, codes, ones(machine, "fp32", (100, 1)), 128, epsilon)

    result = shim.run(program, GROUP_RULE)
    assert [(f["kind"], f["severity"]) for f in result.findings] == expected
    assert ("its epsilon" in result.stderr) == (blocks == 5)


@pytest.mark.parametrize(
    ("codes", "scales", "size", "reason"),
    [
        ((3, 256), (4, 2), 128, "layout"),
        ((4, 128), (4, 2), 128, "layout"),
        ((4, 256), (4, 1), 128, "layout"),
        ((4, 256), (3, 2), 128, "layout"),
        ((4, 256), (4, 2), 0, "signature"),
    ],
)
def test_a_result_that_does_not_fit_is_scanned_but_not_compared(shim, codes, scales, size, reason):
    def program(machine):
        x, result = ones(machine, "bf16", (4, 256)), ones(machine, "e4m3", codes)
        x[1, 2], result[...] = np.nan, 0
        call(load(machine), "op", x, result, ones(machine, "fp32", scales), size, 0.0)

    result = shim.run(program, GROUP_RULE)
    assert result.found == [("nan", "input", 1, [1, 2])]
    assert result.reasons == {"groups": {reason: 1}}


@pytest.mark.parametrize(
    ("data", "amax", "expected"),
    [
        (1, 0, [("scale-invalid", "input_scale", 16, [0])]),
        (1, -1, [("scale-invalid", "input_scale", 16, [0])]),
        (1, np.nan, [("scale-nan", "input_scale", 1, [0])]),
        (1, np.inf, [("scale-invalid", "input_scale", 1, [0])]),
        (0, 0, []),
    ],
)
def test_a_global_amax_must_be_positive_over_data(shim, data, amax, expected):
    def program(machine):
        fake = Fake(machine)
        fake.x[...], fake.amax[...], fake.result[...] = data, amax, 0
        fake()

    assert shim.run(program, FAKE_RULE).found == expected


@pytest.mark.parametrize("amax", [0.0, np.nan, 1.0])
def test_a_global_amax_may_be_passed_as_a_number(shim, amax):
    def program(machine):
        fake = Fake(machine)
        fake.amax = amax
        fake()

    rule = FAKE_RULE.replace("y amax", "y amax:float").replace("input_scale amax", "")
    expected = [] if amax == 1 else [("scale-invalid", "input_scale", 16, [0])]
    assert shim.run(program, rule).found == expected


def test_a_global_scale_for_each_row_sets_that_rows_limit(shim):
    def program(machine):
        fake = Fake(machine)
        fake.amax = holding(machine, np.float32([1, 1e9, 1, 0]))
        fake.result[1:] = 0
        fake()

    assert shim.run(program, FAKE_RULE).found == [
        ("scale-floor", "input", 4, [2, 0]),
        ("scale-underflow", "input", 4, [1, 0]),
        ("scale-invalid", "input_scale", 4, [3]),
    ]


@pytest.mark.parametrize(("value", "kind"), [(np.nan, "nan"), (np.inf, "inf")])
def test_a_non_finite_block_is_left_to_the_scan(shim, value, kind):
    def program(machine):
        fake = Fake(machine)
        fake.x[2, 20], fake.result[2, 16:32] = value, 0
        fake()

    assert shim.run(program, FAKE_RULE).found == [(kind, "input", 1, [2, 20])]


def floored(machine):
    fake = Fake(machine)
    fake.result[1, 16:32] = 0
    fake()
    machine.synchronize()


@pytest.mark.parametrize("variables", [{"QUANTSAN_LEVEL": "fast"}, {"QUANTSAN_ARM": "manual"}])
def test_nothing_counts_at_fast_or_while_unarmed(shim, variables):
    shim.run(floored, FAKE_RULE, **variables).assert_silent(checked=1)


def test_trap_mode_stops_at_a_floor(host):
    result = host.run(floored, FAKE_RULE, check=False, QUANTSAN_TRAP="1")
    assert result.found == [("scale-floor", "input", 1, [1, 16])]
    assert result.returncode == -signal.SIGABRT


def test_padding_never_counts_and_all_layers_and_replays_give_one_report(shim):
    def program(machine):
        engine, fakes = Engine(machine), [Fake(machine) for _ in range(3)]
        for fake in fakes:
            fake.result[2:] = 0
        engine.capture_with(fakes)
        engine.step(0)
        engine.step(2, times=2)
        engine.step(3, times=4)

    result = shim.run(program, ENGINE_RULES + FAKE_RULE)
    assert result.found == [("scale-floor", "input", 4, [2, 0])]
    (error,) = result.findings
    assert (error["run"], error["blocks"], result.summary["repeats"]) == (4, 12, 3 * 3)
    assert [other["like"] for other in result.alike] == [error["site"]] * 2


def test_a_floor_in_rows_that_may_be_padding_is_a_note(shim):
    def program(machine):
        engine, fake = Engine(machine).start(), Fake(machine, (ROWS + 3, 64))
        engine.step(2)
        fake.x[1:], fake.result[...] = 1e-9, 0
        fake()

    (note,) = shim.run(program, ENGINE_RULES + FAKE_RULE).findings
    assert (note["kind"], note["severity"], note["zone"]) == ("scale-floor", "note", "unknown-row")


class Zeros:
    """A group quantizer whose blocks all come out as zeros."""

    def __init__(self, machine, dtype="bf16", gap=0, rows=ROWS):
        self.module = load(machine)
        self.x = ones(machine, dtype, (rows, 512), 512 + gap)
        self.codes = ones(machine, "e4m3", (rows, 512))
        self.scales = ones(machine, "fp32", (rows, 4))
        self.x[...], self.codes[...], self.scales[...] = -0.0, 0, 1e-10 / 448

    def __call__(self):
        call(self.module, "op", self.x, self.codes, self.scales, 128, 1e-10)


@pytest.mark.parametrize(("rows", "is_live"), [(ROWS, True), (2 * ROWS, False)])
def test_underflow_in_rows_that_may_be_padding_stays_off_the_slow_path(shim, rows, is_live):
    """vLLM quantizes NaN in a padding token to -1e-10, of which its experts make 1e-20."""
    steps = 40

    def program(machine):
        engine, zeros = Engine(machine, layers=1), Zeros(machine, rows=rows)
        zeros.x[:-2] = zeros.codes[:-2] = zeros.scales[:-2] = 1
        zeros.x[-2:] = 1e-20
        engine.capture_with([zeros])
        engine.step(ROWS, times=steps)

    result = shim.run(program, ENGINE_RULES + GROUP_RULE)
    assert [f["kind"] for f in result.findings] == ["scale-underflow"] * is_live
    assert (result.check("flooring")["completed"] > steps / 2) == is_live


BETWEEN_TURNS = 21  # a run on which no sampled check is due


@pytest.mark.parametrize(("dtype", "gap"), [("bf16", 0), ("fp16", 1), ("fp32", 0), ("fp32", 1)])
@pytest.mark.parametrize("column", [128, 191, 255])
def test_one_lost_value_among_zeros_is_found_between_turns(shim, dtype, gap, column):
    def program(machine):
        zeros = Zeros(machine, dtype, gap)
        for _ in range(BETWEEN_TURNS - 1):
            zeros()
        machine.synchronize()
        zeros.x[1, column] = -(2.0**-24)
        zeros()

    result = shim.run(program, GROUP_RULE)
    assert result.found == [("scale-floor", "input", 1, [1, 128])]
    assert result.findings[0]["run"] == BETWEEN_TURNS


@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
@pytest.mark.parametrize(
    ("rows", "in_engine", "value", "kinds"),
    [
        ("  rows permuted\n", True, 1.004e-10, ["scale-floor"]),
        ("  rows permuted\n", True, 0.99e-10, []),
        ("  rows permuted\n", False, 1e-20, ["scale-underflow"]),
        ("", True, 1e-20, ["scale-underflow"]),
    ],
    ids=["over-epsilon", "under-epsilon", "no-engine", "in-order"],
)
def test_only_permuted_rows_in_an_engine_may_underflow(shim, dtype, rows, in_engine, value, kinds):
    def program(machine):
        zeros = Zeros(machine, dtype)
        step = zeros
        if in_engine:
            engine = Engine(machine, layers=1)
            engine.capture_with([zeros])
            step = partial(engine.step, ROWS)
        for _ in range(BETWEEN_TURNS - 1):
            step()
        machine.synchronize()
        zeros.x[...] = value
        step()

    result = shim.run(program, ENGINE_RULES * in_engine + GROUP_RULE + rows)
    assert [f["kind"] for f in result.findings] == kinds


@pytest.mark.parametrize("column", [0, 1, 127])
def test_one_value_over_epsilon_is_found_in_a_permuted_row_that_is_not_aligned(shim, column):
    def program(machine):
        engine, zeros = Engine(machine, layers=1), Zeros(machine, gap=1)
        zeros.x[...] = -1e-20
        engine.capture_with([zeros])
        engine.step(ROWS, times=BETWEEN_TURNS - 1)
        zeros.x[1, column] = -1.004e-10
        engine.step(ROWS)

    (note,) = shim.run(program, ENGINE_RULES + GROUP_RULE + "  rows permuted\n").findings
    assert (note["kind"], note["count"], note["first"]) == ("scale-floor", 1, [1, 0])


@pytest.mark.parametrize("layout", ["NHD", "HND"])
@pytest.mark.parametrize("factor", [1, 2**16], ids=["healthy", "underflowing"])
def test_an_nvfp4_append_is_compared_with_what_its_slots_hold(shim, layout, factor):
    """The rule is the built-in one. Row 2 is padding, and row 4's slot is outside the cache."""
    slots, live = np.array([13, 2, -1, 7, 4000]), [0, 1, 3]

    def program(machine):
        random, caches, scale_caches, factors = np.random.default_rng(1), [], [], []
        rows = [ones(machine, "bf16", (5, 3, 64)) for _ in "kv"]
        for x, by in zip(rows, (1, factor), strict=True):
            x[...] = heavy_tailed(random, x.values.shape)
            scale = NVFP4.global_scale(x.values) * by
            codes, scales, y = NVFP4.quantize(x.values, scale)
            for values, into in ((packed(codes), caches), (scales, scale_caches)):
                cache = np.zeros((4, 4, *values.shape[1:]), values.dtype)
                cache[slots[live] // 4, slots[live] % 4] = values[live]
                into.append(holding(machine, cache.swapaxes(1, 2) if layout == "HND" else cache))
            factors.append(holding(machine, np.float32([scale])))
        arguments = *rows, integers(machine, slots), *caches, *scale_caches, *factors
        module = load(machine, "page")
        name = "nvfp4_quantize_append_paged_kv_cache_with_slot_mapping"
        machine.capture(lambda: call(module, name, *arguments, int(layout == "HND")))()
        return NVFP4.lost(x.values, y) & np.isin(range(5), live)[:, None, None]

    result = shim.run(program)
    if factor == 1:
        result.assert_silent(checked=1)
        return
    assert result.found == [("scale-underflow", "input", *NVFP4.count_and_first(result.value))]
    (warning,) = result.findings
    assert (warning["severity"], warning["operand"]) == ("warning", "append_value")
    assert warning["slot"] == slots[warning["first"][0]]
