"""`quantsan run -- vllm serve`, with torch.compile and CUDA graphs at their defaults."""

import importlib.util
import json
import random
import re
import subprocess
import sys
from urllib.error import HTTPError

import pytest

from engine.server import Server
from harness import ROOT, exclusively
from harness.command import environment, merged
from harness.shim import problems

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="vLLM is not installed"),
]

MODELS = ROOT / ".cache/engine/models"
FLASHINFER = ["--attention-backend", "FLASHINFER"]
TRITON = ["--attention-backend", "TRITON_ATTN"]
PREFILL_OPS = {"reshape_and_cache_flash", "batch_prefill_paged"}
FLASHINFER_OPS = PREFILL_OPS | {"xqa"}
TRITON_OPS = {"vllm_triton_kv_write", "vllm_triton_attention"}
# Its warm-up would compile a kernel for every batch size up to the largest.
DEEP_GEMM = {"VLLM_DEEP_GEMM_WARMUP": "skip"}
CUTLASS = {"VLLM_USE_DEEP_GEMM": "0"}
# Kernels of vLLM 0.26.0 that no hook can decode, which are gaps and which coverage must name. The
# drafter has the default attention back end.
UNCHECKED = {"tensor": "FlashAttnFwd", "drafter": "FlashAttnFwd", "block": "sm90_fp8_gemm"}
# Inductor's quantizers, and a permutation. The checked op that follows reads what they write.
GLUE = r"triton_|expandInputRowsKernel"


def drafter(method, model):
    settings = {"method": method, "model": str(MODELS / model), "num_speculative_tokens": 3}
    return ["--speculative-config", json.dumps(settings)]


# The model, its flags and variables, and ops that must have been checked.
HEALTHY = {
    "channel": ("channel", FLASHINFER, {}, {"cutlass_scaled_mm", *FLASHINFER_OPS}),
    "tensor": ("tensor", [], {}, {"cutlass_scaled_mm", "reshape_and_cache_flash"}),
    "block": ("block", FLASHINFER, DEEP_GEMM, {"fp8_blockscale_gemm", *FLASHINFER_OPS}),
    "block-cutlass": ("block", TRITON, CUTLASS, TRITON_OPS),
    "moe-channel": ("moe-channel", FLASHINFER, {}, {"cutlass_moe_mm", *FLASHINFER_OPS}),
    "moe-block": ("moe-block", TRITON, CUTLASS, {"vllm_fused_moe"}),
    "drafter": ("channel", FLASHINFER + drafter("draft_model", "drafter"), {}, PREFILL_OPS),
    "eagle": ("channel", TRITON + drafter("eagle", "eagle"), {}, TRITON_OPS),
    "sleep": ("channel", [*FLASHINFER, "--enable-sleep-mode"], {}, FLASHINFER_OPS),
}


@pytest.fixture(autouse=True, scope="module")
def checkpoints():
    with exclusively(MODELS.parent):
        if not (MODELS / "eagle/tokenizer.json").exists():
            command = [sys.executable, "-m", "engine.checkpoints", "small", MODELS]
            subprocess.run(command, env=environment(), check=True)


def serve(folder, model, flags, checks, profiles=False, **variables):
    """It takes little memory, so that several can share a GPU."""
    arguments = [MODELS / model, *flags, "--kv-cache-dtype", "fp8"]
    arguments += ["--gpu-memory-utilization", "0.02", "--num-gpu-blocks-override", "4096"]
    # Profiling, which tries graphs on a cache that it then frees, fails if another server ends.
    if not profiles:
        arguments += ["--kv-cache-memory-bytes", "256M"]
    arguments += ["--worker-extension-cls", "engine.faults.Faults"]
    return Server(folder, arguments, checks, **variables)


