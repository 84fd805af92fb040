"""Runs a program under the shim, and reads what it reported."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import cloudpickle

from harness import BUILD

LIBRARY = BUILD / "libquantsan.so"


def of_type(log, name):
    return [line for line in log if line["type"] == name]


def brief(findings):
    return [(f["kind"], f["role"], f["count"], f["first"]) for f in findings]


def problems(result):
    """Errors and warnings. A non-finite value in padding is a note."""
    return [finding for finding in result.findings if finding["severity"] != "note"]


class Result:
    def __init__(self, process, folder):
        self.returncode, self.folder = process.returncode, folder
        self.stdout, self.stderr = process.stdout, process.stderr
        self.logs = [
            [json.loads(line) for line in path.read_text().splitlines()]
            for path in sorted((folder / "log").glob("*.jsonl"))
        ]
        value = folder / "value"
        self.value = pickle.loads(value.read_bytes()) if value.exists() else None

    @property
    def log(self):
        (log,) = self.logs
        return log

    @property
    def events(self):
        """The types of the lines, but for those that any run has many of."""
        routine = ("summary", "site", "name", "measure")
        return [line["type"] for line in self.log if line["type"] not in routine]

    @property
    def findings(self):
        """Those that are printed: a finding like an earlier one is in `alike`."""
        return [line for line in of_type(self.log, "finding") if "like" not in line]

    @property
    def alike(self):
        return [line for line in of_type(self.log, "finding") if "like" in line]

    @property
    def found(self):
        return brief(self.findings)

    @property
    def summary(self):
        """The last one, without the launches that have no rule: PyTorch's casts are among them."""
        summary = of_type(self.log, "summary")[-1]
        return summary | {
            "ops": [op for op in summary["ops"] if not op["op"].startswith("kernel::")],
            "unchecked": summary["unchecked"] - sum(self.unruled_launches.values()),
        }

    @property
    def unruled_launches(self):
        return {
            op["op"].removeprefix("kernel::"): op["reasons"]["no-rule"]
            for op in of_type(self.log, "summary")[-1]["ops"]
            if op["op"].startswith("kernel::")
        }

    @property
    def reasons(self):
        """Why calls went unchecked, by op."""
        return {op["op"]: op["reasons"] for op in self.summary["ops"] if op["reasons"]}

    @property
    def checked(self):
        return {op["op"]: op["checked"] for op in self.summary["ops"] if op["checked"]}

    def check(self, name):
        """The summary's counts for one check."""
        (counts,) = [x for x in self.summary["checks"] if x["check"] == name]
        return counts

    def planned_and_skipped(self, name):
        return self.check(name)["planned"], self.check(name)["skipped"]

    @property
    def gaps(self):
        return [(line["op"], line["reason"]) for line in of_type(self.log, "gap")]

    @property
    def messages(self):
        """What the shim said besides its start line, findings and summary."""
        routine = tuple(
            f"[quantsan] {word}"
            for word in ("version", "ERROR", "WARNING", "NOTE", "NAME", "SUMMARY")
        )
        lines = self.stderr.splitlines()
        return [x for x in lines if x.startswith("[quantsan]") and not x.startswith(routine)]

    def assert_silent(self, checked):
        assert self.events == ["start"]
        assert self.messages == []
        assert (self.summary["checked"], self.summary["unchecked"]) == (checked, 0)


class Shim:
    """`machine` is host, standin (the stand-in driver), gpu, or torch for a program of its own."""

    def __init__(self, machine, folder, first_in_path=""):
        self.machine, self.folder, self.first_in_path = machine, folder, first_in_path

    def run(self, program, rules=None, check=True, preload=True, **variables):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "program").write_bytes(cloudpickle.dumps(program))
        env = os.environ | {"QUANTSAN_LOG": str(folder / "log"), "OPENBLAS_NUM_THREADS": "1"}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [self.first_in_path, *sys.path]))
        if preload:
            env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')} {LIBRARY}".strip()
        if rules is not None:
            path = folder / "test.rules"
            path.write_bytes(rules.encode() if isinstance(rules, str) else rules)
            env["QUANTSAN_RULES"] = str(path)
        launcher = os.environ.get("QUANTSAN_TEST_LAUNCHER", "").split()
        process = subprocess.run(
            [*launcher, sys.executable, "-m", "harness.child", folder, self.machine],
            env=env | variables,
            capture_output=True,
            text=True,
            timeout=900,
        )
        print(process.stdout, process.stderr[-6000:])
        assert not check or process.returncode == 0
        return Result(process, folder)
