"""A decode step of vLLM's TRITON_ATTN back end, through a release's own launching functions.
Stand-ins answer their questions about the platform, as Hopper would."""

import ast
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
    provided = SimpleNamespace(
        triton=triton,
        tl=tl,
        current_platform=platform,
        init_logger=MagicMock(),
        KVQuantMode=names["KVQuantMode"],
        FP8_DTYPE=FP8,
        get_fp8_min_max=lambda: (-448.0, 448.0),
        is_quantized_kv_cache=lambda name: name.startswith("fp8"),
        envs=SimpleNamespace(VLLM_BATCH_INVARIANT=False),
    )
    modules = "envs logger platforms triton_utils utils.torch_utils v1.kv_cache_interface"
    for name in [*modules.split(), "model_executor.layers.quantization.utils.quant_utils"]:
        sys.modules[f"vllm.{name}"] = provided
    sys.modules["vllm"] = provided
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    return provided.KVQuantMode


def load(version, folder, name):
    path = folder / f"{name}.py"
    path.write_text(source("vllm", version, f"{OPS.replace('.', '/')}/{name}.py"))
    spec = importlib.util.spec_from_file_location(f"{OPS}.{name}", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def decode_step(version, folder, put):
    """Its tensors by name, and a function that runs it. `put` moves a tensor to the device."""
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
    caches = x.cache.transpose(1, 2).split(WIDTH, -1)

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
