"""How vLLM and vLLM Ascend read a description: their own functions, run from the pinned wheels.

Each returns the name of a layer's method, "unquantized", or "mixed" where the engine refuses it.
"""

import __future__

import ast
import logging
import re
from fnmatch import fnmatch
from functools import cache
from types import MappingProxyType, SimpleNamespace

from harness.upstream import syntax, versions

QUANTIZATION = "vllm/model_executor/layers/quantization"
SOURCES = {
    f"{QUANTIZATION}/utils/quant_utils.py": ["is_layer_skipped"],
    f"{QUANTIZATION}/utils/config_utils.py": ["find_matching_patterns", "is_equal_or_regex_match"],
    f"{QUANTIZATION}/compressed_tensors/utils.py": [
        "should_ignore_layer",
        "find_matched_target",
        "_find_first_match",
        "_match_fused_layer",
    ],
    f"{QUANTIZATION}/modelopt.py": [
        "is_layer_excluded",
        "_resolve_layer_field",
        "_quantized_layer_prefix_candidates",
    ],
    "vllm_ascend/quantization/modelslim_config.py": ["get_linear_quant_type"],
}
FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
EXPERTS = {"experts": [f"experts.0.{x}_proj" for x in ("gate", "up", "down")]}


@cache
def engine():
    names = {"MappingProxyType": MappingProxyType, "fnmatch": fnmatch, "re": re}
    names["logger"] = logging.getLogger("engine")
    for path, wanted in SOURCES.items():
        package = path.split("/")[0].replace("_", "-")
        for node in ast.walk(syntax(package, versions(package)[-1], path)):
            if isinstance(node, ast.FunctionDef) and node.name in wanted:
                flags = __future__.annotations.compiler_flag
                exec(compile(ast.Module([node], []), path, "exec", flags), names)
    return SimpleNamespace(**names)


def refusing(resolve):
    def method(description, layer):
        try:
            return resolve(description, layer)
        except ValueError:
            return "mixed"

    return method


@refusing
def fp8(config, layer):
    ignored = config.get("ignored_layers") or config.get("modules_to_not_convert") or []
    return "unquantized" if engine().is_layer_skipped(layer, ignored, FUSED) else "FP8"


@refusing
def modelopt(config, layer):
    config = config.get("quantization", config)
    loader = SimpleNamespace(
        exclude_modules=config.get("ignore", config.get("exclude_modules", [])),
        quantized_layers=config.get("quantized_layers"),
        packed_modules_mapping=FUSED,
        _quantized_layer_prefix_candidates=engine()._quantized_layer_prefix_candidates,
    )
    if engine().is_layer_excluded(loader, layer):
        return "unquantized"
    if config["quant_algo"] != "MIXED_PRECISION":
        return config["quant_algo"].upper()
    return engine()._resolve_layer_field(loader, layer, "quant_algo") or "unquantized"


@refusing
def compressed_tensors(config, layer):
    """Gives the group's name in place of a method's."""
    groups = {t: name for name, group in config["config_groups"].items() for t in group["targets"]}
    linear = type("RowParallelLinear", (), {})()

    def group_of(name):
        if engine().should_ignore_layer(name, config["ignore"], FUSED):
            return "unquantized"
        return groups.get(engine().find_matched_target(name, linear, groups, FUSED), "unquantized")

    parent, _, leaf = layer.rpartition(".")
    found = {group_of(f"{parent}.{x}") for x in EXPERTS[leaf]} if leaf in EXPERTS else None
    return group_of(layer) if not found else found.pop() if len(found) == 1 else "mixed"


@refusing
def ascend(description, layer):
    kind = engine().get_linear_quant_type(description, layer, FUSED | EXPERTS)
    return "unquantized" if kind == "FLOAT" else kind
