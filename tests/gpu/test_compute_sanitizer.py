"""The check kernels under NVIDIA's compute-sanitizer, on tests that reach each sort of task."""

import os
import shutil
import subprocess
import sys
from ctypes import c_int64

import pytest

from harness import ROOT, file_of
from harness.api import ACTIVATION, Api
from harness.tensors import ones

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer"),
]
# By file, an expression for pytest's -k.
TESTS = {
    "scan": "any_view_gives",
    "levels": "a_rolling_sample and fast",
    "serving": "slots_and_pages_out_of_range or a_stored_nan_is_one_error",
    "rows": "a_bad_output_from_clean_inputs",
    "kv_scales": "scales_are_read_at_each_replay",
    "flooring": "an_nvfp4_append",
    "clipping": "padding_never_counts",
    "scales": "requantized_shards",
    "round_trip": "a_gemm_given_another_static_scale",
    "products": "samples_move",
    "dumps": "only_the_pages",
    "drift": "experts_from_another_rank and False",
    "record": "every_expert_that_gets_rows and 700",
    "attention": "lengths_and_tables",
    "experts": "ids_and_logits_of_any_value",
    "grouped_products": "only_live_rows and listed",
}


def launcher(tool):
    """The shim asks the driver questions that it may refuse."""
    return f"compute-sanitizer --tool {tool} --error-exitcode 9 --report-api-errors no"


@pytest.mark.parametrize("topic", TESTS)
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_it_finds_nothing(tmp_path, tool, topic):
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", file_of(topic)]
    command += ["-k", TESTS[topic], "--tb=short", "--basetemp", tmp_path]
    variables = os.environ | {"QUANTSAN_TEST_LAUNCHER": launcher(tool)}
    assert subprocess.run(command, cwd=ROOT, env=variables).returncode == 0


def test_it_sees_a_check_that_is_sent_past_the_end_of_its_tensor(gpu, monkeypatch):
    def program(machine):
        x = ones(machine, "e4m3", (4096,))
        Api(machine).check("x", ACTIVATION, x, shape=(c_int64 * 1)(8192))
        machine.synchronize()

    monkeypatch.setenv("QUANTSAN_TEST_LAUNCHER", launcher("memcheck"))
    result = gpu.run(program, check=False)
    assert "Invalid __global__ read" in result.stdout
    assert "quantsan_check" in result.stdout
