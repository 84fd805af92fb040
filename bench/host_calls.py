"""The host's side of FP8 GEMMs that are too small to keep the GPU busy.

As a program it serves host_cost.py: `eager` is answered with the microseconds that a call takes,
and `capture` with the milliseconds to capture and instantiate 128 casts and GEMMs. `floor` adds an
idle kernel behind each GEMM, which is the least that a check can add to a graph.
"""

import os
import sys
import time

import torch

CALLS = 128


def main() -> None:
    source = torch.ones(16, 256, device="cuda", dtype=torch.bfloat16)
    x = source.to(torch.float8_e4m3fn)
    weights = [x.repeat(16, 1).t() for _ in range(CALLS)]
    scale = torch.ones((), device="cuda")

    def eager() -> float:
        start = time.perf_counter()
        for weight in weights:
            torch._scaled_mm(x, weight, scale, scale, out_dtype=torch.bfloat16)
        return (time.perf_counter() - start) * 1e6 / CALLS

    def capture(idles: bool) -> float:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            start = time.perf_counter()
            for weight in weights:
                codes = source.to(torch.float8_e4m3fn)
                torch._scaled_mm(codes, weight, scale, scale, out_dtype=torch.bfloat16)
                if idles:
                    torch.cuda._sleep(0)
        return (time.perf_counter() - start) * 1e3

    # The processes take turns on one core, since cores differ.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for request in map(str.strip, sys.stdin):
        times = []
        for _ in range(5):
            times.append(eager() if request == "eager" else capture(idles=request == "floor"))
            torch.cuda.synchronize()
        print(min(times), flush=True)


if __name__ == "__main__":
    main()
