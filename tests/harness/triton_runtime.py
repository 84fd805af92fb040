"""Triton's real compiler and JIT runtime, with PyTorch's tensors, on the stand-in driver."""

import ctypes
from ctypes import byref, c_void_p
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from harness.kernels import Kernel
from harness.machine import create


class OnDevice(torch.Tensor):
    device = torch.device("cuda")


class Standin:
    """Takes the place of Triton's driver. Its launches pass no parameter, and compute nothing."""

    first_call = ctypes.PyDLL(None)

    def __init__(self, folder):
        self.machine, self.kernels, self.utils = create("standin", folder), {}, self
        triton.runtime.driver.set_active(self)

    def put(self, tensor):
        """A copy that is alone in its allocation. The stand-in's memory is the host's."""
        size = tensor.untyped_storage().nbytes()
        memory = (ctypes.c_char * size).from_address(self.machine.allocate(size))
        flat = torch.frombuffer(memory, dtype=tensor.dtype)
        return flat.as_strided(tensor.shape, tensor.stride()).copy_(tensor).as_subclass(OnDevice)

    def captured(self, work):
        out = []
        replay = self.machine.capture(lambda: out.append(work()))
        return lambda: (replay(), self.machine.synchronize(), *out)[-1]

    def get_current_device(self):
        return 0

    def get_current_stream(self, _):
        return self.machine.stream.value

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_device_properties(self, _):
        return {"max_shared_mem": 227 << 10}

    def load_binary(self, name, image, *_):
        kernel = Kernel(self.machine, name, [], image=image)
        self.kernels[kernel.handle.value] = kernel
        ctypes.CDLL(None).cuModuleGetFunction(byref(c_void_p()), kernel.module, name.encode())
        return SimpleNamespace(), kernel.handle.value, 0, 0, 1024

    def launcher_cls(self, *_):
        return self.launch

    def launch(self, x, _y, _z, _stream, function, *_):
        """As Triton's launcher does, it holds the GIL for the first call and not for the second."""
        self.first_call.cuCtxGetCurrent(byref(c_void_p()))
        self.kernels[function](grid=x)
