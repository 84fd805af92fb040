"""The C code under ASan with UBSan, and under TSan.

QUANTSAN_SANITIZE holds other arguments for pytest, such as more files, to run with the first two.
"""

import os
import subprocess
import sys

import pytest

from harness import ROOT, file_of
from harness.native import assert_served, serve
from harness.variants import SANITIZER_OPTIONS, runtime, variant

THREADS = 16
TOPICS = "scan story serving flooring kv_scales products round_trip dumps launches cublaslt explain"


@pytest.mark.parametrize("level", ["fast", "full", "deep"])
@pytest.mark.parametrize(("name", "library"), [("address", "libasan.so"), ("thread", "libtsan.so")])
def test_many_threads_that_capture_and_launch_at_once(tmp_path, name, library, level):
    result = serve(tmp_path, THREADS, variant(name), [runtime(library)], QUANTSAN_LEVEL=level)
    assert_served(result, THREADS)


def test_threads_that_meet_at_the_first_error_dump_it_once(tmp_path):
    folder = tmp_path / "dumps"
    serve(tmp_path, THREADS, variant("thread"), [runtime("libtsan.so")], QUANTSAN_DUMP=folder)
    assert [path.suffix for path in folder.iterdir()] == [".safetensors"]


def test_the_tests_of_the_checks_and_the_hooks_pass_under_asan_and_ubsan():
    files = " ".join(str(file_of(topic)) for topic in TOPICS.split())
    arguments = os.environ.get("QUANTSAN_SANITIZE", files).split()
    # ASan needs to see the C++ runtime at its start, which in Python is loaded later.
    preloads = f"{runtime('libasan.so')} {runtime('libstdc++.so')}"
    env = {"QUANTSAN_BUILD": str(variant("address")), "LD_PRELOAD": preloads} | SANITIZER_OPTIONS
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not gpu", *arguments]
    assert subprocess.run(command, cwd=ROOT, env=os.environ | env).returncode == 0
