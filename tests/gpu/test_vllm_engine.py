"""`quantsan run -- vllm serve`, with back ends, torch.compile and CUDA graphs at their defaults
unless a case's name says otherwise."""

import json
import re
from urllib.error import HTTPError

import pytest

from engine import comparison, phases, traffic
from engine.comparison import DENSE_FAULTS, MOE_DAMAGES, MOE_DRIFTS
from engine.phases import CLIPPING, DENSE, FAULTS, MOE, Case, Fault, at_fast, folder_for
from engine.server import MODELS, Deployment, EngineGoneError, is_installed
from engine.vllm_server import Vllm
from harness.shim import problems

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not is_installed("vllm"), reason="vLLM is not installed"),
]

FLASHINFER = ("--attention-backend", "FLASHINFER")
TRITON = ("--attention-backend", "TRITON_ATTN")
SLEEPS = (*FLASHINFER, "--enable-sleep-mode")
WRITER = {"reshape_and_cache_flash"}
CUTLASS_OPS = WRITER | {"cutlass_scaled_mm"}
PREFILL_OPS = CUTLASS_OPS | {"batch_prefill_paged"}
TRITON_OPS = {"vllm_triton_kv_write", "vllm_triton_attention"}
FLASHINFER_FAULTS = ("weight-scale", "norm", "kv-floats")


def drafter(method, model):
    settings = {"method": method, "model": str(MODELS / model), "num_speculative_tokens": 3}
    return "--speculative-config", json.dumps(settings)


TWO_RANKS = Case(Deployment("channel", ranks=2), ("one-rank",))
CASES = {
    # It is first because it fails if its neighbours free memory while it starts.
    "profiling": Case(Deployment("channel", profiles=True), twin=False),
    "dense-channel": Case(
        Deployment("channel"), DENSE, ops=CUTLASS_OPS | {"inductor_per_token_quant"}
    ),
    "dense-tensor": Case(
        Deployment("tensor"), CLIPPING, ops=CUTLASS_OPS | {"inductor_per_tensor_quant"}
    ),
    "dense-block": Case(Deployment("block"), DENSE, ops=WRITER | {"fp8_blockscale_gemm"}),
    "moe-channel": Case(Deployment("moe-channel"), ops=WRITER | {"cutlass_moe_mm"}),
    "moe-block": Case(Deployment("moe-block"), MOE, ops=WRITER | {"vllm_fused_moe"}),
    "mla": Case(Deployment("mla"), MOE),
    "w4a16": Case(Deployment("w4a16")),
    "gpt-oss": Case(Deployment("gpt-oss")),
    "bf16": Case(Deployment("bf16")),
    "lora": Case(Deployment("lora")),
    "trained": Case(Deployment("trained")),
    "encoder": Case(Deployment("encoder")),
    "ranks-tp": TWO_RANKS,
    "ranks-ep": Case(Deployment("moe-channel", ("--enable-expert-parallel",), ranks=2)),
    "fast-moe": at_fast(Case(Deployment("moe-channel"), MOE)),
    "fast-ranks": at_fast(TWO_RANKS),
    "fast-flashinfer": at_fast(Case(Deployment("channel", FLASHINFER), FLASHINFER_FAULTS)),
    "flashinfer-sleep": Case(
        Deployment("channel", SLEEPS), FLASHINFER_FAULTS, ops=PREFILL_OPS | {"xqa"}
    ),
    "flashinfer-drafter": Case(
        Deployment("channel", FLASHINFER + drafter("draft_model", "drafter")), ops=PREFILL_OPS
    ),
    "triton-cutlass": Case(
        Deployment("block", TRITON, {"VLLM_USE_DEEP_GEMM": "0"}), ops=TRITON_OPS
    ),
    "triton-eagle": Case(Deployment("channel", TRITON + drafter("eagle", "eagle")), ops=TRITON_OPS),
}


