"""Step time of a workload at each level, over the time without the shim.

One process per level stays up and they take turns, so that clocks and heat treat them alike. A
second process without the shim shows the noise.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROUNDS = 15
# A site reviews its scales more often in its first 129 runs. All requests share their sites.
SETTLING_ROUNDS = 12
LEVELS = ("fast", "full", "deep")
BENCH = Path(__file__).resolve().parent


class Workload(NamedTuple):
    program: str
    heading: str
    requests: list[str]
    levels: tuple[str, ...] = LEVELS


WORKLOADS = {
    "reference": Workload(
        "workload.py",
        "Scales, M",
        [f"{recipe} {rows}" for recipe in ("tensor", "block") for rows in (16, 128, 4096)],
    ),
    # 13 and 100 rows are padded to 16 and 128, with NaN.
    "decoder": Workload("decode_step.py", "Decoder, live rows", ["13", "16", "100", "128"]),
    "vllm": Workload(
        "vllm_decode.py", "vLLM, sequences", ["1", "13", "32", "128", "capture"], LEVELS[:2]
    ),
}


class Worker:
    def __init__(self, program: str, variables: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, BENCH / program],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, request: str) -> None:
        print(request, file=self.process.stdin, flush=True)

    def answer(self) -> float:
        assert self.process.stdout
        return float(self.process.stdout.readline())


def warm_up(workers: list[Worker], request: str) -> None:
    for worker in workers:
        worker.ask(request)
    for worker in workers:
        worker.answer()


def step_times(workers: list[Worker], request: str) -> list[float]:
    warm_up(workers, request)
    times: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for turn in range(ROUNDS):
        first = turn % len(workers)
        for worker in workers[first:] + workers[:first]:
            worker.ask(request)
            times[worker].append(worker.answer())
    return [statistics.median(times[worker]) for worker in workers]


def columns_of(
    workload: Workload, library: Path, other: Path | None, logs: Path
) -> dict[str, dict[str, str]]:
    """Each column's heading and variables."""
    shim = {"LD_PRELOAD": str(library.resolve())}
    columns: dict[str, dict[str, str]] = {"Unchecked, ms": {}, "Again": {}}
    columns |= {level: shim | {"QUANTSAN_LEVEL": level} for level in workload.levels}
    columns["full, recording"] = shim | {"QUANTSAN_RECORD": "1", "QUANTSAN_LOG": str(logs)}
    if other:
        columns["full, other build"] = {"LD_PRELOAD": str(other.resolve())}
    return columns


def measure(workload: Workload, columns: dict[str, dict[str, str]]) -> None:
    workers = [Worker(workload.program, variables) for variables in columns.values()]
    table = [f"| {workload.heading} | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
    for _ in range(SETTLING_ROUNDS):
        warm_up(workers, workload.requests[0])
    for request in workload.requests:
        unchecked, *others = step_times(workers, request)
        ratios = " | ".join(f"{time / unchecked:.3f}" for time in others)
        table.append(f"| {request} | {unchecked:.3f} | {ratios} |")
    for worker in workers:
        worker.process.communicate()
    print("", *table, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("workload", choices=WORKLOADS, nargs="?", default="reference")
    parser.add_argument("--other", type=Path, help="another build's library, to time at full")
    parser.add_argument("--log", type=Path, help="keep the recording column's log and record here")
    args = parser.parse_args()
    workload = WORKLOADS[args.workload]
    with tempfile.TemporaryDirectory() as temporary:
        logs = args.log or Path(temporary)
        measure(workload, columns_of(workload, args.library, args.other, logs))
        size = sum(path.stat().st_size for path in logs.rglob("*.safetensors"))
        print(f"\nThe record takes {size / 2**20:.1f} MiB.")


if __name__ == "__main__":
    main()
