"""Dumps of operands that are strided, swizzled or over the size cap."""

import numpy as np
import pytest

from harness.dumps import assert_reproduced, run_dumping
from harness.engine import call
from harness.modules import GEMM_RULES, Gemm, load
from harness.tensors import Scales, ones, swizzled_offsets

NAN = float("nan")
CAP = 64 << 20
X = np.arange(4 * 32).reshape(4, 32)

LAYOUT_RULES = """
rule laid_out gemm
  tvm-ffi kernels op
  args x w scales
  input x
  weight w
  weight_scale scales e8m0 of=w block=32 layout=128x4
"""


def test_strides_padding_and_swizzles_are_kept_raw(shim):
    def program(machine):
        x = ones(machine, "bf16", (4, 33), pitch=40).view(lambda values: values[::-1, 1:])
        x[...] = X
        scales = Scales(machine, "e8m0", (130, 3), "128x4")
        scales[129, 2] = NAN
        call(load(machine), "op", x, ones(machine, "e4m3", (130, 96)), scales)
        return scales.storage

    result, dump = run_dumping(shim, program, LAYOUT_RULES)
    assert dump.stored("scales").tobytes() == result.value.tobytes()
    assert dump.operand("x")["strides"] == [-40, 1]
    rows = np.lib.stride_tricks.as_strided(dump.stored("x"), (4, 32), (80, 2))
    assert (rows[::-1] == X).all()
    assert np.isnan(dump.stored("x")[32:39]).all()
    (block,) = assert_reproduced(dump).blocks
    assert (block["scale"]["index"], block["scale"]["codes"]) == ([129, 2], [0xFF])
    assert (block["data"]["index"], block["data"]["values"]) == ([129, 64], [1] * 32)


@pytest.mark.parametrize("row", [0, 8999])
def test_past_the_cap_the_scales_and_a_window_are_kept(shim, row):
    def program(machine):
        w = ones(machine, "uint8", (9000, 8192))
        w.values[...] = np.arange(9000)[:, None] % 100
        w[row, 77] = 0x7F
        scales = Scales(machine, "e8m0", (9000, 256), "128x4")
        call(load(machine), "op", ones(machine, "bf16", (4, 8192)), w.carried_as("e4m3"), scales)

    result, dump = run_dumping(shim, program, LAYOUT_RULES)
    assert CAP * 0.99 < dump.path.stat().st_size < CAP + (1 << 16)
    assert "window_shape" not in dump.operand("scales") | dump.operand("x")
    (start, _), (rows, _) = (dump.operand("w")[key] for key in ("window_start", "window_shape"))
    assert start <= row < start + rows <= 9000
    assert (dump.stored("w").view(np.uint8)[:, 0] == np.arange(start, start + rows) % 100).all()
    assert "a window around the fault" in result.messages[0]
    explanation = assert_reproduced(dump)
    assert explanation.summary["partial"]
    assert explanation.blocks[0]["data"]["index"] == [row, 64]


def test_a_bad_output_keeps_the_weights_of_its_channel(host):
    def program(machine):
        gemm = Gemm(machine, weight_shape=(20000, 8192))
        gemm.w_scale = ones(machine, "fp32", (20000,))
        gemm.result, gemm.out = (ones(machine, "bf16", (4, 20000)) for _ in range(2))
        gemm.result[1, 12000] = NAN
        gemm()

    _, dump = run_dumping(host, program, GEMM_RULES)
    (start, _), (rows, _) = (dump.operand("w")[key] for key in ("window_start", "window_shape"))
    assert start + rows // 2 == 12000
    assert_reproduced(dump)


def test_swizzled_scales_past_the_cap_are_cut_between_tiles(host):
    experts, rows, blocks = 3, 2000, 32768

    def program(machine):
        scales = ones(machine, "uint8", (experts * 2048 * blocks,))
        band = swizzled_offsets((128, blocks), 128)[0]
        scales[(2 * 2048 + 1920) * blocks + band[1999 - 1920, 9]] = 0xFF
        w = ones(machine, "e4m3", (1, 1, 1))
        w = w.view(lambda values: np.broadcast_to(values, (experts, rows, blocks * 2)))
        call(load(machine), "op", ones(machine, "bf16", (4, 32)), w, scales)

    _, dump = run_dumping(host, program, LAYOUT_RULES.replace("32", "2 batched"))
    start, shape = (dump.operand("scales")[key] for key in ("window_start", "window_shape"))
    assert (start[0], start[1] % 128, start[1] + shape[1], shape[0]) == (2, 0, rows, 1)
    assert dump.finding["first"] == [2, 1999, 9]
    assert_reproduced(dump)
