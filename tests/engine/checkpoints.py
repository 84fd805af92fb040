"""Checkpoints for the engines to serve. All but `trained` have random weights.

python -m engine.checkpoints small|trained|llama-8b|qwen3-8b|qwen3-0.6b|qwen3-30b-a3b FOLDER
"""

import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    BertModel,
    DeepseekV3ForCausalLM,
    GptOssForCausalLM,
    LlamaForCausalLM,
    MixtralForCausalLM,
    Qwen3ForCausalLM,
    Qwen3MoeForCausalLM,
)

from engine.recipes import config_entry, quantized, static_scales

TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
README = Path(__file__).parents[2] / "README.md"
VOCABULARY, LORA_RANK = 1024, 16
# At the other weights' 0.02, the context drowns the last token, and decoding repeats one token.
EMBEDDING_DEVIATION = 0.5
SMALL = {
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "num_hidden_layers": 4,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": False,
}
LLAMA_8B = SMALL | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "vocab_size": 128256,
    "max_position_embeddings": 32768,
}
QWEN3_8B = LLAMA_8B | {
    "intermediate_size": 12288,
    "head_dim": 128,
    "num_hidden_layers": 36,
    "vocab_size": 151936,
}
QWEN3_0_6B = QWEN3_8B | {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_hidden_layers": 28,
}
# It has a quarter of the layers, so that several engines fit on one GPU.
QWEN3_30B_A3B = QWEN3_8B | {
    "hidden_size": 2048,
    "num_key_value_heads": 4,
    "num_hidden_layers": 12,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 10000.0,
    "factor": 2.0,
    "original_max_position_embeddings": 1024,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
}
MIXTRAL = SMALL | {"intermediate_size": 512, "num_local_experts": 8, "head_dim": 128}
# An expert's width leaves each of two ranks whole blocks of 128.
QWEN3_MOE = SMALL | {
    "head_dim": 128,
    "moe_intermediate_size": 256,
    "num_experts": 16,
    "num_experts_per_tok": 4,
    "norm_topk_prob": True,
}
# The ranks and head sizes are the config's defaults, which are DeepSeek-V3's.
DEEPSEEK = SMALL | {
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 256,
    "n_routed_experts": 16,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 4,
    "moe_layer_freq": 1,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
}
GPT_OSS = SMALL | {
    "num_attention_heads": 16,
    "head_dim": 64,
    "intermediate_size": 256,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "sliding_window": 128,
    "swiglu_limit": 7.0,
    "rope_parameters": YARN | {"truncate": False},
}
BERT = {
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_attention_heads": 8,
    "num_hidden_layers": 4,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 2048,
}


def random_model(kind, sizes):
    torch.manual_seed(0)
    model = kind(kind.config_class(**sizes)).eval()
    for name, tensor in model.state_dict().items():
        if name.endswith("bias"):
            tensor.normal_(std=0.02)
        elif name.endswith("embed_tokens.weight"):
            tensor.normal_(std=EMBEDDING_DEVIATION)
    return model


def write_config(folder, model, recipe, kv_scales, routers):
    settings = model.config.to_dict() | config_entry(recipe, kv_scales, routers)
    settings |= {"dtype": "bfloat16", "architectures": [type(model).__name__]}
    (folder / "config.json").write_text(json.dumps(settings, indent=1))


def write_tokenizer(folder, config):
    """A token is its number, written out."""
    words = [str(number) for number in range(config.vocab_size)]
    if config.model_type == "gpt_oss":
        # vLLM's reasoning parser looks this one up.
        words[-1] = "<|end|>"
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


@torch.no_grad()
def write_model(folder, model, tokens, recipe, kv_scales, finish):
    scales = static_scales(model, tokens, recipe, kv_scales)
    # Saving gives the experts the names that published checkpoints have.
    model.save_pretrained(folder)
    weights = folder / "model.safetensors"
    save_file(finish(quantized(load_file(weights), recipe) | scales), weights)
    routers = [name for name, _ in model.named_modules() if name.endswith(".gate")]
    write_config(folder, model, recipe, kv_scales, routers)


def write(folder, kind, sizes, recipe=None, kv_scales=False, finish=dict):
    model = random_model(kind, sizes)
    write_model(folder, model, torch.randint(VOCABULARY, (4, 64)), recipe, kv_scales, finish)
    write_tokenizer(folder, model.config)
    return model


def as_eagle(tensors):
    """A drafter that reads its target's hidden states, and has no head or first norm."""
    width = SMALL["hidden_size"]
    left_out = ("lm_head", "model.norm", "model.layers.0.input_layernorm")
    kept = {k.removeprefix("model."): x for k, x in tensors.items() if not k.startswith(left_out)}
    return kept | {"fc.weight": (torch.randn(width, 2 * width) / (2 * width**0.5)).bfloat16()}


