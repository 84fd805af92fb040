"""SGLang under `quantsan run`, with back ends and CUDA graphs at their defaults."""

import pytest

from engine import phases
from engine.phases import DENSE, MOE, Case, at_deep, at_fast, folder_for
from engine.server import Deployment, is_installed
from engine.sglang_server import Sglang, SglangEngine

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
TWO_RANKS = Case(Deployment("channel", ranks=2), ("one-rank",))
CASES = MODELS | {
    # Its RoPE kernel writes the cache.
    "qwen3": Case(Deployment("qwen3-moe")),
    "ranks-tp": TWO_RANKS,
    "fast-moe": at_fast(MODELS["moe-block"]),
    "deep-mla": at_deep(MODELS["mla"]),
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


def test_a_soak_is_quiet_and_bounded(tmp_path):
    deployment = Deployment("channel", ("--enable-metrics",))
    phases.run_soak(Sglang, folder_for(tmp_path, "sglang-soak"), deployment)
