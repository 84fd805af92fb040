"""A decode step of vLLM's TRITON_ATTN back end, through a release's own launching functions.
Stand-ins answer their questions about the platform, as Hopper would."""

import ast
import ctypes
import enum
import importlib.util
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
import triton
import triton.language as tl

from harness.upstream import source, syntax

FP8, OPS = torch.float8_e4m3fn, "vllm.v1.attention.ops"
PAGES, PAGE_SIZE, HEADS, KV_HEADS, WIDTH = 4, 16, 4, 2, 64
# Two sequences, and a row of padding.
LENGTHS, TABLE, SLOTS = [3, 18, 0], [[2, 0], [1, 3], [0, 0]], [34, 49, -1]
SCALE = 0.03


def unused():
    pass


def stand_in_for_vllm(version):
    (modes,) = [
        node
        for node in syntax("vllm", version, "vllm/v1/kv_cache_interface.py").body
        if getattr(node, "name", "") == "KVQuantMode"
    ]
    names = dict(vars(enum))
    exec("from __future__ import annotations\n" + ast.unparse(modes), names)
    platform = MagicMock(**{"fp8_dtype.return_value": FP8})
    for question in (platform.is_rocm, platform.is_xpu, platform.is_device_capability_family):
        question.return_value = False
    platform.is_arch_support_pdl.return_value = True
    provided = SimpleNamespace(
        triton=triton,
        tl=tl,
        current_platform=platform,
        init_logger=MagicMock(),
        KVQuantMode=names["KVQuantMode"],
        FP8_DTYPE=FP8,
        get_fp8_min_max=lambda: (-448.0, 448.0),
        is_quantized_kv_cache=lambda name: name.startswith("fp8"),
        mqa_logits_use_mx_scales=None,
        pack_ue8m0_x4=triton.jit(unused),
        envs=SimpleNamespace(VLLM_BATCH_INVARIANT=False),
    )
    modules = "envs logger platforms triton_utils utils.torch_utils v1.kv_cache_interface"
    modules += " utils.deep_gemm v1.attention.ops.common"
    for name in [*modules.split(), "model_executor.layers.quantization.utils.quant_utils"]:
        sys.modules[f"vllm.{name}"] = provided
    sys.modules["vllm"] = provided
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    return provided.KVQuantMode


