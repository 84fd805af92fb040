"""Finite scales at a GEMM or an MoE op: invalid, underflowed or stale. The ops are stand-ins."""

import ml_dtypes
import numpy as np
import pytest

from harness import cublaslt as lt
from harness.engine import ENGINE_RULES, Engine, call
from harness.modules import load
from harness.products import Linear, filled, rules
from harness.quantizers import heavy_tailed
from harness.shim import of_type
from harness.tensors import ones

E, N, K = 6, 64, 272

MOE_RULE = """
rule experts moe
  tvm-ffi scales op
  args x x_scale w w_scale
  input x
  input_scale x_scale static
  weight w {weight}
  weight_scale w_scale {settings}
"""


def moe_rule(settings="", weight=""):
    return MOE_RULE.format(settings=settings, weight=weight)


class Experts:
    def __init__(self, machine, scale_shape=(E,)):
        self.module = load(machine, "scales")
        self.x, self.x_scale = ones(machine, "e4m3", (4, K)), ones(machine, "fp32", (1,))
        self.w = ones(machine, "e4m3", (E, N, K), K + 5)
        self.w_scale = ones(machine, "fp32", scale_shape)

    def __call__(self):
        call(self.module, "op", self.x, self.x_scale, self.w, self.w_scale)


def flaws(result):
    return [(f["kind"], f["severity"], f["flaw"], f["count"], f["first"]) for f in result.findings]


@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize(("value", "flaw"), [(-1, "negative"), (0, "zero"), (1e-40, "subnormal")])
def test_an_expert_scale_spoilt_after_capture_is_found_on_the_next_replay(shim, level, value, flaw):
    def program(machine):
        experts = Experts(machine)
        replay = machine.capture(experts)
        for _ in range(6):
            replay()
        machine.synchronize()
        experts.w_scale[3:5] = value
        replay()

    result = shim.run(program, moe_rule("fp32 of=w shape=expert"), QUANTSAN_LEVEL=level)
    assert flaws(result) == [("scale-invalid", "error", flaw, 2, [3])]
    assert (result.findings[0]["run"], result.findings[0]["expert"]) == (7, 3)
    assert "expert 3" in result.stderr


