"""Stand-in ops behind the real PyTorch's stable ABI, for a preloaded child.

`extension` is a compiled one. `declare` gives any schema a kernel that is written in Python.
"""

import ctypes
import os
import re
from functools import cache, reduce
from pathlib import Path

import torch

from harness import BUILD

KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint64)
VERSION_2_10 = ctypes.c_uint64(0x020A << 48)
keep_alive = []


@cache
def extension():
    torch.ops.load_library(BUILD / "tests/standin_extension.so")
    return torch.ops.standin


def call(name, *arguments):
    """Binds as an extension does: to a preload first, else to PyTorch."""
    real = ctypes.CDLL(Path(torch.__file__).parent / "lib/libtorch_cpu.so")
    function = getattr(ctypes.CDLL(None), name, None) or getattr(real, name)
    return function(*(x.encode() if isinstance(x, str) else x for x in arguments))


def library(kind, *arguments):
    handle = ctypes.c_void_p()
    assert call(f"aoti_torch_library_init_{kind}", *arguments, "", 0, ctypes.byref(handle)) == 0
    return handle


def python_kernel(schema, body):
    """It hands its stack to helper ops, so that PyTorch itself unpacks the slots and fills them.

    Each result has an op of its own: the dispatcher of PyTorch 2.11 mixes up the types of several.
    """
    plain = re.sub(r"(?<=Tensor)\([^)]*\)|!", "", schema[schema.index("(") :])
    parameters, _, returns = plain.rpartition("->")
    types = re.findall(r"[^\s,()]+", returns)
    helpers, results = torch.library.Library(f"helpers_{len(keep_alive)}", "DEF"), []

    def run(*arguments, **named):
        returned = body(*arguments, **named)
        results[:] = [returned] if len(types) == 1 else returned or []

    steps = [(f"{parameters} -> ()", run, 0)]
    steps += [(f"() -> {x}", lambda: results.pop(0), slot) for slot, x in enumerate(types)]
    for i, (signature, function, _) in enumerate(steps):
        helpers.define(f"step_{i}{signature}")
        helpers.impl(f"step_{i}", function, "CompositeExplicitAutograd")

    @KERNEL
    def kernel(stack, _argument_count, _result_count):
        for i, (*_, slot) in enumerate(steps):
            at = ctypes.c_void_p(stack + 8 * slot)
            if call("torch_call_dispatcher", f"{helpers.ns}::step_{i}", "", at, VERSION_2_10):
                os.abort()  # A ctypes callback cannot raise.

    keep_alive.append((helpers, kernel))
    return kernel


def declare(space, schema, body=lambda *_, **__: None, key="CPU", in_python=False):
    name, kernel = schema[: schema.index("(")], python_kernel(schema, body)
    if in_python:
        torch.library.define(f"{space}::{name}", schema[schema.index("(") :])
    else:
        assert call("aoti_torch_library_def", library("fragment", space), schema) == 0
    assert call("torch_library_impl", library("impl", space, key), name, kernel, VERSION_2_10) == 0
    return reduce(getattr, [space, *f"{name}.default".split(".")[:2]], torch.ops)
