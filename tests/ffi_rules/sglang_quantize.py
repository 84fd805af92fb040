"""SGLang's JIT quantizers."""

import numpy as np

from ffi_rules.operands import In, InScale, Integers, Out, OutScale, Unread, words
from ffi_rules.sglang import jit_entry_points

M, K = 5, 1024
COUNTS = [2, 0, 4]
FILLED = np.arange(M) < np.c_[COUNTS]
ROWS, CODES = In("bf16", M, K), Out("e4m3", M, K)
EXPERT_ROWS, EXPERT_CODES = In("bf16", 3, M, K, live=FILLED), Out("e4m3", 3, M, K, live=FILLED)
SCALES = {
    "rows": OutScale("fp32", M, 8),
    "columns": OutScale("fp32", M, 8, column_major=0),
    "packed": words(OutScale, M, 2),
}
EXPERT_SCALES = {
    "rows": OutScale("fp32", 3, M, 8, live=FILLED),
    "packed": words(OutScale, 3, M, 2, live=FILLED),
}

TENSOR = dict(input=In("bf16", K), output_q=Out("e4m3", K))
DYNAMIC = {"plain": TENSOR | dict(output_s=OutScale("fp32", 1))}
STATIC = {"plain": TENSOR | dict(output_s=InScale("fp32", 1))}
TOKEN = dict(
    input=ROWS,
    output_q=Out("e4m3", 8, K, live=np.s_[:M]),
    output_s=OutScale("fp32", 8, 1, live=np.s_[:M]),
)
FLAT = {x: dict(input=ROWS, output_q=CODES, output_s=scales) for x, scales in SCALES.items()}
FLAT["int8"] = FLAT["rows"] | dict(output_q=Unread("uint8", (M, K)))
MASKED = {
    f"masked {x}": dict(
        input=EXPERT_ROWS,
        output_q=EXPERT_CODES,
        output_s=scales,
        masked_m=Integers(COUNTS),
        masked_layout=True,
    )
    for x, scales in EXPERT_SCALES.items()
}
SILU = {
    x: dict(input=ROWS, output=CODES, output_scale=SCALES[x], transposed=x == "packed")
    for x in ("rows", "packed")
}
SILU_MASKED = dict(input=EXPERT_ROWS, output=EXPERT_CODES, masked_m=Integers(COUNTS))
SILU_MASKED_MODES = {
    "rows": SILU_MASKED | dict(output_scale=EXPERT_SCALES["rows"]),
    "packed": SILU_MASKED | dict(output_scale=Unread("int32", (3, 2, M)), transposed=True),
}
TRAITS = "_bf16_t_fp8_e4m3_t_128_false_false_true_true_false_true"
SILU_HEADER = "deepseek_v4/silu_and_mul_masked_post_quant.cuh"


def quantizer(rule, file, arguments, modes, function=None, kernel=None):
    name, path = function or file, f"quantization/{file}.py"
    return jit_entry_points(rule, path, name, arguments, name, f"gemm/{file}.cuh", modes, kernel)


def groups(layout, modes):
    kernel = f"PerTokenGroupQuant{layout.capitalize()}Kernel"
    return quantizer(
        "sglang_per_token_group_quant",
        "per_token_group_quant",
        f"{TRAITS}_{layout}",
        modes,
        kernel=kernel,
    )


ENTRY_POINTS = [
    *quantizer(
        "sglang_per_tensor_quant_fp8_static", "per_tensor_quant_fp8", "_true_bf16_t", STATIC
    ),
    *quantizer("sglang_per_tensor_quant_fp8", "per_tensor_quant_fp8", "_false_bf16_t", DYNAMIC),
    *quantizer(
        "sglang_per_tensor_quant_fp8",
        "per_tensor_quant_fp8",
        "_bf16_t",
        DYNAMIC,
        "per_tensor_absmax_fp8",
    ),
    *quantizer(
        "sglang_per_token_quant_fp8", "per_token_quant_fp8", "_fast_math_bf16_t", {"plain": TOKEN}
    ),
    *groups("flat", FLAT),
    *groups("masked", MASKED),
    *quantizer(
        "sglang_per_token_group_quant",
        "per_token_group_quant_8bit_v2",
        "_bf16_t_fp8_e4m3_t_true",
        {title: mode | dict(group_size=128) for title, mode in (FLAT | MASKED).items()},
    ),
    *quantizer(
        "sglang_mxfp8_group_quant",
        "mxfp8_group_quant",
        "_bf16_t_true",
        {"plain": dict(x=ROWS, q=CODES, scale=OutScale("e8m0", M, 32, carrier="uint8"))},
    ),
    *jit_entry_points(
        "sglang_silu_mul_quant",
        "activation/silu_and_mul_clamp.py attention/dsv4/moe.py",
        "silu_mul_quant_contig",
        "_128_true",
        "run",
        SILU_HEADER,
        SILU,
    ),
    *jit_entry_points(
        "sglang_silu_mul_quant",
        "moe/dsv4.py attention/dsv4/moe.py",
        "silu_mul_quant_varlen",
        "_128_true",
        "run",
        SILU_HEADER,
        SILU_MASKED_MODES,
    ),
]
