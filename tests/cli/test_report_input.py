"""quantsan report on logs that are cut, damaged, resaved or no logs at all."""

import json
import os
import random
import subprocess

import pytest

from harness.command import COMMAND, merged, quantsan
from harness.logs import consequence, finding, measure, write_log


def test_a_log_cut_anywhere_is_read_to_its_last_whole_line(tmp_path):
    path = write_log(tmp_path, 0, finding(0), layers=[0])
    whole = path.read_bytes()
    end_of_finding = whole.index(b"}\n", whole.index(b'"finding"')) + 1
    for size in {0, 1, 9, end_of_finding - 1, end_of_finding, *range(20, len(whole) - 1, 17)}:
        path.write_bytes(whole[:size])
        report = merged(tmp_path)
        found = size >= end_of_finding
        assert (report.returncode, len(report.findings)) == (1 if found else 3, found)
        assert "INCOMPLETE" in report.problems


def test_a_damaged_line_is_named_and_the_rest_is_read(tmp_path):
    path = write_log(tmp_path, 0, finding(0), layers=[0])
    first, *rest = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([first, b"\0" * 50 + b"\n", *rest]))
    report = merged(tmp_path)
    assert len(report.findings) == 1
    assert f"{path} is damaged at line 2" in report.problems


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"prompt": "hello"}\n', "is not a quantsan log"),
        (b"INFO starting the server", "is not a quantsan log"),
        (b'{"type": "start", "step": 0}\n', "has no schema"),
        (b'{"type": "start", "schema": 2}\n', "was written by a newer quantsan"),
        ('{"type": "start", "schema": 1}\n'.encode("utf-16"), "UTF-16"),
        (b'{"type": "start", "schema": 1, "merged": true}\n', "is a merged report"),
        (b"[" * (9 << 20), "8 MiB"),
        (None, "is not a plain file"),
    ],
    ids=["json", "text", "schema", "newer", "utf-16", "merged", "long", "fifo"],
)
def test_a_foreign_file_is_named_and_the_logs_beside_it_are_read(tmp_path, content, cause):
    write_log(tmp_path, 0, finding(0))
    foreign = tmp_path / "other.jsonl"
    foreign.write_bytes(content) if content else os.mkfifo(foreign)
    process = quantsan("report", tmp_path)
    assert process.returncode == 2
    assert process.stderr.startswith(f"quantsan: {foreign} ")
    assert cause in process.stderr
    assert "ERROR nan" in process.stdout


def test_a_folder_that_is_not_there_is_bad_usage_and_an_empty_one_is_unchecked(tmp_path):
    process = quantsan("report", tmp_path / "typo")
    assert (process.returncode, process.stdout) == (2, "")
    assert f"cannot read {tmp_path}/typo: No such file" in process.stderr
    assert quantsan("report", tmp_path).returncode == 3


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", " \n\t\n"),
        lambda text: text.rstrip(),
        lambda text: text + '{"type": "from-the-future", "site": 1}\n',
    ],
    ids=["crlf", "bom", "blank lines", "no last newline", "new type"],
)
def test_a_resaved_log_reads_the_same(tmp_path, resave):
    path = write_log(tmp_path, 0, finding(3))
    clean = merged(tmp_path).lines
    path.write_bytes(resave(path.read_text()).encode())
    assert merged(tmp_path).lines == clean


def test_logs_may_be_named_twice_or_joined_into_one_file(tmp_path):
    paths = [write_log(tmp_path / "logs", rank, finding(rank, "weight")) for rank in range(2)]
    clean = quantsan("report", tmp_path / "logs").stdout
    assert quantsan("report", tmp_path / "logs", *paths).stdout == clean
    (tmp_path / "all.txt").write_text("".join(path.read_text() for path in paths))
    assert quantsan("report", tmp_path / "all.txt").stdout == clean


def test_a_report_may_be_written_among_the_logs(tmp_path):
    write_log(tmp_path, 0)
    with (tmp_path / "report.jsonl").open("w") as file:
        process = subprocess.run([COMMAND, "report", "--json", tmp_path], stdout=file)
    assert process.returncode == 0


def test_no_value_in_any_field_ends_the_command(tmp_path):
    chance = random.Random(0)
    values = [None, True, -1, 0, 2**63 - 1, 1e308, -0.5, "", "\0", [], [[1]], {}, {"a": None}]
    lines = [finding(2), consequence(3, follows=2), measure(1, "k_scale", min=1, max=2, clipped=0)]
    for rank in range(300):
        path = write_log(tmp_path / "logs", rank, *lines, layers=range(4), world_size=300)
        log = [json.loads(line) for line in path.read_text().splitlines()]
        for line in log:
            line[chance.choice(sorted(set(line) - {"type", "schema"}))] = chance.choice(values)
        path.write_text("".join(json.dumps(line) + "\n" for line in log))
    files = "--html", tmp_path / "page.html", "--junit", tmp_path / "junit.xml"
    assert quantsan("report", tmp_path / "logs", *files).returncode == 1
    assert merged(tmp_path / "logs").summary["errors"] > 0
