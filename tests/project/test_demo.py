"""scripts/demo with no GPU: a module and a program that know nothing of quantsan."""

import os
import subprocess
import sys

from harness import ROOT


def test_the_demo_reports_the_planted_scales_once_and_the_model_runs_on():
    process = subprocess.run(
        [ROOT / "scripts/demo", "--host"],
        env=os.environ | {"QUANTSAN_PYTHON": sys.executable},
        capture_output=True,
        text=True,
        check=True,
    )
    steps = [line for line in process.stdout.splitlines() if line.startswith("step")]
    assert [line.endswith("nan") for line in steps] == [False] * 3 + [True] * 3
    assert process.stderr.count("ERROR") == 1
    assert "ERROR scale-nan in host_linear, site 3" in process.stderr
    assert "(e8m0, 512 x 16): 1056 scales are 0xFF (NaN), first at [96, 12]" in process.stderr
    assert "It was clean on earlier runs" in process.stderr
