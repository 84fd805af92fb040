"""Calls on the host that PyTorch's hooks see and do not check, for host_cost.py.

Its argument is the build's folder. It prints each case's name and least microseconds.
"""

import sys
import time
import timeit

started = time.process_time()
import torch  # noqa: E402

IMPORT_US = (time.process_time() - started) * 1e6
CALLS, ROUNDS = 200, 100


def main() -> None:
    torch.set_num_threads(1)
    torch.ops.load_library(f"{sys.argv[1]}/tests/classic_extension.so")
    x = torch.ones(2, 2)
    codes = x.to(torch.float8_e4m3fn)
    unwrapped, wrapped = torch.ops.classic.some_copy.default, torch.ops.classic.scaled_mm.default
    cases = {
        "An op that is not wrapped": lambda: unwrapped(x, x),
        "A GEMM with no rule, on five FP32 tensors": lambda: wrapped(x, x, x, x, x),
        "The same on FP8, which is a gap": lambda: wrapped(codes, codes, codes, codes, codes),
        "`torch.mm` that its rule skips": lambda: torch.mm(x, x),
    }
    print(f"`import torch`|{IMPORT_US}")
    with torch.inference_mode():
        for name, call in cases.items():
            print(f"{name}|{min(timeit.repeat(call, number=CALLS, repeat=ROUNDS)) * 1e6 / CALLS}")


if __name__ == "__main__":
    main()