def mixed_batches(server):
    """Batches of 46, 13 and 1 sequences, which are padded, and a prefill too long for any graph."""
    choose = random.Random(0)

    def prompts(count, longest):
        lengths = [choose.randint(longest // 4, longest) for _ in range(count)]
        return [choose.choices(range(1024), k=length) for length in lengths]

    first = [(prompts(1, 1900), 40), (prompts(12, 90), 20), (prompts(33, 600), 6)]
    return server.complete_in_order(first) + server.complete(prompts(1, 20), 40)


def sleep_and_wake(server):
    server.ask("/sleep?level=1", {})
    server.ask("/wake_up", {})


def serve_healthy(folder, name, checks):
    model, flags, variables, _ = HEALTHY[name]
    with serve(folder, model, flags, checks, profiles=checks is not None, **variables) as server:
        server.wait_until_ready()
        tokens = mixed_batches(server)
        if name == "sleep":
            sleep_and_wake(server)
            tokens += mixed_batches(server)
        if "--speculative-config" in flags:
            assert server.metric("spec_decode_num_draft_tokens_total") > 0
        return server, server.stop(), tokens


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_engine_is_quiet_and_unchanged(tmp_path, name):
    server, status, tokens = serve_healthy(tmp_path / "checked", name, ["--coverage"])
    report = merged(server.logs)
    assert tokens == serve_healthy(tmp_path / "alone", name, None)[2]
    assert len({token for sequence in tokens for token in sequence}) > 40
    assert (status, problems(report)) == (3 if name in UNCHECKED else 0, [])
    assert all(line.startswith("UNCHECKED: ") for line in report.problems.splitlines())
    assert [process["armed"] for process in report.processes if process["checked"]] == [True]
    assert {op["op"] for op in report.summary["ops"] if op["checked"]} >= HEALTHY[name][3]
    unchecked = [x["kernel"] for x in report.summary.get("kernels", [])]
    left = [kernel for kernel in unchecked if not re.search(GLUE, kernel)]
    assert bool(left) == (name in UNCHECKED)
    assert all(UNCHECKED[name] in kernel for kernel in left)


LAYER = "model.layers.2"
# What the worker is told to do, and the finding's kind, role and layer.
FAULTS = {
    "weight-scale": (
        ("write_nan", f"{LAYER}.mlp.down_proj.weight_scale", 77),
        ("scale-nan", "weight_scale", f"{LAYER}.mlp.down_proj"),
    ),
    # The norm is Inductor's, which no hook sees. It turns this into NaN activations, and so
    # into NaN per-token scales.
    "activation": (
        ("write_nan", f"{LAYER}.post_attention_layernorm.weight", 77),
        ("scale-nan", "input_scale", f"{LAYER}.mlp.gate_up_proj"),
    ),
    "kv-floats": (
        ("reset_host_kv_scales",),
        ("kv-scale-default", "k_scale", "model.layers.0.self_attn.attn"),
    ),
}


def errors(server):
    return [(f["kind"], f["role"], f.get("layer")) for f in problems(merged(server.logs))]


@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_one_error_in_its_module(tmp_path, name, level):
    fault, expected = FAULTS[name]
    with serve(tmp_path, "channel", FLASHINFER, ["--level", level]) as server:
        server.wait_until_ready()
        mixed_batches(server)
        assert errors(server) == []
        server.call_worker(*fault)
        server.complete([[5, 6, 7]], 8)
        mixed_batches(server)
        status = server.stop()
    assert (status, errors(server)) == (1, [expected])


def test_a_trap_stops_the_worker_with_the_report_on_disk(tmp_path):
    fault, expected = FAULTS["weight-scale"]
    with serve(tmp_path, "channel", FLASHINFER, ["--trap"]) as server:
        server.wait_until_ready()
        mixed_batches(server)
        server.call_worker(*fault)
        with pytest.raises(HTTPError, match="500"):
            server.complete([[5, 6, 7]], 8)
        assert server.process.wait(120) != 0
    assert errors(server) == [expected]


def test_the_older_model_runner_loses_its_kv_scales_on_waking(tmp_path):
    """Nothing is planted: vLLM 0.26.0 sets them to 1.0. Its default runner is the healthy twin."""
    model, flags, *_ = HEALTHY["sleep"]
    with serve(tmp_path, model, flags, [], VLLM_USE_V2_MODEL_RUNNER="0") as server:
        server.wait_until_ready()
        mixed_batches(server)
        assert errors(server) == []
        sleep_and_wake(server)
        mixed_batches(server)
        status = server.stop()
    assert (status, errors(server)) == (1, [FAULTS["kv-floats"][1]])