def load(version, folder, name, package=OPS):
    path = folder / f"{name}.py"
    path.write_text(source("vllm", version, f"{package.replace('.', '/')}/{name}.py"))
    spec = importlib.util.spec_from_file_location(f"{package}.{name}", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def reserved(tensor, length):
    """A longer tensor at the same address, as over a reservation that is mapped in part."""
    if length == len(tensor):
        return tensor
    memory = (ctypes.c_char * (length * tensor[0].nbytes)).from_address(tensor.data_ptr())
    flat = torch.frombuffer(memory, dtype=tensor.dtype)
    return flat.view(length, *tensor.shape[1:]).as_subclass(type(tensor))


def decode_step(version, folder, put, pages=PAGES):
    """Its tensors by name, and a function that runs it. `put` moves a tensor to the device.
    The cache's views span `pages`, of which only the first PAGES have memory."""
    modes = stand_in_for_vllm(version)
    load(version, folder, "triton_attention_helpers")
    write = load(version, folder, "triton_reshape_and_cache_flash").triton_reshape_and_cache_flash
    attend = load(version, folder, "triton_unified_attention").unified_attention

    torch.manual_seed(0)
    heads = {"query": HEADS, "out": HEADS, "key": KV_HEADS, "value": KV_HEADS}
    x = {name: torch.randn(len(SLOTS), count, WIDTH).bfloat16() for name, count in heads.items()}
    x |= {name: torch.tensor([SCALE]) for name in ("k_scale", "v_scale", "k_descale", "v_descale")}
    x["cache"] = torch.zeros(PAGES, KV_HEADS, PAGE_SIZE, 2 * WIDTH).to(FP8)
    x |= {"slots": torch.tensor(SLOTS), "offsets": torch.tensor([0, 1, 2, 2]).int()}
    x |= {"lengths": torch.tensor(LENGTHS).int(), "table": torch.tensor(TABLE).int()}
    x = SimpleNamespace(**{name: put(tensor) for name, tensor in x.items()})
    caches = reserved(x.cache, pages).transpose(1, 2).split(WIDTH, -1)

    def step():
        write(x.key, x.value, *caches, x.slots, "fp8", x.k_scale, x.v_scale)
        attend(
            *(x.query, *caches, x.out, x.offsets, 1, x.lengths, max(LENGTHS), WIDTH**-0.5),
            causal=True,
            window_size=(-1, -1),
            block_table=x.table,
            softcap=0,
            q_descale=None,
            k_descale=x.k_descale.expand(len(SLOTS), KV_HEADS),
            v_descale=x.v_descale.expand(len(SLOTS), KV_HEADS),
            kv_quant_mode=modes.FP8_PER_TENSOR,
        )
        return x.out

    return x, step


def rows_to_write(put, **shapes):
    """Tensors of ones, and the slots. The row of padding is NaN."""
    x = {name: torch.ones(len(SLOTS), *shape).bfloat16() for name, shape in shapes.items()}
    for rows in x.values():
        rows[SLOTS.index(-1)] = torch.nan
    return {name: put(tensor) for name, tensor in (x | {"slots": torch.tensor(SLOTS)}).items()}


def pages_to_write(put, dtype, *shape):
    """Entries that the slots do not name are NaN."""
    entries = torch.full((PAGES * PAGE_SIZE, *shape), torch.nan)
    entries[SLOTS[:-1]] = 1
    return put(entries.to(dtype).unflatten(0, (PAGES, PAGE_SIZE)))


def diffkv_write(version, folder, put):
    stand_in_for_vllm(version)
    module = load(version, folder, "triton_reshape_and_cache_flash")
    x = rows_to_write(put, key=(KV_HEADS, WIDTH), value=(KV_HEADS, WIDTH // 2))
    x["cache"] = pages_to_write(put, FP8, KV_HEADS, WIDTH + WIDTH // 2)
    x |= {name: put(torch.tensor([SCALE])) for name in ("k_scale", "v_scale")}
    return x, lambda: module.triton_reshape_and_cache_flash_diffkv(
        x["key"], x["value"], x["cache"], x["slots"], "fp8", x["k_scale"], x["v_scale"]
    )


def per_token_head_write(version, folder, put):
    modes = stand_in_for_vllm(version)
    module = load(version, folder, "triton_reshape_and_cache_flash")
    x = rows_to_write(put, key=(KV_HEADS, WIDTH), value=(KV_HEADS, WIDTH))
    codes = put(torch.full((PAGES, PAGE_SIZE, KV_HEADS, WIDTH + 4), torch.nan).to(FP8))
    x |= {name: pages_to_write(put, torch.float32, KV_HEADS) for name in ("k_scales", "v_scales")}
    return x, lambda: module.triton_reshape_and_cache_flash_per_token_head_quant(
        *(x["key"], x["value"], codes, codes, x["k_scales"], x["v_scales"], x["slots"]),
        modes.FP8_PER_TOKEN_HEAD,
    )


def dsa_write(version, folder, put, kind="fp8"):
    """With a `kind` of None it has no cache, as in a profiling run."""
    stand_in_for_vllm(version)
    package = "vllm.models.deepseek_v32." + ("nvidia" if version == "0.26.0" else "common")
    write = load(version, folder, "kernels", package).fused_norm_rope
    x = rows_to_write(put, q=(WIDTH,), kv=(512,), k_pe=(WIDTH,))
    x |= {"norm": put(torch.ones(512).bfloat16()), "scale": put(torch.tensor([SCALE]))}
    x["cache"] = pages_to_write(put, FP8, 656 if kind == "fp8_ds_mla" else 512 + WIDTH)
    # The function's placeholders go to the positions' device, which here is the host.
    sys.modules[write.__module__]._dummy = lambda *_: x["scale"]
    positions, picked = torch.arange(len(SLOTS)), torch.zeros(len(SLOTS), 8).int()
    cache = dict(mla_kv_cache=x["cache"], mla_kv_cache_dtype=kind, mla_k_scale=x["scale"])
    return x, lambda: write(
        *(positions, x["q"], x["norm"], 1e-6, x["kv"], x["norm"], 1e-6, x["k_pe"]),
        *(torch.ones(8, WIDTH), None, None, None, 1e-6, None, picked, x["slots"]),
        has_indexer=False,
        q_c_out=x["q"],
        **(cache if kind else {}),
    )
