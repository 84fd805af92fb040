"""The NumPy references of FlashInfer's fused MoEs, held to the source of each pinned release."""

import ast
import re

import pytest

from harness import upstream
from harness.experts import ACTIVATIONS, ROW_MAPS
from harness.routing import METHODS

PACKAGE = "flashinfer-python"
pytestmark = pytest.mark.parametrize("version", upstream.versions(PACKAGE))


def members(version, name):
    tree = upstream.syntax(PACKAGE, version, "flashinfer/tllm_enums.py")
    (enum,) = [x for x in tree.body if getattr(x, "name", "") == name]
    lines = [ast.unparse(x) for x in enum.body if isinstance(x, ast.Assign)]
    return {line.split()[0]: int(re.search(r"= \(?(\d+)", line)[1]) for line in lines}


def code(version, *files):
    return "".join(upstream.code(PACKAGE, version, f"flashinfer/data/csrc/{x}") for x in files)


def test_every_method_and_activation_has_its_number(version):
    methods, activations = (members(version, x) for x in ("RoutingMethodType", "ActivationType"))
    assert dict(methods.items() - METHODS.items()).keys() == {"Unspecified"}
    assert dict(activations.items() - ACTIVATIONS.items()).keys() <= {"InvalidType", "PowLU"}


def test_rows_are_shuffled_as_the_helpers_do(version):
    text = upstream.source(PACKAGE, version, "flashinfer/utils.py")
    for size, places in ROW_MAPS.items():
        listed = re.search(rf"srcToDstBlk{size}RowMap = (\[.*?\])", text, re.S)[1]
        assert ast.literal_eval(listed) == list(places)


def test_only_the_methods_with_a_bias_apply_the_scaling_factor(version):
    routing = "fused_moe/trtllm_backend/trtllm_fused_moe_routing"
    runner = code(version, "trtllm_fused_moe_runner.cu", f"{routing}_runner.cu")
    scaled = set()
    for branch in re.split(r"\n  (?:\} else )?if \((?=routingMethodType)", runner)[1:]:
        assert ("mRouteScale" in branch) == ("mPtrRoutingBias" in branch)
        names = re.findall(r"RoutingMethodType::(\w+)", branch.partition("{")[0])
        scaled.update(names * ("mRouteScale" in branch))
    biased = {"DeepSeekV3", "MiniMax2", "LogitBiasSigmoidRenorm", "LogitBiasSigmoid"}
    assert scaled == biased & members(version, "RoutingMethodType").keys()

    assert "mDtypeOutput = btg::Dtype::Fp32" not in runner
    rounded = r"static_cast<OutputT>\(\s*loadScalar\(params.mPtrRoutingBias"
    assert re.search(rounded, code(version, f"{routing}_deepseek.cu"))
