"""Faults that are there from the start. The engine loads a damaged copy of a checkpoint through its
own loader and packing, and the run is then held to the original."""

import re
import shutil


def pairs(tensors, target, source, replacement):
    """The tensors whose names fit, each with the one that it is mixed up with."""
    names = [name for name in tensors if re.search(target, name)]
    if not names:
        raise LookupError(f"no tensor matches {target}")
    return {name: tensors[re.sub(source, replacement, name)].clone() for name in names}


def scales_grow(tensors):
    scales = pairs(tensors, r"layers\.0\.self_attn\.o_proj\.weight_scale", "$", "")
    return {name: x * 1.5 for name, x in scales.items()}


def gate_for_up(tensors):
    gates = {"up_proj": "gate_proj", "w3": "w1"}
    ups = "|".join(gates)
    return pairs(tensors, rf"layers\.1\..*({ups})\.weight_scale", ups, lambda x: gates[x[0]])


def experts_swap(tensors):
    target = r"layers\.3\..*experts\.[16]\.(w2|down_proj)\.weight_scale"
    return pairs(tensors, target, r"(?<=experts\.)\d", lambda x: str(7 - int(x[0])))


def zero_shard(tensors):
    """In packed INT4, zero is the code 8."""
    codes = pairs(tensors, r"layers\.3\.self_attn\.k_proj\.weight(_packed)?$", "$", "")
    return {name: x.fill_(-0x77777778 * name.endswith("packed")) for name, x in codes.items()}


# What each changes, and a pattern for the layer that must be named.
DAMAGES = {
    "scales-grow": (scales_grow, r"model\.layers\.0\.self_attn\.o_proj"),
    "gate-for-up": (gate_for_up, r"model\.layers\.1\.\w+\.(gate_up_proj|up_proj|experts.*)"),
    "experts-swap": (experts_swap, r"model\.layers\.3\.\w+\.experts.*"),
    "zero-shard": (zero_shard, r"model\.layers\.3\.self_attn\.(qkv|k)_proj"),
}


def write_damaged(original, folder, damages):
    from safetensors.torch import load_file, save_file

    shutil.copytree(original, folder, dirs_exist_ok=True)
    tensors = load_file(original / "model.safetensors")
    for name in damages:
        tensors |= DAMAGES[name][0](tensors)
    save_file(tensors, folder / "model.safetensors")
    return folder
