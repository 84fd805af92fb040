"""Reads a dump with the safetensors package, by docs/dumps.md alone, and has it explained."""

import json
import subprocess
from pathlib import Path

import numpy as np
import safetensors

from harness import BUILD
from harness.tensors import DTYPES


class Dump:
    def __init__(self, path):
        self.path = Path(path)
        self.tensors = dict(safetensors.deserialize(self.path.read_bytes()))
        with safetensors.safe_open(path, "np") as file:
            self.metadata = file.metadata()
        self.call, self.finding = (json.loads(self.metadata[key]) for key in ("call", "finding"))

    def operand(self, name):
        return next(operand for operand in self.call["operands"] if operand["name"] == name)

    def array(self, key, dtype):
        tensor = self.tensors[key]
        return np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])

    def stored(self, name):
        operand = self.operand(name)
        return self.array(operand["tensor"], DTYPES.get(operand["format"], np.uint8))

    def rewritten(self, path, tensors=None, **metadata):
        """A copy with other bytes or other metadata."""
        metadata = {k: v if isinstance(v, str) else json.dumps(v) for k, v in metadata.items()}
        listed = {
            key: tensor | {"data": (tensors or {}).get(key, tensor["data"])}
            for key, tensor in self.tensors.items()
        }
        return write_safetensors(path, listed, self.metadata | metadata)


def write_safetensors(path, tensors, metadata):
    header, data = {"__metadata__": metadata}, b""
    for key, tensor in tensors.items():
        offsets = [len(data), len(data) + len(tensor["data"])]
        header[key] = {"dtype": tensor["dtype"], "shape": tensor["shape"], "data_offsets": offsets}
        data += tensor["data"]
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def run_dumping(shim, program, rules, **options):
    """The run's result, and its only dump."""
    folder = shim.folder / "dumps"
    result = shim.run(program, rules, QUANTSAN_DUMP=str(folder), **options)
    (path,) = folder.iterdir()
    return result, Dump(path)


def explain(*arguments):
    command = [BUILD / "quantsan", "explain", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


class Explanation:
    def __init__(self, path):
        process = explain("--json", path)
        assert process.stderr == ""
        self.status = process.returncode
        self.lines = [json.loads(line) for line in process.stdout.splitlines()]
        self.findings, self.blocks = (
            [line for line in self.lines if line["type"] == name] for name in ("finding", "block")
        )
        self.summary = self.lines[-1]


def assert_reproduced(dump):
    """The checks find the recorded error again, field for field."""
    explanation = Explanation(dump.path)
    fields = ("kind", "severity", "op", "role", "operand", "format", "shape", "count", "first")
    errors = [finding for finding in explanation.findings if finding["severity"] == "error"]
    assert [[error[key] for key in fields] for error in errors] == [
        [dump.finding[key] for key in fields]
    ]
    assert (explanation.status, explanation.summary["reproduced"]) == (1, True)
    return explanation
