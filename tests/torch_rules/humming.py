"""Humming's launcher, with operands of the shapes that it insists on."""

import torch
from numpy import s_

from torch_rules.operands import (
    In,
    InScale,
    Out,
    OutScale,
    Weight,
    WeightScale,
    integers,
    packed,
    padded,
    unread,
)

M, N, K = 5, 32, 256
X, Y = In("bf16", M, K), Out("bf16", M, N)
WEIGHTS = {"b": packed(K // 16, N * 16, dtype=torch.int32), "bs": WeightScale("bf16", 2, N)}
DENSE = WEIGHTS | {"a": In("e4m3", M, K), "c": Y}
ROUTED = WEIGHTS | {"c": unread("bf16", M, N), "top_k": 1}
INDEXED = ROUTED | {"sorted_ids": integers([0, 1])}


def first_of_two_groups(scales):
    """Transposed, with unwritten padding."""
    return padded(scales.T, 2, 8)


def process_input(outputs, scales):
    def fp8(live):
        return {
            "inputs": In("bf16", M, K, live=live),
            outputs: Out("e4m3", M, K, live=live),
            scales: OutScale("fp32", M, 1, live=live),
        }

    return {
        "fp8": fp8(()),
        "counted rows": fp8(s_[:3]) | {"num_valid_tokens": integers([3])},
        "fp4": fp8(()) | {outputs: unread("uint8", M, K // 2)},
    }


MODES = {
    "humming_gemm": {
        "into c": WEIGHTS
        | {
            "a": X,
            "bs2": WeightScale("fp32", 1),
            "gs": WeightScale("fp32", 1),
            "bias": Weight("bf16", N),
            "c": Y,
        },
        "returned": WEIGHTS | {"a": X, "c": None, "result": Y},
        "per token": DENSE | {"as_": InScale("fp32", M, 1)},
        "per tensor": DENSE | {"as_": InScale("fp32", 1)},
        "per group": DENSE | {"as_": InScale("fp32", M, 1, passed=first_of_two_groups)},
        "nvfp4": DENSE
        | {
            "a": unread("uint8", M, K // 2),
            "as_": unread("int32", M, 4),
            "as2": InScale("fp32", M, 1),
            "bs": unread("int32", 4, N),
        },
        "first indexed GEMM": INDEXED | {"a": X, "top_k": 2},
        "second indexed GEMM": INDEXED | {"a": unread("bf16", M, K)},
        "grouped": ROUTED
        | {"expert_layout": integers([1, 2]), "as_": unread("fp32", M, 1)}
        | {"a": unread("e4m3", M, K)},
    },
    "humming_process_input": process_input("outputs", "token_scales"),
    "humming_process_input.alloc": process_input("result[0]", "result[2]"),
}
