"""Inductor's real code generator, autotuner and launchers, for an H100 that is not there.

`python -m harness.inductor FOLDER` compiles each graph's kernel, and pickles it as Inductor's
caches do. `Compiled` launches those kernels on the stand-in driver.
"""

import ctypes
import pickle
import re
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget

from harness.api import Api
from harness.kernels import Kernel, as_c
from harness.machine import create
from harness.quantizer_graphs import IMPURE, PURE, SCALE

H100 = SimpleNamespace(
    name="H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
    gcnArchName="",
)


def pretend_gpu():
    """Inductor keeps these functions as it finds them, so it is imported afterwards."""
    import torch.utils._triton

    torch.cuda.get_device_properties = lambda _=None: H100
    torch.cuda.get_device_capability = lambda _=None: (9, 0)
    torch.cuda.current_device = lambda: 0
    torch.utils._triton.has_triton = lambda: True
    target = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))


def generate(function, *shapes):
    """The graph is traced on the meta device, since tracing CUDA tensors asks the driver."""
    from torch._dynamo.source import ConstantSource
    from torch._inductor import config, debug, decomposition
    from torch._inductor.graph import GraphLowering
    from torch._inductor.virtualized import V
    from torch.fx.experimental import proxy_tensor, symbolic_shapes

    sizes = symbolic_shapes.ShapeEnv()
    symbol = sizes.create_symbol(8192, ConstantSource("rows"), symbolic_shapes.DimDynamic.DYNAMIC)
    rows = sizes.create_symintnode(symbol, hint=8192)
    with torch._subclasses.FakeTensorMode(shape_env=sizes) as mode:
        inputs = [
            torch.empty(
                [rows if size < 0 else size for size in shape],
                dtype=torch.float32 if shape == SCALE else torch.bfloat16,
                device="meta",
            )
            for shape in shapes
        ]
        trace = proxy_tensor.make_fx(
            lambda _, *tensors: tuple(tree_leaves(function(*tensors))),
            decomposition.select_decomp_table(),
        )
        graph = trace(rows, *inputs)
    values = tree_leaves([inputs, [node.meta.get("val") for node in graph.graph.nodes]])
    for tensor in filter(torch.is_tensor, values):
        tensor.fake_device = torch.device("cuda", 0)
    with (
        V.set_fake_mode(mode),
        V.set_debug_handler(debug.DebugContext()),
        config.patch(combo_kernels=True),
    ):
        lowering = GraphLowering(graph, [rows, *inputs], sizes, is_inference=True)
        with V.set_graph_handler(lowering), V.set_extern_kernel_nodes([]):
            lowering.run(rows, *inputs)
            return lowering.codegen()[0].value


def compile_all(folder):
    pretend_gpu()
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.runtime import triton_helpers

    triton_helpers.set_driver_to_gpu = lambda: None
    for name, graph in (PURE | IMPURE).items():
        ((kernel, source),) = re.findall(r"\.triton\('(\w+)', '''(.*?)'''", generate(*graph), re.S)
        tuner = getattr(PyCodeCache.load(source), kernel)
        # Only this one is left with a choice to tune.
        del tuner.configs[2 if name == "static" else 1 :]
        tuner.precompile(warm_cache_only=True)
        tuner.prepare_for_pickle()
        (folder / name).write_bytes(pickle.dumps(tuner))


class Graph:
    """A kernel with its tensors, for 8 rows. The codes and a given scale may have set addresses."""

    def __init__(self, machine, tuner, function, *shapes, codes=None, scale=None):
        self.machine, self.tuner, self.function = machine, tuner, function
        self.stream = machine.stream.value
        torch.manual_seed(0)
        self.inputs = [
            self.put(torch.full(shape, 0.02), scale)
            if shape == SCALE
            else self.put(torch.randn([8 if size < 0 else size for size in shape]).bfloat16())
            for shape in shapes
        ]
        results = tree_leaves(function(*self.inputs))
        self.outputs = [self.put(x, codes if x is results[0] else None) for x in results]
        self.codes = self.outputs[0]
        signature = tuner.triton_meta["signature"]
        rows, columns = self.codes.shape
        sizes = {"xnumel": rows, "r0_numel": columns} if "r0_numel" in signature else {}
        left = {"in": list(self.inputs), "out": list(self.outputs)}
        self.arguments = [
            self.take(left[name.split("_")[-2]], kind)
            if kind.startswith("*")
            else sizes.get(name, rows * columns)
            for name, kind in signature.items()
            if kind != "constexpr"
        ]

    @staticmethod
    def take(tensors, kind):
        width = {"*fp8e4nv": 1, "*bf16": 2, "*fp32": 4}[kind]
        return tensors.pop([tensor.element_size() for tensor in tensors].index(width))

    def put(self, tensor, address=None):
        """The stand-in's memory is the host's."""
        address = address or self.machine.allocate(tensor.nbytes)
        memory = (ctypes.c_char * tensor.nbytes).from_address(address)
        return torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape).copy_(tensor)

    def compute(self):
        for output, value in zip(
            self.outputs, tree_leaves(self.function(*self.inputs)), strict=True
        ):
            output.copy_(value)

    def __call__(self):
        self.tuner.run(*self.arguments, stream=self.stream)
        self.machine.synchronize()


class Compiled:
    """Stands in for the C half of the static launcher, which keeps the GIL. Nothing is computed."""

    def __init__(self, folder):
        pretend_gpu()
        from torch._dynamo import device_interface
        from torch._inductor.runtime import benchmarking, static_triton_launcher

        self.folder, self.machine, self.images, self.launches = (
            folder,
            create("standin", folder),
            [],
            0,
        )
        self.tuners = {}
        self.driver = ctypes.PyDLL(str(self.machine.library))
        static_triton_launcher.StaticallyLaunchedCudaKernel.C_impl = self
        device_interface.DeviceGuard = lambda *_: nullcontext()
        device_interface.CudaInterface.current_device = lambda: 0
        device_interface.CudaInterface.get_raw_stream = lambda _: self.machine.stream.value
        benchmarking.benchmarker.benchmark = lambda fn, **_: fn() or 1.0

    def graph(self, name, **addresses):
        if name not in self.tuners:
            self.tuners[name] = pickle.loads((self.folder / name).read_bytes())
            self.tuners[name].optimize_mem = False
            self.tuners[name]._make_launchers()
        return Graph(self.machine, self.tuners[name], *(PURE | IMPURE)[name], **addresses)

    @contextmanager
    def region(self, label):
        api = Api(self.machine)
        api.begin(label.encode())
        yield
        api.end()

    def _load_kernel(self, path, name, *_):
        self.images.append(SimpleNamespace(path=path, name=name, kernel=None))
        return len(self.images) - 1, 0, 0

    def _launch_kernel(self, number, x, y, z, warps, _shared, _types, arguments, stream):
        image = self.images[number]
        values = [
            as_c(ctypes.c_uint64(a.data_ptr()) if torch.is_tensor(a) else a) for a in arguments
        ]
        image.kernel = image.kernel or Kernel(self.machine, image.name, values, image=image.path)
        parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        stream = ctypes.c_void_p(stream)
        handle = image.kernel.handle
        result = self.driver.cuLaunchKernel(
            handle, x, y, z, 32 * warps, 1, 1, 0, stream, parameters, None
        )
        assert result == 0
        self.launches += 1


if __name__ == "__main__":
    compile_all(Path(sys.argv[1]))
