"""What the shim costs the host, beside no shim: host_cost.py LIBRARY start|torch|calls|graphs."""

import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from overhead import BENCH, Worker, step_times

STARTS = 1001
# Of each process. One differs from the next by more than `off` does from no shim.
COPIES = 9
LEVELS = ("off", "fast", "full")
# A part of glibc that hooks nothing. Any preload moves the process's memory about.
INERT = "libanl.so.1"


def start(shim: dict[str, str]) -> None:
    """Of a program that never uses CUDA."""
    environments = [dict(os.environ), os.environ | shim]
    times: list[list[float]] = [[], []]
    for _ in range(STARTS):
        for environment, taken in zip(environments, times, strict=True):
            before = time.perf_counter()
            os.waitpid(os.posix_spawn("/bin/true", ["true"], environment), 0)
            taken.append((time.perf_counter() - before) * 1e3)
    alone, preloaded = map(statistics.median, times)
    print(f"\n/bin/true takes {alone:.2f} ms, and {preloaded:.2f} ms with the shim.")


def torch_calls(shim: dict[str, str]) -> None:
    """Needs no GPU. Each figure is the least of several processes'."""
    command = [sys.executable, str(BENCH / "torch_calls.py"), os.path.dirname(shim["LD_PRELOAD"])]
    least: dict[str, list[float]] = {}
    for column, variables in [*enumerate(({}, shim))] * 5:
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
        for name, taken in (line.split("|") for line in done.stdout.decode().splitlines()):
            row = least.setdefault(name, [math.inf, math.inf])
            row[column] = min(row[column], float(taken))
    print("\n| Host time, us | Unchecked | With the shim |\n|---|--:|--:|")
    for name, (alone, preloaded) in least.items():
        print(f"| {name} | {alone:,.2f} | {preloaded:,.2f} |")


def calls(shim: dict[str, str]) -> None:
    levels = [shim | {"QUANTSAN_LEVEL": level} for level in LEVELS]
    columns = [{}, {}, levels[0] | {"LD_PRELOAD": INERT}, *levels]
    workers = [Worker("host_calls.py", variables) for variables in columns * COPIES]
    table = [
        f"| Host time | Unchecked | Again | Inert preload | {' | '.join(LEVELS)} |",
        "|---|" + "--:|" * len(columns),
    ]
    for request, heading in (("eager", "An eager call, us"), ("capture", "A capture, ms")):
        times = step_times(workers, request)
        medians = (statistics.median(times[i :: len(columns)]) for i in range(len(columns)))
        table.append(f"| {heading} | {' | '.join(f'{taken:.2f}' for taken in medians)} |")
    floor = statistics.median(step_times(workers[:: len(columns)], "floor"))
    for worker in workers:
        worker.process.communicate()
    print("", *table, sep="\n")
    print(f"\nUnchecked, with an idle kernel behind each GEMM, a capture takes {floor:.2f} ms.")


def graphs(shim: dict[str, str]) -> None:
    """One process at a time, since free memory is the whole device's."""
    print("\n| Each of many graphs | ms | KiB of device memory |\n|---|--:|--:|")
    for heading, arguments, variables in (
        ("Unchecked", [], {}),
        ("Unchecked, with idle kernels beside and behind", ["fork"], {}),
        *((level, [], shim | {"QUANTSAN_LEVEL": level}) for level in LEVELS[1:]),
    ):
        command = [sys.executable, str(BENCH / "many_graphs.py"), *arguments]
        row = subprocess.check_output(command, env=os.environ | variables, text=True)
        print(f"| {heading} | {row.strip()} |", flush=True)


if __name__ == "__main__":
    library, part = sys.argv[1:]
    parts = {"start": start, "torch": torch_calls, "calls": calls, "graphs": graphs}
    parts[part]({"LD_PRELOAD": str(Path(library).resolve())})
