"""One layer's FP8 KV cache, written as vLLM or as SGLang does it. Block 0 is never handed out."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from . import ops
from .sizes import BLOCK_SIZE, HEAD_DIM, Sizes

K_SCALE, V_SCALE = 0.03125, 0.046875


class Cache(ABC):
    padding_slot: int
    padding_blocks: tuple[int, ...]  # What attention reads for a padding row.
    keys: Tensor
    values: Tensor

    @abstractmethod
    def __init__(self, sizes: Sizes) -> None: ...

    @abstractmethod
    def write(self, key: Tensor, value: Tensor, slots: Tensor) -> None: ...


class VllmCache(Cache):
    """K and V interleave in one buffer, and the writer quantizes."""

    padding_slot, padding_blocks = -1, ()

    def __init__(self, sizes: Sizes) -> None:
        shape = (sizes.blocks, 2, BLOCK_SIZE, sizes.kv_heads, HEAD_DIM)
        self.keys, self.values = ops.uninitialised(*shape, dtype=ops.FP8).unbind(1)
        self.scales = [torch.tensor(scale, device="cuda") for scale in (K_SCALE, V_SCALE)]

    def write(self, key: Tensor, value: Tensor, slots: Tensor) -> None:
        caches = self.keys.view(torch.uint8), self.values.view(torch.uint8)
        torch.ops._C_cache_ops.reshape_and_cache_flash(
            key, value, *caches, slots, "fp8", *self.scales
        )


class SglangCache(Cache):
    """PyTorch quantizes, and the writer copies bytes."""

    padding_slot, padding_blocks = 0, (0,)

    def __init__(self, sizes: Sizes) -> None:
        shape = (sizes.blocks, BLOCK_SIZE, sizes.kv_heads, HEAD_DIM)
        self.keys, self.values = (ops.uninitialised(*shape, dtype=ops.FP8) for _ in "kv")
        self.width = sizes.kv_width
        self.store_cache = ops.load_store_cache(self.width)

    def write(self, key: Tensor, value: Tensor, slots: Tensor) -> None:
        tensors = (key / K_SCALE).to(ops.FP8), (value / V_SCALE).to(ops.FP8), self.keys, self.values
        rows = [tensor.view(torch.uint8).view(-1, self.width) for tensor in tensors]
        self.store_cache(*rows, slots, len(self.keys) * BLOCK_SIZE, self.padding_slot)


CACHES: dict[str, type[Cache]] = {"vllm": VllmCache, "sglang": SglangCache}
