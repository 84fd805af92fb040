"""`vllm serve`: its command line and its API."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from engine.server import CACHE, FP8_CACHE, SEQUENCES, Server, checkpoint

BLOCK = 16


class Vllm(Server):
    package = "vllm"

    def command(self, rank):
        deployment = self.deployment
        words = ["vllm.entrypoints.cli.main", "serve", self.served]
        words += ["--headless"] if rank else ["--host", "127.0.0.1", "--port", self.port]
        words += ["--worker-extension-cls", "engine.faults.VllmWorker"]
        words += ["--max-num-seqs", SEQUENCES, "--max-cudagraph-capture-size", 2 * SEQUENCES]
        words += ["--gpu-memory-utilization", 0.02]
        words += ["--num-gpu-blocks-override", deployment.cache_tokens // BLOCK]
        # Profiling, which tries graphs on a cache that it then frees, fails if another server ends.
        if not deployment.profiles:
            words += ["--kv-cache-memory-bytes", "256M"]
        if deployment.checkpoint.name in FP8_CACHE:
            words += ["--kv-cache-dtype", "fp8"]
        if deployment.model == "lora":
            words += ["--enable-lora", "--lora-modules", f"adapter={checkpoint('lora')}"]
        if deployment.ranks > 1:
            words += ["-tp", deployment.ranks, "--nnodes", deployment.ranks, "--node-rank", rank]
            words += ["--master-addr", "127.0.0.1", "--master-port", self.meeting_port]
            # These need a GPU for each rank.
            words += ["--disable-custom-all-reduce", "-cc.pass_config.fuse_allreduce_rms=false"]
        return words

    def repeatable_lora(self):
        """By default its first kernel adds partial sums atomically, so no two runs round alike."""
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        gpu = re.sub("[ -]", "_", subprocess.check_output(query, text=True).splitlines()[0])
        tile = {"block_m": 32, "block_n": 16, "block_k": 32, "split_k": 1, "group_size_m": 8}
        tile |= {"num_warps": 4, "num_ctas": 1, "num_stages": 2, "max_nreg": None}
        # By adapters, slices, rows, width and rank. vLLM takes the nearest but for the slices.
        tiles = {1: {slices: {1: {1: {1: tile}}} for slices in (1, 2, 3)}}
        self.save(f"{gpu}_SHRINK", tiles)
        return {"VLLM_TUNED_CONFIG_FOLDER": str(self.folder)}

    def variables(self):
        return (self.repeatable_lora() if self.deployment.model == "lora" else {}) | {
            # Serves /pause, /sleep, /reset_prefix_cache and /collective_rpc.
            "VLLM_SERVER_DEV_MODE": "1",
            "VLLM_CACHE_ROOT": str(self.compiled),
            "DG_JIT_CACHE_DIR": str(CACHE / "compiled/vllm-deep-gemm"),
            # It would compile a kernel for every batch size up to the largest.
            "VLLM_DEEP_GEMM_WARMUP": "skip",
            # It needs a GPU for each rank.
            "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
        }

    def complete(self, prompts, length):
        """Each prompt's new tokens, or from an encoder its embedding."""
        if self.deployment.model == "encoder":
            answer = json.loads(self.ask("/v1/embeddings", {"input": prompts}))
            return [item["embedding"] for item in answer["data"]]
        request = {"prompt": prompts, "max_tokens": length, "temperature": 0, "ignore_eos": True}
        # Lone prompts go to the base model, so that a batch has rows with and without the adapter.
        if self.deployment.model == "lora" and len(prompts) > 1:
            request["model"] = "adapter"
        answer = json.loads(self.ask("/v1/completions", request | {"return_token_ids": True}))
        return [choice["token_ids"] for choice in answer["choices"]]

    def complete_in_order(self, requests):
        """Kernels go by the batch's size, so tokens repeat only if the batches do. The engine is
        therefore held until all (prompts, length) pairs have reached it, one after another."""
        self.ask("/pause?mode=keep&clear_cache=false", {})
        with ThreadPoolExecutor(len(requests)) as pool:
            answers = []
            for prompts, length in requests:
                answers.append(pool.submit(self.complete, prompts, length))
                time.sleep(1 + len(prompts) / 32)
            self.ask("/resume", {})
            return [tokens for answer in answers for tokens in answer.result()]

    def call_workers(self, *order):
        self.ask("/collective_rpc", {"method": "obey_test", "args": [json.dumps(order)]})

    def forget_prefixes(self):
        """It is refused until the last request's blocks are free."""
        while not json.loads(self.ask("/reset_prefix_cache", {}))["success"]:
            time.sleep(0.1)

    def sleep_and_wake(self):
        self.ask("/sleep?level=1", {})
        self.ask("/wake_up", {})

    def steps(self):
        return self.metric("iteration_tokens_total_count")

    def prefix_hits(self):
        return self.metric("prefix_cache_hits_total")

    def preemptions(self):
        return self.metric("num_preemptions_total")
