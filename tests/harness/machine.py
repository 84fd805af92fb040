"""Where a program's tensors live: host memory, or a CUDA device behind the driver API."""

import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import numpy as np
import tvm_ffi

from harness import BUILD, STANDIN_PYTORCH

KERNEL_NODE, NO_TIMING = 0, 2
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
SMALL_GRAPHS_THAT_FORK = 1024
# For `Shim.run`. Any other program passes for one that uses PyTorch.
WITHOUT_PYTORCH = {"STANDIN_WITHOUT_PYTORCH": "1"}
# The stand-in driver then has kernels that take no programmatic edges. A GPU ignores it.
BEFORE_HOPPER = {"STANDIN_SM_80": "1"}


class Host:
    device = (1, 0)

    def __init__(self, folder):
        self.folder = folder
        self.memory = []

    def allocate(self, size):
        """Never freed, so that no two tensors of a program share an address or a site."""
        self.memory.append(np.empty(size + 256, np.uint8))
        return -(-self.memory[-1].ctypes.data // 256) * 256

    def copy(self, to, source, size):
        ctypes.memmove(to, source, size)

    enqueue_copy = copy

    def capture(self, work):
        return work

    def synchronize(self):
        pass


class Graph:
    def __init__(self, machine, handle):
        self.machine, self.handle, self.executable = machine, handle, c_void_p()
        machine.call("cuGraphInstantiateWithFlags", byref(self.executable), handle, c_uint64(0))

    def __call__(self):
        self.machine.call("cuGraphLaunch", self.executable, self.machine.stream)

    def destroy(self):
        self.machine.call("cuGraphExecDestroy", self.executable)
        self.machine.call("cuGraphDestroy", self.handle)

    def edges(self):
        """Each node, with those that it waits for and whether that edge is programmatic."""

        def before(node):
            nodes, data, count = (c_void_p * 64)(), (ctypes.c_uint8 * 8 * 64)(), c_size_t(64)
            self.machine.call("cuGraphNodeGetDependencies_v2", node, nodes, data, byref(count))
            return {nodes[i]: bool(data[i][2]) for i in range(count.value)}

        return {node: before(c_void_p(node)) for node in self.machine.nodes_of(self.handle)}

    def shape(self):
        """Each node as `kind(what it waits for)`. Tests' ops are copies, so kernels are checks."""
        edges = self.edges()

        def describe(node):
            kind = c_int()
            self.machine.call("cuGraphNodeGetType", c_void_p(node), byref(kind))
            name = "check" if kind.value == KERNEL_NODE else "copy"
            return f"{name}({' '.join(sorted(map(describe, edges[node])))})"

        return sorted(map(describe, edges))


class Cuda:
    def __init__(self, folder, library, ordinal=0):
        self.folder, self.library, self.device = folder, library, (2, ordinal)
        self.driver = ctypes.CDLL(str(library))
        self.context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), ordinal)
        self.call("cuCtxSetCurrent", self.context)
        self.use_stream(self.new_stream())

    def use_stream(self, stream):
        self.stream = stream
        device = tvm_ffi.device("cuda", self.device[1])
        tvm_ffi.use_raw_stream(device, stream.value or 0).__enter__()

    def new_stream(self):
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), 0)
        return stream

    def wait(self, stream, other):
        """Makes `stream` wait for what is in `other` now."""
        event = c_void_p()
        self.call("cuEventCreate", byref(event), NO_TIMING)
        self.call("cuEventRecord", event, other)
        self.call("cuStreamWaitEvent", stream, event, 0)

    def call(self, name, *arguments):
        result = getattr(self.driver, name)(*arguments)
        if result:
            raise RuntimeError(f"{name} returned {result}")

    def allocate(self, size):
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        return address.value

    def free_bytes(self):
        free = c_size_t()
        self.call("cuMemGetInfo_v2", byref(free), byref(c_size_t()))
        return free.value

    def copy(self, to, source, size):
        self.call("cuMemcpy", c_uint64(to), c_uint64(source), c_size_t(size))

    def enqueue_copy(self, to, source, size):
        arguments = c_uint64(to), c_uint64(source), c_size_t(size), self.stream
        self.call("cuMemcpyDtoDAsync_v2", *arguments)

    def enqueue_fill(self, to, byte, size):
        self.call("cuMemsetD8Async", c_uint64(to), byte, c_size_t(size), self.stream)

    def capture(self, work, mode=GLOBAL):
        """The global mode forbids the most."""
        return Graph(self, self.record(work, mode))

    def record(self, work, mode):
        graph = c_void_p()
        self.call("cuStreamBeginCapture_v2", self.stream, mode)
        try:
            work()
        finally:
            self.call("cuStreamEndCapture", self.stream, byref(graph))
        return graph

    def hold_graphs(self, work, count=SMALL_GRAPHS_THAT_FORK):
        """Captures of `work`, which stay until their handles are destroyed."""
        return [self.record(work, GLOBAL) for _ in range(count)]

    def nodes_of(self, graph):
        nodes, count = (c_void_p * 1024)(), c_size_t(1024)
        self.call("cuGraphGetNodes", graph, nodes, byref(count))
        return nodes[: count.value]

    def captured_nodes(self):
        """Those of the capture that is under way."""
        graph, edges = c_void_p(), [byref(c_void_p()) for _ in range(3)]
        state = byref(c_int()), byref(c_uint64()), byref(graph)
        self.call("cuStreamGetCaptureInfo_v3", self.stream, *state, *edges)
        return set(self.nodes_of(graph))

    def synchronize(self):
        self.call("cuStreamSynchronize", self.stream)


def create(kind, folder):
    if kind == "host":
        return Host(folder)
    if not WITHOUT_PYTORCH.keys() & os.environ.keys():
        ctypes.CDLL(str(BUILD / STANDIN_PYTORCH))
    return Cuda(folder, "libcuda.so.1" if kind == "gpu" else BUILD / "tests/libcuda.so.1")
