"""Llama-shaped layers with random weights and no position encoding. The middle one is an MoE."""

from math import nan

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from . import ops
from .batch import PADDING_TOKEN, Batch
from .cache import Cache
from .faults import Fault
from .feed_forward import Dense, Experts
from .linear import Linear
from .sizes import HEAD_DIM, VOCABULARY, Sizes


class Layer:
    def __init__(self, index: int, sizes: Sizes, moe: bool, cache: Cache, fault: Fault) -> None:
        self.index, self.cache, self.fault = index, cache, fault
        self.widths = [sizes.hidden, sizes.kv_width, sizes.kv_width]
        self.qkv = Linear(sizes.hidden, sum(self.widths))
        self.out = Linear(sizes.hidden, sizes.hidden)
        self.feed_forward = Experts(sizes) if moe else Dense(sizes)

    def __call__(self, residual: Tensor, padding: Tensor, batch: Batch | None) -> None:
        x = rms_norm(residual, residual.shape[1:], eps=ops.EPSILON)
        self.fault.offer("activation", self.index, x)
        qkv = self.qkv(*ops.quantize_per_token(x))

        x = self.attend(qkv, batch) if batch else torch.empty_like(x)
        x.masked_fill_(padding, nan)  # An engine leaves stale memory there.
        self.fault.offer("padding", self.index, x)
        x = self.out(*ops.quantize_per_tensor(x))

        self.fault.offer("residual", self.index, x)
        self.feed_forward(x, residual)

    def attend(self, qkv: Tensor, batch: Batch) -> Tensor:
        parts = qkv.split(self.widths, dim=1)
        self.fault.offer("stored", self.index, parts[1])
        query, key, value = (part.unflatten(1, (-1, HEAD_DIM)) for part in parts)
        self.cache.write(key, value, batch.slots)
        return batch.attend(query, self.cache)


class Model:
    def __init__(self, sizes: Sizes, caches: list[Cache], fault: Fault) -> None:
        self.embedding = ops.uninitialised(VOCABULARY + 1, sizes.hidden)
        self.embedding[:PADDING_TOKEN].normal_()
        self.layers = [
            Layer(index, sizes, index == len(caches) // 2, cache, fault)
            for index, cache in enumerate(caches)
        ]

    def __call__(self, tokens: Tensor, batch: Batch | None) -> Tensor:
        """With no batch there is no KV write and no attention, as in a profiling run."""
        residual, padding = self.embedding[tokens], tokens[:, None] == PADDING_TOKEN
        for layer in self.layers:
            layer(residual, padding, batch)
        return residual
