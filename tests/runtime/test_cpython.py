"""CPython's own tests of libraries, threads and processes end alike with the shim and without."""

from xml.etree import ElementTree

import pytest

from harness.modules import GEMM_RULES, Gemm

# These mostly sleep.
SLOW = [
    "*timeout*",
    "*Stress*",
    "test_no_leaking",
    "test_call_inherited_*",
    "*ThreadingExceptionTests*",
]


@pytest.mark.parametrize("topic", ["ctypes", "threading", "subprocess"])
def test_each_outcome_is_the_same_in_a_process_that_is_being_checked(host, topic):
    report = host.folder / "report.xml"

    def program(machine):
        import sys

        from test.libregrtest.main import main

        Gemm(machine)()
        sys.argv[1:] = [f"test_{topic}", f"--junit-xml={report}", *(f"-i={x}" for x in SLOW)]
        main()

    def outcomes(**options):
        result = host.run(program, GEMM_RULES, check=False, **options)
        cases = ElementTree.parse(report).iter("testcase")
        ends = ("failure", "error", "skipped")
        report.unlink()
        return result, {x.get("name"): [y.tag for y in x if y.tag in ends] for x in cases}

    (alone, expected), (checked, seen) = outcomes(preload=False), outcomes()
    assert (checked.returncode, seen) == (alone.returncode, expected)
    assert list(seen.values()).count([]) > 100
    assert checked.summary["checked"] == 1
