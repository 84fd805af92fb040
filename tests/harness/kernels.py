"""Kernels of the host's on the stand-in driver, and every way of reaching a launch function."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_int32, c_size_t, c_uint, c_uint64, c_void_p

from harness import BUILD

FUNCTIONS = ["cuLaunchKernel", "cuLaunchKernel_ptsz", "cuLaunchKernelEx", "cuLaunchKernelEx_ptsz"]
ROUTES = ["linked", "dlsym", "cuGetProcAddress", "cuGetProcAddress_v2"]
PER_THREAD_STREAM, PER_THREAD_FLAG = 2, 2


class Config(ctypes.Structure):
    _fields_ = (
        ("dimensions", c_uint * 6),
        ("shared", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


def caller():
    return ctypes.CDLL(str(BUILD / "tests/launch_caller.so"))


def reach(machine, name, route):
    if route == "linked":
        return ctypes.CFUNCTYPE(c_int)(
            (c_void_p * 4).in_dll(caller(), "linked")[FUNCTIONS.index(name)]
        )
    if route == "dlsym":
        return machine.driver[name]

    # As the CUDA runtime does, it first asks the lookup function for itself.
    def ask(function, symbol, flags):
        found, version = c_void_p(), 13000 if route.endswith("v2") else 11030
        assert function(symbol.encode(), byref(found), version, c_uint64(flags), None) == 0
        return ctypes.CFUNCTYPE(c_int)(found.value)

    lookup = ask(machine.driver[route], "cuGetProcAddress", 0)
    return ask(lookup, name.removesuffix("_ptsz"), PER_THREAD_FLAG * name.endswith("_ptsz"))


def as_c(argument):
    if hasattr(argument, "address"):
        return c_uint64(argument.address)
    if argument is None:
        return c_uint64(0)
    return c_int32(argument) if isinstance(argument, int) else argument


class Kernel:
    """It takes these arguments, and copies `copies` bytes from the first to the second.

    `image` is a cubin's bytes or its path. With none, it is a CUkernel, as the runtime API passes.
    """

    def __init__(self, machine, name, arguments, copies=0, image=None):
        self.machine, self.module = machine, c_void_p()
        self.arguments = [as_c(argument) for argument in arguments]
        if isinstance(image, str):
            machine.call("cuModuleLoad", byref(self.module), image.encode())
        else:
            machine.call("cuModuleLoadData", byref(self.module), c_char_p(image or b"text"))
        sizes = (c_size_t * len(arguments))(*map(ctypes.sizeof, self.arguments))
        define = machine.driver.standin_define_kernel
        define.restype = c_void_p
        self.handle = c_void_p(
            define(self.module, name.encode(), sizes, len(sizes), c_size_t(copies), image is None)
        )

    def unload(self):
        self.machine.call("cuModuleUnload", self.module)

    def __call__(self, name="cuLaunchKernel", route="dlsym", grid=1, block=1, packed=False):
        parameters = (c_void_p * len(self.arguments))(*map(ctypes.addressof, self.arguments))
        extra = None
        if packed:
            buffer = ctypes.create_string_buffer(b"".join(map(bytes, self.arguments)))
            size = c_size_t(len(buffer))
            extra = (c_void_p * 5)(1, ctypes.addressof(buffer), 2, ctypes.addressof(size), 0)
            parameters = None
        stream = self.machine.stream
        if name.endswith("_ptsz") and stream.value == PER_THREAD_STREAM:
            stream = None
        grid = grid if isinstance(grid, tuple) else (grid, 1, 1)
        launch, dimensions = reach(self.machine, name, route), (*grid, block, 1, 1)
        if "Ex" in name:
            return launch(byref(Config(dimensions, 0, stream)), self.handle, parameters, extra)
        return launch(self.handle, *dimensions, 0, stream, parameters, extra)


def triton_kernel(machine, name, image, copies=0, **arguments):
    """As Triton launches it: with no argument that is 1 or None, and with two scratch pointers."""
    passed = [x for x in arguments.values() if x is not None and x != 1]
    return Kernel(machine, name, [*passed, None, None], copies, image)
