"""The SGLang engine's time per token.

As a program it serves overhead.py: each line `SEQUENCES` or `long` is answered with a time in ms,
and a prefill with that of its one step.
"""

import os
import sys
import time
from typing import Any

import engines

CACHE_TOKENS = 44_000


def seconds_for(engine: Any, prompts: list[list[int]], tokens: int) -> float:
    sampling = {"max_new_tokens": tokens, "temperature": 0, "ignore_eos": True}
    start = time.perf_counter()
    engine.generate(input_ids=prompts, sampling_params=sampling)
    return time.perf_counter() - start


def milliseconds(engine: Any, request: str) -> float:
    """It gives no times of its own, so a short answer's time is taken from a long one's."""
    if request in engines.PREFILLS:
        return seconds_for(engine, engines.prefill_prompts(request), 1) * 1e3
    prompts, steps = engines.decode_prompts(request), 2 * engines.STEPS
    short = seconds_for(engine, prompts, 4)
    return (seconds_for(engine, prompts, 4 + steps) - short) * 1e3 / steps


def main() -> None:
    answers, model = engines.start(), os.environ["QUANTSAN_BENCH_MODEL"]
    # It would compile a kernel for every batch size, and its other norms need the CuTe DSL.
    os.environ |= {"SGLANG_JIT_DEEPGEMM_PRECOMPILE": "0", "FLASHINFER_USE_CUDA_NORM": "1"}
    import sglang

    sizes = engines.graph_sizes(model)
    # The tokens size the cache. The fraction only keeps neighbours from making it refuse.
    engine = sglang.Engine(
        model_path=model,
        max_total_tokens=CACHE_TOKENS,
        mem_fraction_static=0.95,
        max_running_requests=128,
        cuda_graph_max_bs_decode=128,
        cuda_graph_bs_decode=sizes,
        cuda_graph_max_bs_prefill=16 if sizes else 64,
        skip_tokenizer_init=True,
        sleep_on_idle=True,  # or it disturbs the engine that is being timed
    )
    for line in sys.stdin:
        print(milliseconds(engine, line.strip()), file=answers, flush=True)
    engine.shutdown()


if __name__ == "__main__":
    main()
