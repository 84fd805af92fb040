"""Runs the quantsan command."""

import json
import os
import subprocess
import sys

from harness import BUILD
from harness.shim import of_type

COMMAND = BUILD / "quantsan"


def environment(**variables):
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))} | variables


def quantsan(*arguments, command=COMMAND, cwd=None, input="", **variables):
    process = subprocess.run(
        [command, *arguments],
        env=environment(**variables),
        cwd=cwd,
        input=input,
        capture_output=True,
        text=True,
        timeout=600,
    )
    print(process.stdout[-6000:], process.stderr[-6000:])
    return process


class Merged:
    """What a command printed with --json."""

    def __init__(self, process):
        self.returncode, self.stderr = process.returncode, process.stderr
        self.lines = [json.loads(line) for line in process.stdout.splitlines()]
        self.findings = of_type(self.lines, "finding")
        self.consequences = of_type(self.lines, "consequence")
        self.processes = of_type(self.lines, "process")
        (self.summary,) = of_type(self.lines, "summary")
        self.problems = "\n".join(problem["text"] for problem in self.summary["problems"])


def merged(*arguments):
    return Merged(quantsan("report", "--json", *arguments))


def verdict(result, *arguments):
    """The merged report on a program that `Shim.run` has run."""
    return merged(result.folder / "log", *arguments)
