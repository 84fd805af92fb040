"""What the built-in rules say of finite values: products, round trips, clipping and exponents.

The calls are those of the libraries' tables, on stand-in kernels, with values from NumPy.
"""

import numpy as np
import pytest

import torch_rules.drive
from ffi_rules import operands as ffi_table
from ffi_rules.drive import arguments_of, run, run_each
from ffi_rules.tables import ENTRY_POINTS
from harness.modules import load
from harness.outcomes import reported
from harness.records import RECORD, read_record
from harness.rule_values import holding, multiplied, quantized
from harness.shim import Shim, of_type
from torch_rules import TABLES
from torch_rules import operands as torch_table
from torch_rules.rules import RULES

TORCH_MODES = {name: modes for table in TABLES.values() for name, modes in table.items()}


def entry_of(rule):
    return next(entry for entry in ENTRY_POINTS if entry.rule == rule)


def mode_of(rule, title):
    return (TORCH_MODES.get(rule) or entry_of(rule).modes)[title]


def torch_call(rule, mode, op):
    schemas = [x for x in RULES[rule].schemas() if x[1].startswith(f"{op or rule}(")]
    return torch_rules.drive.Call(*max(schemas, key=lambda x: len(x[1])), mode)


def outcomes(folder, cases, **variables):
    """Each case is a rule, a mode, anything, and perhaps an op. Yields it with its log and that
    log's path."""
    of_torch = [case for case in cases if case[0] in TORCH_MODES]
    of_ffi = [case for case in cases if case[0] not in TORCH_MODES]
    torch_calls = [torch_call(rule, mode, "".join(op)) for rule, mode, _, *op in of_torch]
    ffi_calls = [
        (entry_of(rule), arguments_of(entry_of(rule).parameters, mode), None)
        for rule, mode, _ in of_ffi
    ]
    for part, machine, program in (
        (of_torch, "torch", lambda: torch_rules.drive.run_each(torch_calls)),
        (of_ffi, "host", lambda machine: run_each(machine, ffi_calls)),
    ):
        if not part:
            continue
        result = Shim(machine, folder).run(program, QUANTSAN_ARM="now", **variables)
        logs = {log[0]["pid"]: log for log in result.logs}
        for case, pid in zip(part, result.value, strict=True):
            yield case, logs[pid], next(result.folder.glob(f"log/*-{pid}.jsonl"))


def assert_found(folder, cases, level):
    """A case's third item is what must be found, as (kind, operand)."""
    wrong = []
    for (rule, _, expected, *_), log, _ in outcomes(folder, cases, QUANTSAN_LEVEL=level):
        summary = of_type(log, "summary")[-1]
        seen = reported(log, ("kind", "operand")), summary["checked"], summary["unchecked"]
        wrong += [(rule, seen, expected)] * (seen != (expected, 1, 0))
    assert not wrong


