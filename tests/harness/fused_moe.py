"""One projection of an FP8 MoE layer, through vLLM's or SGLang's own function that launches
fused_moe_kernel. Stand-ins answer its questions about the platform, as Hopper would."""

import typing
from functools import cache
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from harness.graphs import dequantized
from harness.triton_kernels import upstream_kernel
from harness.upstream import source

TOKENS, TOP_K, EXPERTS, N, K, TILE_ROWS = 6, 2, 4, 256, 384, 16
SCALE_SHAPES = {
    "tensor": ((1,), (EXPERTS,)),
    "channel": ((TOKENS, 1), (EXPERTS, N, 1)),
    "block": ((TOKENS, K // 128), (EXPERTS, N // 128, K // 128)),
}
LAUNCHERS = {
    "vllm": ("vllm/model_executor/layers/fused_moe/fused_moe.py", "invoke_fused_moe_triton_kernel"),
    "sglang": ("sglang/kernels/ops/moe/fused_moe_triton_kernels.py", "invoke_fused_moe_kernel"),
}


def yes(*_, **__):
    return True


def set_allocator(*_):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))


STAND_INS = {name: getattr(typing, name) for name in ("Any", "Dict", "List", "Optional")} | {
    "torch": torch,
    "current_platform": SimpleNamespace(is_cuda=yes, is_device_capability_family=yes),
    "enable_swap_ab": yes,
    "should_enable_swap_ab": yes,
    "is_arch_support_pdl": yes,
    "resolve_moe_use_td": yes,
    "warn_if_moe_use_td_ineffective": yes,
    "set_triton_allocator": set_allocator,
    "_set_triton_tma_allocator": set_allocator,
    "TensorDescriptor": TensorDescriptor,
    "scaled_fp8_quant": lambda codes, scale, **_: (codes, scale),
    "_use_aiter": False,
    "padding_size": 0,
    "get_moe_wna16_block_config": lambda **_: {},
    "moe_use_td_hw_supported": lambda: False,
}


@cache
def launcher(package, version, folder, name=None):
    path, name = LAUNCHERS[package][0], name or LAUNCHERS[package][1]
    names = name, "fused_moe_kernel", "fused_moe_kernel_gptq_awq", "write_zeros_to_output"
    imported = {}
    if package == "sglang" and "ue8m0_to_fp32" in source(package, version, path):
        helper = "sglang/kernels/ops/quantization/fp8_utils.py"
        imported["ue8m0_to_fp32"] = upstream_kernel(
            package, version, helper, folder, "ue8m0_to_fp32"
        )
    return upstream_kernel(package, version, path, folder, *names, **STAND_INS, **imported)


def chosen_experts():
    return (torch.arange(TOKENS)[:, None] + torch.arange(TOP_K)) % EXPERTS


def aligned(chosen):
    """Each expert's rows in tiles, each tile's expert, and the count of rows in all tiles."""
    rows = torch.full((EXPERTS, TILE_ROWS), chosen.numel())
    for expert in range(EXPERTS):
        mine = (chosen.flatten() == expert).nonzero().flatten()
        rows[expert, : len(mine)] = mine
    return rows.flatten().int(), torch.arange(EXPERTS).int(), torch.tensor([rows.numel()]).int()


def projection(release, folder, recipe, put, **replaced):
    """Its operands by role, a function that runs it, and the exact result.

    `put` moves a tensor to the device. `replaced` are arguments to pass in place of the right ones.
    """
    torch.manual_seed(0)
    x, w = (torch.randn(*rows, K).to(torch.float8_e4m3fn) for rows in ([TOKENS], [EXPERTS, N]))
    x_scale, w_scale = (torch.rand(shape) + 0.5 for shape in SCALE_SHAPES[recipe])
    chosen = chosen_experts()
    exact = torch.einsum("tk,tenk->ten", dequantized(x, x_scale), dequantized(w, w_scale)[chosen])

    arguments = dict(A=x, B=w, A_scale=x_scale, B_scale=w_scale, C=exact.bfloat16() * 0)
    lists = "sorted_token_ids", "expert_ids", "num_tokens_post_padded"
    arguments |= dict(zip(lists, aligned(chosen), strict=True), topk_weights=chosen.float())
    arguments |= dict(mul_routed_weight=False, top_k=TOP_K, compute_type=tl.bfloat16)
    arguments |= dict.fromkeys(["use_int8_w8a8", "use_int8_w8a16", "use_int4_w4a16"], False)
    arguments |= dict(use_fp8_w8a8=True, per_channel_quant=recipe == "channel")
    arguments |= dict(block_shape=[128, 128] if recipe == "block" else None)
    arguments["config"] = dict(
        BLOCK_SIZE_M=TILE_ROWS, BLOCK_SIZE_N=64, BLOCK_SIZE_K=128, GROUP_SIZE_M=1, num_stages=2
    )
    if release[0] == "sglang":
        arguments |= dict(bias=None, B_zp=None, topk_ids=chosen)
    arguments = {k: put(x) if torch.is_tensor(x) else x for k, x in (arguments | replaced).items()}

    launch = launcher(*release, folder)
    roles = {"input": "A", "weight": "B", "input_scale": "A_scale", "weight_scale": "B_scale"}
    tensors = {role: arguments[name] for role, name in roles.items()} | {"output": arguments["C"]}
    return tensors, lambda: launch(**arguments) or arguments["C"], exact


def int4_projection(release, folder, put):
    """The second projection of a layer with INT4 weights: its tensors, and a function to run it."""
    chosen = chosen_experts()
    arguments = dict(A=torch.ones(TOKENS * TOP_K, K).bfloat16(), topk_weights=chosen.float())
    arguments |= dict(B=torch.full((EXPERTS, N, K // 2), 0xFF, dtype=torch.uint8), B_zp=None)
    arguments["B_scale"] = -torch.ones(EXPERTS, N, K // 128).bfloat16()
    arguments["C"] = torch.zeros(TOKENS, TOP_K, N).bfloat16()
    lists = "sorted_token_ids", "expert_ids", "num_tokens_post_padded"
    arguments |= dict(zip(lists, aligned(chosen), strict=True), mul_routed_weight=True, top_k=1)
    arguments |= dict(use_int8_w8a16=False, use_int4_w4a16=True, block_shape=[0, 128])
    config = dict(BLOCK_SIZE_M=TILE_ROWS, BLOCK_SIZE_N=32, BLOCK_SIZE_K=32, GROUP_SIZE_M=1)
    name = None
    if release[0] == "sglang":
        arguments |= dict(bias=None, A_scale=None, topk_ids=chosen, per_channel_quant=False)
        arguments |= dict(use_fp8_w8a8=False, use_int8_w8a8=False)
    else:
        name, config["SPLIT_K"] = "invoke_fused_moe_wna16_triton_kernel", 1
    arguments = {k: put(x) if torch.is_tensor(x) else x for k, x in arguments.items()}
    launch = launcher(*release, folder, name)
    return arguments, lambda: launch(**arguments, config=config, compute_type=tl.bfloat16)
