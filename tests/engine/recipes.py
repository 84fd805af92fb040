"""Ways to quantize a checkpoint: the entry in its config, and the tensors that it then holds."""

import re

import torch
from torch.nn.functional import pad

FP8, LARGEST, BLOCK = torch.float8_e4m3fn, 448, 128
LARGEST_INT4, MX_BLOCK = 7, 32
E2M1_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5)
# Covers the rotation of Q and K, and text that calibration did not see.
HEADROOM = 2


def fp8(strategy, dynamic=False):
    return {"type": "float", "num_bits": 8, "symmetric": True} | {
        "strategy": strategy,
        "dynamic": dynamic,
    }


def compressed_tensors(weights, inputs, layout="float-quantized"):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", r"re:.*\.gate$", "re:.*fc$"],
    }


INT4 = {"type": "int", "num_bits": 4, "symmetric": True, "strategy": "group", "group_size": BLOCK}
CONFIGS = {
    "channel": compressed_tensors(fp8("channel"), fp8("token", dynamic=True)),
    "tensor": compressed_tensors(fp8("tensor"), fp8("tensor")),
    "block": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [BLOCK, BLOCK],
    },
    "w4a16": compressed_tensors(INT4, None, "pack-quantized"),
    "mxfp4": {
        "quant_method": "mxfp4",
        "modules_to_not_convert": [
            "model.layers.*.self_attn",
            "model.layers.*.mlp.router",
            "model.embed_tokens",
            "lm_head",
        ],
    },
}


def config_entry(recipe, kv_scales, routers):
    if recipe is None:
        return {}
    config = CONFIGS[recipe]
    if kv_scales and config["quant_method"] == "compressed-tensors":
        config = config | {"kv_cache_scheme": fp8("tensor")}
    if routers and config["quant_method"] == "fp8":
        config = config | {"modules_to_not_convert": routers}
    return {"quantization_config": config}


def as_fp8(weight, height, width):
    """The codes, and a scale for each block. The last blocks of rows may be short."""
    rows, columns = weight.shape
    blocks = pad(weight, (0, 0, 0, -rows % height)).view(-1, height, columns // width, width)
    scales = blocks.abs().amax((1, 3), keepdim=True) / LARGEST
    codes = (blocks / scales).clamp(-LARGEST, LARGEST).view(-1, columns)[:rows].to(FP8)
    return codes, scales[:, 0, :, 0]


def per_channel(weight):
    codes, scales = as_fp8(weight, 1, weight.shape[1])
    return {"": codes, "_scale": scales}


def per_tensor(weight):
    codes, scales = as_fp8(weight, *weight.shape)
    return {"": codes, "_scale": scales.flatten()}


def per_block(weight):
    codes, scales = as_fp8(weight, BLOCK, BLOCK)
    return {"": codes, "_scale_inv": scales}


def two_to_a_byte(codes):
    return codes[..., 0::2] | codes[..., 1::2] << 4


def int4_groups(weight):
    groups = weight.unflatten(1, (-1, BLOCK))
    scales = (groups.abs().amax(2, keepdim=True) / LARGEST_INT4).bfloat16()
    codes = ((groups / scales).round() + 8).to(torch.uint8).flatten(1)
    return {
        "_packed": two_to_a_byte(codes).view(torch.int32),
        "_scale": scales[..., 0],
        "_shape": torch.tensor(weight.shape),
    }


def mxfp4_experts(weight):
    """Transformers holds an expert's inputs in rows, and the published checkpoints in columns."""
    blocks = weight.mT.contiguous().unflatten(2, (-1, MX_BLOCK))
    exponents = blocks.abs().amax(3, keepdim=True).log2().floor() - 2
    sizes = blocks.abs() / exponents.exp2()
    codes = blocks.signbit().to(torch.uint8) << 3
    for midpoint in E2M1_MIDPOINTS:
        codes += sizes > midpoint
    return {"_blocks": two_to_a_byte(codes), "_scales": (exponents[..., 0] + 127).to(torch.uint8)}


LINEAR = r"(_proj|_proj_with_mqa|\.w\d)\.weight$"
# The weights that a recipe replaces, and what gives their replacements by the ends of their names.
QUANTIZERS = {
    "channel": (LINEAR, per_channel),
    "tensor": (LINEAR, per_tensor),
    "block": (LINEAR, per_block),
    "w4a16": (LINEAR, int4_groups),
    "mxfp4": (r"\.experts\.\w+_proj$", mxfp4_experts),
}


def quantized(tensors, recipe):
    pattern, quantize = QUANTIZERS.get(recipe, (None, None))
    result = {}
    for name, tensor in tensors.items():
        if pattern and re.search(pattern, name):
            result |= {name + end: part for end, part in quantize(tensor.float()).items()}
        else:
            result[name] = tensor if name.endswith("correction_bias") else tensor.bfloat16()
    return result


def static_scales(model, tokens, recipe, kv_scales):
    """Scales from the largest inputs and outputs that the linear layers meet on the tokens."""
    scales = {}

    def note(name, values):
        scales[name] = (values.abs().max().float().cpu() * HEADROOM / LARGEST).reshape(1)

    def calibrate(name, x, y):
        if recipe == "tensor":
            note(f"{name}.input_scale", x)
        # Where Q and K have norms, these run last, and their scales replace the projections'.
        if kv_scales and (found := re.fullmatch(r"(.*\.[qkv])_(proj|norm)", name)):
            note(f"{found[1]}_scale", y)

    if recipe == "tensor" or kv_scales:
        for name, module in model.named_modules():
            if name.endswith(("_proj", "_norm")):
                module.register_forward_hook(lambda _, x, y, name=name: calibrate(name, x[0], y))
        model(tokens)
    return scales
