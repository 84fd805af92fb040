"""E8M0 scales that are packed four to a word are tied to their data. The kernels are stand-ins."""

import numpy as np
import pytest

from harness.deep_gemm import DeepGemm

# Rows, depth and block: one word with bytes to spare, whole words, a last word that is cut short.
SHAPES = [(5, 256, 128), (1, 1024, 128), (8, 640, 128), (5, 160, 32)]


@pytest.mark.parametrize(("rows", "depth", "block"), SHAPES)
def test_a_product_is_recomputed_through_packed_scales(shim, rows, depth, block):
    def program(machine):
        healthy, faulty = (DeepGemm(machine, rows, depth, block) for _ in range(2))
        faulty.weight.scales[:, -1] = 130
        healthy()
        faulty()

    result = shim.run(program, QUANTSAN_LEVEL="deep", QUANTSAN_ARM="now")
    assert [(f["kind"], f["site"]) for f in result.findings] == [("gemm-error", 2)]
    assert result.alike == []


@pytest.mark.parametrize("counts", [None, [3, 0]], ids=["dense", "masked"])
def test_a_packed_scale_is_held_to_its_own_block(shim, counts):
    def program(machine):
        for codes in (0, 1):
            gemm = DeepGemm(machine, counts=counts)
            gemm.weight.scales[..., 2::2, 4] = 0
            gemm.weight.codes[..., 2::2, 512:] = codes
            gemm()

    result = shim.run(program, QUANTSAN_ARM="now")
    experts = len(counts or [0])
    first = [0] * (experts - 1) + [2, 1, 0]
    assert result.found == [("scale-underflow", "weight_scale", 47 * experts, first)]
    assert (result.findings[0]["site"], result.alike) == (2, [])


@pytest.mark.parametrize("depth", [256, 640])
def test_nan_counts_in_a_packed_scale_and_not_in_its_spare_bytes(shim, depth):
    def program(machine):
        gemm = DeepGemm(machine, depth=depth, counts=[3, 4])
        gemm()
        machine.synchronize()
        gemm.input.scales[1, 2, 1] = np.uint8(0xFF)
        gemm()

    result = shim.run(program, QUANTSAN_ARM="now")
    assert result.found == [
        ("scale-nan", "input_scale", 1, [1, 2, 1] if depth < 512 else [1, 2, 0, 1])
    ]
    assert result.findings[0]["run"] == 2