@pytest.mark.parametrize(
    ("shape", "settings", "index", "covered"),
    [
        ((1,), "", [0], np.s_[:]),
        ((E,), "", [2], np.s_[2]),
        ((E, 2), "", [2, 1], np.s_[2, N // 2 :]),
        ((E, N), "", [2, 9], np.s_[2, 9]),
        ((E, 1, 3), "", [2, 0, 2], np.s_[2, :, 256:]),
        ((E, 17, N), "", [2, 5, 9], np.s_[2, 9, 80:96]),
        ((E * N,), "fp32 of=w shape=row", [2 * N + 9], np.s_[2, 9]),
        ((E, 2, 3), "fp32 of=w shape=32x128", [2, 1, 1], np.s_[2, 32:, 128:256]),
    ],
)
@pytest.mark.parametrize("data", [1, 0, 448])
def test_a_zero_scale_is_a_fault_only_over_its_own_data(
    host, shape, settings, index, covered, data
):
    """A quantizer that divides zeros by an amax of zero leaves 448."""

    def program(machine):
        experts = Experts(machine, shape)
        experts.w_scale[tuple(index)] = 0
        experts.w[...] = 0 if data == 1 else 1
        experts.w[covered] = data
        experts()

    expected = [("scale-invalid", "error", "zero", 1, index)] if data == 1 else []
    assert flaws(host.run(program, moe_rule(settings))) == expected


def test_the_scales_of_integer_weights_may_be_negative_or_over_padding_zero(host):
    def program(machine):
        experts = Experts(machine, (E, N, 17))
        experts.w, experts.w_scale = (
            experts.w.carried_as("uint8"),
            ones(machine, "fp16", (E, N, 17)),
        )
        experts.w_scale[0], experts.w_scale[1] = -1, 0
        experts.w[1] = 0x88
        experts()

    host.run(program, moe_rule(weight="int4")).assert_silent(checked=1)


@pytest.mark.parametrize("warms_up", [False, True])
def test_a_static_scale_counts_unarmed_but_for_a_known_warm_up(host, warms_up):
    def program(machine):
        experts = Experts(machine)
        experts.x_scale[...] = np.finfo(np.float32).min
        experts()

    result = host.run(program, moe_rule() + "warms-up" * warms_up, QUANTSAN_ARM="manual")
    assert result.found == [("scale-invalid", "input_scale", 1, [0])] * (not warms_up)


def test_an_invalid_scale_traps_before_the_op(host):
    def program(machine):
        experts = Experts(machine)
        experts.w_scale[1] = -2
        experts.module.set_body(lambda: print("ran", flush=True))
        experts.module.op(experts.x, experts.x_scale, experts.w, experts.w_scale)

    result = host.run(program, moe_rule(), check=False, QUANTSAN_TRAP="1")
    assert (result.returncode, result.stdout) == (-6, "")
    assert result.found == [("scale-invalid", "weight_scale", 1, [1])]


def test_odd_scales_in_padding_are_no_fault(shim):
    def program(machine):
        engine = Engine(machine).start()
        for layer in engine.layers:
            layer.gemm.x_scale[2:] = -1
        engine.step(2, times=9)
        engine.step(3, times=9)

    result = shim.run(program, ENGINE_RULES)
    assert result.found == [("scale-invalid", "input_scale", 1, [2])]
    assert result.findings[0]["run"] == 2 + 16  # the schedule starts at arming


@pytest.mark.parametrize(("value", "is_fault"), [(0.75, True), (2.0**-9, False)])
def test_a_kernel_that_keeps_exponents_needs_powers_of_two(shim, value, is_fault):
    def program(machine):
        layers = [Experts(machine, (E, 1, 3)) for _ in range(3)]
        replay = machine.capture(lambda: [layer() for layer in layers])
        for _ in range(6):
            replay()
        machine.synchronize()
        for layer in layers:
            layer.w_scale[4, 0, 1] = value
        replay()

    result = shim.run(program, moe_rule("power-of-two"))
    assert (
        flaws(result) == [("scale-invalid", "error", "not-power-of-two", 1, [4, 0, 1])] * is_fault
    )
    assert len(result.alike) == 2 * is_fault


@pytest.mark.parametrize(("generation", "errors"), [("9", 0), ("10", 1)])
def test_powers_of_two_may_be_needed_only_on_later_gpus(standin, generation, errors):
    def program(machine):
        experts = Experts(machine)
        experts.w_scale[...] = 0.3
        experts()

    result = standin.run(program, moe_rule("power-of-two=10"), STANDIN_GENERATION=generation)
    assert result.summary["errors"] == errors


@pytest.mark.parametrize("role", ["input", "weight"])
@pytest.mark.parametrize("shrink", [1, 2.0**-13])
def test_the_share_of_underflowed_scales_is_ml_dtypes(shim, role, shrink):
    def program(machine):
        linear = Linear(machine, "nvfp4")
        side = getattr(linear, role)
        scales = (side.made.astype(np.float64) * shrink).astype(ml_dtypes.float8_e4m3fn)
        side.scales[...] = scales
        machine.capture(linear)()
        lost = scales.astype(np.float64) < float(ml_dtypes.finfo(scales.dtype).smallest_normal)
        return np.argwhere(lost).tolist(), int((scales == 0).sum()), scales.size

    result = shim.run(program, rules("nvfp4"))
    lost, zeros, blocks = result.value
    if shrink == 1:
        result.assert_silent(checked=1)
        return
    assert result.found == [("scale-underflow", f"{role}_scale", len(lost), lost[0])]
    (warning,) = result.findings
    assert (warning["severity"], warning["zeros"], warning["blocks"]) == ("warning", zeros, blocks)
    assert zeros


def test_zero_block_scales_over_zeros_are_no_underflow(shim):
    def program(machine):
        linear = Linear(machine, "nvfp4")
        linear.weight.codes[8:], linear.weight.scales[8:] = 0, 0
        linear()

    shim.run(program, rules("nvfp4")).assert_silent(checked=1)


def shards(requantized):
    """The codes of gate and up, their own scales, and the scale that each expert's codes have."""
    random = np.random.default_rng(3)
    w = random.normal(size=(E, 2, N // 2, K)) * np.array([1, 0.4])[:, None, None]
    w[1], w[0, 1] = w[1, ::-1].copy(), w[0, 0]
    own = np.abs(w).max((2, 3)) / 448
    codes = (w / own[..., None, None]).astype(ml_dtypes.float8_e4m3fn).astype(np.float64)
    shared = own.max(1, keepdims=True).repeat(2, 1)
    codes *= (own / shared)[..., None, None] if requantized else 1
    return codes.reshape(E, N, K), own, shared


@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.parametrize("change", ["weights", "scales", "both"])
def test_requantized_shards_with_their_old_scales_are_stale(shim, per_row, change):
    def program(machine):
        def spread(scales):
            return scales.repeat(N // 2, 1) if per_row else scales

        (old, own, shared), (new, _, _) = shards(False), shards(True)
        experts = Experts(machine, spread(own).shape)
        experts.w[...] = new if change == "scales" else old
        experts.w_scale[...] = spread(shared if change == "scales" else own)
        replay = machine.capture(experts)
        replay()
        machine.synchronize()
        experts.w[...], experts.w_scale[...] = new, spread(shared if change == "both" else own)
        replay()
        return own[1].min() / own[1].max(), float(np.abs(experts.w.values[1, : N // 2]).max())

    result = shim.run(program, moe_rule())
    if change == "both":
        result.assert_silent(checked=2 if shim.machine == "host" else 1)
        return
    assert flaws(result) == [("scale-stale", "warning", "stale", E - 1, [1, 0])]
    (stale,) = result.findings
    assert (stale["ratio"], stale["peak"], stale["run"]) == pytest.approx((*result.value, 2))


def test_a_slice_that_lacks_its_peak_is_not_stale(host):
    def program(machine):
        experts = Experts(machine, (E, 2))
        codes, experts.w_scale[...], _ = shards(False)
        experts.w[...] = codes.clip(-320, 320)
        experts()

    host.run(program, moe_rule()).assert_silent(checked=1)


SOURCES = {
    "heavy": lambda random, shape: heavy_tailed(random, shape),
    "uniform": lambda random, shape: random.uniform(-1, 1, shape),
    "constant": lambda random, shape: np.ones(shape),
}


@pytest.mark.parametrize(
    ("source", "misfit", "flaw"),
    [
        *[(source, 1, None) for source in SOURCES],
        ("heavy", 1 / 50, "saturated"),
        ("uniform", 0.8, "saturated"),
        ("uniform", 2.0**16, "tiny"),
    ],
)
def test_codes_show_a_static_scale_that_no_hook_saw(standin, source, misfit, flaw):
    def program(machine):
        x = SOURCES[source](np.random.default_rng(4), (24, 512))
        scale = np.abs(x).max() / 448 * misfit
        b = filled(machine, "e4m3", (x / scale).clip(-448, 448), 528)
        a, d = ones(machine, "e4m3", (16, 512)), ones(machine, "bf16", (24, 16))
        library, b_scale = lt.Library(machine).open(), filled(machine, "fp32", [scale])
        for _ in range(2 if flaw == "tiny" else 1):
            library.matmul(a, b, d, b_scale=b_scale)
        codes = np.abs(b.values.astype(np.float64))
        return np.argwhere(codes == 448 if flaw != "tiny" else (codes > 0) & (codes < 2.0**-6))

    result = standin.run(program)
    found = result.value.tolist()
    assert flaws(result) == ([("clipping", "warning", flaw, len(found), found[0])] if flaw else [])


def test_an_outlier_under_a_dynamic_scale_is_no_fault(standin):
    def program(machine):
        random, library = np.random.default_rng(4), lt.Library(machine).open()
        a, d = ones(machine, "e4m3", (16, 512)), ones(machine, "bf16", (24, 16))
        for outlier in (50_000, 60_000, 70_000):
            x = random.uniform(-1, 1, (24, 512))
            x[0, 7] = outlier
            b = filled(machine, "e4m3", x / outlier * 448)
            library.matmul(a, b, d, b_scale=filled(machine, "fp32", [outlier / 448]))

    standin.run(program).assert_silent(checked=3)


def test_scales_are_measured_once_for_the_log(shim):
    def program(machine):
        experts = Experts(machine)
        experts.w_scale[...], experts.x_scale[...] = np.arange(1, E + 1) / 4, 0.5
        for _ in range(5):
            experts()

    measures = of_type(shim.run(program, moe_rule()).log, "measure")
    assert [(m["role"], m["static"], m["min"], m["max"]) for m in measures] == [
        ("input_scale", True, 0.5, 0.5),
        ("weight_scale", True, 0.25, 1.5),
    ]
