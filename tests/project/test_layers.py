"""A file includes only from its own layer or a lower one, and no modules form a circle."""

import re
from graphlib import CycleError, TopologicalSorter

import pytest

from harness import ROOT

# For each folder, from the lowest up, the others that it may include from.
LAYERS = {
    "base": [],
    "device": [],
    "core": ["base", "device"],
    "shim": ["base", "device", "core", "include"],
    "cli": ["base", "device", "core", "include"],
}
DEVICE_LAYERS = ["platform", "format", "protocol", "common", "checks"]
GENERATED = {"device_checks.h", "page_style.inc"}

INCLUDES = [
    (str(path.relative_to(ROOT)), included)
    for layer in LAYERS
    for path in (ROOT / layer).rglob("*")
    if path.suffix in (".c", ".cu", ".h")
    for included in re.findall(r'^#include "(.*)"', path.read_text(), re.M)
    if included not in GENERATED
]


def goes_up(file, included):
    (top, part, *_), (other_top, other_part, *_) = file.split("/"), included.split("/")
    if top == other_top == "device":
        order = {name: place for place, name in enumerate(DEVICE_LAYERS)}
        return order.get(other_part, len(order)) > order.get(part, len(order))
    return other_top not in [top, *LAYERS[top]]


def sort_modules(includes):
    """A module is a source file with its header."""
    modules = TopologicalSorter()
    for pair in includes:
        file, included = (name.rpartition(".")[0] for name in pair)
        if file != included:
            modules.add(file, included)
    return list(modules.static_order())


def test_includes_are_written_from_the_root():
    assert [pair for pair in INCLUDES if not (ROOT / pair[1]).is_file()] == []


def test_no_include_goes_to_a_higher_layer():
    planted = [("cli/a.c", "shim/b.h"), ("device/common/a.h", "device/checks/b.h")]
    assert [pair for pair in INCLUDES + planted if goes_up(*pair)] == planted


def test_no_modules_form_a_circle():
    assert "shim/intercept" in sort_modules(INCLUDES)
    with pytest.raises(CycleError):
        sort_modules([*INCLUDES, ("base/line.c", "shim/intercept.h")])
