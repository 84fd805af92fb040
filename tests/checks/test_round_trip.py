"""`quant-error`, and scales between a quantizer and its GEMM. Both ops are stand-ins."""

import numpy as np
import pytest

from harness.engine import call
from harness.modules import load
from harness.products import Linear, Quantized, filled, rules
from harness.quantizers import RECIPES, heavy_tailed
from harness.tensors import Scales, ones

DEEP = {"QUANTSAN_LEVEL": "deep"}
MIX_UPS = [("linear", "128x4"), ("128x4", "linear"), ("transposed", "linear"), ("8x4", "128x4")]


def kinds(result):
    return [(f["kind"], f["severity"], f["op"], f.get("fits")) for f in result.findings]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_right_quantizer_and_gemm_are_silent(shim, recipe):
    def program(machine):
        linear = Linear(machine, recipe, (67, 40, 640), "128x4")
        replay = machine.capture(linear.after_quantizer)
        replay()
        replay()

    checked = 4 if shim.machine == "host" else 2
    shim.run(program, rules(recipe, "128x4", "128x4"), **DEEP).assert_silent(checked)


def test_mx_scales_that_are_rounded_down_may_clip(host):
    def program(machine):
        made = Quantized(machine, "mxfp8", (64, 256))
        scales = np.exp2(np.floor(np.log2(made.recipe.amax(made.x.values))) - 8)
        ratios = made.x.values.astype(np.float64) / made.recipe.spread(scales, 256)
        made.scales[...], made.codes[...] = scales, ratios.clip(-448, 448)
        made()
        return np.abs(ratios).max()

    result = host.run(program, rules("mxfp8"), **DEEP)
    assert result.value > 500
    result.assert_silent(checked=1)


