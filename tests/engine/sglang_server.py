"""SGLang, by `launch_server` and by `Engine`: its command line and its API."""

import json
import subprocess
from contextlib import suppress

from engine.server import FP8_CACHE, SEQUENCES, Server, folder_of, python_path

PLUGIN = {
    "METADATA": "Metadata-Version: 2.1\nName: faults\nVersion: 0\n",
    "entry_points.txt": "[sglang.srt.plugins]\nfaults = engine.faults:sglang_plugin\n",
}


class Sglang(Server):
    package, program = "sglang", "sglang.launch_server"
    cached_tokens = 0

    def command(self, rank):
        deployment = self.deployment
        words = [self.program, "--model-path", self.served]
        # The other nodes serve a health check of their own.
        words += ["--host", "127.0.0.1", "--port", self.reserve_port() if rank else self.port]
        words += ["--max-running-requests", SEQUENCES, "--cuda-graph-max-bs-decode", SEQUENCES]
        words += ["--cuda-graph-max-bs-prefill", 64, "--random-seed", 0]
        # The tokens size the cache. The fraction only keeps neighbours from making it refuse.
        words += ["--max-total-tokens", deployment.cache_tokens, "--mem-fraction-static", 0.95]
        if deployment.model in FP8_CACHE:
            words += ["--kv-cache-dtype", "fp8_e4m3"]
        if deployment.ranks == 1:
            return [*words, "--nccl-port", self.meeting_port]
        words += ["--tp-size", deployment.ranks, "--nnodes", deployment.ranks, "--node-rank", rank]
        words += ["--dist-init-addr", f"127.0.0.1:{self.meeting_port}"]
        return [*words, "--disable-custom-all-reduce"]

    def variables(self):
        plugin = self.folder / "plugin/faults-0.dist-info"
        plugin.mkdir(parents=True, exist_ok=True)
        for name, text in PLUGIN.items():
            (plugin / name).write_text(text)
        return {
            "PYTHONPATH": python_path(plugin.parent, folder_of(self.package)),
            # It would compile a kernel for every batch size up to the largest.
            "SGLANG_JIT_DEEPGEMM_PRECOMPILE": "0",
            # FlashInfer's other norms need the CuTe DSL, which is not packed.
            "FLASHINFER_USE_CUDA_NORM": "1",
            # Neighbours change the free memory between one rank's look at it and the other's.
            "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": "0",
        }

    def complete(self, prompts, length):
        return self.complete_in_order([(prompts, length)])

    def complete_in_order(self, requests):
        """A batch of token lists reaches the scheduler as one message, so its batches repeat."""
        prompts = [prompt for batch, _ in requests for prompt in batch]
        settings = [
            {"max_new_tokens": length, "temperature": 0, "ignore_eos": True}
            for batch, length in requests
            for _ in batch
        ]
        key = "text" if isinstance(prompts[0], str) else "input_ids"
        answers = json.loads(self.ask("/generate", {key: prompts, "sampling_params": settings}))
        self.cached_tokens += sum(answer["meta_info"]["cached_tokens"] for answer in answers)
        return [answer["output_ids"] for answer in answers]

    def call_workers(self, *order):
        self.ask("/weights_checker", {"action": json.dumps(order)})

    def forget_prefixes(self):
        self.ask("/flush_cache?timeout=30", {})

    def ask_to_stop(self):
        """The first node tells every scheduler to end. Signalled at once, the others would leave
        it in the middle of a broadcast."""
        self.nodes[0].terminate()
        for node in self.nodes[1:]:
            with suppress(subprocess.TimeoutExpired):
                node.wait(15)
            node.terminate()

    def stop(self):
        """When its scheduler has ended, another node starts an HTTP server, which fails with 3.
        So only the first node's status says anything, and the last report speaks for the rest."""
        return super().stop()[:1]

    def steps(self):
        """This and the preemptions need --enable-metrics."""
        return self.metric("cuda_graph_passes_total")

    def prefix_hits(self):
        return self.cached_tokens

    def preemptions(self):
        return self.metric("num_retracted_requests_total")


class SglangEngine(Sglang):
    program = "engine.sglang_program"

    def ask_to_stop(self):
        self.ask("/shutdown", {})
