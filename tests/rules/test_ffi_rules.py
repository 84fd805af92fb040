"""The built-in TVM-FFI rules: held to the libraries' source, driven with faults, and documented.

The runtime is the real TVM-FFI. The modules are stand-ins with the real names and signatures.
"""

import fnmatch
import re

import pytest

from ffi_rules import flashinfer, sglang
from ffi_rules.drive import arguments_of, faults_of, run_each
from ffi_rules.tables import ENTRY_POINTS
from harness import manual, rule_files
from harness.outcomes import reported
from harness.shim import of_type

LIBRARIES = {"flashinfer": flashinfer, "sglang": sglang}
QUANTIZED = re.compile("quant|fp8|fp4|int4|int8|e4m3|w4a|marlin")
RULES = {name: rule for x in LIBRARIES for name, rule in rule_files.read(x).items()}


def entry_points_of(rule):
    return [entry for entry in ENTRY_POINTS if entry.rule == rule]


def is_named(entry, module, function):
    return fnmatch.fnmatch(entry.module, module) and fnmatch.fnmatch(entry.function, function)


def test_every_table_row_has_its_rule():
    assert {entry.rule for entry in ENTRY_POINTS} == set(RULES)


@pytest.mark.parametrize("name", RULES)
def test_a_rule_says_what_the_source_says(name):
    rule, entries = RULES[name], entry_points_of(name)
    assert {tuple(x) for x in rule.signatures} == {tuple(entry.parameters) for entry in entries}
    assert all(any(is_named(entry, *line) for entry in entries) for line in rule.functions)
    assert all(any(is_named(entry, *line) for line in rule.functions) for entry in entries)


@pytest.mark.parametrize("name", RULES)
def test_the_tables_plant_a_fault_in_all_that_a_rule_checks(name):
    entries = entry_points_of(name)
    modes = [(entry, mode) for entry in entries for mode in entry.modes.values()]
    planted = {f.label for e, mode in modes for f in faults_of(arguments_of(e.parameters, mode))}
    named = {label for _, mode in modes for label, x in mode.items() if getattr(x, "is_named", 0)}
    assert planted | named == set(RULES[name].checked)
    declared = {parameter for entry in entries for parameter, _ in entry.parameters}
    assert {argument for _, mode in modes for argument in mode} <= declared


def expected(rule, fault):
    if not fault:
        return []
    kind = "scale-nan" if fault.operand.is_scale else "nan"
    places = [list(map(int, place)) for place in zip(*fault.places, strict=True)]
    role = fault.role.removesuffix(" cache")
    return [(rule, kind, role, fault.label, fault.operand.format, len(places), places[0])]


@pytest.mark.parametrize("name", RULES)
def test_each_fault_is_found_and_each_healthy_twin_is_silent(host, name):
    calls, titles, firsts = [], [], {}
    for entry in entry_points_of(name):
        for title, mode in entry.modes.items():
            arguments = arguments_of(entry.parameters, mode)
            # Modules that differ only in their GPU share a signature: one of them gets the faults.
            first = firsts.setdefault((entry.version, entry.function, *entry.parameters), entry)
            faults = faults_of(arguments) if entry is first else []
            for fault in [None, *faults]:
                calls.append((entry, arguments, fault))
                titles.append(f"{entry}, {title}, {fault.label if fault else 'healthy'}")

    result = host.run(lambda machine: run_each(machine, calls), QUANTSAN_ARM="now")
    assert [x for x in result.messages if not x.startswith("[quantsan] NOTE")] == []
    logs = {log[0]["pid"]: log for log in result.logs}
    for pid, (_, _, fault), title in zip(result.value, calls, titles, strict=True):
        summary = of_type(logs[pid], "summary")[-1]
        counted = [(op["op"], op["checked"], op["reasons"]) for op in summary["ops"]]
        assert counted == [(name, 1, {})], title
        assert reported(logs[pid]) == expected(name, fault), title


HEADINGS = {"flashinfer": "FlashInfer", "sglang": "SGLang"}


def test_the_list_of_entry_points_says_what_the_rules_say():
    assert manual.entry_points("TVM-FFI") == {
        name: (["::".join(line) for line in rule.functions], list(rule.checked))
        for name, rule in RULES.items()
    }


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_support_page_gives_the_releases_of_each_rule(library):
    for name in rule_files.read(library):
        versions = sorted({entry.version for entry in entry_points_of(name)})
        assert manual.releases(HEADINGS[library], name) == versions, name


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_page_lists_each_quantization_entry_point_with_no_rule(library):
    left = set(filter(QUANTIZED.search, LIBRARIES[library].exports()))
    left -= {entry.export for entry in ENTRY_POINTS}
    for patterns, count, _ in manual.table("support.md", HEADINGS[library], r"\w+ \| Count"):
        matched = set()
        for pattern in manual.quoted(patterns):
            assert fnmatch.filter(left - matched, pattern), pattern
            matched.update(fnmatch.filter(left, pattern))
        assert len(matched) == int(count), sorted(matched)
        left -= matched
    assert left == set()
