"""Time and memory of `quantsan report` on the logs of a large job, beside a plain Python merge."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

RANKS, FINDINGS, LAYERS, ROUNDS = 1024, 100, 128, 3

# What a user would write without the command: load everything, and sort it.
BASELINE = """
import glob, json, sys
lines = [json.loads(line) for path in glob.glob(sys.argv[1] + "/*.jsonl") for line in open(path)]
for line in sorted((x for x in lines if x["type"] == "finding"), key=lambda x: x["position"]):
    print(line["text"])
"""

TEXT = """[quantsan] ERROR scale-nan in mxfp8_gemm, {layer} (rank {rank}, graph replay 1841)
  weight_scale `w_scale` (e8m0, 4096 x 448): 1056 scales are 0xFF (NaN), first at [96, 12]
  It was clean on earlier runs, so something rewrote it.
  Next: check the last weight update, and what else writes near it."""


def log(rank: int, ranks: int, distinct: bool) -> Iterator[dict[str, object]]:
    """With `distinct`, each rank's faults are in an expert of its own, so none is folded."""
    process = {"host": f"node{rank // 8}", "pid": 1000 + rank, "rank": rank, "world_size": ranks}
    yield {"type": "start", "schema": 1} | process
    for site in range(1, LAYERS + 1):
        layer = f"model.layers.{site - 1}.mlp.down_proj"
        place = {"site": site, "op": "mxfp8_gemm", "position": 100 * site}
        yield {"type": "site"} | place
        yield {"type": "name", "site": site, "layer": layer}
        if site <= FINDINGS:
            yield place | {
                "type": "finding",
                "severity": "error",
                "kind": "scale-nan",
                "role": "weight_scale",
                "operand": "w_scale",
                "format": "e8m0",
                "shape": [4096, 448],
                "zone": "live",
                "count": 1056,
                "first": [96, 12],
                "run": 1841,
                "in_graph": True,
                "verdict": "arrived",
                "rank": rank,
                "layer": layer,
                "expert": rank if distinct else 0,
                "text": TEXT.format(layer=layer, rank=rank),
            }
    yield {"type": "summary", "checked": LAYERS, "errors": FINDINGS, "final": True}


def measure(arguments: list[str], status: int) -> tuple[float, float]:
    """The median of the processor's seconds, and the peak of resident MiB."""
    seconds, peak = [], 0.0
    for _ in range(ROUNDS):
        process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
        _, result, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(result)
        if process.returncode != status:
            raise SystemExit(f"{arguments[0]} ended with {process.returncode}")
        seconds.append(usage.ru_utime + usage.ru_stime)
        peak = max(peak, usage.ru_maxrss / 1024)
    return statistics.median(seconds), peak


def measure_job(command: str, ranks: int, distinct: bool) -> list[tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(ranks):
            lines = (json.dumps(line) + "\n" for line in log(rank, ranks, distinct))
            Path(folder, f"{rank}.jsonl").write_text("".join(lines))
        report = [command, "report", folder]
        files = ["--html", f"{folder}/page.html", "--junit", f"{folder}/junit.xml"]
        return [
            measure(report, 1),
            measure(report + files, 1),
            measure([sys.executable, "-c", BASELINE, folder], 0),
        ]


def main() -> None:
    print("| Faults | Merged by | 102 ranks, s | 1,024 ranks, s | Ratio | Peak, MiB |")
    print("|---|---|--:|--:|--:|--:|")
    names = ["`report`", "with `--html` and `--junit`", "Python's `json`, sorting only"]
    for distinct in (False, True):
        small, large = (measure_job(sys.argv[1], n, distinct) for n in (RANKS // 10, RANKS))
        for name, (tenth, _), (whole, peak) in zip(names, small, large, strict=True):
            faults = "All distinct" if distinct else "Alike on all ranks"
            times = f"{tenth:.2f} | {whole:.2f} | {whole / tenth:.1f}"
            print(f"| {faults} | {name} | {times} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
