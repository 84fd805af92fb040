"""Every built-in GEMM and MoE rule says what it multiplies, or is listed here with the reason."""

from harness import rule_files

RULES = {name: rule for name, rule in rule_files.read().items() if rule.kind in ("gemm", "moe")}
FUSED = rule_files.read("flashinfer_trtllm_moe") | rule_files.read("flashinfer_cutlass_moe")
WITH_NO_LINE = {
    "It is a convolution": "modelopt_conv3d modelopt_conv3d_no_bias",
    "The kernel that is seen runs before the output is written": "scaled_grouped_mm",
    "It is a whole MLP with its routing, and not one product": " ".join(FUSED),
}
NEVER_RECOMPUTED = {
    "Marlin permutes its weights and scales": (
        "marlin_gemm moe_wna16_marlin_gemm sglang_marlin_gemm sglang_marlin_moe"
    ),
    "The weights are interleaved for CUTLASS's converters": "machete_mm cutlass_w4a8_mm",
    "The layout is compiled into the kernel, and the call does not give it": "humming_gemm",
    "The weight's rows are shuffled": "trtllm_gemm trtllm_low_latency_gemm",
    "The weights are unsigned integers with zero points": "fused_moe_gptq_awq moe_wna16_gemm",
}


def names(reasons):
    return sorted(" ".join(reasons.values()).split())


def test_the_rules_with_no_multiplies_line_are_those_listed():
    assert sorted(name for name, rule in RULES.items() if not rule.products) == names(WITH_NO_LINE)


def test_the_rules_that_are_never_recomputed_are_those_listed():
    assert names(NEVER_RECOMPUTED) == sorted(
        name
        for name, rule in RULES.items()
        if rule.products and all({"packed", "gated"} & set(words) for words in rule.products)
    )
