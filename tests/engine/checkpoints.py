"""FP8 checkpoints with random weights, whose static scales are calibrated on random text.

python -m engine.checkpoints small|llama-8b FOLDER
"""

import json
import re
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

FP8, LARGEST, BLOCK = torch.float8_e4m3fn, 448, 128
VOCABULARY = 1024
# Covers the rotation of Q and K, and text that calibration did not see.
HEADROOM = 2
SMALL = {
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "num_hidden_layers": 4,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 2048,
}
LLAMA_8B = SMALL | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "vocab_size": 128256,
}


def fp8(strategy, dynamic=False):
    return {"type": "float", "num_bits": 8, "symmetric": True} | {
        "strategy": strategy,
        "dynamic": dynamic,
    }


def compressed_tensors(weights, inputs):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", r"re:.*\.gate$", "re:.*fc$"],
        "kv_cache_scheme": fp8("tensor"),
    }


RECIPES = {
    "channel": compressed_tensors(fp8("channel"), fp8("token", dynamic=True)),
    "tensor": compressed_tensors(fp8("tensor"), fp8("tensor")),
    "block": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [BLOCK, BLOCK],
    },
}


def peak(values):
    return values.abs().max().cpu()


def calibrate(model):
    """The largest input and output of each linear layer."""
    peaks = {}
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(
                lambda _, x, y, name=name: peaks.update({name: (peak(x[0]), peak(y))})
            )
    model(torch.randint(VOCABULARY, (4, 64)))
    return peaks


def quantize(weight, recipe):
    """The codes, and the scales that decode them."""
    rows, columns = weight.shape
    height, width = {"channel": (1, columns), "tensor": weight.shape}.get(recipe, (BLOCK, BLOCK))
    blocks = weight.float().view(rows // height, height, columns // width, width)
    scales = blocks.abs().amax((1, 3), keepdim=True) / LARGEST
    codes = (blocks / scales).clamp(-LARGEST, LARGEST).view(weight.shape).to(FP8)
    return codes, scales.flatten() if recipe == "tensor" else scales[:, 0, :, 0]


def quantized(tensors, peaks, recipe):
    def static(largest):
        return (largest * HEADROOM / LARGEST).reshape(1)

    result = {name: tensor.bfloat16() for name, tensor in tensors.items()}
    for name, weight in tensors.items():
        if not re.search(r"(_proj|\.w\d)\.weight$", name):
            continue
        layer = name.removesuffix(".weight")
        scale_name = f"{name}_scale_inv" if recipe == "block" else f"{name}_scale"
        result[name], result[scale_name] = quantize(weight, recipe)
        if recipe == "tensor":
            result[f"{layer}.input_scale"] = static(peaks[layer][0])
        if re.search(r"\.[qkv]_proj$", layer):
            result[layer.removesuffix("proj") + "scale"] = static(peaks[layer][1])
    return result


def describe(folder, config, recipe):
    """All of a checkpoint but its weights. A token is its number, written out."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = config.to_dict() | {"dtype": "bfloat16", "quantization_config": RECIPES[recipe]}
    settings["architectures"] = [type(config).__name__.replace("Config", "ForCausalLM")]
    (folder / "config.json").write_text(json.dumps(settings, indent=1))
    tokenizer = Tokenizer(models.WordLevel({str(i): i for i in range(config.vocab_size)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


def as_eagle(tensors):
    """A drafter that reads its target's hidden states, and has no head or first norm."""
    width = SMALL["hidden_size"]
    left_out = ("lm_head", "model.norm", "model.layers.0.input_layernorm")
    kept = {k.removeprefix("model."): x for k, x in tensors.items() if not k.startswith(left_out)}
    return kept | {"fc.weight": (torch.randn(width, 2 * width) / (2 * width**0.5)).bfloat16()}


@torch.no_grad()
def write(folder, config, recipe, finish=dict):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    peaks = calibrate(model)
    # Saving gives the experts the names that published checkpoints have.
    model.save_pretrained(folder)
    weights = folder / "model.safetensors"
    save_file(finish(quantized(load_file(weights), peaks, recipe)), weights)
    describe(folder, config, recipe)


def llama(**changes):
    return transformers.LlamaConfig(**SMALL | changes)


def write_small(folder):
    for recipe in RECIPES:
        write(folder / recipe, llama(), recipe)
    for recipe in ("channel", "block"):
        experts = transformers.MixtralConfig(
            **SMALL | {"intermediate_size": 512}, num_local_experts=8, head_dim=128
        )
        write(folder / f"moe-{recipe}", experts, recipe)
    write(folder / "drafter", llama(num_hidden_layers=2), "channel")
    write(folder / "eagle", llama(num_hidden_layers=1), "channel", as_eagle)


def repeated(tensors):
    return {
        name.replace("layers.0.", f"layers.{layer}."): tensor.clone()
        for name, tensor in tensors.items()
        for layer in range(LLAMA_8B["num_hidden_layers"] if "layers.0." in name else 1)
    }


def write_large(folder):
    """One layer is made on the GPU, and copied. It takes 9 GB."""
    with torch.device("cuda"):
        write(folder, llama(**LLAMA_8B | {"num_hidden_layers": 1}), "channel", repeated)
    describe(folder, llama(**LLAMA_8B), "channel")


if __name__ == "__main__":
    {"small": write_small, "llama-8b": write_large}[sys.argv[1]](Path(sys.argv[2]))