@pytest.mark.parametrize("name", CASES)
def test_serving(tmp_path, name):
    """A healthy engine is quiet and unchanged, and then each fault is one error in its module."""
    phases.run_case(Vllm, folder_for(tmp_path, f"vllm-{name}"), CASES[name])


COMPARED = {
    name: case.deployment
    for name, case in CASES.items()
    if case.level == "full" and not re.search("profiling|flashinfer|eagle", name)
} | {
    "online": Deployment("bf16", ("--quantization", "fp8")),
    "flashinfer": Deployment("channel-bf16-cache", (*SLEEPS, "--kv-cache-dtype", "fp8")),
}
FAULTY = {
    "channel": (Deployment("channel", damages=DENSE_FAULTS), DENSE_FAULTS),
    "moe-block": (Deployment("moe-block", damages=MOE_DAMAGES), MOE_DRIFTS),
    "w4a16": (Deployment("w4a16", damages=DENSE_FAULTS), ("scales-grow",)),
}


@pytest.mark.parametrize("name", COMPARED)
def test_a_healthy_run_compares_clean(tmp_path, name):
    comparison.run_healthy(Vllm, folder_for(tmp_path, f"vllm-compared-{name}"), COMPARED[name])


@pytest.mark.parametrize("name", FAULTY)
def test_finite_faults_are_named_once(tmp_path, name):
    comparison.run_faulty(Vllm, folder_for(tmp_path, f"vllm-faulty-{name}"), *FAULTY[name])


def test_flashinfers_fp8_prefill_attends_to_masked_keys_under_small_scales(tmp_path):
    """Nothing is planted: FlashInfer 0.6 masks with -5e4, before the softmax scale. The healthy
    twin is the compared case `flashinfer`, whose scales are 1."""
    folder, deployment = folder_for(tmp_path, "vllm-weak-mask"), Deployment("channel", FLASHINFER)
    with Vllm(folder, deployment, ["--level", "deep"]) as server:
        phases.serve_healthy(server)
        phases.finish(server, 1)
        with server.phase("verdict"):
            fault = Fault((), r"model\.layers\.0\.self_attn\.attn", {"kind": "attention-error"})
            expect_one_error(server, fault)
    phases.conclude(server)


def test_a_soak_is_quiet_and_bounded(tmp_path):
    phases.run_soak(Vllm, folder_for(tmp_path, "vllm-soak"), Deployment("channel"))


def expect_one_error(server, fault):
    found = problems(server.report("final"))
    is_named = len(found) == 1 and fault.is_named_by(found[0])
    server.expect(f"one error in {fault.layer}", is_named, phases.outline(found))


def test_a_trap_stops_the_worker_with_the_report_on_disk(tmp_path):
    fault = FAULTS["weight-scale"]
    with Vllm(folder_for(tmp_path, "vllm-trap"), Deployment("channel"), ["--trap"]) as server:
        phases.serve_healthy(server)
        with server.phase("trap"):
            server.call_workers(*fault.order)
            with pytest.raises((HTTPError, EngineGoneError), match=r"500|ended"):
                traffic.few_steps(server)
            status = server.nodes[0].wait(120)
            server.expect("a failing status", status != 0, status)
            expect_one_error(server, fault)
    phases.conclude(server)


def test_the_older_model_runner_loses_its_kv_scales_on_waking(tmp_path):
    """Nothing is planted: vLLM 0.26.0 sets them to 1.0. Its default runner is the healthy twin."""
    deployment = Deployment("channel", SLEEPS, {"VLLM_USE_V2_MODEL_RUNNER": "0"})
    with Vllm(folder_for(tmp_path, "vllm-older-runner"), deployment, []) as server:
        with server.phase("healthy"):
            server.start()
            traffic.mixed_batches(server)
            phases.expect_quiet(server, "healthy")
        with server.phase("woken"):
            server.sleep_and_wake()
            traffic.mixed_batches(server)
        phases.finish(server, 1)
        with server.phase("verdict"):
            expect_one_error(server, FAULTS["kv-floats"])
    phases.conclude(server)
