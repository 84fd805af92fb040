"""What the tests of the built-in rules share: a process for each call, and what its log says."""

import os
import traceback

from harness.shim import of_type

FIELDS = "op", "kind", "role", "operand", "format", "count", "first"


def in_child(work, *arguments):
    """Forks for it, so that no call's history shapes the next. Returns the process id."""
    pid = os.fork()
    if pid == 0:
        try:
            work(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
    return pid


def reported(log, fields=FIELDS):
    findings = [line for line in of_type(log, "finding") if line["severity"] != "note"]
    return [tuple(finding.get(field) for field in fields) for finding in findings]
