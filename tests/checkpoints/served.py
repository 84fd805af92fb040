"""A stand-in for an engine: a model in NumPy, and the record that serving it would leave."""

import json
from collections import defaultdict

import numpy as np

from checkpoints.files import BF16, Checkpoint, data_of, header_of, pack, run_for_json
from checkpoints.methods import F32, METHODS, fp8
from harness.logs import summary

HIDDEN, WIDTH, LAYERS, EXPERTS = 256, 384, 3, 4
DENSE = {
    "self_attn.q_proj": (256, HIDDEN),
    "self_attn.k_proj": (64, HIDDEN),
    "self_attn.v_proj": (64, HIDDEN),
    "self_attn.o_proj": (HIDDEN, 256),
    "mlp.gate_proj": (WIDTH, HIDDEN),
    "mlp.up_proj": (WIDTH, HIDDEN),
    "mlp.down_proj": (HIDDEN, WIDTH),
}


def silu(x):
    return x / (1 + np.exp(-x.clip(-80)))


class Served:
    """`weights` are what the engine holds, by the checkpoint's names. A test may change them."""

    def __init__(self, folder, method="channel", **config):
        self.folder, self.rng = folder, np.random.default_rng(0)
        self.quantize, entry = METHODS[method]
        self.config = config | ({"quantization_config": entry} if entry else {})
        self.tensors, self.weights, self.samples = {}, {}, defaultdict(list)
        self.start, self.missed, self.lines = {}, [], []

    def normal(self, *shape):
        return self.rng.standard_normal(shape, F32)

    def add(self, name, weight, quantize=None):
        """Given a shape, it makes a weight whose size differs by module and by channel."""
        if isinstance(weight, tuple):
            sizes = self.rng.uniform(0.5, 2, (weight[0], 1)) * 2 ** self.rng.uniform(-7, -4)
            weight = (self.normal(*weight) * sizes).astype(F32)
        tensors, self.weights[name] = (quantize or self.quantize)(weight)
        self.tensors |= {f"{name}.{part}": np.asarray(x) for part, x in tensors.items()}
        return self.weights[name]

    def add_dense(self, layers=LAYERS):
        for layer in range(layers):
            for name, shape in DENSE.items():
                self.add(f"model.layers.{layer}.{name}", shape)
        return self

    def add_experts(self, parent, leaves=("gate_proj", "up_proj", "down_proj"), count=EXPERTS):
        for number in range(count):
            for leaf, shape in zip(leaves, [(WIDTH, HIDDEN)] * 2 + [(HIDDEN, WIDTH)], strict=True):
                self.add(f"{parent}.{number}.{leaf}", shape)
        return [[self.weights[f"{parent}.{i}.{leaf}"] for i in range(count)] for leaf in leaves]

    def scale(self, name):
        return next(x for key, x in self.tensors.items() if key.startswith(f"{name}.weight_scale"))

    def give_scale(self, name, scale):
        self.weights[name] *= scale / self.scale(name)

    def coded(self, x, block=None):
        """The input as FP8 with its scales, and what those stand for."""
        block = block or x.shape[1]
        tensors, real = fp8(x, 1, block)
        return {"input": tensors["weight"], "input_scale": tensors["weight_scale"]}, real, block

    def record(self, layer, compute, x, coded=False, rank=0, op="gemm", tensors=None, **metadata):
        """`compute` takes the real input. Each call is a site of its own."""
        given, real = {"input": x.astype(BF16)}, x.astype(BF16).astype(F32)
        if coded:
            given, real, metadata["block"] = self.coded(x, None if coded is True else coded)
        given |= {"output": compute(real).astype(BF16)} | (tensors or {})
        site = len(self.samples[rank]) + 1
        usual = {"version": 1, "site": site, "epoch": 1, "function": "linear"}
        usual["weight"] = metadata.pop("address", site)
        self.samples[rank].append((layer, op, given, usual | metadata))

    def gemm(self, layer, weight, x=None, offset=0, **options):
        x = self.normal(4, weight.shape[1]) if x is None else x
        self.record(layer, lambda real: real @ weight.T + offset, x, **options)

    def grouped(self, layer, stack, experts=None, **options):
        experts = np.arange(len(stack)) if experts is None else np.array(experts)
        routing = self.rng.uniform(0.1, 1, (len(experts), 1)).astype(F32)
        stack = np.stack(stack)
        tensors = {"experts": experts.astype(np.int32)[:, None], "routing_weights": routing}
        x = self.normal(len(experts), stack.shape[2])

        def function(real):
            return routing * np.einsum("rk,rnk->rn", real, stack[experts])

        self.record(layer, function, x, tensors=tensors, stack=len(stack), **options)

    def serve_dense(self, ranks=1, layers=LAYERS, holds=lambda layer, rank: rank, **options):
        """As both engines fuse and split a Llama, with one KV head."""
        for rank in range(ranks):
            for layer in range(layers):
                parent, way = f"model.layers.{layer}", holds(layer, rank)
                q, k, v, o, gate, up, down = (self.weights[f"{parent}.{x}"] for x in DENSE)
                q, gate, up = (np.split(x, ranks)[way] for x in (q, gate, up))
                o, down = (np.split(x, ranks, 1)[way] for x in (o, down))
                fused = {"self_attn.qkv_proj": np.vstack([q, k, v]), "self_attn.o_proj": o}
                fused |= {"mlp.gate_up_proj": np.vstack([gate, up]), "mlp.down_proj": down}
                for name, weight in fused.items():
                    self.gemm(f"{parent}.{name}", weight, rank=rank, **options)
        return self

    def write_rank(self, rank, samples):
        log = self.folder / "log" / f"host-{rank}" / f"quantsan-node-{rank + 900}.jsonl"
        record = log.with_suffix(".record")
        record.mkdir(parents=True, exist_ok=True)
        start = {"type": "start", "schema": 1, "host": "node.invalid", "pid": rank + 900}
        start |= {"rank": rank, "world_size": len(self.samples)} | self.start
        lines = [{key: value for key, value in start.items() if value is not None}]
        for site, (layer, op, tensors, metadata) in enumerate(samples, 1):
            lines.append({"type": "site", "site": site, "op": op, "position": 100 * site})
            lines += [{"type": "name", "site": site, "layer": layer}] if layer else []
            header = header_of(tensors) | {"__metadata__": {k: str(x) for k, x in metadata.items()}}
            (record / f"{site}-1.safetensors").write_bytes(pack(header, data_of(tensors)))
        listed = {"sites": [*range(1, len(samples) + 1)], "missed": self.missed}
        lines += [*self.lines, summary(record=listed)]
        log.write_text("".join(json.dumps(line) + "\n" for line in lines))

    def save(self):
        Checkpoint(self.tensors, {"config.json": self.config}).save(self.folder / "model", 2)
        for rank, samples in self.samples.items():
            self.write_rank(rank, samples)
        return self.folder / "model", self.folder / "log"

    def compare(self, *options):
        return run_for_json("compare", *options, *self.save())


def problems(outcome):
    return "\n".join(problem["text"] for problem in outcome.summary["problems"])


def is_clean(outcome):
    return (outcome.status, outcome.findings, problems(outcome)) == (0, [], "")


def only_error(outcome):
    (finding,) = outcome.findings
    assert (outcome.status, problems(outcome)) == (1, "")
    assert (finding["severity"], finding["kind"]) == ("error", "checkpoint-mismatch")
    return finding


def is_gap(outcome, cause):
    return (outcome.status, outcome.findings) == (3, []) and cause in problems(outcome)
