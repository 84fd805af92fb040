"""What the driver takes for each of many small graphs, as an engine's piecewise capture makes them.

It prints a row of a table for host_cost.py. With the argument `fork`, an idle kernel runs beside
each GEMM and another behind it, where the checks of `full` would be.
"""

import sys
import time

import torch

GRAPHS, GEMMS = 1700, 4


def main() -> None:
    forks = sys.argv[1:] == ["fork"]
    source = torch.ones(16, 4096, device="cuda", dtype=torch.bfloat16)
    weights = [source.to(torch.float8_e4m3fn).repeat(256, 1).t() for _ in range(GEMMS)]
    scale = torch.ones((), device="cuda")
    stream, side = torch.cuda.Stream(), torch.cuda.Stream()
    pool = torch.cuda.graph_pool_handle()

    def capture() -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, stream):
            for weight in weights:
                codes = source.to(torch.float8_e4m3fn)
                if forks:
                    side.wait_stream(stream)
                    with torch.cuda.stream(side):
                        torch.cuda._sleep(0)
                torch._scaled_mm(codes, weight, scale, scale, out_dtype=torch.bfloat16)
                if forks:
                    torch.cuda._sleep(0)
                    stream.wait_stream(side)
        return graph

    # The first GEMM sets up cuBLASLt and the shim, and the first graph the pool.
    torch._scaled_mm(weights[0].t(), weights[0], scale, scale, out_dtype=torch.bfloat16)
    kept = [capture()]
    free, start = torch.cuda.mem_get_info()[0], time.perf_counter()
    kept += [capture() for _ in range(GRAPHS)]
    seconds, taken = time.perf_counter() - start, free - torch.cuda.mem_get_info()[0]
    print(f"{seconds * 1e3 / GRAPHS:.2f} | {taken / 1024 / GRAPHS:.0f}")


if __name__ == "__main__":
    main()