MATS = "mat1", "mat1Scale", "mat2", "mat2Scale", "out"
SCALED_MM = "a", "a_scales", "b", "b_scales", "out"
SGL_MM = "mat_a", "scales_a", "mat_b", "scales_b", "result"
GROUPWISE = "A", "SFA", "B", "SFB"
UNSCALED = "mat_a", None, "mat_b", None, "output"
DEEP, SGLANG_DEEP = ("a", "sfa", "b", "sfb", "d"), ("a", "a_sf", "b", "b_sf", "d")
CUTLASS_MOE = "a_tensors", "a_scales", "b_tensors", "b_scales", "out_tensors"
PRODUCTS = [
    *(("mxfp8_gemm", title, MATS, {}) for title in ("swizzled", "batched")),
    *(("fp4_gemm", title, MATS, {"alpha": "globalScale"}) for title in ("plain", "batched")),
    ("fp8_gemm", "plain", ("mat1", "scale_a", "mat2", "scale_b", "out"), {}),
    ("bmm_fp8", "as passed", ("A", "A_scale", "B", "B_scale", "D"), {"transposed": "B"}),
    ("fp8_blockscale_gemm", "fp8", ("input", "scales_a", "weight", "scales_b", "output"), {}),
    ("fp8_blockscale_gemm", "bf16", ("input", None, "weight", "scales_b", "output"), {}),
    *(
        (rule, major, (*GROUPWISE, out), {"transposed": "SFA SFB" * (major == "MN"), "experts": x})
        for rule, out, x in [
            ("gemm_fp8_nt_groupwise", "C", ()),
            ("group_gemm_fp8_nt_groupwise", "D", [0] * 4 + [1] * 4),
        ]
        for major in ("K", "MN")
    ),
    *(
        (f"sglang_deep_gemm{form}", title, SGLANG_DEEP, {"experts": x})
        for form, x in [("", ()), ("_contiguous", [0, 0, 1]), ("_masked", [0, 0, 1, 1, 1, 1])]
        for title in ("fp8", "fp4 with packed scales")
    ),
    *(
        (f"deep_gemm_{form}", title, DEEP, {"experts": x}, op)
        for form, x, op in [
            ("dense", (), "fp8_fp4_gemm_nt"),
            ("contiguous", [0, 0, 1], "m_grouped_fp8_fp4_gemm_nt_contiguous"),
            ("masked", [1, 1], "m_grouped_fp8_fp4_gemm_nt_masked"),
        ]
        for title in ("float scales", "packed scales")
    ),
    *(
        ("cutlass_moe_mm", title, CUTLASS_MOE, {"experts": [0, 0, 1]})
        for title in ("per token", "per token, swapped", "per tensor")
    ),
    ("small_batch_gemm", "router", UNSCALED, {}, "dsv3_router_gemm"),
    ("small_batch_gemm", "projection", UNSCALED, {"transposed": "mat_b"}, "dsv3_fused_a_gemm"),
    ("sgl_dsv3_gemm", "plain", UNSCALED, {}, "dsv3_router_gemm"),
    ("sgl_bmm_fp8", "plain", ("A", "A_scale", "B", "B_scale", "D"), {"transposed": "B"}, "bmm_fp8"),
    ("sglang_dsv3_gemm", "plain", UNSCALED, {}),
    ("sglang_tiny_gemm", "plain", ("x", None, "w", None, "out"), {}),
    (
        "sglang_fp8_blockwise_scaled_mm",
        "plain",
        ("mat_a", "scales_a", "mat_b", "scales_b", "out"),
        {"transposed": "mat_b scales_b"},
    ),
    ("cutlass_scaled_mm", "per token", SCALED_MM, {"bias": "bias", "transposed": "b"}),
    ("cutlass_scaled_mm", "per block", SCALED_MM, {"transposed": "b b_scales"}),
    (
        "cutlass_scaled_fp4_mm",
        "plain",
        ("a", "block_scale_a", "b", "block_scale_b", "out"),
        {"alpha": "alpha", "bias": "bias"},
    ),
    ("sgl_fp8_scaled_mm", "bias", SGL_MM, {"bias": "bias", "transposed": "mat_b"}, "fp8_scaled_mm"),
    (
        "sgl_fp8_scaled_mm",
        "per block",
        SGL_MM,
        {"transposed": "mat_b scales_b"},
        "fp8_blockwise_scaled_mm",
    ),
]


def test_a_right_product_is_silent_and_a_wrong_row_is_found(tmp_path):
    cases = []
    for rule, title, names, settings, *op in PRODUCTS:
        right, wrong = multiplied(mode_of(rule, title), *names, **settings)
        cases += [(rule, right, [], *op), (rule, wrong, [("gemm-error", names[-1])], *op)]
    assert_found(tmp_path, cases, "deep")


def test_products_that_a_rule_cannot_be_sure_of_are_not_recomputed(tmp_path):
    """Every operand holds ones, and so does the output, which is wrong."""
    modes = [
        ("mxfp8_gemm", "rows"),
        ("sglang_deep_gemm", "accumulating"),
        ("sglang_deep_gemm_contiguous", "by ends"),
        ("deep_gemm_dense", "accumulating", "fp8_fp4_gemm_nt"),
        ("trtllm_gemm", "e8m0 128x4"),
        ("machete_mm", "w4a16"),
    ]
    cases = [(rule, mode_of(rule, title), [], *op) for rule, title, *op in modes]
    assert_found(tmp_path, cases, "deep")


def marlin_experts(table, to_list, output, count):
    """The second GEMM, in tiles of three rows. Only rows 4 and 1 are this rank's."""
    return {
        "a": table.In("bf16", 6, 1024),
        output: table.Out("bf16", 6, 128, live=([1, 4],)),
        "a_scales": None,
        "topk_weights": table.In("fp32", 3, 2, values=[[1, 2], [3, 4], [5, 6]]),
        "sorted_token_ids": to_list([0, 2, 3, 4, 6, 6, 1, 6, 6, 5]),
        "expert_ids": to_list([-1, 1, 0, 0]),
        count: to_list([9]),
        "b_q_weight": table.packed(2, 64, 2048),
        "moe_block_size": 3,
    }


