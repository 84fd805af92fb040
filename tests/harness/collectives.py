"""One of two ranks of a 16-bit model on the CPU, whose collectives are an engine's ops over gloo.

Its argument is a JSON list of the arguments of `serve`. Each runs in a child, whose id is printed.
"""

import json
import os
import sys

import torch
import torch.distributed as dist

from harness.outcomes import in_child

WIDTH, STEPS = 8, 4


def exchange(name, x):
    if "gather" in name:
        parts = [torch.empty_like(x) for _ in range(2)]
        dist.all_gather(parts, x)
        return torch.cat(parts)
    total = x.clone()
    dist.all_reduce(total)
    return total.chunk(2)[dist.get_rank()].clone() if "scatter" in name else total


def collective(library, schema):
    """Defines the op, and returns a function from what this rank sends to what it gets."""
    parsed = torch._C.parse_schema(schema)
    name, names = parsed.name, [x.name for x in parsed.arguments]
    rows = 2 if "gather" in name else 0.5 if "scatter" in name else 1

    def kernel(*arguments):
        result = exchange(name, arguments["output" in names])
        if parsed.returns:
            return result
        arguments[0].copy_(result)

    def run(x):
        output = torch.full((int(len(x) * rows), WIDTH), torch.nan, dtype=x.dtype)
        tensors = [output, x] if "output" in names else [x]
        others = ["" if str(a.type) == "str" else 0 for a in parsed.arguments[len(tensors) :]]
        result = getattr(getattr(torch.ops, library.ns), name)(*tensors, *others)
        return result if parsed.returns else tensors[0]

    library.define(schema)
    library.impl(name, kernel, "CPU")
    return run


def serve(store, space, schema, is_faulty):
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    library = torch.library.Library(space, "FRAGMENT")
    communicate = collective(library, schema)
    model = torch.nn.Module()
    model.layers = torch.nn.ModuleList(
        torch.nn.Linear(WIDTH, WIDTH, False, dtype=torch.bfloat16) for _ in range(3)
    )
    for step in range(STEPS):
        if is_faulty and (rank, step) == (1, 2):
            model.layers[1].weight[3, 4] = torch.nan
        x = torch.ones(8, WIDTH, dtype=torch.bfloat16)
        for layer in model.layers:
            x = communicate(layer(x))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for case in json.loads(sys.argv[1]):
        print(in_child(serve, *case))
