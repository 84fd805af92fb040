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

ROUNDS = 9
# A site reviews its scales more often in its first 129 runs. All requests share their sites.
SETTLING_ROUNDS = 8
BENCH = Path(__file__).resolve().parent


Columns = dict[str, dict[str, str]]  # each column's heading and variables


class Workload(NamedTuple):
    program: str
    heading: str
    requests: list[str]


SEQUENCES = ["1", "13", "32", "128", "long", "short-prefill", "prefill"]
WORKLOADS = {
    "reference": Workload(
        "workload.py",
        "Scales, M",
        [f"{recipe} {rows}" for recipe in ("tensor", "block") for rows in (16, 128, 4096)],
    ),
    # 13 and 100 rows are padded to 16 and 128, with NaN.
    "decoder": Workload("decode_step.py", "Decoder, live rows", ["13", "16", "100", "128"]),
    "vllm": Workload("vllm_decode.py", "vLLM, sequences", SEQUENCES),
    "sglang": Workload("sglang_decode.py", "SGLang, sequences", SEQUENCES),
}
USUAL_COLUMNS = ["again", "fast", "full"]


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


def step_times(workers: list[Worker], request: str, rounds: int = ROUNDS) -> list[float]:
    warm_up(workers, request)
    times: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for turn in range(rounds):
        first = turn % len(workers)
        for worker in workers[first:] + workers[:first]:
            worker.ask(request)
            times[worker].append(worker.answer())
    return [statistics.median(times[worker]) for worker in workers]


def all_columns(library: Path, other: Path | None, logs: Path) -> Columns:
    shim = {"LD_PRELOAD": str(library.resolve())}
    eager = {"QUANTSAN_BENCH_EAGER": "1"}
    columns: Columns = {"again": {}}
    columns |= {level: shim | {"QUANTSAN_LEVEL": level} for level in ("fast", "full", "deep")}
    columns["recording"] = shim | {"QUANTSAN_RECORD": "1", "QUANTSAN_LOG": str(logs)}
    columns["trap"] = shim | {"QUANTSAN_TRAP": "1"}
    columns["other"] = {"LD_PRELOAD": str((other or library).resolve())}
    # The rest are for vLLM.
    columns["fault"] = shim | {"QUANTSAN_BENCH_FAULT": "1"}
    columns["nan-counter"] = {"VLLM_COMPUTE_NANS_IN_LOGITS": "1"}
    columns["eager"] = eager
    columns["eager-full"] = eager | shim
    columns["eager-isnan"] = eager | {"QUANTSAN_BENCH_ISNAN": "1"}
    return columns


def measure(workload: Workload, columns: Columns, rounds: int) -> None:
    workers = [Worker(workload.program, variables) for variables in columns.values()]
    print(f"\n| {workload.heading} | {' | '.join(columns)} |\n|---|" + "--:|" * len(columns))
    for _ in range(SETTLING_ROUNDS):
        warm_up(workers, workload.requests[0])
    for request in workload.requests:
        unchecked, *others = step_times(workers, request, rounds)
        ratios = " | ".join(f"{time / unchecked:.3f}" for time in others)
        print(f"| {request} | {unchecked:.3f} | {ratios} |", flush=True)
    for worker in workers:
        worker.process.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("workload", choices=WORKLOADS, nargs="?", default="reference")
    parser.add_argument(
        "--columns",
        nargs="+",
        choices=all_columns(Path(), None, Path()),
        default=USUAL_COLUMNS,
        help="each is a process, and an engine's takes about 14 GB of GPU memory",
    )
    parser.add_argument("--rows", nargs="+", help="the requests to time, or `capture` in vLLM")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="the turns of each column")
    parser.add_argument("--other", type=Path, help="another build's library, for the column other")
    parser.add_argument("--log", type=Path, help="keep the recording column's log and record here")
    args = parser.parse_args()
    workload = WORKLOADS[args.workload]
    with tempfile.TemporaryDirectory() as temporary:
        logs = args.log or Path(temporary)
        known = all_columns(args.library, args.other, logs)
        columns: Columns = {"Unchecked, ms": {}} | {name: known[name] for name in args.columns}
        measure(workload._replace(requests=args.rows or workload.requests), columns, args.rounds)
        if "recording" in columns:
            size = sum(path.stat().st_size for path in logs.rglob("*.safetensors"))
            print(f"\nThe record takes {size / 2**20:.1f} MiB.")


if __name__ == "__main__":
    main()
