"""The vLLM engine's time per token, for the checkpoint in $QUANTSAN_BENCH_MODEL.

As a program it serves overhead.py: each line `SEQUENCES` is answered with a time in ms, and
`capture` with the ms that the engine takes to capture all of its graphs again.
"""

import os
import random
import statistics
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

CONTEXT, STEPS = 256, 32
OFFLINE = Path(__file__).resolve().parents[1] / "tests/engine/offline.toml"


class Recapture:
    """A worker extension."""

    model_runner: Any

    def time_capture(self) -> float:
        import torch
        from vllm.compilation.cuda_graph import CUDAGraphWrapper

        # PyTorch cannot reuse a memory pool whose last graph is gone.
        graphs = self.model_runner.cudagraph_manager.graphs
        kept = graphs.popitem()
        graphs.clear()
        CUDAGraphWrapper.clear_all_graphs()
        torch.cuda.synchronize()
        start = time.perf_counter()
        self.model_runner.capture_model()
        taken = time.perf_counter() - start
        del kept
        return taken * 1e3


def main() -> None:
    # vLLM logs to standard output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ.update(tomllib.loads(OFFLINE.read_text()))
    from vllm import LLM, SamplingParams

    engine = LLM(
        os.environ["QUANTSAN_BENCH_MODEL"],
        kv_cache_dtype="fp8",
        kv_cache_memory_bytes=5 << 29,
        gpu_memory_utilization=0.1,
        disable_log_stats=False,
        worker_extension_cls="vllm_decode.Recapture",
    )
    sampling = SamplingParams(
        temperature=0, max_tokens=STEPS + 1, ignore_eos=True, detokenize=False
    )
    for line in sys.stdin:
        if line.strip() == "capture":
            print(*engine.collective_rpc("time_capture"), file=answers, flush=True)
            continue
        # The prompts repeat, so after the first round they are in the prefix cache.
        prompts = [random.Random(i).choices(range(1024), k=CONTEXT + 1) for i in range(int(line))]
        # Asleep at level 0 it only queues requests, which then start together.
        engine.sleep(level=0)
        engine.enqueue([{"prompt_token_ids": p} for p in prompts], sampling, use_tqdm=False)
        engine.wake_up(tags=["scheduling"])
        times = [output.metrics for output in engine.wait_for_completion(use_tqdm=False)]
        seconds = statistics.median(x.last_token_ts - x.first_token_ts for x in times)
        print(seconds * 1e3 / STEPS, file=answers, flush=True)


if __name__ == "__main__":
    main()
