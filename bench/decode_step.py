"""The decode step of examples/decoder, at Llama-8B's layer sizes and with 512 tokens of context.

As a program it serves overhead.py: each line `LIVE_ROWS` is answered with a step time in ms.
"""

import sys

import torch
from decoder.cache import VllmCache
from decoder.engine import Engine
from decoder.faults import Fault
from decoder.scheduler import Scheduler, Sequence
from decoder.sizes import SIZES, Sizes

from timing import milliseconds

LAYERS = 32


def longest_sequences(sizes: Sizes) -> list[Sequence]:
    scheduler = Scheduler(sizes)
    sequences = [Sequence(sizes.max_length) for _ in range(sizes.max_rows)]
    for sequence in sequences * sizes.max_length:
        scheduler.extend(sequence)
    return sequences


def main() -> None:
    sizes = SIZES["llama-8b"]
    engine = Engine(sizes, LAYERS, VllmCache, Fault())
    sequences = longest_sequences(sizes)
    for cache in engine.caches:
        for pages in (cache.keys[1:], cache.values[1:]):
            pages.copy_(torch.empty_like(pages, dtype=torch.bfloat16).normal_(std=24))
    torch.cuda.empty_cache()

    for line in sys.stdin:
        live = sequences[: int(line)]
        graph = engine.graph_for(live)
        assert graph.run(live).isfinite().all()
        print(milliseconds(graph.graph.replay, 10), flush=True)


if __name__ == "__main__":
    main()
