"""The vLLM engine's time per token.

As a program it serves overhead.py: each line `SEQUENCES` or `long` is answered with a time in ms, a
prefill with that of its one step, and `capture` with that of capturing all graphs again.
"""

import math
import os
import statistics
import sys
import time
from typing import Any

import engines


class Extension:
    """A worker extension."""

    model_runner: Any

    def add_isnan_hooks(self) -> None:
        """How NaN is usually hunted."""
        import torch

        def check(module: Any, inputs: Any, output: Any) -> None:
            for value in output if isinstance(output, tuple) else [output]:
                assert not (torch.is_tensor(value) and value.isnan().any())

        for module in self.model_runner.model.modules():
            module.register_forward_hook(check)

    def plant_fault(self) -> None:
        self.model_runner.model.model.layers[1].mlp.down_proj.weight_scale.data[5] = float("nan")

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


def serve(engine: Any, prompts: list[list[int]], tokens: int) -> list[Any]:
    """Returns each request's metrics."""
    from vllm import SamplingParams

    sampling = SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True, detokenize=False)
    # Asleep at level 0 it only queues requests, which then start together.
    engine.sleep(level=0)
    engine.enqueue([{"prompt_token_ids": p} for p in prompts], sampling, use_tqdm=False)
    engine.wake_up(tags=["scheduling"])
    return [output.metrics for output in engine.wait_for_completion(use_tqdm=False)]


def milliseconds(engine: Any, request: str) -> float:
    if request == "capture":
        return float(engine.collective_rpc("time_capture")[0])
    if request in engines.PREFILLS:
        times = serve(engine, engines.prefill_prompts(request), 1)
        return (
            float(max(x.first_token_ts for x in times) - min(x.scheduled_ts for x in times)) * 1e3
        )
    times = serve(engine, engines.decode_prompts(request), engines.STEPS + 1)
    seconds = statistics.median(x.last_token_ts - x.first_token_ts for x in times)
    return float(seconds) * 1e3 / engines.STEPS


def main() -> None:
    answers, model = engines.start(), os.environ["QUANTSAN_BENCH_MODEL"]
    # It would compile a kernel for every batch size up to the largest.
    os.environ["VLLM_DEEP_GEMM_WARMUP"] = "skip"
    from vllm import LLM

    sizes = engines.graph_sizes(model)
    engine = LLM(
        model,
        kv_cache_dtype="fp8" if engines.has_tensor(model, "k_scale") else "auto",
        kv_cache_memory_bytes=11 << 28,
        gpu_memory_utilization=0.1,
        max_num_batched_tokens=math.prod(engines.PREFILLS["prefill"]),
        max_num_seqs=256,
        compilation_config={"cudagraph_capture_sizes": sizes} if sizes else None,
        enforce_eager="QUANTSAN_BENCH_EAGER" in os.environ,
        disable_log_stats=False,
        worker_extension_cls="vllm_decode.Extension",
    )
    if "QUANTSAN_BENCH_ISNAN" in os.environ:
        engine.collective_rpc("add_isnan_hooks")
    if "QUANTSAN_BENCH_FAULT" in os.environ:
        engine.collective_rpc("plant_fault")
    for line in sys.stdin:
        print(milliseconds(engine, line.strip()), file=answers, flush=True)


if __name__ == "__main__":
    main()
