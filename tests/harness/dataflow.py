"""Ops that move bytes about in one block of memory, so that NaN flows and is overwritten.

A program is a list of steps. `Device` runs them, and `simulate` says in NumPy what each one saw.
"""

import ctypes
from collections import namedtuple
from ctypes import byref, c_uint64, c_void_p
from functools import cache, partial

import numpy as np

from harness.allocator import allocated
from harness.kernels import Config, Kernel
from harness.modules import load
from harness.tensors import DTYPES, Tensor, ones

ROWS, ROW_BYTES = 4, 64
BYTES = ROWS * ROW_BYTES  # of a buffer
FINITE, NAN_BYTE = 0x38, 0xFF  # in BF16 and in E4M3

# A finding's tactic is the number of its step.
RULES = """
rule gemm gemm
  tvm-ffi kernels op
  args x w out _? tactic:int
  input x
  weight w
  output out
  tactic tactic

rule quantize quantize
  tvm-ffi kernels other_op
  args x out tactic:int
  input x
  output out
  tactic tactic

rule norm other
  tvm-ffi kernels other_op
  args x tactic:int
  input x
  output x
  tactic tactic

rule write kv-write
  tvm-ffi kernels op
  args key cache slots tactic:int
  input key
  cache cache
  rows slots slots
  tactic tactic
"""
# Under these, nothing is an error until a KV write has served a request.
ENGINE_RULES = RULES.replace("  input key", "  engine\n  input key")
CHECKED = ("gemm", "quantize", "norm", "write")

