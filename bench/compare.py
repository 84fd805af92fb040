"""Times `quantsan compare` beside cat: compare.py QUANTSAN [GIGABYTES...].

A checkpoint repeats one layer of Llama-8B's shapes, with random codes, and is read from the page
cache. Its record is written with PyTorch, with the four rows for each site that the shim takes.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file

from audit import METHODS, Module, dense_model, peak_mebibytes, seconds, write

ROWS, ROUNDS = 4, 5
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
SITES = {
    "self_attn.qkv_proj": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_attn.o_proj": ["self_attn.o_proj"],
    "mlp.gate_up_proj": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.down_proj": ["mlp.down_proj"],
}


def decoded(module: Module) -> torch.Tensor:
    codes = module["weight"]
    if codes.dtype == torch.uint8:
        codes = E2M1[torch.stack([codes & 15, codes >> 4], 2).flatten(1).int()]
    scale = module.get("weight_scale_inv", module.get("weight_scale"))
    assert scale is not None
    scale = torch.exp2(scale - 127.0) if scale.dtype == torch.uint8 else scale.float()
    scale = torch.atleast_2d(scale * module.get("weight_scale_2", 1))
    blocks = codes.float().view(len(scale), -1, scale.shape[1], codes.shape[1] // scale.shape[1])
    return blocks.mul_(scale[:, None, :, None]).view(codes.shape)


def write_record(folder: Path, modules: dict[str, Module]) -> None:
    record = folder / "quantsan-bench-1.record"
    record.mkdir(parents=True)
    lines: list[dict[str, object]] = [{"type": "start", "schema": 1, "pid": 1}]
    for number, (name, shards) in enumerate(SITES.items()):
        weights = [decoded(modules[f"model.layers.0.{shard}"]) for shard in shards]
        x = torch.randn(ROWS, weights[0].shape[1]).bfloat16()
        sample = {"input": x, "output": torch.hstack([x.float() @ w.T for w in weights]).bfloat16()}
        for layer in range(len(modules) // sum(map(len, SITES.values()))):
            site = 1 + layer * len(SITES) + number
            metadata = {"version": "1", "function": "linear", "weight": str(site)}
            save_file(sample, record / f"{site}-1.safetensors", metadata)
            lines.append({"type": "site", "site": site, "op": "gemm"})
            lines.append({"type": "name", "site": site, "layer": f"model.layers.{layer}.{name}"})
    lines.append({"type": "summary", "checked": 1, "final": True})
    record.with_suffix(".jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def measure(quantsan: str, method: str, gigabytes: float) -> None:
    modules = dense_model(method, gigabytes)
    for module in modules.values():
        module.pop("input_scale", None)
    with tempfile.TemporaryDirectory() as scratch:
        model, log = Path(scratch) / "model", Path(scratch) / "log"
        paths = write(model, method, modules)
        write_record(log, modules)
        command: list[str | Path] = [quantsan, "compare", model, log]
        compare, cat = seconds([command, ["cat", *paths]], ROUNDS)
        size = sum(path.stat().st_size for path in paths) / 1e9
        print(
            f"| {method} | {size:.1f} | {compare:.2f} s | {cat:.2f} s | {compare / cat:.2f} "
            f"| {peak_mebibytes(command):.0f} MiB |",
            flush=True,
        )


if __name__ == "__main__":
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"quantsan compare on {cores} cores, load {load:.1f}")
    print("| Checkpoint | GB | `compare` | `cat` | Over `cat` | Peak memory |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in METHODS:
        for size in sys.argv[2:] or ["1", "4"]:
            measure(sys.argv[1], name, float(size))
