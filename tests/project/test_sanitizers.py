"""The C code under ASan with UBSan, and under TSan.

A topic is a file tests/*/test_TOPIC.py. tests/CMakeLists.txt gives each of TOPICS a CTest entry.
Under pytest itself, QUANTSAN_SANITIZE can name other topics to rerun in their place.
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


@pytest.mark.parametrize("topic", os.environ.get("QUANTSAN_SANITIZE", TOPICS).split())
def test_a_topic_passes_under_asan_and_ubsan(topic):
    # ASan needs to see the C++ runtime at its start, which in Python is loaded later.
    preloads = f"{runtime('libasan.so')} {runtime('libstdc++.so')}"
    env = {"QUANTSAN_BUILD": str(variant("address")), "LD_PRELOAD": preloads} | SANITIZER_OPTIONS
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not gpu", file_of(topic)]
    assert subprocess.run(command, cwd=ROOT, env=os.environ | env).returncode == 0
