"""The dynamic loader's corners: scopes, other preloads, unloading, and another architecture."""

import _ctypes
import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD
from harness.command import quantsan
from harness.cublaslt import Library
from harness.native import assert_served, serve
from harness.shim import LIBRARY
from harness.tensors import ones
from harness.variants import variant

RIVAL = BUILD / "tests/rival.so"
GEMMS, LAUNCHES = 5, 6  # that the server makes
BAD_INPUT = ("nan", "input", 1, [3, 4])


def faulty_matmul(machine, library):
    w, x = ones(machine, "e4m3", (16, 16)), ones(machine, "e4m3", (16, 16))
    x[3, 4] = float("nan")
    library.set_body(lambda: 0)
    return library.matmul(w, x, ones(machine, "bf16", (16, 16)))


def load_cublaslt(machine, mode):
    paths = "cublaslt_13/libcublasLt.so.13", "matmul_caller_13.so"
    handles = [ctypes.CDLL(str(BUILD / "tests" / path), mode)._handle for path in paths]
    return handles, Library(machine).open()


@pytest.mark.parametrize("mode", [os.RTLD_LOCAL, os.RTLD_GLOBAL], ids=["local", "global"])
def test_a_library_that_is_closed_and_opened_again_is_still_checked(standin, mode):
    def program(machine):
        statuses = []
        for _ in range(3):
            handles, library = load_cublaslt(machine, mode)
            statuses.append(faulty_matmul(machine, library))
            for handle in [library.caller._handle, library.library._handle, *reversed(handles)]:
                _ctypes.dlclose(handle)
            assert "matmul_caller" not in Path("/proc/self/maps").read_text()
        return statuses

    result = standin.run(program)
    assert (result.value, result.summary["checked"], result.messages) == ([0] * 3, 3, [])
    assert result.found[0] == BAD_INPUT


def test_a_deeply_bound_library_runs_unharmed_and_the_run_does_not_pass_for_clean(standin):
    result = standin.run(
        lambda machine: faulty_matmul(machine, load_cublaslt(machine, os.RTLD_DEEPBIND)[1])
    )
    assert (result.value, result.stderr) == (0, "")
    (folder,) = standin.folder.iterdir()
    process = quantsan("run", "--", sys.executable, "-m", "harness.child", folder, "standin")
    assert process.returncode == 3
    assert "NOTHING WAS CHECKED" in process.stderr


def reached(result):
    return [result.stderr.count(f"rival {name}\n") for name in ("cublasLtMatmul", "cuLaunchKernel")]


def test_a_later_preload_is_reached_as_it_would_be_alone(tmp_path):
    result = serve(tmp_path, after=[RIVAL])
    assert_served(result)
    assert reached(result) == [GEMMS, LAUNCHES]


def test_an_earlier_preload_passes_launches_on_and_the_gemms_that_it_hides_are_missed_aloud(
    tmp_path,
):
    result = serve(tmp_path, before=[RIVAL])
    assert reached(result) == [GEMMS, LAUNCHES]
    assert {op["op"]: op["checked"] for op in result.summary["ops"]}["copy_rows"] == 4
    assert "gemm" in result.summary["never_checked"]


def test_the_shim_stays_when_a_program_that_opened_it_closes_it():
    """Its reporter thread is running by then."""
    program = f"""
import _ctypes, ctypes, time
shim = ctypes.CDLL({str(LIBRARY)!r})
check = (ctypes.c_void_p * 7).in_dll(shim, "quantsan_api_1")[1]
ctypes.CFUNCTYPE(None)(check)(b"nothing", 0, None, None)
_ctypes.dlclose(shim._handle)
time.sleep(0.1)
raise SystemExit(5)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("SUMMARY")) == (5, 1)


def test_it_builds_for_aarch64_and_finds_the_same_there_under_emulation(tmp_path):
    emulator = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"
    assert_served(serve(tmp_path, 2, variant("aarch64"), emulator=emulator), 2)


def test_the_dispatchers_hook_passes_on_the_address_of_a_result_on_aarch64(tmp_path):
    build, rules = variant("aarch64"), tmp_path / "rules"
    rules.write_text("rule op other\ntorch-op test op\nnamed x\ninput x")
    done = subprocess.run(
        ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", build / "tests/dispatcher_caller"],
        env=os.environ
        | {
            "QEMU_SET_ENV": f"LD_PRELOAD={build}/libquantsan.so",
            "QUANTSAN_RULES": rules,
            "QUANTSAN_LOG": tmp_path,
        },
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("ERROR nan in op")) == (0, 1)
