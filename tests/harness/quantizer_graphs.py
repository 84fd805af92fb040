"""FP8 quantizers in PyTorch's ops, alone and fused, as vLLM and torchao give them to Inductor."""

import torch

LEAST_SCALE = 1 / (448 * 512)


def to_codes(scaled):
    return scaled.clamp(-448.0, 448.0).to(torch.float8_e4m3fn)


def static(x, scale):
    return to_codes(x.float() * scale.reciprocal())


def per_token(x, most=None):
    amax = x.abs().max(dim=-1)[0].unsqueeze(-1).float()
    scale = ((amax if most is None else amax.clamp(max=most)) / 448).clamp(min=LEAST_SCALE)
    return static(x, scale), scale


def divided(x, scale):
    return to_codes(x.float() / scale)


def per_row(x, least=None):
    amax = x.abs().amax(dim=1, keepdim=True)
    scale = ((amax if least is None else amax.clamp(min=least)) / 448).float()
    return divided(x, scale), scale


def norm_static(x, residual, weight, scale):
    total = x.float() + residual.float()
    normed = total * torch.rsqrt(total.pow(2).mean(-1, keepdim=True) + 1e-6)
    return static(normed.bfloat16() * weight, scale), total.bfloat16()


def silu_and_mul(x):
    gate, up = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def other_rows_scale(x, y):
    scale = per_row(y)[1]
    return divided(x, scale), scale


# Each graph's function, and the shapes of its inputs. -1 is the batch size, which is dynamic.
X, WIDE, SCALE = (-1, 512), (-1, 11008), (1,)
PURE = {
    "static": (static, X, SCALE),
    "divided": (divided, X, SCALE),
    "static_fixed": (static, (8, 512), SCALE),
    "static_ragged": (static, (7, 500), SCALE),
    "per_token": (per_token, X),
    "per_token_ragged": (per_token, (-1, 896)),
    "per_token_one_turn": (per_token, (-1, 4096)),
    "per_token_loop": (per_token, WIDE),
    "per_row_loop": (per_row, WIDE),
    "per_row_epsilon": (lambda x: per_row(x, 2.0**-10), X),
    "per_row_fixed": (per_row, (8, 512)),
}
IMPURE = {
    "norm": (norm_static, X, X, (512,), SCALE),
    "silu": (lambda x, scale: static(silu_and_mul(x), scale), (-1, 1024), SCALE),
    "silu_per_token": (lambda x: per_token(silu_and_mul(x)), (-1, 1024)),
    "slice": (lambda x, scale: static(x[:, :512], scale), (-1, 1024), SCALE),
    "combo": (lambda x, scale, y: (static(x, scale), y * 2), X, SCALE, (-1, 256)),
    "multiplied": (lambda x, scale: to_codes(x.float() * scale), X, SCALE),
    "narrow": (lambda x, scale: to_codes((x.float() / scale).clamp(-240, 240)), X, SCALE),
    "bounded": (lambda x: per_token(x, 30.0), X),
    "other_rows_scale": (other_rows_scale, X, X),
    "in_place": (lambda x, y: torch.mm(x, y).relu(), X, (512, 512)),
}
