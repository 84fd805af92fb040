"""Quantizes the first layers of a trained model with the real exporters: export.py FOLDER.

It runs in the environment that exported.py sets up.
"""

import copy
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3MoeConfig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "A scale that is lost on the way to a kernel leaves the output finite, and wrong."
WIDTH, VOCABULARY, EXPERTS = 512, 1024, 4
KV = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False, "symmetric": True}


def trained_model():
    """Two layers, cut to a width that every block size divides."""
    whole = AutoModelForCausalLM.from_pretrained(MODEL, num_hidden_layers=2)
    config = copy.deepcopy(whole.config)
    config.update(
        {
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "vocab_size": VOCABULARY,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "tie_word_embeddings": False,
        }
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    weights = whole.state_dict()
    for name, tensor in model.state_dict().items():
        tensor.copy_(weights[name][tuple(map(slice, tensor.shape))])
    return model.eval()


def mixture_of(dense, folder):
    """Each expert is a slice of the trained MLP. All tokens go to the same ones, and miss one."""
    sizes = ["hidden_size", "vocab_size", "num_hidden_layers", "num_attention_heads", "head_dim"]
    config = Qwen3MoeConfig(
        **{size: getattr(dense.config, size) for size in [*sizes, "num_key_value_heads"]},
        num_experts=EXPERTS,
        num_experts_per_tok=EXPERTS - 1,
        moe_intermediate_size=WIDTH // EXPERTS,
        architectures=["Qwen3MoeForCausalLM"],
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.load_state_dict(dense.state_dict(), strict=False)
    for layer, trained in zip(model.model.layers, dense.model.layers, strict=True):
        experts, mlp = layer.mlp.experts, trained.mlp
        halves = [x.weight.view(EXPERTS, -1, WIDTH) for x in (mlp.gate_proj, mlp.up_proj)]
        experts.gate_up_proj.data = torch.cat(halves, 1)
        experts.down_proj.data = torch.stack(mlp.down_proj.weight.chunk(EXPERTS, 1))
        layer.mlp.gate.weight.data.zero_()
    model.save_pretrained(folder)
    return AutoModelForCausalLM.from_pretrained(folder)


def llm_compressor(model, tokens, folder, scheme, kv=None, all_experts=True):
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    recipe = QuantizationModifier(
        targets="Linear", scheme=scheme, ignore=["lm_head", "re:.*mlp.gate$"], kv_cache_scheme=kv
    )
    samples = torch.utils.data.DataLoader([{"input_ids": tokens[0]}])
    oneshot(
        model=model,
        processor=AutoTokenizer.from_pretrained(MODEL),
        recipe=recipe,
        dataset=samples,
        pipeline="basic",
        moe_calibrate_all_experts=all_experts,
    )
    model.save_pretrained(folder, save_compressed=True, max_shard_size="2MB")


def modelopt(model, tokens, folder, recipe, kv=None):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    config = copy.deepcopy(getattr(mtq, recipe))
    if kv:
        config["quant_cfg"] += getattr(mtq, kv)["quant_cfg"]
    mtq.quantize(model, config, lambda model: model(tokens))
    export_hf_checkpoint(model, export_dir=folder)


RECIPES = {
    "compressor-fp8-tensor": (llm_compressor, "FP8", KV),
    "compressor-fp8-channel": (llm_compressor, "FP8_DYNAMIC"),
    "compressor-fp8-block": (llm_compressor, "FP8_BLOCK"),
    "compressor-nvfp4": (llm_compressor, "NVFP4"),
    "compressor-mxfp4": (llm_compressor, "MXFP4"),
    "compressor-mxfp8": (llm_compressor, "MXFP8"),
    "compressor-int8": (llm_compressor, "W8A8"),
    "compressor-int4": (llm_compressor, "W4A16"),
    "modelopt-fp8-tensor": (modelopt, "FP8_DEFAULT_CFG", "FP8_KV_CFG"),
    "modelopt-fp8-channel": (modelopt, "FP8_PER_CHANNEL_PER_TOKEN_CFG"),
    "modelopt-fp8-block": (modelopt, "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG"),
    "modelopt-nvfp4": (modelopt, "NVFP4_DEFAULT_CFG"),
    "modelopt-mxfp8": (modelopt, "MXFP8_DEFAULT_CFG"),
    "modelopt-mxfp4": (modelopt, "W4A8_MXFP4_FP8_CFG"),
}

MIXTURES = {
    "compressor-moe-nvfp4": (llm_compressor, "NVFP4"),
    "compressor-moe-fp8": (llm_compressor, "FP8"),
    "modelopt-moe-nvfp4": (modelopt, "NVFP4_DEFAULT_CFG"),
    "modelopt-moe-fp8": (modelopt, "FP8_DEFAULT_CFG"),
    "unreached-nvfp4": (llm_compressor, "NVFP4", None, False),
}

if __name__ == "__main__":
    torch.manual_seed(0)
    # An uncalibrated scale is uninitialised memory. This fills such memory with NaN.
    torch.use_deterministic_algorithms(True)
    dense = trained_model()
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids % VOCABULARY
    for model, recipes in (
        (dense, RECIPES),
        (mixture_of(dense, Path(sys.argv[1]) / "plain"), MIXTURES),
    ):
        for name, (exporter, *recipe) in recipes.items():
            exporter(copy.deepcopy(model), tokens, Path(sys.argv[1]) / name, *recipe)
