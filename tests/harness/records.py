"""Reads a record with the safetensors package, by docs/checkpoints.md alone."""

import ml_dtypes
import numpy as np
import safetensors

from harness.modules import load
from harness.tensors import ones

DTYPES = {
    "BF16": ml_dtypes.bfloat16,
    "F16": np.float16,
    "F32": np.float32,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "I8": np.int8,
    "I32": np.int32,
    "U8": np.uint8,
}
RECORD = {"QUANTSAN_RECORD": "1"}


class Sample(dict):
    """Its items are the tensors."""

    def __init__(self, path):
        self.path = path
        for name, tensor in safetensors.deserialize(path.read_bytes()):
            self[name] = np.frombuffer(tensor["data"], DTYPES[tensor["dtype"]])
            self[name] = self[name].reshape(tensor["shape"])
        with safetensors.safe_open(path, "np") as file:
            self.metadata = file.metadata()

    @property
    def values(self):
        """The input, decoded."""
        codes = self["input"]
        if codes.dtype == np.uint8:
            pairs = np.stack([codes & 15, codes >> 4], -1)
            codes = pairs.reshape(len(codes), -1).view(ml_dtypes.float4_e2m1fn)
        values = codes.astype(np.float64)
        if "input_scale" in self:
            values *= self["input_scale"].repeat(int(self.metadata["block"]), 1)[:, : len(values.T)]
        return values


def read_record(folder):
    """Each site's samples, in order."""
    sites = {}
    for path in sorted(folder.glob("*"), key=lambda x: [*map(int, x.stem.split("-"))]):
        sites.setdefault(int(path.stem.split("-")[0]), []).append(Sample(path))
    return sites


def record_of(result):
    (log,) = (result.folder / "log").glob("*.jsonl")
    sites = read_record(log.with_suffix(".record"))
    assert list(sites) == result.summary["record"]["sites"]
    return sites


def missed(result):
    return {x["site"]: x["reason"] for x in result.summary["record"]["missed"]}


def joined(samples, name):
    return np.concatenate([sample[name] for sample in samples])


def marks(samples):
    """Those of the rows of a `Marked` GEMM."""
    assert all(joined(samples, "input")[:, 0] == joined(samples, "output")[:, 0])
    return sorted(joined(samples, "input")[:, 0].astype(float))


PLAIN_RULES = """
rule plain gemm
  tvm-ffi marked op
  args x w out
  input x
  weight w
  output out
  multiplies x w out

rule second_kernel gemm
  tvm-ffi marked other_op
  args x w out
  input x
  weight w
  output out
  multiplies x w out
"""


class Marked:
    """An unquantized GEMM whose rows carry marks. Its "kernel" writes `out` in stream order."""

    def __init__(self, machine, rows=4, depth=32, columns=8, batch=()):
        self.machine, self.module = machine, load(machine, "marked")
        self.x = ones(machine, "bf16", (*batch, rows, depth))
        self.w = ones(machine, "bf16", (*batch, 8, 8))
        self.result, self.out = (ones(machine, "bf16", (*batch, rows, columns)) for _ in "ro")
        self.mark(np.arange(1, rows + 1))

    def mark(self, marks):
        self.x[...] = self.result[...] = np.reshape(marks, (-1, 1))
        self.out[...] = np.nan

    def kernel(self):
        self.machine.enqueue_copy(self.out.address, self.result.address, self.out.storage.nbytes)

    def __call__(self, name="op"):
        self.module.set_body(self.kernel)
        getattr(self.module, name)(self.x, self.w, self.out)
