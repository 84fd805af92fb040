"""`gemm-error`. The GEMMs are stand-ins whose outputs NumPy has worked out."""

import numpy as np
import pytest

from harness import cublaslt as lt
from harness.engine import call
from harness.modules import load
from harness.products import Linear, filled, rules
from harness.quantizers import RECIPES, heavy_tailed
from harness.tensors import FLOATS, Scales

DEEP = {"QUANTSAN_LEVEL": "deep"}


def severities(result):
    return [(f["kind"], f["severity"], f["role"]) for f in result.findings]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_wrong_last_row_is_found_at_once(shim, recipe):
    def program(machine):
        linear = Linear(machine, recipe, (301, 40, 640))
        right = linear.out.values.astype(np.float64)
        linear.out[-1] = -right[-1]
        machine.capture(linear)()
        return right

    result = shim.run(program, rules(recipe), **DEEP)
    assert severities(result) == [("gemm-error", "error", "output")]
    (error,) = result.findings
    right = result.value[tuple(error["first"])]
    assert error["first"][0] == 300
    assert (error["expected"], error["found"]) == pytest.approx((right, -right), rel=2**-7)


@pytest.mark.parametrize(("factor", "severity"), [(1.01, None), (1.06, "warning"), (1.2, "error")])
def test_the_severity_follows_the_error(shim, factor, severity):
    def program(machine):
        linear = Linear(machine, "groups")
        linear.out[...] = linear.out.values.astype(np.float64) * factor
        linear()

    expected = [("gemm-error", severity, "output")] if severity else []
    assert severities(shim.run(program, rules("groups"), **DEEP)) == expected


def test_samples_move_until_they_meet_one_wrong_tile(shim):
    def program(machine):
        linear = Linear(machine, "groups", (256, 256, 128))
        linear.out[96:104, 160:168] = 1e6
        replay = machine.capture(linear)
        for _ in range(64):
            replay()

    (error,) = shim.run(program, rules("groups"), **DEEP).findings
    assert [index // 8 for index in error["first"]] == [12, 20]


@pytest.mark.parametrize(
    "variables", [{"QUANTSAN_LEVEL": "full"}, DEEP | {"QUANTSAN_ARM": "manual"}]
)
def test_nothing_is_recomputed_at_full_or_counts_unarmed(host, variables):
    def program(machine):
        linear = Linear(machine, "groups")
        linear.out[...] = 0
        linear()

    host.run(program, rules("groups"), **variables).assert_silent(checked=1)


def test_a_nan_is_only_the_scans_to_report(host):
    def program(machine):
        linear = Linear(machine, "groups")
        linear.out[...] = np.nan
        linear()

    assert severities(host.run(program, rules("groups"), **DEEP)) == [("nan", "error", "output")]


def scales_for(machine, mode, random, rows, depth):
    """A tensor in cuBLASLt's layout, and the scale of each value."""
    if mode in (lt.SCALAR, lt.OUTER_VEC):
        values = random.uniform(0.5, 2, 1 if mode == lt.SCALAR else rows)
        return filled(machine, "fp32", values), values[:, None]
    down, across = (128 if mode == lt.BLK128X128 else 1), (32 if mode == lt.VEC32_UE8M0 else 128)
    values = np.exp2(random.integers(-3, 3, (rows // down, depth // across)))
    if mode == lt.BLK128X128:
        tensor = filled(machine, "fp32", values, 8)
    else:
        form = ("fp32", "transposed") if mode == lt.VEC128 else ("e8m0", "128x4")
        tensor = Scales(machine, form[0], values.shape, form[1])
        tensor[...] = values
    return tensor, values.repeat(down, 0).repeat(across, 1)


@pytest.mark.parametrize(
    ("a_mode", "b_mode", "batch"),
    [
        (lt.SCALAR, lt.SCALAR, ()),
        (lt.SCALAR, lt.SCALAR, (3,)),
        (lt.OUTER_VEC, lt.OUTER_VEC, ()),
        (lt.BLK128X128, lt.VEC128, ()),
        (lt.VEC32_UE8M0, lt.VEC32_UE8M0, ()),
    ],
)
@pytest.mark.parametrize("forgets_alpha", [False, True])
def test_cublaslt_is_recomputed_in_each_mode(standin, a_mode, b_mode, batch, forgets_alpha):
    def program(machine):
        random = np.random.default_rng(5)
        tensors, values = {"a_mode": a_mode, "b_mode": b_mode}, {}
        for name, mode, rows in (("a", a_mode, 256), ("b", b_mode, 32)):
            codes = heavy_tailed(random, (*batch, rows, 640)).clip(-400, 400)
            tensors[name] = filled(machine, "e4m3", codes, 656)
            tensors[f"{name}_scale"], scales = scales_for(machine, mode, random, rows, 640)
            values[name] = tensors[name].values.astype(np.float64) * scales
        bias = filled(machine, "bf16", random.normal(0, 100, 256))
        product = values["b"] @ values["a"].swapaxes(-1, -2) * (1 if forgets_alpha else 3)
        d = filled(machine, "bf16", product + bias.values.astype(np.float64), 264)
        library = lt.Library(machine).open()
        library.matmul(d=d, alpha=3.0, bias=bias, epilogue=lt.EPILOGUE_BIAS, **tensors)

    result = standin.run(program, **DEEP)
    assert severities(result) == [("gemm-error", "error", "output")] * forgets_alpha


FORM_RULE = """
rule form gemm
  tvm-ffi products op
  args x w scale out splits:int
  input x float|i8
  weight w float|i8
  weight_scale scale
  output out
  multiplies x w out weight-scale=scale splits=splits {}
"""


def rounded_in_blocks(x):
    blocks = x.reshape(len(x), -1, 128)
    scales = np.abs(blocks).max(-1, keepdims=True) / 448
    return ((blocks / scales).astype(FLOATS["e4m3"]).astype(float) * scales).reshape(x.shape)


@pytest.mark.parametrize("form", ["i8", "kn", "nk", "splits", "quantizes-input"])
def test_other_forms_of_product(shim, form):
    """The weight is square, so only the rule can tell its axes. Its rows are not contiguous for
    `kn` and `nk`."""

    def program(machine):
        random = np.random.default_rng(6)
        x, w = (random.integers(-128, 128, (rows, 256)) for rows in (9, 256))
        carrier = "uint8" if form == "i8" else "bf16"
        stored = filled(machine, carrier, w.T if form in ("kn", "nk") else w)
        weight = stored.view(np.transpose) if form == "nk" else stored
        operands = filled(machine, carrier, x), weight, filled(machine, "fp32", [0.25])
        right = (rounded_in_blocks(x) if form == "quantizes-input" else x) @ w.T / 4
        parts = np.stack([right * 3, right * -2]) if form == "splits" else right[None]
        out = filled(machine, "fp32", parts)
        for run in range(4):
            out[:, -1] = parts[:, -1] * (2 if run == 3 else 1)
            call(load(machine, "products"), "op", *operands, out, len(parts))
            machine.synchronize()

    word = "" if form in ("i8", "splits") else form
    (error,) = shim.run(program, FORM_RULE.format(word), **DEEP).findings
    assert (error["kind"], error["run"], error["first"][:2]) == ("gemm-error", 4, [0, 8])
