"""Small checkpoints in the conventions for which no exporter runs without its hardware.

Names, dtypes and shapes are those that vLLM and vLLM Ascend create for each method.
"""

import numpy as np

from checkpoints.files import BF16, E4M3, Checkpoint

ROWS, COLUMNS = 160, 256
ATTENTION = [f"self_attn.{x}_proj" for x in "qkvo"]
MLP = ["gate_proj", "up_proj", "down_proj"]
ASCEND = "quant_model_description.json"


def full(shape, value, dtype=np.float32):
    return np.full(shape, value, np.float32).astype(dtype)


def fp8(*leading):
    """Every row reaches the largest code."""
    codes = full((*leading, ROWS, COLUMNS), 1.5, E4M3)
    codes[..., 0] = 448
    return codes


def plain():
    return {"weight": full((ROWS, COLUMNS), 0.5, BF16)}


def fp8_block():
    return {"weight": fp8(), "weight_scale_inv": full((2, 2), 2**-7)}


def fp8_static():
    return {"weight": fp8(), "weight_scale": full((), 0.01), "input_scale": full((), 0.02)}


def nvfp4():
    return {
        "weight": full((ROWS, COLUMNS // 2), 0x27, np.uint8),
        "weight_scale": full((ROWS, COLUMNS // 16), 64, E4M3),
        "weight_scale_2": full((), 1e-4),
        "input_scale": full((), 3e-3),
    }


def int8_dynamic():
    return {
        "weight": full((ROWS, COLUMNS), 3, np.int8),
        "weight_scale": full((ROWS, 1), 0.01, BF16),
        "weight_offset": full((ROWS, 1), 0, BF16),
    }


def int8_static():
    return {
        "weight": full((ROWS, COLUMNS), 3, np.int8),
        "input_scale": full((1,), 0.02, BF16),
        "input_offset": full((1,), -3, np.int8),
        "deq_scale": full((ROWS,), 2e-4),
        "quant_bias": full((ROWS,), -7, np.int32),
    }


def mxfp8():
    return {"weight": fp8(), "weight_scale": full((ROWS, COLUMNS // 32), 120, np.uint8)}


def module(name, parts):
    return {f"{name}.{part}": tensor for part, tensor in parts.items()}


def projections(layer, experts):
    mlps = [f"mlp.experts.{i}.{x}" for i in range(experts) for x in MLP]
    return [f"model.layers.{layer}.{x}" for x in ATTENTION + (mlps or [f"mlp.{x}" for x in MLP])]


def model(method, layers=(0, 1), experts=0):
    tensors = module("model.embed_tokens", plain()) | module("lm_head", plain())
    for layer in layers:
        tensors[f"model.layers.{layer}.input_layernorm.weight"] = full((COLUMNS,), 1, BF16)
        if experts:
            tensors |= module(f"model.layers.{layer}.mlp.gate", plain())
        for name in projections(layer, experts):
            tensors |= module(name, method())
    return tensors


def described(tensors, **config):
    return Checkpoint(tensors, {"config.json": {"quantization_config": config}})


def deepseek(**sizes):
    tensors = model(fp8_block, **sizes)
    return described(
        tensors, quant_method="fp8", activation_scheme="dynamic", weight_block_size=[128, 128]
    )


def static(**sizes):
    return described(model(fp8_static, **sizes), quant_method="fp8", activation_scheme="static")


def modelopt(tensors, algorithm, **settings):
    quantization = {"quant_algo": algorithm, "exclude_modules": ["lm_head"], **settings}
    return Checkpoint(tensors, {"hf_quant_config.json": {"quantization": quantization}})


def with_kv(layers=(0, 1)):
    """Layer i has the scales (i + 1) / 32 and (i + 1) / 128."""
    tensors = model(fp8_static, layers)
    for i in layers:
        tensors[f"model.layers.{i}.self_attn.k_proj.k_scale"] = full((), (i + 1) / 32)
        tensors[f"model.layers.{i}.self_attn.v_proj.v_scale"] = full((), (i + 1) / 128)
    return modelopt(tensors, "FP8", kv_cache_quant_algo="FP8")


ASCEND_TYPES = {
    "FLOAT": plain,
    "W8A8": int8_static,
    "W8A8_DYNAMIC": int8_dynamic,
    "W8A8_MXFP8": mxfp8,
}


def ascend(type_of, layers=(0, 1), experts=0):
    """`type_of` gives each projection's type."""
    tensors, types = {}, {"model_quant_type": "W8A8_DYNAMIC", "version": "1.0.0", "group_size": 0}
    for name in ["lm_head", *(x for layer in layers for x in projections(layer, experts))]:
        kind = "FLOAT" if name == "lm_head" else type_of(name)
        parts = module(name, ASCEND_TYPES[kind]())
        tensors |= parts
        types |= dict.fromkeys(parts, kind)
    return Checkpoint(tensors, {ASCEND: types | {"metadata": {}}})


def gpt_oss():
    tensors = module("model.layers.0.self_attn.q_proj", plain())
    for name in "gate_up_proj", "down_proj":
        stack = f"model.layers.0.mlp.experts.{name}"
        tensors[f"{stack}_blocks"] = full((4, ROWS, COLUMNS // 32, 16), 0x27, np.uint8)
        tensors[f"{stack}_scales"] = full((4, ROWS, COLUMNS // 32), 120, np.uint8)
        tensors[f"{stack}_bias"] = full((4, ROWS), -1, BF16)
    excluded = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"]
    return described(tensors, quant_method="mxfp4", modules_to_not_convert=excluded)


def stacked():
    """Four experts, with a scale for each one's gate half and up half."""
    parts = {"weight": fp8(4), "weight_scale": full((4, 2), 0.01), "input_scale": full((4,), 0.02)}
    tensors = {f"model.layers.0.mlp.experts.w13_{part}": value for part, value in parts.items()}
    return described(tensors, quant_method="fp8", activation_scheme="static")
