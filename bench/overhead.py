"""Step time of the reference workload at each level, over the time without the shim.

One process per level stays up and they take turns, so that clocks and heat treat them alike. A
second process without the shim shows the noise.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

ROUNDS = 7


class Worker:
    def __init__(self, variables: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("workload.py"))],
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


def step_times(workers: list[Worker], request: str) -> list[float]:
    for worker in workers:
        worker.ask(request)
    for worker in workers:
        worker.answer()

    times: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for turn in range(ROUNDS):
        first = turn % len(workers)
        for worker in workers[first:] + workers[:first]:
            worker.ask(request)
            times[worker].append(worker.answer())
    return [statistics.median(times[worker]) for worker in workers]


def main() -> None:
    shim = {"LD_PRELOAD": str(Path(sys.argv[1]).resolve())}
    levels = [shim | {"QUANTSAN_LEVEL": level} for level in ("fast", "full")]
    workers = [Worker(variables) for variables in ({}, {}, *levels)]
    table = ["| Scales | M | Unchecked, ms | Again | fast | full |", "|---|--:|--:|--:|--:|--:|"]
    for recipe in ("tensor", "block"):
        for rows in (16, 128, 4096):
            unchecked, *others = step_times(workers, f"{recipe} {rows}")
            ratios = " | ".join(f"{time / unchecked:.3f}" for time in others)
            table.append(f"| {recipe} | {rows} | {unchecked:.3f} | {ratios} |")
    for worker in workers:
        worker.process.communicate()
    print("", *table, sep="\n")


if __name__ == "__main__":
    main()
