"""The shapes that the built-in rules give scales. The modules and kernels are stand-ins.

Each fault is a healthy call of the rule tables, its twin, with one scale replaced.
"""

import pytest

import torch_rules.drive
import torch_rules.operands
from ffi_rules.drive import arguments_of, run_each
from ffi_rules.flashinfer_gemm import K, M, N
from ffi_rules.flashinfer_moe import EXPERTS, GLOBALS
from ffi_rules.operands import Unread, WeightScale
from ffi_rules.tables import ENTRY_POINTS
from harness.outcomes import reported
from harness.shim import of_type
from torch_rules import gemm
from torch_rules.rules import RULES

PER_SHARD = Unread("fp32", (EXPERTS, 2)), "axes", [[EXPERTS]]
ACTIVATION_PER_SHARD = Unread("fp32", (EXPERTS, 2)), "axes", [[1], [EXPERTS]]
HALF = Unread("bf16", (1,)), "dtype", [[1]]
PER_CHANNEL = WeightScale("fp32", N), "unread", [[1]]


def items(mode, weights, activations=()):
    return [(mode, f"quant_scales[{i}]", *PER_SHARD) for i in weights] + [
        (mode, f"quant_scales[{i}]", *ACTIVATION_PER_SHARD) for i in activations
    ]


# The mode, the scale, what replaces it, the misfit, and the shapes expected.
FAULTS = {
    "fp8_blockscale_gemm": [
        ("fp8", "scales_a", Unread("fp32", (M, 3)), "order", [[3, 8]]),
        ("bf16", "scales_b", Unread("fp32", (256, 3)), "axes", [[2, 3]]),
        ("fp8", "scales_b", Unread("fp32", (3, 2)), "order", [[2, 3]]),
    ],
    "bmm_fp8": [
        ("e4m3", "A_scale", *HALF),
        ("e4m3", "B_scale", *HALF),
        ("e4m3", "B_scale", *PER_CHANNEL),
    ],
    "fp8_gemm": [("plain", "scale_a", *HALF), ("plain", "scale_b", *PER_CHANNEL)],
    "fp4_gemm": [
        ("plain", "mat1Scale", Unread("uint8", (M, K // 16)), "short", [[128, 12]]),
        ("batched", "mat2Scale", Unread("uint8", (128, 12)), "short", [[2, 128, 12]]),
        ("plain", "globalScale", *HALF),
    ],
    "mxfp8_gemm": [
        ("swizzled", "mat1Scale", Unread("uint8", (M * K // 32,)), "short", [[128, 8]]),
        ("rows", "mat1Scale", Unread("uint8", (M, K // 16)), "axes", [[M, K // 32]]),
        ("rows", "mat2Scale", Unread("uint8", (K // 32, N)), "order", [[N, K // 32]]),
    ],
    "cutlass_fused_moe": [
        *items("fp8", [0, 2], [1]),
        *items("mxfp8", [1, 3]),
        *items("mxfp4 x fp8", [1, 4], [2]),
        *items("nvfp4 128x4", [2, 5], [0, 3]),
        *items("int4", [6, 7]),
        ("deepseek", "quant_scales[0]", Unread("fp32", (EXPERTS, 2)), "short", [[EXPERTS, 2, 2]]),
        ("deepseek", "quant_scales[1]", Unread("fp32", (EXPERTS,)), "short", [[EXPERTS, 2, 1]]),
    ],
    "trtllm_fp8_per_tensor_scale_moe": [("plain", x, *PER_SHARD) for x in GLOBALS],
    "trtllm_fp8_per_channel_scale_moe": [("plain", x, *PER_SHARD) for x in GLOBALS],
    "trtllm_fp4_block_scale_moe": [("nvfp4", x, *PER_SHARD) for x in GLOBALS],
}


def replaced(arguments, label, value):
    name, _, item = label.removesuffix("]").partition("[")
    if item:
        value = [value if i == int(item) else x for i, x in enumerate(arguments[name])]
    return arguments | {name: value}


def found(result):
    """For each call, in order."""
    fields = "kind", "op", "operand", "misfit", "expected_shapes"
    logs = {log[0]["pid"]: log for log in result.logs}
    assert all(of_type(log, "summary")[-1]["checked"] == 1 for log in result.logs)
    return [reported(logs[pid], fields) for pid in result.value]


@pytest.mark.parametrize("name", FAULTS)
def test_flashinfer_scales_that_do_not_fit(host, name):
    calls, expected = [], []
    for mode, label, value, misfit, shapes in FAULTS[name]:
        entries = {x.version: x for x in ENTRY_POINTS if x.rule == name and mode in x.modes}
        assert entries
        for entry in entries.values():
            twin = arguments_of(entry.parameters, entry.modes[mode])
            calls += [(entry, twin, None), (entry, replaced(twin, label, value), None)]
            expected += [[], [("scale-shape", name, label, misfit, shapes)]]
    assert found(host.run(lambda machine: run_each(machine, calls))) == expected


def test_vllm_moe_weight_scales_are_per_expert_or_per_channel(torch_shim):
    name, experts, channels = "cutlass_moe_mm", gemm.E, gemm.N
    fitting = [(experts,), (experts, 1, 1), (experts, channels, 1)]
    misfits = [(experts, 2), (2 * experts,), (1,)]
    calls = [
        torch_rules.drive.Call(
            *RULES[name].schemas()[0],
            gemm.MODES[name]["per token"]
            | {"b_scales": torch_rules.operands.WeightScale("fp32", *shape)},
        )
        for shape in fitting + misfits
    ]
    finding = "scale-shape", name, "b_scales", "short", [[experts], [experts, channels]]
    result = torch_shim.run(lambda: torch_rules.drive.run_each(calls))
    assert found(result) == [[]] * len(fitting) + [[finding]] * len(misfits)


def test_a_scale_that_an_op_returns_is_held_too(torch_shim):
    name, operands = "scaled_fp4_quant", torch_rules.operands
    mode = {
        "input": operands.In("bf16", 6, 64),
        "input_scale": operands.InScale("fp32", 1),
        "is_sf_swizzled_layout": True,
        "result[0]": operands.packed(6, 64),
        "result[1]": operands.unread("e4m3", 6, 4),
    }
    calls = [torch_rules.drive.Call(*RULES[name].schemas()[0], mode)]
    result = torch_shim.run(lambda: torch_rules.drive.run_each(calls))
    assert found(result) == [[("scale-shape", name, "result[1]", "short", [[128, 4]])]]
