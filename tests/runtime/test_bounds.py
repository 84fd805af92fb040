"""Long runs and extreme sizes: memory and the log stay bounded, and what is left out is counted."""

import mmap
import os
import subprocess
from ctypes import c_int64, c_size_t, c_uint64
from pathlib import Path

import numpy as np
import pytest

from harness.api import ACTIVATION, WEIGHT, Api
from harness.modules import GEMM_RULES, Gemm
from harness.shim import Shim
from harness.tensors import ones

NAN = float("nan")
MAX_SITES = 131_071
RUNS = {"standin": 20_000, "gpu": 1_000_000}


def footprint(machine):
    """Bytes in use on the host, and on the device less a constant."""
    machine.synchronize()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return np.array([resident, -machine.free_bytes()])


def growth(machine, runs, work):
    """Over all but the first tenth of the runs."""
    for run in range(runs):
        if run == runs // 10:
            before = footprint(machine)
        work(run)
        if run % (runs // 200) == 0:
            machine.synchronize()
    return footprint(machine) - before


def assert_bounded(result):
    on_host, _ = result.value
    assert on_host < 1 << 20
    assert len(result.log) < 200
    assert len(result.stderr) < 8000


def replays(machine, runs):
    gemm = Gemm(machine)
    gemm.w_scale[2] = NAN
    replay = machine.capture(gemm)
    return growth(machine, runs, lambda _: replay())


def eager_calls(machine, runs):
    api, x = Api(machine), ones(machine, "bf16", (97, 32))
    x[0, 3] = NAN
    tensor = api.describe(x)
    shape = tensor.contents.shape

    def check(run):
        shape[0], shape[1] = 1 + run % 97, 16 + run % 8
        api.check_described("x", ACTIVATION, tensor)

    return growth(machine, runs, check)


def test_replays_of_a_permanent_fault(cuda):
    runs = RUNS[cuda.machine]
    result = cuda.run(lambda machine: replays(machine, runs), GEMM_RULES)
    assert result.found == [("scale-nan", "weight_scale", 1, [2])]
    assert (result.summary["repeats"], result.summary["dropped"]) == (runs - 1, 0)
    assert_bounded(result)


def test_eager_calls_of_changing_shapes_with_a_permanent_fault(cuda):
    runs = RUNS[cuda.machine]
    result = cuda.run(lambda machine: eager_calls(machine, runs))
    summary = result.summary
    assert result.found[0] == ("nan", "input", 1, [0, 3])
    assert (summary["checked"], summary["unchecked"], summary["dropped"]) == (runs, 0, 0)
    assert summary["errors"] + summary["repeats"] + summary["consequences"] == runs
    assert_bounded(result)


@pytest.mark.parametrize("work", [replays, eager_calls])
def test_a_long_run_takes_no_more_device_memory(standin, work):
    """On the stand-in alone, since other processes change a real GPU's free memory."""
    _, on_device = standin.run(lambda machine: work(machine, RUNS["standin"]), GEMM_RULES).value
    assert on_device == 0


def check_each_row(machine, weights):
    """Each row is a weight, and so a site, of its own."""
    api = Api(machine)
    tensor = api.describe(weights.view(lambda values: values[0]))
    for row in range(len(weights.values)):
        api.check_described("w", WEIGHT, tensor)
        tensor.contents.data += weights.values.strides[0]
        if row % 1000 == 0:
            machine.synchronize()


def test_sites_past_the_limit_are_counted_as_unchecked(cuda):
    def program(machine):
        weights = ones(machine, "e4m3", (MAX_SITES + 500, 16))
        weights[[99_999, MAX_SITES - 1, MAX_SITES], 4] = NAN
        check_each_row(machine, weights)

    result = cuda.run(program)
    assert [f["site"] for f in result.findings] == [100_000, MAX_SITES]
    assert result.summary["checked"] == MAX_SITES
    assert result.reasons == {"check::w": {"limit": 500}}


def test_the_most_sites_fit_in_64_mib_of_device_memory(standin):
    def program(machine):
        weights = ones(machine, "e4m3", (MAX_SITES + 500, 16))
        free = machine.free_bytes()
        check_each_row(machine, weights)
        return free - machine.free_bytes()

    result = standin.run(program)
    assert result.summary["checked"] == MAX_SITES
    assert 0 < result.value <= 64 << 20


def test_findings_that_the_mailbox_has_no_room_for_are_counted(cuda):
    """The reporter is held up by a pipe that is not read until the checks have run."""
    faults = 6000

    def program(machine):
        reader, writer = os.pipe()
        weights = ones(machine, "e4m3", (faults, 16))
        weights[:, 4] = NAN
        os.dup2(writer, 2)
        check_each_row(machine, weights)
        machine.synchronize()
        subprocess.Popen("cat", stdin=reader, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    summary = cuda.run(program).summary
    assert summary["dropped"] > 0
    assert summary["errors"] + summary["dropped"] == faults


def test_tensors_with_no_elements(shim):
    def program(machine):
        gemm = Gemm(machine)
        gemm.x[...] = gemm.w_scale[2] = NAN
        for name in ("x", "x_scale", "out"):
            setattr(gemm, name, getattr(gemm, name).view(lambda values: values[:0]))
        machine.capture(gemm)()
        Api(machine).check("x", ACTIVATION, gemm.x)

    result = shim.run(program, GEMM_RULES)
    assert result.found == [("scale-nan", "weight_scale", 1, [2])]
    assert result.reasons == {"check::x": {"empty": 1}}


@pytest.mark.parametrize("kind", ["host", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shape", [((1 << 32) + 4099,), ((1 << 16) + 3, 1 << 16)], ids=str)
def test_more_elements_than_32_bits_can_count(tmp_path, kind, shape):
    size, first = int(np.prod(shape)), (1 << 32) + 77

    def program(machine):
        if kind == "gpu":
            address = machine.allocate(size)
            machine.call("cuMemsetD8_v2", c_uint64(address), 0, c_size_t(size))
        else:
            zeros = np.zeros(size, np.uint8)
            address = zeros.ctypes.data
        nan = np.uint8([0x7F])
        for index in (first, size - 1):
            machine.copy(address + index, nan.ctypes.data, 1)
        extents = (c_int64 * len(shape))(*shape)
        changes = {"data": address, "rank": len(shape), "shape": extents, "strides": None}
        Api(machine).check("x", ACTIVATION, ones(machine, "e4m3", (1,)), **changes)

    result = Shim(kind, tmp_path).run(program)
    assert result.found == [("nan", "input", 2, list(np.unravel_index(first, shape)))]