def test_products_with_packed_weights_are_recorded(tmp_path):
    """A case's third item is the expert and the routing weight of each of its live rows."""
    dense = [
        ("marlin_gemm", "fp8 weights"),
        ("machete_mm", "w4a16"),
        ("machete_mm", "int8 activations"),
        ("cutlass_w4a8_mm", "plain"),
        ("cutlass_scaled_mm", "int8"),
        ("sglang_marlin_gemm", "nvfp4"),
        ("trtllm_gemm", "e4m3 8x4"),
        ("trtllm_low_latency_gemm", "plain"),
    ]
    cases = [(rule, mode_of(rule, title), set()) for rule, title in dense]
    cases += [
        ("humming_gemm", mode_of("humming_gemm", title), set(), "launch_kernel.out")
        for title in ("into c", "per token")
    ]
    in_vllm = marlin_experts(
        torch_table, torch_table.integers, "c_or_none", "num_tokens_past_padded"
    )
    in_sglang = marlin_experts(ffi_table, ffi_table.Integers, "c", "num_tokens_post_padded")
    for rule, title, more, routes in [
        ("moe_wna16_marlin_gemm", "second GEMM", in_vllm, {(1, 5), (0, 2)}),
        ("sglang_marlin_moe", "second", in_sglang, {(1, 5), (0, 2)}),
        ("moe_wna16_gemm", "second GEMM", {}, {(0, 1), (1, 1)}),
    ]:
        cases.append((rule, mode_of(rule, title) | more, routes))

    for (rule, _, routes, *_), log, path in outcomes(tmp_path, cases, **RECORD):
        assert of_type(log, "summary")[-1]["record"]["missed"] == [], rule
        ((sample,),) = read_record(path.with_suffix(".record")).values()
        columns = (np.ravel(sample.get(x, [])) for x in ("experts", "routing_weights"))
        assert set(zip(*columns, strict=True)) == routes, rule


def writers(factor):
    """Each as its rule, its mode, and the sources that are measured."""
    for title in ("fp8", "fp8_e5m2"):
        mode = mode_of("reshape_and_cache_flash", title)
        for name in ("key", "value"):
            mode = quantized(mode, name, f"{name}_cache", f"{name[0]}_scale", factor)
        yield "reshape_and_cache_flash", mode, ["key", "value"]
    rule = "sglang_fused_fp8_qkv_kv_cache"
    mode = mode_of(rule, "rows")
    for name in "kv":
        mode = quantized(mode, name, f"{name}_cache", f"{name}_scale", factor)
    yield rule, mode, ["k", "v"]
    rule = "rope_quantize_append_paged_kv_cache"
    for title in ("NHD", "HND"):
        mode = quantized(mode_of(rule, title), "v_in", "v_cache", "quant_scale_kv", factor, True)
        yield rule, mode, ["v_in"]


@pytest.mark.parametrize("level", ["full", "deep"])
def test_a_kv_scale_that_clips_and_one_that_fits(tmp_path, level):
    cases = [(rule, mode, []) for rule, mode, _ in writers(2.0**-4)]
    cases += [
        (rule, mode, [("clipping", x) for x in names]) for rule, mode, names in writers(2.0**-18)
    ]
    assert_found(tmp_path, cases, level)


@pytest.mark.parametrize("level", ["full", "deep"])
def test_a_dynamic_quantizer_whose_scale_is_not_that_of_its_codes(tmp_path, level):
    cases = []
    for rule, title, result, scale in [
        ("dynamic_scaled_fp8_quant", "padded", "result", "scale"),
        ("dynamic_per_token_scaled_fp8_quant", "padded", "result", "scale"),
        ("sglang_per_tensor_quant_fp8", "plain", "output_q", "output_s"),
    ]:
        right = quantized(
            mode_of(rule, title) | {"scale_ub": None}, "input", result, scale, 2.0**-8
        )
        found = [("quant-error", "input")] * (level == "deep")
        cases += [(rule, right, []), (rule, holding(right, **{scale: 2.0**-7}), found)]
    assert_found(tmp_path, cases, level)


def test_only_deep_gemms_packer_needs_powers_of_two_on_every_gpu(tmp_path):
    rule, packer = "deep_gemm_pack_scales", "get_mn_major_tma_aligned_packed_ue8m0_tensor"
    right = mode_of(rule, "activations")
    wrong = holding(right, sf=0.3)
    cases = [(rule, right, [], packer), (rule, wrong, [("scale-invalid", "sf")], packer)]
    cases += [(rule, wrong, [], "get_mn_major_tma_aligned_tensor")]
    cases += [(rule, wrong, [], "transform_sf_into_required_layout")]
    assert_found(tmp_path, cases, "full")


@pytest.mark.parametrize("form", ["", "_contiguous", "_masked"])
@pytest.mark.parametrize(("generation", "disabled"), [("9", False), ("10", False), ("10", True)])
def test_deep_gemm_cuts_scales_to_exponents_on_blackwell(standin, form, generation, disabled):
    entry = entry_of(f"sglang_deep_gemm{form}")
    mode = holding(entry.modes["fp8"], b_sf=0.3, disable_ue8m0_cast=disabled)

    def program(machine):
        run(machine, entry, load(machine, entry.module), arguments_of(entry.parameters, mode), None)

    result = standin.run(
        program, QUANTSAN_ARM="now", STANDIN_GENERATION=generation, QUANTSAN_LEVEL="deep"
    )
    # The output holds ones, so it is wrong, but a scale that is cut explains that.
    is_cut = generation == "10" and not disabled
    expected = ("scale-invalid", "b_sf") if is_cut else ("gemm-error", "d")
    assert reported(result.log, ("kind", "operand")) == [expected]
