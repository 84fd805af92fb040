"""`quantsan selftest`: it covers every kind, and it fails when the shim does."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness import BUILD, ROOT

STANDIN = {"LD_LIBRARY_PATH": str(BUILD / "tests")}
CHECKPOINT_KINDS = {
    "scale-missing",
    "method-mismatch",
    "fused-scale-mismatch",
    "checkpoint-mismatch",
}


def selftest(*flags, command=BUILD / "quantsan", **variables):
    return subprocess.run(
        [command, "selftest", *flags], env=os.environ | variables, capture_output=True, text=True
    )


def lines_of(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


@pytest.mark.parametrize(
    ("flag", "variables"),
    [("--host", {}), ("--gpu", STANDIN), pytest.param("--gpu", {}, marks=pytest.mark.gpu)],
    ids=["host", "standin", "gpu"],
)
def test_each_kind_is_found_beside_a_silent_twin(flag, variables):
    process = selftest("--json", flag, **variables)
    assert (process.returncode, process.stderr) == (0, "")
    start, *tests, summary = lines_of(process)
    assert start["on_gpu"] == (flag == "--gpu")
    kinds = re.findall(
        r'QS_FINDING\(\w+, *"(.*?)"', (ROOT / "device/protocol/findings.def").read_text()
    )
    assert {test["kind"] for test in tests} == set(kinds) - CHECKPOINT_KINDS
    for test in tests:
        assert (test["finding"]["kind"], test["twin"]) == (test["kind"], "silent")
        assert test["finding"]["in_graph"] == (start["on_gpu"] and test["kind"] != "scale-shape")
    assert (summary["passed"], summary["failed"]) == (len(tests), 0)


def test_the_users_options_and_folder_names_make_no_difference(tmp_path):
    folder = tmp_path / "a b:[c]"
    folder.mkdir()
    for name in "quantsan", "libquantsan.so":
        shutil.copy(BUILD / name, folder)
    options = {"QUANTSAN_LEVEL": "off", "QUANTSAN_TRAP": "1", "FLASHINFER_NAN_CHECK_TRAP": "1"}
    options |= {"QUANTSAN_DUMP": str(folder / "dumps"), "TMPDIR": str(folder)}
    process = selftest("--host", command=folder / "quantsan", **options)
    assert (process.returncode, process.stderr) == (0, "")
    assert "No GPU is tested" in process.stdout
    assert sorted(path.name for path in folder.iterdir()) == ["libquantsan.so", "quantsan"]


def test_a_shim_that_stops_checking_fails_it_and_is_quoted():
    process = selftest("--gpu", STANDIN_FAIL="cuLibraryLoadData", **STANDIN)
    assert process.returncode == 3
    assert "cuLibraryLoadData failed" in process.stderr


def test_checks_that_never_run_are_missed_faults():
    process = selftest("--gpu", "--json", STANDIN_FAIL="cuGraphLaunch silently", **STANDIN)
    assert process.returncode == 1
    assert [test["kind"] for test in lines_of(process)[1:-1] if test["found"]] == ["scale-shape"]


def test_a_shim_that_cannot_be_loaded_is_no_pass(tmp_path):
    shutil.copy(BUILD / "quantsan", tmp_path)
    (tmp_path / "libquantsan.so").write_text("not a library")
    process = selftest(command=tmp_path / "quantsan")
    assert (process.returncode, process.stdout) == (3, "")
    assert "could not be preloaded" in process.stderr
