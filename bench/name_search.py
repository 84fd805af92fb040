"""How long the search for layer names stalls a host with a large heap: name_search.py BUILD."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OBJECTS = (100_000, 10_000_000)
RULE = "rule scan gemm\n tvm-ffi probe scan\n args w\n weight w\n"
SECONDS = 4


def host(build: Path, objects: int) -> None:
    """Makes one checked call, then spins. Prints the longest pause, in milliseconds."""
    import torch
    import tvm_ffi

    model = torch.nn.Sequential(torch.nn.Linear(8, 8))
    heap: list[list[int]] = [[] for _ in range(objects)]
    tvm_ffi.load_module(str(build / "bench/probe.so")).scan(model[0].weight.data)
    longest, last = 0.0, time.perf_counter()
    end = last + SECONDS
    while last < end:
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
    print(f"{longest * 1e3:.1f}")
    del heap


def longest_pause(build: Path, objects: int, has_shim: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "probe.rules")
        rules.write_text(RULE)
        shim = {"LD_PRELOAD": str(build / "libquantsan.so")} if has_shim else {}
        variables = os.environ | shim | {"QUANTSAN_RULES": str(rules), "QUANTSAN_LOG": folder}
        command = [sys.executable, __file__, str(build), str(objects)]
        run = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
        if has_shim and not any('"name"' in x.read_text() for x in Path(folder).glob("*.jsonl")):
            sys.exit(f"No layer was named.\n{run.stderr}")
        return run.stdout.strip()


def main(build: Path) -> None:
    print("\n| Objects in the heap | Longest pause, no shim, ms | With the shim |\n|--:|--:|--:|")
    for objects in OBJECTS:
        pauses = (longest_pause(build, objects, has_shim) for has_shim in (False, True))
        print(f"| {objects:,} | {' | '.join(pauses)} |")


if __name__ == "__main__":
    if sys.argv[2:]:
        host(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        main(Path(sys.argv[1]).resolve())
