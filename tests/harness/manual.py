"""Reads the pages, sections and tables of docs/."""

import re
from fnmatch import fnmatchcase

from harness import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def section(name, heading):
    """The text up to the next heading of any level."""
    return re.search(rf"^#+ `?{heading}`?\n(.*?)(?=^##|\Z)", page(name), re.M | re.S)[1]


def table(name, heading, first_column=""):
    """The rows of the section's first table whose header begins with `first_column`."""
    text = re.search(rf"^\| {first_column}.*\n\|-.*\n((?:\|.*\n)+)", section(name, heading), re.M)
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text[1].splitlines()]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def entry_points(heading):
    """For each rule of one hook: its entry points, and the arguments that it checks."""
    rows = [map(quoted, row) for row in table("entry-points.md", heading)]
    return {rule: (functions, arguments) for (rule,), functions, arguments in rows}


def releases(library, rule):
    return next(
        listed.split(", ")
        for patterns, listed in table("support.md", library, "Rules")
        if any(fnmatchcase(rule, pattern) for pattern in quoted(patterns))
    )
