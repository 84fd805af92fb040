"""`weight-drift` where one band alone cannot tell a fault from an ordinary change."""

import numpy as np
import pytest

from harness.engine import call
from harness.modules import load
from harness.tensors import ones
from harness.updates import DENSE, RUNS, STACK, Layer, drifts, normal, rules, start

QUANTIZER_RULE = """
rule quantizer quantize
  tvm-ffi calibrated op
  args x scale
  input x
  input_scale scale fp32 static
"""


def kinds(result):
    return [x[:3] for x in drifts(result)]


@pytest.mark.parametrize("level", ["fast", "full"])
def test_alphas_may_follow_the_scale_of_their_activations(cuda, level):
    def program(machine):
        module, x = load(machine, "calibrated"), ones(machine, "bf16", (2, 32))
        for factor, is_calibrated, spoilt, noise in [
            (1.2, True, 1, 0),
            (300, True, 1, 0),
            (1.6, True, 1, 0.05),
            (1.2, False, 1, 0),
            (1.6, False, 1, 0.05),
            (1.2, True, 1 / 8, 0.05),
        ]:
            rng = np.random.default_rng(0)
            layer, scale = Layer(machine, "nvfp4", normal(rng, STACK)), ones(machine, "fp32", (4,))
            replay = machine.capture(lambda: (call(module, "op", x, scale), layer()))  # noqa: B023
            for step in range(RUNS + 4):
                if step == 4:
                    machine.synchronize()
                    if noise:
                        layer.w.update(rng, noise)
                    layer.w.alphas *= np.float32(factor)
                    layer.w.scales *= spoilt
                    layer.w.write()
                    scale[...] = 1 / factor if is_calibrated else 1
                replay()
            machine.synchronize()

    result = cuda.run(program, rules("nvfp4") + QUANTIZER_RULE, QUANTSAN_LEVEL=level)
    assert [x[1:] for x in kinds(result)] == [
        ("w_alphas", "scales-alone"),
        ("w_alphas", "jumped"),
        ("w_scales", "jumped"),
    ]


@pytest.mark.parametrize(("name", "factor"), [("mxfp8", 2), ("mxfp4", 0.5), ("nvfp4", 1 / 1.5)])
def test_a_slight_jump_of_narrow_scales_is_found_within_an_update(cuda, name, factor):
    def program(machine):
        for applied in 1, factor:
            rng, layer = start(machine, name, STACK)
            layer.w.update(rng, 0.05)
            layer.w.scales *= np.float32(applied)
            layer.w.write()
            layer.run()

    assert [(x[0], x[2]) for x in kinds(cuda.run(program, rules(name)))] == [(2, "jumped")]


def test_one_power_of_two_that_moves_without_its_codes_is_found(cuda):
    def program(machine):
        for seed in range(4):
            for is_requantized in True, False:
                rng, layer = start(machine, "ue8m0", (256, 1024), seed=seed)
                values, block = layer.w.values, rng.integers(8)
                values[200, 128 * block] = 2 * abs(values[128:, 128 * block :][:, :128]).max()
                layer.w.quantize(values)
                layer.w.write("scales", *["codes"] * is_requantized)
                layer.run()

    found = kinds(cuda.run(program, rules("ue8m0")))
    assert found == [(site, "w_scales", "scales-alone") for site in (2, 4, 6, 8)]


@pytest.mark.parametrize("name", ["tensor", "ue8m0", "mxfp8"])
def test_real_codes_must_not_keep_the_scales_of_dummy_weights(cuda, name):
    def program(machine):
        rng = np.random.default_rng(0)
        for is_real, is_static, parts in [
            (True, False, ["codes"]),
            (True, False, []),
            (False, False, []),
            (True, True, []),
        ]:
            layer = Layer(machine, name, normal(rng, DENSE))
            layer.w.quantize(rng.uniform(-1e-3, 1e-3, DENSE), is_static)
            layer.w.write()
            layer.run(3)
            values = normal(rng, DENSE) if is_real else rng.uniform(-1e-3, 1e-3, DENSE)
            layer.w.quantize(values, is_static)
            layer.w.write(*parts)
            layer.run()

    assert kinds(cuda.run(program, rules(name))) == [(1, "w_scales", "codes-alone")]


@pytest.mark.parametrize("noise", [0.25, 0.6])
def test_a_large_update_shows_by_itself_that_its_scales_are_stale(cuda, noise):
    def program(machine):
        for is_static, parts in (False, ["codes"]), (False, []), (True, []):
            rng, layer = start(machine, "channel", DENSE)
            layer.w.update(rng, noise, *parts, is_static=is_static)
            layer.run()

    assert kinds(cuda.run(program, rules("channel"))) == [(1, "w_scales", "codes-alone")]


@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_one_band_that_an_update_turns_over_is_no_sign_of_stale_scales(host, name):
    def program(machine):
        rng, layer = start(machine, name, DENSE)
        layer.w.update(rng, 0.1, is_static=True)
        layer.w.codes[:16, ::2] *= -1
        layer.w.write()
        layer.run()

    assert kinds(host.run(program, rules(name))) == []


def test_other_codes_must_not_come_with_inverted_scales(cuda):
    def program(machine):
        for power in 1, -1:
            rng, layer = start(machine, "tensor", DENSE)
            layer.w.quantize(normal(rng, DENSE, 1))
            layer.w.scales = (layer.w.scales / 8) ** power
            layer.w.write()
            layer.run()

    assert kinds(cuda.run(program, rules("tensor"))) == [(2, "w_scales", "jumped")]


@pytest.mark.parametrize("name", ["tensor", "channel", "ue8m0"])
def test_other_values_must_not_be_cast_to_codes_as_they_are(cuda, name):
    def program(machine):
        for is_cast in False, True:
            rng, layer = start(machine, name, DENSE)
            layer.w.quantize(normal(rng, DENSE, 0.002), is_static=True)
            if is_cast:
                layer.w.codes = normal(rng, DENSE)
            layer.w.write()
            layer.run()

    assert kinds(cuda.run(program, rules(name))) == [(2, "w", "jumped")]


def test_an_update_may_bring_its_scales_in_a_new_tensor(cuda):
    def program(machine):
        for factor in 1, 8:
            rng, layer = start(machine, "channel", DENSE)
            layer.w.tensors["scales"] = ones(machine, "fp32", layer.w.scales.shape)
            layer.w.update(rng, 0.05)
            layer.w.scales *= factor
            layer.w.write()
            layer.replays.clear()
            layer.run()

    assert kinds(cuda.run(program, rules("channel"))) == [(2, "w_scales", "jumped")]
