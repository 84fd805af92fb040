"""Timing on the GPU's own clock."""

from collections.abc import Callable

import torch


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    """The mean time of `work`, after one run that keeps the GPU busy while the rest are queued."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    work()
    start.record()
    for _ in range(repeats):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / repeats
