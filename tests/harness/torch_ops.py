"""Stand-in ops behind the real PyTorch's stable ABI, for a preloaded child.

`extension` is a compiled one. `declare` gives any schema a kernel that is written in Python.
"""

import ctypes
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


def declare(space, schema, body=lambda *_, **__: None, key="CPU", in_python=False):
    """The kernel hands its stack to a twin op, whose Python kernel is `body`."""
    name = schema[: schema.index("(")].strip()
    twins = torch.library.Library(f"twin_{len(keep_alive)}", "DEF")
    twins.define(re.sub(r"^[^(]*", "body", schema))
    twins.impl("body", body, "CompositeExplicitAutograd")

    @KERNEL
    def kernel(stack, _arguments, _results):
        call("torch_call_dispatcher", f"{twins.ns}::body", "", ctypes.c_void_p(stack), VERSION_2_10)

    keep_alive.append((twins, kernel))
    if in_python:
        torch.library.define(f"{space}::{name}", schema[schema.index("(") :])
    else:
        assert call("aoti_torch_library_def", library("fragment", space), schema) == 0
    assert call("torch_library_impl", library("impl", space, key), name, kernel, VERSION_2_10) == 0
    return reduce(getattr, [space, *f"{name}.default".split(".")[:2]], torch.ops)
