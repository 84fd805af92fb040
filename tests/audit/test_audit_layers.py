"""What a name resolves to, beside what the engines' own loaders make of the same description."""

import pytest

from checkpoints import loaders, made
from checkpoints.exported import exports
from checkpoints.files import Checkpoint, audit, method_of
from harness.command import quantsan

FUSED = ["self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj"]
LAYERS = [f"model.layers.{i}.{x}" for i in (1, 2, 10) for x in [*FUSED, "mlp.experts"]]
SHARDS = [f"model.layers.2.self_attn.{x}_proj" for x in "qkv"]


def agreed(folder, files, loader, layers=LAYERS):
    """The methods of all the layers, on which the audit and the loader must agree."""
    Checkpoint({}, files).save(folder)
    (description,) = files.values()
    description = description.get("quantization_config", description)
    expected = {layer: loader(description, layer) for layer in layers}
    assert {layer: method_of(folder, layer) for layer in layers} == expected
    return set(expected.values())


@pytest.mark.parametrize("field", ["ignored_layers", "modules_to_not_convert"])
def test_fp8_as_vllm_reads_it(tmp_path, field):
    ignored = [*SHARDS, "model.layers.1.mlp.up_proj", "model.layers.10.mlp.gate_up_proj"]
    ignored += ["model.layers.2.mlp.gate", "model.layers.1.mlp.experts"]
    files = made.described({}, quant_method="fp8", **{field: ignored}).files
    assert agreed(tmp_path, files, loaders.fp8) == {"FP8", "unquantized", "mixed"}


@pytest.mark.parametrize(
    "excluded", [SHARDS, ["model.layers.1.*"], ["model.layers.1*"], ["*.self_attn*"], ["o_proj"]]
)
def test_modelopt_as_vllm_reads_it(tmp_path, excluded):
    files = made.modelopt({}, "nvfp4", exclude_modules=excluded).files
    assert agreed(tmp_path, files, loaders.modelopt) == {"NVFP4", "unquantized"}


def test_modelopts_mixed_precision_as_vllm_reads_it(tmp_path):
    layers = {name: {"quant_algo": "FP8"} for name in SHARDS}
    layers["model.layers.1.mlp.experts"] = {"quant_algo": "NVFP4", "group_size": 16}
    layers["model.layers.10.mlp.experts.7.up_proj"] = {"quant_algo": "MXFP8"}
    files = made.modelopt({}, "MIXED_PRECISION", quantized_layers=layers).files
    expected = {"FP8", "NVFP4", "MXFP8", "unquantized"}
    assert agreed(tmp_path, files, loaders.modelopt) == expected


def test_compressed_tensors_as_vllm_reads_it(tmp_path):
    def group(bits, kind, *targets):
        return {"weights": {"num_bits": bits, "type": kind}, "targets": targets}

    groups = {
        "INT8": group(8, "int", "Linear"),
        "NVFP4": group(4, "float", r"re:.*experts\.\d+\.(?:gate|up|down)_proj$"),
        "FP8": group(8, "float", r"re:^(?!.*layers\.10\.).*o_proj", *SHARDS),
    }
    ignore = [r"re:model\.layers\.1\.mlp\.(gate|up)_proj", "model.layers.10.self_attn", "re:down"]
    config = {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ignore}
    files = made.described({}, **config).files
    assert agreed(tmp_path, files, loaders.compressed_tensors) == {*groups, "unquantized"}


def ascend_types(name):
    if name == "model.layers.2.self_attn.v_proj" or name.startswith("model.layers.1.mlp"):
        return "FLOAT"
    return "W8A8" if "self_attn" in name else "W8A8_DYNAMIC"


def test_ascend_as_its_loader_reads_it(tmp_path):
    files = made.ascend(ascend_types, layers=(1, 2, 10), experts=2).files
    layers = [x for x in LAYERS if x.endswith(("qkv_proj", "o_proj", "experts"))]
    expected = {"W8A8", "W8A8_DYNAMIC", "unquantized", "mixed"}
    assert agreed(tmp_path, files, loaders.ascend, layers) == expected


