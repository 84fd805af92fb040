"""Holds the reference pages to the shim's tables, and to a real log."""

import re

import pytest

from harness import ROOT
from harness.modules import GEMM_RULES, Gemm
from harness.tables import OPTIONS, rows


def page(name):
    return (ROOT / "docs" / name).read_text()


def section(name, heading):
    return re.search(rf"^#+ `?{heading}`?\n(.*?)(?=^#|\Z)", page(name), re.M | re.S)[1]


def table(name, heading):
    lines = [line for line in section(name, heading).splitlines() if line.startswith("|")]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines[2:]]


def names(name, heading):
    return {word for row in table(name, heading) for word in row[0].split("`, `")}


def test_each_option_is_listed_with_its_default_and_what_is_allowed():
    declared = [[variable, default, allowed] for _, variable, _, default, allowed, *_ in OPTIONS]
    assert sorted(row[:3] for row in table("options.md", "Variables")) == sorted(declared)


def test_each_level_is_described():
    (allowed,) = (row[4] for row in OPTIONS if row[1] == "QUANTSAN_LEVEL")
    assert names("options.md", "Levels") == set(re.split(", | or ", allowed))


def test_each_kind_of_finding_is_listed():
    assert names("findings.md", "Kinds") == {row[1] for row in rows("device/protocol/findings.def")}


def test_each_zone_is_listed():
    assert names("log.md", "Zones") == {row[1] for row in rows("device/protocol/zones.def")}


def test_each_reason_is_listed_with_its_wording():
    _checked, *reasons = (row[1:3] for row in rows("core/call/outcomes.def"))
    assert sorted(row[:2] for row in table("log.md", "Reasons")) == sorted(reasons)


def test_each_type_and_field_of_a_real_log_is_described(host):
    def program(machine):
        first, second, third = Gemm(machine), Gemm(machine), Gemm(machine)
        second.x[0, 0] = third.x[0, 0] = float("nan")
        for gemm in (first, second, third):
            gemm()

    result = host.run(program, GEMM_RULES)
    assert {line["type"] for line in result.log} >= {"start", "finding", "consequence", "summary"}
    for line in result.log:
        described = names("log.md", line["type"]) | {"type"}
        if line["type"] in ("finding", "consequence", "suppressed"):
            described |= names("log.md", "finding") | names("findings.md", "Fields")
        assert set(line) - described == set()
    for field in [*result.summary["ops"][0], *result.summary["sites"][0]]:
        assert f"`{field}`" in section("log.md", "summary")
    assert result.findings[0]["verdict"] in names("log.md", "Verdicts")


@pytest.mark.parametrize(
    ("name", "heading"),
    [("log.md", line_type) for line_type in re.findall(r"^### `(\w+)`", page("log.md"), re.M)]
    + [("findings.md", "Fields")],
)
def test_each_described_field_is_one_that_the_reporter_writes(name, heading):
    source = "".join(x.read_text() for top in ("core", "shim") for x in (ROOT / top).rglob("*.c"))
    fields = names(name, heading)
    assert fields
    written = re.findall(r'\\"(\w+)\\":', source) + re.findall(r'{"(\w+)", ', source)
    written += re.findall(r'"(\w+)"', "".join(re.findall(r"qs_put_json_\w+\([^;]*", source)))
    assert fields <= set(written)


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "docs").glob("*.md")))
def test_links_and_paths_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page(name), flags=re.S)
    links = re.findall(r"\]\(([\w.-]*)(?:#([\w-]+))?\)", prose)
    for target, anchor in links:
        headings = re.findall(r"^#+ (.*)", page(target or name), re.M)
        anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
        assert not anchor or anchor in anchors
    paths = re.findall(
        r"`((?:base|cli|core|device|shim|tests|scripts|requirements)/[\w./]+)", page(name)
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []
