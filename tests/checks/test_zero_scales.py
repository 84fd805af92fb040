"""Bands of scales that are all zero over real codes, and a masked quantizer's zeros. The kernels
are stand-ins, under the built-in rules."""

import numpy as np
import pytest

from harness.deep_gemm import DeepGemm
from harness.engine import ENGINE_RULES, Engine
from harness.marlin import Marlin
from harness.masked_quantizer import MaskedQuantizer
from harness.shim import problems

# Where the zeros are among [2, 96, 5] scales, their count, and the first in the words' shape.
BANDS = {
    "tensor": (np.s_[:], 960, [0, 0, 0, 0]),
    "expert": (np.s_[1], 480, [1, 0, 0, 0]),
    "shard": (np.s_[1, 64:], 160, [1, 64, 0, 0]),
    "column": (np.s_[0, :, 4:], 96, [0, 0, 1, 0]),
}


def errors(result):
    found = problems(result) + result.alike
    assert {(f["kind"], f["severity"], f["flaw"]) for f in found} == {
        ("scale-invalid", "error", "zero")
    }
    return [(f["site"], f["role"], f["count"], f["first"]) for f in found]


@pytest.mark.parametrize("band", BANDS)
def test_a_zeroed_band_is_one_error_unless_it_is_padding(cuda, band):
    where, count, first = BANDS[band]

    def program(machine):
        for is_padding in (True, False):
            gemm = DeepGemm(machine, counts=[3, 0])
            gemm.weight.scales[where] = 0
            if is_padding:
                gemm.weight.codes[...] = gemm.weight.decoded * (gemm.weight.decoded > 1e-30)
            replay = machine.capture(gemm)
            replay()
            replay()

    result = cuda.run(program, QUANTSAN_ARM="now", QUANTSAN_LEVEL="fast")
    assert errors(result) == [(2, "weight_scale", count, first)]


def test_a_row_of_one_word_is_held_to_its_first_byte(shim):
    def program(machine):
        for exponent in (120, 0):
            gemm = DeepGemm(machine, depth=128)
            gemm.weight.scales.bytes[...] = 0
            gemm.input.scales.bytes[..., 1:] = 0
            gemm.input.scales.tensor.upload()
            gemm.weight.scales[...] = exponent
            gemm()

    assert errors(shim.run(program, QUANTSAN_ARM="now")) == [(2, "weight_scale", 96, [0, 0])]


def test_an_activations_zero_scales_count_only_in_live_rows(shim):
    def program(machine):
        for rows in (np.s_[3:], np.s_[:3]):
            gemm = DeepGemm(machine, counts=[4, 3])
            gemm.input.scales[1, rows] = 0
            gemm()

    ((site, role, _, first),) = errors(shim.run(program, QUANTSAN_ARM="now"))
    assert (site, role, first) == (2, "input_scale", [1, 0, 0, 0])


@pytest.mark.parametrize("is_replaced", [True, False])
def test_zero_scales_of_dummy_weights_count_only_if_they_are_served(standin, is_replaced):
    def program(machine):
        engine, gemm = Engine(machine, layers=1), Marlin(machine)
        gemm.scales[...] = 0
        engine.forward(attends=False)
        engine.replay = machine.capture(lambda: (engine.forward(), gemm()))
        engine.step(0, times=2)
        machine.synchronize()
        gemm.scales[...] = 0.01 * is_replaced
        engine.step(2, times=3)

    result = standin.run(program, ENGINE_RULES)
    assert [f["kind"] for f in problems(result)] == ["scale-invalid"] * (not is_replaced)


@pytest.mark.parametrize(
    ("columns", "count"), [(np.s_[:], 1536), (np.s_[128:256], 512)], ids=["tensor", "shard"]
)
def test_a_repacked_weights_zero_scales_are_an_error_unless_they_are_padding(cuda, columns, count):
    def program(machine):
        for is_padding in (True, False):
            gemm = Marlin(machine)
            gemm.scales[:, columns] = 0
            if is_padding:
                gemm.codes.values.reshape(32, 384, 2)[:, columns] = 0
                gemm.codes.upload()
            gemm()

    result = cuda.run(program, QUANTSAN_ARM="now")
    assert errors(result) == [(2, "weight_scale", count, [0, columns.start or 0])]


@pytest.mark.parametrize(
    ("level", "is_fused", "found"),
    [
        ("full", False, ("scale-invalid", "output_scale", 2, [1, 3, 2])),
        ("deep", True, ("scale-invalid", "output_scale", 2, [1, 3, 2])),
        ("deep", False, ("scale-floor", "input", 2, [9, 32])),
    ],
)
@pytest.mark.parametrize("is_spoilt", [False, True])
def test_a_masked_quantizer_must_not_zero_a_live_rows_scale(
    cuda, level, is_fused, found, is_spoilt
):
    def program(machine):
        engine, quantizer = Engine(machine, layers=1), MaskedQuantizer(machine, is_fused)
        quantizer.scales[1, 3, 2:] = 0 if is_spoilt else 1
        engine.forward(attends=False)
        engine.replay = machine.capture(lambda: (engine.forward(), quantizer()))
        engine.step(2, times=3)

    result = cuda.run(program, ENGINE_RULES, QUANTSAN_LEVEL=level)
    seen = [(f["kind"], f["role"], f["count"], f["first"], f["severity"]) for f in problems(result)]
    assert seen == [(*found, "error")] * is_spoilt
    assert result.summary["unchecked"] == 0
