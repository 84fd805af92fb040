"""What a release wrote opens whole. The files in released/ are its own output: never edit them."""

import json
import shutil
from pathlib import Path

from harness import ROOT
from harness.command import merged, quantsan
from harness.dumps import Dump, assert_reproduced
from harness.shim import of_type

RELEASED = ROOT / "tests/released"


def test_a_log_of_schema_1_keeps_every_field_and_its_wording(tmp_path):
    path = RELEASED / "faulty.jsonl"
    log = [json.loads(line) for line in path.read_text().splitlines()]
    report = merged(path, "--html", tmp_path / "page.html")
    assert (report.returncode, report.problems) == (1, "")
    for name in ("finding", "suppressed"):
        stored, read = of_type(log, name), of_type(report.lines, name)
        assert len(read) == len(stored) > 0
        assert all(any(old.items() <= new.items() for new in read) for old in stored)
    last = of_type(log, "summary")[-1]
    for field in ("checked", "errors", "repeats", "consequences", "steps", "ops"):
        assert report.summary[field] == last[field]
    (error,) = [line for line in of_type(log, "finding") if line["severity"] == "error"]
    assert error["text"] in quantsan("report", path).stdout
    assert error["operand"] in (tmp_path / "page.html").read_text()


def test_a_gemm_that_such_a_log_counts_as_unchecked_is_a_gap():
    report = merged(RELEASED / "unchecked.jsonl")
    assert (report.returncode, report.findings) == (3, [])
    assert report.problems.startswith("UNCHECKED: test_gemm went unchecked")


def test_a_dump_of_format_1_gives_its_finding_again(tmp_path):
    dump = Dump(Path(shutil.copy(RELEASED / "faulty.safetensors", tmp_path)))
    (finding,) = assert_reproduced(dump).findings
    assert (finding["kind"], finding["role"], finding["first"]) == ("nan", "weight", [5, 9])