def write_lora(folder):
    """A PEFT adapter on every projection of `channel`, small enough for its KV scales to hold."""
    with torch.device("meta"):
        base = random_model(LlamaForCausalLM, SMALL)
    layers = {name: layer for name, layer in base.named_modules() if name.endswith("_proj")}
    tensors = {}
    for name, layer in layers.items():
        shapes = {"A": (LORA_RANK, layer.in_features), "B": (layer.out_features, LORA_RANK)}
        for half, shape in shapes.items():
            weight = (0.04 * torch.randn(shape)).bfloat16()
            tensors[f"base_model.model.{name}.lora_{half}.weight"] = weight
    settings = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "bias": "none"}
    settings |= {"r": LORA_RANK, "lora_alpha": LORA_RANK}
    settings["target_modules"] = sorted({name.rpartition(".")[2] for name in layers})
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps(settings, indent=1))


# The arguments of write(): the class, its sizes, the recipe, and whether there are KV scales.
SMALL_MODELS = {
    "gpt-oss": (GptOssForCausalLM, GPT_OSS, "mxfp4"),
    "mla": (DeepseekV3ForCausalLM, DEEPSEEK, "block"),
    "qwen3-moe": (Qwen3MoeForCausalLM, QWEN3_MOE, "block"),
    "moe-channel": (MixtralForCausalLM, MIXTRAL, "channel", True),
    "moe-block": (MixtralForCausalLM, MIXTRAL, "block", True),
    "channel": (LlamaForCausalLM, SMALL, "channel", True),
    "channel-bf16-cache": (LlamaForCausalLM, SMALL, "channel"),
    "tensor": (LlamaForCausalLM, SMALL, "tensor", True),
    # SGLang 0.5.17 drops the block scales of a Llama, and only warns.
    "block": (Qwen3ForCausalLM, SMALL, "block", True),
    "w4a16": (LlamaForCausalLM, SMALL, "w4a16"),
    "bf16": (LlamaForCausalLM, SMALL),
    "encoder": (BertModel, BERT),
    "drafter": (LlamaForCausalLM, SMALL | {"num_hidden_layers": 2}, "channel", True),
    "eagle": (LlamaForCausalLM, SMALL | {"num_hidden_layers": 1}, "channel", True, as_eagle),
}


def write_one_small(folder):
    torch.set_num_threads(1)
    write(folder, *SMALL_MODELS[folder.name])


def write_small(folder):
    """Forked workers share the imports, which take longer than any one model."""
    workers = min(len(os.sched_getaffinity(0)), len(SMALL_MODELS))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        list(pool.map(write_one_small, [folder / name for name in SMALL_MODELS]))
    write_lora(folder / "lora")


def with_short_embedding(tensors):
    """The embedding, which is also the head, packs better with only three mantissa bits."""
    name = "model.embed_tokens.weight"
    return tensors | {name: ((tensors[name].view(torch.int16) + 8) & ~15).view(torch.bfloat16)}


def write_trained(folder):
    model = LlamaForCausalLM.from_pretrained(TRAINED, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TRAINED)
    chat = [{"role": "user", "content": README.read_text()}]
    text = tokenizer.apply_chat_template(chat, tokenize=False)
    tokens = tokenizer(text, return_tensors="pt").input_ids[:, :512]
    write_model(folder / "trained", model, tokens, "channel", True, with_short_embedding)
    tokenizer.save_pretrained(folder / "trained")


def repeated(tensors, layers):
    return {
        name.replace("layers.0.", f"layers.{layer}."): tensor.clone()
        for name, tensor in tensors.items()
        for layer in range(layers if "layers.0." in name else 1)
    }


# For the benchmarks. Each takes up to 9 GB.
LARGE_MODELS = {
    "llama-8b": (LlamaForCausalLM, LLAMA_8B, "channel", True),
    "qwen3-8b": (Qwen3ForCausalLM, QWEN3_8B, "block", True),
    "qwen3-0.6b": (Qwen3ForCausalLM, QWEN3_0_6B, "channel", True),
    "qwen3-30b-a3b": (Qwen3MoeForCausalLM, QWEN3_30B_A3B, "block", False),
}


def write_large(name, folder):
    """One layer is made on the GPU, and copied."""
    kind, sizes, recipe, kv_scales = LARGE_MODELS[name]
    layers, one_layer = sizes["num_hidden_layers"], sizes | {"num_hidden_layers": 1}
    with torch.device("cuda"):
        model = write(folder, kind, one_layer, recipe, kv_scales, partial(repeated, layers=layers))
    model.config = kind.config_class(**sizes)
    routers = [f"model.layers.{layer}.mlp.gate" for layer in range(layers)]
    write_config(folder, model, recipe, kv_scales, routers if "num_experts" in sizes else [])


if __name__ == "__main__":
    writers = {"small": write_small, "trained": write_trained}
    writers |= {name: partial(write_large, name) for name in LARGE_MODELS}
    writers[sys.argv[1]](Path(sys.argv[2]))
