"""SGLang under `quantsan run`, with back ends and CUDA graphs at their defaults."""

from dataclasses import replace

import pytest

from engine import comparison, phases
from engine.comparison import DENSE_FAULTS, MOE_DAMAGES, MOE_DRIFTS
from engine.phases import DENSE, MOE, Case, at_fast, folder_for
from engine.server import Deployment, is_installed
from engine.sglang_server import Sglang, SglangEngine
from harness.shim import problems

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not is_installed("sglang"), reason="SGLang is not installed"),
]

MODELS = {
    "dense-channel": Case(Deployment("channel"), DENSE),
    "dense-block": Case(Deployment("block"), DENSE),
    "moe-block": Case(Deployment("moe-block"), MOE),
    "mla": Case(Deployment("mla"), MOE),
}
DEDUP = {"SGLANG_ENABLE_CUDA_GRAPH_DEDUP": "1"}
TWO_RANKS = Case(Deployment("channel", ranks=2), ("one-rank",))
CASES = MODELS | {
    # Its RoPE kernel writes the cache.
    "qwen3": Case(Deployment("qwen3-moe")),
    "ranks-tp": TWO_RANKS,
    # Each layer of a short prefill then updates the executable graph of the one before.
    "graph-updates": Case(Deployment("channel", variables=DEDUP), DENSE),
    "fast-moe": at_fast(MODELS["moe-block"]),
    "fast-ranks": at_fast(TWO_RANKS),
}


@pytest.mark.parametrize("name", CASES)
def test_serving(tmp_path, name):
    """A healthy server is quiet and unchanged, and then each fault is one error in its module."""
    phases.run_case(Sglang, folder_for(tmp_path, f"sglang-{name}"), CASES[name])


@pytest.mark.parametrize("name", MODELS)
def test_the_python_api_is_quiet_and_unchanged(tmp_path, name):
    """`sglang.Engine` runs the same batches as the server, so the two share a twin."""
    folder, twin = (folder_for(tmp_path, f"sglang-{name}-{end}") for end in ("api", "twin"))
    phases.run_case(SglangEngine, folder, Case(MODELS[name].deployment), Sglang, twin)


def with_default_cache(deployment):
    """SGLang 0.5.17 does not load these models' KV scales, which a 16-bit cache does without."""
    return replace(deployment, flags=(*deployment.flags, "--kv-cache-dtype", "auto"))


COMPARED = {name: case.deployment for name, case in CASES.items() if case.level == "full"}
COMPARED["trained"] = Deployment("trained")
FAULTY = {
    "channel": (Deployment("channel", damages=DENSE_FAULTS), DENSE_FAULTS),
    "moe-block": (Deployment("moe-block", damages=MOE_DAMAGES), MOE_DRIFTS),
}


@pytest.mark.parametrize("name", COMPARED)
def test_a_healthy_run_compares_clean(tmp_path, name):
    folder = folder_for(tmp_path, f"sglang-compared-{name}")
    comparison.run_healthy(Sglang, folder, with_default_cache(COMPARED[name]))


@pytest.mark.parametrize("name", FAULTY)
def test_finite_faults_are_named_once(tmp_path, name):
    folder, (deployment, drifts) = folder_for(tmp_path, f"sglang-faulty-{name}"), FAULTY[name]
    comparison.run_faulty(Sglang, folder, with_default_cache(deployment), drifts)


def test_the_kv_scales_that_the_loader_drops_are_one_error(tmp_path):
    """Nothing is planted. The cache is written and read with 1.0, so only the file can tell."""
    folder, checks = folder_for(tmp_path, "sglang-kv-scales"), ["--level", "deep", "--record"]
    with Sglang(folder, Deployment("channel"), checks) as server:
        phases.serve_healthy(server)
        phases.finish(server, 0)
        with server.phase("compare"):
            found = problems(server.compare("compared"))
            kinds = [finding["kind"] for finding in found]
            server.expect("one lost scale", kinds == ["kv-scale-default"], phases.outline(found))
    phases.conclude(server)


def test_a_soak_is_quiet_and_bounded(tmp_path):
    deployment = Deployment("channel", ("--enable-metrics",))
    phases.run_soak(Sglang, folder_for(tmp_path, "sglang-soak"), deployment)
