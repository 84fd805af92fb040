"""Warms the model up on garbage, captures a CUDA graph per padded batch size, and replays them."""

import torch
from torch import Tensor

from . import ops
from .batch import Batch
from .cache import Cache
from .faults import Fault
from .model import Model
from .scheduler import Sequence
from .sizes import Sizes


class Graph:
    def __init__(self, model: Model, batch: Batch) -> None:
        self.batch = batch
        model(batch.tokens, batch)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.out = model(batch.tokens, batch)

    def run(self, live: list[Sequence]) -> Tensor:
        """The live rows of the output, on the host."""
        self.batch.load(live)
        self.graph.replay()
        return self.out[: len(live)].cpu()


class Engine:
    def __init__(self, sizes: Sizes, layers: int, cache: type[Cache], fault: Fault) -> None:
        ops.load_vllm()
        torch.manual_seed(0)
        self.caches = [cache(sizes) for _ in range(layers)]
        self.model = Model(sizes, self.caches, fault)
        workspace = torch.empty(128 << 20, dtype=torch.uint8, device="cuda")
        batches = [Batch(rows, sizes, cache, workspace) for rows in sizes.graph_rows]
        self.warm_up(batches[-1], sizes)
        self.graphs = [Graph(self.model, batch) for batch in batches]

    def warm_up(self, dummy: Batch, sizes: Sizes) -> None:
        """What an engine runs before it serves: a profiling run, a drafter's, and bare GEMMs."""
        self.model(dummy.tokens, None)

        dummy.slots.fill_(0)
        self.model(dummy.tokens, dummy)
        dummy.slots.fill_(dummy.cache.padding_slot)

        codes = ops.uninitialised(dummy.rows, sizes.hidden, dtype=ops.FP8)
        for layer in self.model.layers:
            layer.qkv(codes, ops.uninitialised(dummy.rows, 1, dtype=torch.float32))

    def graph_for(self, live: list[Sequence]) -> Graph:
        return next(graph for graph in self.graphs if graph.batch.rows >= len(live))
