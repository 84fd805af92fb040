"""The dispatcher's hook, in a stand-in for PyTorch whose layout is changed in one way at a time."""

import _ctypes
import ctypes

import pytest

from harness import BUILD
from harness.modules import GEMM_RULES, Gemm


@pytest.mark.parametrize("change", ["", "kernel", "name", "tag", "value", "symbols"])
def test_another_layout_is_left_alone_and_is_one_gap(host, change):
    def program(machine):
        library = ctypes.CDLL(BUILD / "tests/dispatcher/libtorch_cpu.so")
        library.run_dispatcher.restype = ctypes.c_bool
        is_unharmed = library.run_dispatcher(change.encode())
        if change == "symbols":
            ctypes.CDLL(_ctypes.__file__)["PyInit__ctypes"]  # as any import does
        Gemm(machine)()
        return is_unharmed

    result = host.run(program, GEMM_RULES + "\nrule op other\ntorch-op test op\nnamed x\ninput x")
    assert (result.value, result.reasons) == (True, {})
    assert result.gaps == ([("torch::dispatcher", "abi")] if change else [])
    assert result.found == ([] if change else [("nan", "input", 1, [0])])
