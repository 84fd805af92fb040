"""PyTorch modules whose parameters are the memory of the stand-in engine's tensors."""

import ctypes
import json
import os
import signal
import time
from pathlib import Path

from harness.machine import create
from harness.shim import of_type

MODEL = os.environ.get("QUANTSAN_TEST_MODEL", "sentence-transformers/all-MiniLM-L6-v2")

# Programs return before the interpreter ends, and a model that is gone has no names.
KEPT = []


def machine_for_torch(kind="host"):
    import torch  # noqa: F401 - it is PyTorch's presence that turns naming on

    return create(kind, Path(os.environ["QUANTSAN_LOG"]).parent)


def view_of(tensor):
    import torch

    memory = (ctypes.c_uint8 * tensor.storage.nbytes).from_address(tensor.base)
    return torch.frombuffer(memory, dtype=torch.uint8).view(*tensor.values.shape[:-1], -1)


def owner(**tensors):
    import torch

    module = torch.nn.Module()
    for name, tensor in tensors.items():
        module.register_parameter(name, torch.nn.Parameter(view_of(tensor), requires_grad=False))
    return module


def model_of(modules, kind="Model"):
    """`modules` are by dotted path."""
    import torch

    root = type(kind, (torch.nn.Module,), {})()
    for path, module in modules.items():
        *parents, name = path.split(".")
        at = root
        for parent in parents:
            if parent not in at._modules:
                at.add_module(parent, torch.nn.Module())
            at = at._modules[parent]
        at.add_module(name, module)
    KEPT.append(root)
    return root


def projections(gemms):
    return model_of({f"model.layers.{i}.proj": owner(weight=g.w) for i, g in enumerate(gemms)})


def await_lines(line_type, count=1):
    """Inside the program: waits until its own log has them."""
    signal.alarm(120)
    while True:
        paths = Path(os.environ["QUANTSAN_LOG"]).glob(f"*-{os.getpid()}.jsonl")
        log = [json.loads(line) for path in paths for line in path.read_text().split("\n")[:-1]]
        if len(of_type(log, line_type)) >= count:
            return of_type(log, line_type)
        time.sleep(0.01)
