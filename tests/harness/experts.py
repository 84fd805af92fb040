"""Stand-ins for FlashInfer's fused MoEs, with their real names and signatures. The weights are laid
out as its helpers do, and NumPy works out the output, from the model and not from the arguments."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from harness import rule_files
from harness.modules import load
from harness.quantizers import RECIPES, Recipe, packed
from harness.routing import METHODS, route, sigmoid
from harness.tensors import FLOATS, NAME_OF, ones, swizzled_offsets

ACTIVATIONS = {
    "Gelu": 0,
    "Relu": 1,
    "Silu": 2,
    "Swiglu": 3,
    "Geglu": 4,
    "SwigluBias": 5,
    "Relu2": 6,
    "SwigluStep": 7,
    "GegluTanh": 8,
    "Identity": 9,
    "Situ": 10,
    "ClampedRelu2": 12,
}
ROW_MAPS = {size: np.arange(size).reshape(-1, 8).T.flatten() for size in (16, 32)}
BF16 = FLOATS["bf16"]


@dataclass
class Mode:
    rule: str
    weights: str
    input: str
    hidden: str  # how the kernel quantizes the hidden values, and an input of BF16
    shuffle: int = 0
    panels: bool = False


PER_TENSOR, PER_CHANNEL = (f"trtllm_fp8_per_{x}_scale_moe" for x in ("tensor", "channel"))
FP8, FP4, INT4 = (f"trtllm_{x}_block_scale_moe" for x in ("fp8", "fp4", "mxint4"))
CUTLASS = "cutlass_fused_moe"
MODES = {
    "per-tensor": Mode(PER_TENSOR, "tensor", "tensor", "tensor", 32),
    "per-channel": Mode(PER_CHANNEL, "row", "row", "row", 32),
    "deepseek": Mode(FP8, "squares", "groups", "groups"),
    "deepseek shuffled": Mode(FP8, "squares", "groups", "groups", 16, panels=True),
    "mxfp8": Mode(FP8, "mxfp8", "mxfp8", "mxfp8", 32),
    "nvfp4": Mode(FP4, "nvfp4", "nvfp4", "nvfp4", 32),
    "mxfp4 x mxfp8": Mode(FP4, "mxfp4", "mxfp8", "mxfp8", 32),
    "mxfp4 x bf16": Mode(FP4, "mxfp4", "bf16", "bf16", 32),
    "mxint4": Mode(INT4, "mxint4", "bf16", "bf16", 32, panels=True),
    "cutlass bf16": Mode(CUTLASS, "bf16", "bf16", "bf16"),
    "cutlass fp8": Mode(CUTLASS, "tensor", "tensor", "tensor"),
    "cutlass deepseek": Mode(CUTLASS, "squares", "bf16", "groups"),
    "cutlass mxfp8": Mode(CUTLASS, "mxfp8", "mxfp8", "mxfp8"),
    "cutlass mxfp4 x mxfp8": Mode(CUTLASS, "mxfp4", "mxfp8", "mxfp8"),
    "cutlass mxfp4 x fp8": Mode(CUTLASS, "mxfp4", "tensor", "tensor"),
    "cutlass nvfp4": Mode(CUTLASS, "nvfp4", "nvfp4", "nvfp4"),
    "cutlass nvfp4 x bf16": Mode(CUTLASS, "nvfp4", "bf16", "nvfp4"),
}


def global_scale(recipe, largest):
    return (
        largest / {"tensor": 448, "nvfp4": 6 * 448}[recipe]
        if recipe in ("tensor", "nvfp4")
        else largest * 0 + 1
    )


def quantize(recipe, x, factor=1.0):
    """Codes as they are stored, block scales, and the values that they stand for."""
    if recipe in ("bf16", "tensor"):
        codes = (
            x.astype(BF16)
            if recipe == "bf16"
            else (x / factor).clip(-448, 448).astype(FLOATS["e4m3"])
        )
        return codes, None, codes.astype(float) * factor
    if recipe == "mxint4":
        blocks = x.reshape(*x.shape[:-1], -1, 32)
        scales = (np.abs(blocks).max(-1, keepdims=True) / 7).astype(BF16)
        codes = (blocks / scales.astype(float)).round().clip(-8, 7)
        nibbles = codes.reshape(x.shape).astype(np.int8).view(np.uint8) & 0xF
        values = (codes * scales.astype(float)).reshape(x.shape)
        return nibbles[..., ::2] | nibbles[..., 1::2] << 4, scales[..., 0], values
    if recipe == "squares":
        blocks = x.reshape(len(x), -1, 128, x.shape[-1] // 128, 128)
        scales = (np.abs(blocks).max((2, 4), keepdims=True) / 448).astype(np.float32)
        codes, _, values = quantize("tensor", blocks, scales)
        return codes.reshape(x.shape), scales[:, :, 0, :, 0], values.reshape(x.shape)
    made = Recipe("e4m3", "fp32", x.shape[-1]) if recipe == "row" else RECIPES[recipe]
    codes, scales, values = made.quantize(x, factor)
    return packed(codes), scales, values


@cache
def projection(recipe, shape):
    """Experts, and bands of their rows and columns, differ in size, so a stray scale shows."""
    random = np.random.default_rng(shape)
    sizes = [
        random.uniform(0.5, 1.5, -(-n // step)).repeat(step)[:n]
        for n, step in zip(shape, (1, 8, 32), strict=True)
    ]
    weights = random.standard_normal(shape) * np.einsum("e,n,k->enk", *sizes) / shape[-1] ** 0.5
    factors = global_scale(recipe, np.abs(weights).max((1, 2)))
    return *quantize(recipe, weights, factors[:, None, None]), factors


def swizzled(scales):
    offsets, size = swizzled_offsets(scales.shape, 128)
    stored = np.zeros(size, scales.dtype)
    stored[offsets] = scales
    return stored


def activate(name, gate, up, alpha=None, beta=None, limit=None):
    def gelu(x):
        return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2

    if name == "Situ":
        return alpha * np.tanh(gate / alpha) * sigmoid(gate) * beta * np.tanh(up / beta)
    if name == "SwigluStep":
        return np.minimum(gate * sigmoid(gate), limit or 7) * up.clip(-(limit or 7), limit or 7)
    if name == "ClampedRelu2":
        return (limit * np.tanh(gate.clip(0) / limit)) ** 2
    if name.startswith("Swiglu"):
        gate, up = (gate.clip(None, limit), up.clip(-limit, limit)) if limit else (gate, up)
        return gate * sigmoid((alpha or 1) * gate) * (up + (beta or 0))
    if name.startswith("Ge"):
        return gelu(gate) * (1 if name == "Gelu" else up)
    return {"Relu": gate.clip(0), "Relu2": gate.clip(0) ** 2, "Silu": gate * sigmoid(gate)}.get(
        name, gate
    )


@cache
def signatures(rule):
    return rule_files.read("flashinfer")[rule].signatures


@dataclass
class Experts:
    """`given` is "logits", "ids" or "packed". This rank has `stack` experts, from `first` on."""

    mode_name: str
    tokens: int = 3
    hidden: int = 256
    inner: int = 128
    experts: int = 4
    stack: int = 4
    first: int = 0
    given: str = "logits"
    method: str = "Renormalize"
    top_k: int = 2
    routing: tuple = ()  # keywords of `route`
    shared: int = 0
    on_input: bool = False
    activation: str = "Swiglu"
    glu: tuple = ()  # keywords of `activate`
    biased: bool = False
    headroom: float = 1.0  # of the static scale of the hidden values
    signature: int = -1

    def __post_init__(self):
        self.mode, random = MODES[self.mode_name], np.random.default_rng(0)
        self.routing, self.glu = dict(self.routing), dict(self.glu)
        self.is_gated = "glu" in self.activation or self.activation == "Situ"
        shapes = (self.inner << self.is_gated, self.hidden), (self.hidden, self.inner)
        self.fc = [projection(self.mode.weights, (self.stack, *shape)) for shape in shapes]
        self.biases = [
            (random.standard_normal((self.stack, rows)) * self.biased).astype(BF16).astype(float)
            for rows, _ in shapes
        ]
        self.logits = random.standard_normal((self.tokens, self.experts)).astype(np.float32)
        self.take(
            random.standard_normal((self.tokens, self.hidden))
            * random.uniform(1, 3, (self.tokens, 1))
        )

    def take(self, x):
        is_wide = self.mode.input == "bf16"
        self.x_factor = global_scale(
            self.mode.hidden if is_wide else self.mode.input, np.abs(x).max()
        )
        self.x = quantize(self.mode.input, x, 1.0 if is_wide else self.x_factor)
        self.h_factor = global_scale(
            self.mode.hidden, np.abs(self.hidden_values(self.x[2])[2]).max() * self.headroom
        )

    def routes(self):
        ids, weights = route(self.method, self.logits.astype(float), self.top_k, **self.routing)
        shared = np.tile(self.experts + np.arange(self.shared), (self.tokens, 1))
        return np.hstack([ids, shared]), np.hstack([weights, shared * 0 + 1]).astype(BF16)

    def hidden_values(self, x, fault=None, store=lambda x: x):
        ids, weights = self.routes()
        local = ids - self.first
        is_local = (local >= 0) & (local < self.stack)
        local = (local + (fault == "wrong expert") * (np.arange(ids.shape[1]) == 0)) % self.stack
        weights = weights.astype(float) * (2 if fault == "wrong weight" else 1)
        x = x * weights if self.on_input else x
        both = np.stack([self.fc[0][2][mine] @ row for mine, row in zip(local, x, strict=True)])
        both = store(both) + self.biases[0][local] * (fault != "no bias")
        up, gate = np.split(both, 2, -1) if self.is_gated else (both, both)
        up, gate = (gate, up) if fault == "swapped" else (up, gate)
        glu = self.glu | ({"limit": None} if fault == "no limit" else {})
        return (
            local,
            is_local * (1 if self.on_input else weights),
            activate(self.activation, gate, up, **glu),
        )

    def result(self, fault=None, quantizes=True):
        def rounded(x, factor=1.0):
            return quantize(self.mode.hidden, x, factor)[2] if quantizes else x

        # TRT-LLM's kernel for DeepSeek stores both GEMMs' results in FP8 too.
        store = rounded if self.mode_name.startswith("deepseek") else lambda x: x
        x = rounded(self.x[2], self.x_factor) if self.mode.input == "bf16" else self.x[2]
        local, weights, hidden = self.hidden_values(x, fault, store)
        hidden = rounded(hidden, self.h_factor)
        hidden[..., self.inner // 2 :] *= fault != "half the sum"
        each = np.stack(
            [
                np.einsum("snk,sk->sn", self.fc[1][2][mine], row)
                for mine, row in zip(local, hidden, strict=True)
            ]
        )
        return ((store(each) + self.biases[1][local]) * weights[..., None]).sum(1).astype(BF16)

    def stored_rows(self, which):
        """For each row as TRT-LLM stores it, the model's row."""
        rows, size = np.arange(self.biases[which].shape[1]), self.mode.shuffle
        if size == 32 and which == 0 and self.is_gated:
            rows = rows.reshape(2, -1).T.flatten()
        return rows.reshape(-1, size)[:, np.argsort(ROW_MAPS[size])].flatten() if size else rows

    def per_expert(self, name, unit=1.0):
        value = self.glu.get(name)
        return value and np.float32(np.full(self.stack, value) / unit)

    def factors(self):
        return np.float32(self.fc[0][3] * self.x_factor), np.float32(self.fc[1][3] * self.h_factor)

    def trtllm_arguments(self):
        mode, factors, arguments = self.mode, self.factors(), {}
        for which, (codes, scales, _, _) in enumerate(self.fc):
            rows, name = self.stored_rows(which), f"gemm{which + 1}"
            codes = codes[:, rows]
            if mode.panels:
                codes = codes.reshape(*codes.shape[:2], -1, min(128, codes.shape[2])).swapaxes(1, 2)
            if mode.weights == "row":
                arguments[f"{name}_per_channel_weight_scale"] = scales[:, rows, 0]
            elif scales is not None and mode.weights != "squares":
                scales = swizzled(scales[:, rows]).reshape(scales.shape)
            arguments |= {f"{name}_weights": codes, f"{name}_weights_scale": scales}
            if self.biased:
                arguments[f"{name}_bias"] = np.float32(
                    self.biases[which][:, rows] / factors[which][:, None]
                )
        unit = factors[0] if self.is_gated and self.activation != "Situ" else np.ones(self.stack)
        if mode.weights in ("tensor", "row", "nvfp4"):
            arguments["output1_scales_scalar"] = np.float32(unit / self.h_factor)
            arguments["output1_scales_gate_scalar"], arguments["output2_scales_scalar"] = factors
        ids, weights = self.routes()
        bits = (ids << 16 | weights.view(np.uint16)).astype(np.int32)
        ids = {"logits": np.zeros(0, np.int32), "ids": np.int32(ids), "packed": bits}[self.given]
        weights = weights if self.given == "ids" else np.zeros(0, BF16)
        return arguments | dict(
            routing_input_mode=["logits", "packed", "ids"].index(self.given),
            routing_logits=self.logits if self.given == "logits" else None,
            **dict.fromkeys(["expert_indices", "topk_ids"], ids),
            **dict.fromkeys(["expert_weights", "topk_weights"], weights),
            **dict.fromkeys(["act_type", "activation_type"], ACTIVATIONS[self.activation]),
            routing_bias=self.routing.get("bias"),
            routing_method_type=METHODS[self.method],
            top_k=self.top_k,
            n_group=self.routing.get("groups"),
            topk_group=self.routing.get("top_groups"),
            routed_scaling_factor=self.routing.get("scale"),
            norm_topk_prob=self.routing.get("normalize", True),
            num_fused_shared_experts=self.shared,
            local_expert_offset=self.first,
            use_routing_scales_on_input=self.on_input,
            hidden_states=self.x[0],
            hidden_states_scale=self.x[1].T if mode.input == "groups" else self.x[1],
            gemm1_alpha=self.per_expert("alpha"),
            gemm1_beta=self.per_expert("beta", unit),
            gemm1_clamp_limit=self.per_expert("limit", unit),
            use_shuffled_weight=bool(mode.shuffle),
            quantization_type=1 if mode.weights == "squares" else 2,
            do_finalize=True,
        )

    def cutlass_arguments(self):
        mode, factors, (ids, weights) = self.mode, self.factors(), self.routes()
        into_x, into_h = np.float32([1 / self.x_factor]), np.float32([1 / self.h_factor])
        codes = [x[0].view(np.int64) if "fp4" in mode.weights else x[0] for x in self.fc]
        scales = None if mode.weights == "bf16" else [x[1] for x in self.fc]
        if mode.weights == "tensor":
            scales = [factors[0], into_h, factors[1], 1 / into_x]
        elif mode.weights not in ("bf16", "squares"):
            first, second = (swizzled(x).view(np.int32).reshape(*x.shape[:2], -1) for x in scales)
            between = [into_h] * (mode.hidden != "mxfp8")
            scales = [into_x] * (mode.hidden == "nvfp4") + [
                first,
                factors[0],
                *between,
                second,
                factors[1],
            ]
        names = {"Situ": ("situ_beta", "situ_linear_beta")}.get(
            self.activation, ("swiglu_alpha", "swiglu_beta")
        )
        limit = "clamped_relu2_limit" if self.activation == "ClampedRelu2" else "swiglu_limit"
        glu = map(self.per_expert, ("alpha", "beta", "limit"))
        return dict(
            zip([*names, limit], glu, strict=True),
            input=self.x[0],
            input_sf=None if self.x[1] is None else swizzled(self.x[1]).view(np.uint8),
            swizzled_input_sf=True,
            token_selected_experts=np.int32(ids),
            token_final_scales=np.float32(weights),
            fc1_expert_weights=codes[0],
            fc2_expert_weights=codes[1],
            fc1_expert_biases=self.biases[0].astype(BF16) if self.biased else None,
            fc2_expert_biases=self.biases[1].astype(BF16) if self.biased else None,
            quant_scales=scales,
            ep_rank=self.first // self.stack,
            base_activation_type=ACTIVATIONS[self.activation],
        )

    def op(self, machine, output=None, **replaced):
        """A function that makes the call, whose output is in place already."""
        is_cutlass = self.mode.rule == CUTLASS
        known = self.cutlass_arguments() if is_cutlass else self.trtllm_arguments()
        known |= {"output": self.result() if output is None else output} | replaced
        listed = [x for x in signatures(self.mode.rule) if "experts_to_token_score" not in dict(x)]
        if self.mode.rule == PER_TENSOR:
            listed = listed[:2] if self.given == "logits" else listed[2:]
        unset = {"int": 0, "bool": False, "list": []}
        tensors = {
            name: placed(machine, known.get(name, unset.get(kind)))
            for name, kind in listed[self.signature]
        }
        module = load(machine, "runners" if is_cutlass else "fused_moe_trtllm_sm100")
        function = (
            module.init("fused_moe_runner")["run_moe"] if is_cutlass else module[self.mode.rule]
        )

        def call():
            module.set_body(None)
            function(*tensors.values())

        call.tensors = tensors
        return call


def placed(machine, value):
    if isinstance(value, list):
        return [placed(machine, item) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    value = value.view(np.uint8) if value.dtype == FLOATS["e8m0"] else value
    tensor = ones(machine, NAME_OF[value.dtype], value.shape)
    tensor[...] = value
    return tensor


def as_bytes(experts):
    """In place of CUTLASS's MXFP4 arguments, those of its mode for Hopper."""
    codes = {f"fc{i + 1}_expert_weights": experts.fc[i][0] for i in range(2)}
    scales = [experts.fc[i][1].view(np.int32) for i in range(2)]
    return codes | dict(quant_scales=scales, input=experts.x[2].astype(BF16), input_sf=None)