@pytest.mark.parametrize(
    ("codes", "scales"), [(0, 0), (0, 0x7F), (0, 0xFE), (0x7E, 0), (0x38, 0x7F), (None, None)]
)
def test_outputs_that_were_never_written(shim, codes, scales):
    def program(machine):
        made = Quantized(machine, "mxfp8", (16, 256))
        for tensor, byte in ((made.codes, codes), (made.scales, scales)):
            stale = np.random.default_rng(0).integers(0x7F, size=tensor.storage.size)
            tensor.storage[...] = stale if byte is None else byte
            tensor.upload()
        machine.capture(made)()

    result = shim.run(program, rules("mxfp8"), **DEEP)
    assert kinds(result)[0] == ("quant-error", "error", "quantize", None)
    assert result.findings[0]["count"] == result.findings[0]["tried"] == 128


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("level", ["full", "deep"])
def test_one_wrong_code_is_named_at_deep(shim, recipe, level):
    def program(machine):
        made = Quantized(machine, recipe, (9, 384))
        column = int(np.abs(made.values[5]).argmax())
        per_byte = 384 // made.codes.values.shape[1]
        sign = 0x08 if per_byte == 2 and column % 2 == 0 else 0x80
        made.codes.storage.reshape(9, -1)[5, column // per_byte] ^= sign
        made.codes.upload()
        made()
        return column, float(made.x.values[5, column]), -made.values[5, column]

    result = shim.run(program, rules(recipe), QUANTSAN_LEVEL=level)
    column, *values = result.value
    assert result.found == [("quant-error", "input", 1, [5, column])] * (level == "deep")
    for error in result.findings:
        assert [error["expected"], error["found"]] == pytest.approx(values, rel=1e-4)


def test_a_block_counts_once_wherever_it_is_wrong_and_healthy_runs_add_nothing(shim):
    """On a GPU, eight threads share a block. The faulty run is not a turn of the schedule."""
    wrong = [(1, 15), (2, 16), (3, 127), (4, 130), (4, 250), (6, 383)]

    def program(machine):
        made = Quantized(machine, "groups", (9, 384))
        replay = machine.capture(made)
        for _ in range(11):
            replay()
        machine.synchronize()
        for row, column in wrong:
            made.codes[row, column] = -448 if made.values[row, column] > 0 else 448
        replay()

    result = shim.run(program, rules("groups"), **DEEP)
    assert result.found == [("quant-error", "input", 5, [1, 15])]
    assert result.findings[0]["tried"] == 9 * 3


def test_a_few_floored_blocks_stay_scale_floor(host):
    def program(machine):
        made = Quantized(machine, "groups", (9, 384))
        made.codes[3, :128], made.scales[3, 0] = 0, 1e9
        made()

    assert host.run(program, rules("groups"), **DEEP).found == [("scale-floor", "input", 1, [3, 0])]


@pytest.mark.parametrize(("written", "declared"), MIX_UPS)
def test_a_quantizer_that_writes_another_layout_is_told_which(shim, written, declared):
    def program(machine):
        Quantized(machine, "mxfp8", (128, 512), written)()

    result = shim.run(program, rules("mxfp8", declared), **DEEP)
    assert kinds(result) == [("quant-error", "error", "quantize", written)]


@pytest.mark.parametrize(("written", "read"), MIX_UPS)
@pytest.mark.parametrize(("level", "kind"), [("full", "scale-shape"), ("deep", "quant-error")])
def test_a_gemm_that_reads_another_layout_is_told_which(shim, written, read, level, kind):
    """The buffers are of one size, so no shape can tell."""

    def program(machine):
        linear = Linear(machine, "nvfp4", layout=written)
        machine.capture(linear.after_quantizer)()

    only_inputs = rules("nvfp4", written, read).replace("multiplies", "#")
    result = shim.run(program, only_inputs, QUANTSAN_LEVEL=level)
    assert kinds(result) == [(kind, "error", "multiply", written)]
    assert (result.findings[0]["role"], result.findings[0]["producer"]) == ("input_scale", 1)
    assert f"in the {written} layout" in result.stderr


@pytest.mark.parametrize("rewritten", ["scales", "codes"])
def test_what_an_unhooked_kernel_has_rewritten_is_not_held_to_the_quantizer(shim, rewritten):
    def program(machine):
        linear = Linear(machine, "nvfp4")
        other = Quantized(machine, "nvfp4", (128, 512), "128x4", seed=int(rewritten == "codes"))
        linear.input()
        for name in {"scales", rewritten}:
            to, source = getattr(linear.input, name), getattr(other, name)
            machine.enqueue_copy(to.address, source.address, source.storage.nbytes)
        linear()

    shim.run(program, rules("nvfp4", "linear", "128x4")).assert_silent(checked=2)


@pytest.mark.parametrize("rounded", [False, True])
def test_scales_that_are_rounded_after_the_quantizer(shim, rounded):
    def program(machine):
        linear = Linear(machine, "groups")
        made = linear.input
        made()
        made.scales = Scales(machine, "fp32", made.made.shape, "transposed")
        made.scales[...] = np.exp2(np.ceil(np.log2(made.made))) if rounded else made.made
        linear()

    only_inputs = rules("groups", "linear", "transposed").replace("multiplies", "#")
    result = shim.run(program, only_inputs, **DEEP)
    assert kinds(result) == [("quant-error", "error", "multiply", None)] * rounded


STATIC_RULES = """
rule static quantize
  tvm-ffi statics other_op
  args x codes scale
  input x
  input_scale scale static
  output codes
  quantizes x codes global=scale

rule multiply gemm
  tvm-ffi statics op
  args a a_scale w w_scale
  input a
  input_scale a_scale
  weight w
  weight_scale w_scale
"""


@pytest.mark.parametrize(("used", "is_stale"), [(0.5, False), (1, False), (0.125, True)])
@pytest.mark.parametrize("level", ["full", "deep"])
def test_a_gemm_given_another_static_scale_than_the_quantizer(shim, used, is_stale, level):
    """A caller that passes 1 applies the scale afterwards."""

    def program(machine):
        module = load(machine, "statics")
        x = filled(machine, "bf16", heavy_tailed(np.random.default_rng(0), (8, 256)))
        codes = filled(machine, "e4m3", (x.values.astype(np.float64) * 2).clip(-448, 448))
        w, scales = (
            ones(machine, "e4m3", (8, 256)),
            [filled(machine, "fp32", [s]) for s in (0.5, used, 1)],
        )

        def both():
            call(module, "other_op", x, codes, scales[0])
            call(module, "op", codes, scales[1], w, scales[2])

        machine.capture(both)()

    result = shim.run(program, STATIC_RULES, QUANTSAN_LEVEL=level)
    assert kinds(result) == [("scale-stale", "warning", "multiply", None)] * is_stale
    assert [(f["found"], f["expected"]) for f in result.findings] == [(used, 0.5)] * is_stale