def test_a_moe_layer_resolves_through_its_experts_by_whole_components(tmp_path):
    types = {
        f"model.layers.{layer}.mlp.experts.255.{name}.weight": kind
        for layer, kind in ((10, "W4A8_DYNAMIC"), (1, "W8A8_DYNAMIC"), (31, "FLOAT"))
        for name in made.MLP
    }
    Checkpoint({}, {made.ASCEND: types}).save(tmp_path)
    for name in "model.layers.1.mlp.experts", "model.layers.1", "layers.1.mlp.experts.w13":
        assert method_of(tmp_path, name) == "W8A8_DYNAMIC"
    assert method_of(tmp_path, "model.layers.10.mlp.experts") == "W4A8_DYNAMIC"
    for name in "model.layers.3.mlp.experts", "model.layers.1.mlp.experts.25", "ers.1.mlp":
        done = quantsan("audit", tmp_path, "--layer", name)
        assert (done.returncode, done.stdout) == (2, "")
        assert f"has no module `{name}`" in done.stderr


def test_experts_that_are_not_listed_take_the_method_of_those_that_are(tmp_path):
    checkpoint = made.ascend(lambda _: "W8A8_DYNAMIC", experts=3)
    types = checkpoint.files[made.ASCEND]
    for name in [x for x in types if ".experts.0." in x]:
        del types[name]
    assert audit(checkpoint.save(tmp_path)).findings == []
    assert method_of(tmp_path, "model.layers.0.mlp.experts.0.up_proj") == "W8A8_DYNAMIC"


@pytest.mark.parametrize(
    ("name", "leaves", "count"),
    [
        ("self_attn.qkv_proj", {"q_proj", "k_proj", "v_proj"}, 3),
        ("mlp.experts", set(made.MLP), 12),
        ("mlp.experts.w13", {"gate_proj", "up_proj"}, 8),
        ("mlp.experts.routed_experts.w13_weight", {"gate_proj", "up_proj"}, 8),
        ("mlp.experts.gate_up_proj", {"gate_proj", "up_proj"}, 8),
        ("mlp.experts.w2", {"down_proj"}, 4),
        ("mlp.experts.3.gate_up_proj", {"gate_proj", "up_proj"}, 2),
        ("mlp.gate", {"gate"}, 1),
    ],
)
def test_a_fused_name_lists_its_modules_and_their_scales(name, leaves, count):
    folder = exports() / "modelopt-moe-nvfp4"
    modules = audit(folder, "--layer", f"model.layers.1.{name}").of_type("module")
    assert ({x["layer"].rpartition(".")[2] for x in modules}, len(modules)) == (leaves, count)
    tensors = Checkpoint.load(folder).tensors
    for module in modules:
        assert {x["tensor"] for x in module["tensors"]} == {
            x for x in tensors if x.startswith(f"{module['layer']}.")
        }
        for scale in module["tensors"][1:]:
            values = tensors[scale["tensor"]].astype("float32")
            assert [scale["min"], scale["max"]] == pytest.approx([values.min(), values.max()])


def test_the_text_gives_the_method_and_the_scales(tmp_path):
    done = quantsan(
        "audit", made.with_kv().save(tmp_path), "--layer", "model.layers.1.mlp.gate_up_proj"
    )
    assert done.stdout.splitlines()[:5] == [
        "model.layers.1.mlp.gate_up_proj: FP8 per tensor "
        "(described as modelopt by hf_quant_config.json)",
        "  model.layers.1.mlp.gate_proj: FP8 per tensor",
        "    weight (e4m3, 160 x 256)",
        "    weight_scale (fp32, scalar): 0.01",
        "    input_scale (fp32, scalar): 0.02",
    ]
    done = quantsan("audit", tmp_path, "--layer", "model.layers.1.self_attn.attn")
    assert "k_proj.k_scale (fp32, scalar): 0.0625" in done.stdout


def test_mixed_methods_are_an_error_only_in_a_fused_layer(tmp_path):
    made.ascend(ascend_types, layers=(2,)).save(tmp_path)
    assert audit(tmp_path, "--layer", "model.layers.2.self_attn.qkv_proj").status == 1
    assert audit(tmp_path, "--layer", "model.layers.2").status == 0
