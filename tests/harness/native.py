"""Runs tests/standin/server.c, the host with no Python, under a build of the shim."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from harness import BUILD, ROOT, STANDIN_PYTORCH
from harness.shim import Result
from harness.variants import SANITIZER_OPTIONS

RULES = ROOT / "tests/standin/server.rules"
OUTPUT = f"{16 * 16 * 0x38 + 3}\n"  # of each thread
FAULTS = [("nan", "input", 1, [2, 7]), ("nan", "weight", 1, [5])]
CHECKED, UNRULED = 11, 2  # calls of each thread


def serve(parent, threads=1, build=BUILD, before=(), after=(), emulator=(), **variables):
    """`before` and `after` are other preloads. An emulator passes its own to the program."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    preloads = ":".join(
        map(str, [*before, build / "libquantsan.so", *after, build / STANDIN_PYTORCH])
    )
    env = {"QUANTSAN_LOG": folder / "log", "QUANTSAN_RULES": RULES} | SANITIZER_OPTIONS
    env |= {"QEMU_SET_ENV": f"LD_PRELOAD={preloads}"} if emulator else {"LD_PRELOAD": preloads}
    process = subprocess.run(
        [*emulator, build / "tests/server", str(threads)],
        env=os.environ | env | variables,
        capture_output=True,
        text=True,
        errors="backslashreplace",
        timeout=120,
    )
    foreign = [x for x in process.stderr.splitlines() if not re.match(r"\[quantsan\]|  \S", x)]
    assert (process.returncode, process.stdout) == (0, OUTPUT * threads), "\n".join(foreign)
    return Result(process, folder)


def assert_served(result, threads=1):
    """Threads share the weight on the host. All but one of their inputs may be consequences."""
    assert sorted({repr(fault) for fault in result.found}) == list(map(repr, FAULTS))
    assert (result.messages, result.reasons) == ([], {})
    assert result.summary["checked"] == CHECKED * threads
    assert result.unruled_launches == {"fp8_with_no_rule": UNRULED * threads}
