"""Lets a test's program import examples/decoder, and with it the real vLLM kernels."""

import sys

import pytest

from harness import ROOT

sys.path.append(str(ROOT / "examples"))

needs_kernels = pytest.mark.skipif(
    not (ROOT / ".cache/decoder/_C_stable_libtorch.abi3.so").exists(),
    reason="run `make -C examples/decoder/kernels` first",
)