COPY_PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry shuffle(.param .u64 from, .param .u64 to)
{
    .reg .u64 %source, %target, %offset;
    .reg .u32 %thread, %value;
    ld.param.u64 %source, [from];
    ld.param.u64 %target, [to];
    mov.u32 %thread, %tid.x;
    cvt.u64.u32 %offset, %thread;
    add.u64 %source, %source, %offset;
    add.u64 %target, %target, %offset;
    ld.u8 %value, [%source];
    st.u8 [%target], %value;
    ret;
}
"""

# For a programmatic launch, which lets the next start at once.
EARLY_COPY_PTX = (
    COPY_PTX.replace(b"7.0", b"7.8")
    .replace(b"sm_70", b"sm_90")
    .replace(b"ld.u8", b"griddepcontrol.launch_dependents; griddepcontrol.wait; ld.u8")
)
COOPERATIVE, PROGRAMMATIC_SERIALIZATION = 2, 6

# Buffers are offsets into the memory. A step fills `workspace` and `temporary` with NaN, and copies
# `x` to `out`, or fills that with `byte`. Then it copies the two bytes at `fault[0]` to `fault[1]`.
# A KV write's `out` is the second page of its cache. A "wait" makes `stream` wait for the other.
# An `early` step copies with kernels that may start before the one in front has ended.
Step = namedtuple(
    "Step",
    "kind x out number fault workspace temporary byte stream slots early",
    defaults=(None, None, 0, None, None, None, None, 0, 0, False),
)


def perform(step, copy, fill):
    for garbage in (step.workspace, step.temporary):
        if garbage is not None:
            fill(garbage, NAN_BYTE, BYTES)
    if step.byte is not None:
        fill(step.out, step.byte, BYTES)
    elif step.x != step.out:
        copy(step.out, step.x, BYTES)
    if step.fault:
        copy(step.fault[1], step.fault[0], 2)


def rows_at(memory, offset, dtype="bf16"):
    return memory[offset : offset + BYTES].view(DTYPES[dtype]).reshape(ROWS, -1)


def simulate(steps, memory, live):
    """Changes `memory`. Returns {(step, role): (count, first)} of NaN in live rows, in order."""
    seen = {}

    def copy(to, source, size):
        memory[to : to + size] = memory[source : source + size]

    def fill(to, byte, size):
        memory[to : to + size] = byte

    def look(step, role, offset, dtype="bf16"):
        found = np.argwhere(np.isnan(rows_at(memory, offset, dtype)[:live].astype(np.float32)))
        if len(found):
            seen[step.number, role] = (len(found), found[0].tolist())

    for step in steps:
        if step.kind in CHECKED:
            look(step, "input", step.x)
        perform(step, copy, fill)
        if step.kind in CHECKED:
            look(step, "output", step.out, "e4m3" if step.kind == "quantize" else "bf16")
    return seen


class Device:
    def __init__(self, machine, buffers=16):
        self.machine, self.module = machine, load(machine)
        self.memory = ones(machine, "uint8", (buffers * BYTES,))
        self.memory[...] = FINITE
        allocated(self.memory.base, buffers * BYTES)
        self.streams = machine.stream, machine.new_stream()
        self.slots = [ones(machine, "int64", (ROWS,)) for _ in range(2)]
        self.load(ROWS, ROWS)
        self.weights = ones(machine, "e4m3", (256, 32, 32))
        self.arguments = cache(self.make_arguments)
        self.kernel = cache(self.make_kernel)

    def make_kernel(self, size, early):
        machine, module, kernel = self.machine, c_void_p(), c_void_p()
        if hasattr(machine.driver, "standin_define_kernel"):
            return Kernel(machine, "shuffle", [None, None], size).handle
        machine.call("cuModuleLoadData", byref(module), EARLY_COPY_PTX if early else COPY_PTX)
        machine.call("cuModuleGetFunction", byref(kernel), module, b"shuffle")
        return kernel

    def load(self, *live):
        """The number of live rows in each microbatch."""
        for slots, count in zip(self.slots, live, strict=False):
            slots[...] = [ROWS + row if row < count else -1 for row in range(ROWS)]

    def tensor(self, offset, dtype="bf16", shape=(ROWS, -1), size=BYTES):
        return self.memory.view(lambda x: x[offset:][:size].view(DTYPES[dtype]).reshape(shape))

    def make_arguments(self, step):
        if step.kind == "gemm":
            workspace = None if step.workspace is None else self.tensor(step.workspace)
            weight = self.weights.view(lambda weights: weights[step.number])
            listed = self.tensor(step.x), weight, self.tensor(step.out), workspace
        elif step.kind == "write":
            pages = self.tensor(step.out - BYTES, shape=(2, ROWS, 2, -1), size=2 * BYTES)
            listed = self.tensor(step.x, shape=(ROWS, 2, -1)), pages, self.slots[step.slots]
        elif step.kind == "quantize":
            listed = self.tensor(step.x), self.tensor(step.out, "e4m3")
        else:
            listed = (self.tensor(step.x),)
        return [x.__tvm_ffi_object__() if isinstance(x, Tensor) else x for x in listed]

    def copy(self, to, source, size):
        self.machine.enqueue_copy(self.memory.base + to, self.memory.base + source, size)

    def fill(self, to, byte, size):
        self.machine.enqueue_fill(self.memory.base + to, byte, size)

    def launch(self, to, source, size, attribute=0):
        addresses = [c_uint64(self.memory.base + offset) for offset in (source, to)]
        listed = (c_void_p * 2)(*map(ctypes.addressof, addresses))
        attributes = (c_uint64 * 9)(attribute, 1)
        dimensions = 1, 1, 1, size, 1, 1
        stream = self.machine.stream
        config = Config(dimensions, 0, stream, ctypes.addressof(attributes), attribute != 0)
        kernel = self.kernel(size, attribute == PROGRAMMATIC_SERIALIZATION)
        self.machine.call("cuLaunchKernelEx", byref(config), kernel, listed, None)

    def body(self, step):
        if step.temporary is not None:
            allocated(self.memory.base + step.temporary, BYTES)
        launch = partial(self.launch, attribute=PROGRAMMATIC_SERIALIZATION * step.early)
        perform(step, launch if step.kind == "kernel" or step.early else self.copy, self.fill)

    def run(self, *steps):
        for step in steps:
            self.machine.use_stream(self.streams[step.stream])
            if step.kind == "wait":
                self.machine.wait(self.streams[step.stream], self.streams[1 - step.stream])
            elif step.kind in CHECKED:
                self.module.set_body(lambda step=step: self.body(step))
                name = "op" if step.kind in ("gemm", "write") else "other_op"
                getattr(self.module, name)(*self.arguments(step), step.number)
            else:
                self.body(step)
        self.machine.use_stream(self.streams[0])

    def capture(self, steps):
        """Returns the graph and, for each node that was added when the capture ended, the places in
        `steps` of those that it may run beside."""
        owners = {}

        def work():
            for place, step in enumerate(steps):
                self.run(step)
                owners.update(dict.fromkeys(self.machine.captured_nodes() - owners.keys(), place))

        graph = self.machine.capture(work)
        edges = graph.edges()

        @cache
        def before(node):
            return set(edges[node]).union(*map(before, edges[node]))

        return graph, [
            {owners[x] for x in owners.keys() - before(check) if check not in before(x)}
            for check in edges.keys() - owners.keys()
        ]
