"""FlashInfer's quantizers that follow a norm or RoPE."""

from ffi_rules.flashinfer import entry_points
from ffi_rules.operands import In, InPlace, InScale, Out, OutScale, Weight

M, K = 5, 256
NORM = "jit/norm.py", {"norm": "flashinfer_norm_binding.cu"}
SCALED = dict(input=In("bf16", M, K), scale=InScale("fp32", 1))
GAMMA, FP8 = Weight("bf16", K), Out("e4m3", M, K)
ADDED = SCALED | dict(
    output=FP8,
    residual=InPlace("bf16", M, K),
    weight=GAMMA,
    normed_out=Out("bf16", M, K),
    block_scale=OutScale("fp32", M, 2, layout="transposed", passed_as=(2, 8)),
)


def rope(*key_heads):
    shapes = dict(q_rope=(4, 16), k_rope=(*key_heads, 16), q_nope=(4, 32), k_nope=(*key_heads, 32))
    inputs = {f"{name}_in": In("bf16", M, *shape) for name, shape in shapes.items()}
    return inputs | {f"{name}_out": Out("e4m3", M, *shape) for name, shape in shapes.items()}


ENTRY_POINTS = [
    *entry_points(
        "rmsnorm_quant", *NORM, "rmsnorm_quant", {"plain": SCALED | dict(weight=GAMMA, out=FP8)}
    ),
    *entry_points(
        "fused_add_rmsnorm_quant",
        *NORM,
        "fused_add_rmsnorm_quant fused_add_rmsnorm_fp8_block_quant",
        {"plain": ADDED},
    ),
    *entry_points(
        "layernorm_quant",
        *NORM,
        "layernorm_quant",
        {"plain": SCALED | dict(gamma=Weight("fp32", K), beta=Weight("fp32", K), out=FP8)},
    ),
    *entry_points(
        "rope_quantize",
        "jit/rope.py",
        {"rope": "flashinfer_rope_binding.cu"},
        "rope_quantize",
        {"gqa": rope(2), "mla": rope()},
    ),
]
