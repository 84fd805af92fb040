"""Attention in NumPy: exact, and as kernels round it. A stand-in op is given the results."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from harness.engine import call, integers
from harness.modules import load
from harness.products import filled
from harness.tensors import FLOATS

ATTENTION_RULES = """
rule attend attention
  tvm-ffi attention op
  args q latent? k v out table? lengths? offsets key_offsets? k_scale? v_scale? sinks? \\
       scale:float causal:bool left:int right:int cap:float custom:bool number:int
  input q tokens=0
  cache k if table!=none
  ignore k
  cache v if table!=none
  ignore v
  k_scale k_scale
  v_scale v_scale
  output out tokens=0
  reads table table lengths queries=offsets if table!=none
  rows below offsets
  applies k k_scale if k_scale!=none
  applies v v_scale if v_scale!=none
  attends otherwise if custom=true
  attends q k v latent-query=latent keys=key_offsets scale=scale causal=causal window-left=left \\
          window-right=right soft-cap=cap sinks=sinks
  tactic number
"""


def rounded(values, dtype):
    largest = float(ml_dtypes.finfo(FLOATS[dtype]).max)
    return np.clip(values, -largest, largest).astype(FLOATS[dtype]).astype(np.float64)


def exact_product(left, right, start=0):
    return start + left @ right


def short_product(left, right, start=0):
    """Hopper's FP8 tensor cores add 32 terms at a time, cut to 13 bits under the largest."""
    total = start + np.zeros((len(left), right.shape[1]))
    for at in range(0, len(right), 32):
        terms = left[:, at : at + 32, None] * right[at : at + 32]
        step = 2.0 ** (np.frexp(np.maximum(abs(terms).max(1), abs(total)))[1] - 14)
        total = (np.trunc(terms / step[:, None]).sum(1) + np.trunc(total / step)) * step
    return total


@dataclass(frozen=True)
class Kernel:
    """How a kernel rounds. The default does not."""

    weights: str | None = None  # the format of P
    boost: float = 1  # P is multiplied by this before it is rounded
    queries: str | None = None  # a format to which it casts them
    dequantizes: bool = False  # K and V, to BF16
    backwards: bool = False
    tile: int = 1 << 30
    masked: float = -np.inf  # what a key that is not seen gets for a product, to its tile's end

    def attend(self, q, k, v, seen, scale, k_scale, v_scale, cap, sinks):
        """For one head of keys. `seen` is the mask."""
        product = short_product if self.weights == "e4m3" else exact_product
        q = rounded(q, self.queries) if self.queries else q
        if self.dequantizes:
            k, v = rounded(k * k_scale, "bf16"), rounded(v * v_scale, "bf16")
            k_scale = v_scale = 1
        if np.isfinite(self.masked):
            spare = 0, -len(k) % self.tile
            k, v = (np.pad(x, (spare, (0, 0))) for x in (k, v))
            seen = np.pad(seen, ((0, 0), spare))
        logits = product(q, k.T) * scale * k_scale
        logits = cap * np.tanh(logits / cap) if cap else logits
        logits = np.where(seen, logits, self.masked * scale * k_scale)
        largest, out = np.maximum(sinks, -1e30)[:, None], 0
        total = np.exp(sinks[:, None] - largest)
        for at in range(0, len(k), self.tile)[:: -1 if self.backwards else 1]:
            tile = logits[:, at : at + self.tile]
            before, largest = largest, np.maximum(largest, tile.max(1, keepdims=True))
            p, shrink = np.exp(tile - largest), np.exp(before - largest)
            total = total * shrink + p.sum(1, keepdims=True)
            p = rounded(p * self.boost, self.weights) if self.weights else p
            out = product(p, v[at : at + self.tile], out * shrink)
        return out * v_scale / self.boost / np.maximum(total, 1e-300)


EXACT = Kernel()


@dataclass(frozen=True)
class Problem:
    """A batch, and what attention is to compute of it."""

    queries: tuple = (1, 19, 5)  # of each sequence
    keys: tuple = (37, 19, 70)
    heads: int = 4
    kv_heads: int = 2
    width: int = 64
    value_width: int = 64
    q_format: str = "bf16"
    kv_format: str = "bf16"
    has_latent: bool = False  # MLA: the values are part of the keys too
    scale: float = 0.125
    k_scale: object = None  # these two broadcast to [sequences, kv_heads]
    v_scale: object = None
    causal: bool = True
    left: int = -1
    right: int = -1
    cap: float = 0.0
    sinks: tuple | None = None
    page_size: int = 16


def offsets(counts):
    return np.cumsum([0, *counts])


class Batch:
    """A problem's operands, as FP64 arrays that their formats hold exactly."""

    def __init__(self, problem, seed=0, shape=None):
        """`shape` may change q, k and v in place, before they are rounded."""
        self.problem = p = problem
        random = np.random.default_rng(seed)
        q = random.normal(size=(sum(p.queries), p.heads, p.width))
        k = random.normal(size=(sum(p.keys), p.kv_heads, p.width))
        v = random.normal(size=(sum(p.keys), p.kv_heads, p.value_width))
        if shape:
            shape(random, q, k, v)
        self.q = rounded(q, p.q_format)
        self.k, self.v = rounded(k, p.kv_format), rounded(v, p.kv_format)
        latent = random.normal(size=(*q.shape[:2], p.value_width))
        self.latent = rounded(latent, p.q_format) if p.has_latent else None
        # Pages are dealt out of order, and page 0 is no one's.
        counts = [-(-length // p.page_size) for length in p.keys]
        self.pages = np.split(1 + random.permutation(sum(counts)), offsets(counts)[1:-1])
        self.table = np.array([[*x, *[0] * (max(counts) - len(x))] for x in self.pages])

    def paged(self, values):
        """[pages, page_size, heads, width], with NaN wherever no sequence has a token."""
        size = self.problem.page_size
        cache = np.full((self.table.max() + 1, size, *values.shape[1:]), np.nan)
        parts = np.split(values, offsets(self.problem.keys)[1:-1])
        for pages, part in zip(self.pages, parts, strict=True):
            tokens = np.arange(len(part))
            cache[pages[tokens // size], tokens % size] = part
        return cache

    def result(self, kernel=EXACT, drops=0, **misread):
        """From a kernel that misreads the problem so, and drops each sequence's last keys."""
        p = replace(self.problem, **misread)
        q, k = self.q, self.k
        if p.has_latent:
            q, k = np.concatenate([q, self.latent], -1), np.concatenate([k, self.v], -1)
        shape, group = (len(p.keys), p.kv_heads), p.heads // p.kv_heads
        scales = [np.broadcast_to(1 if x is None else x, shape) for x in (p.k_scale, p.v_scale)]
        sinks = np.array(p.sinks or [-np.inf] * p.heads, np.float64)
        out = np.zeros((*q.shape[:2], p.value_width))
        for (s, h), k_scale in np.ndenumerate(scales[0]):
            count, length = p.queries[s], p.keys[s]
            if not count or not length:
                continue
            rows, keys = slice(*offsets(p.queries)[s : s + 2]), slice(*offsets(p.keys)[s : s + 2])
            heads = slice(h * group, (h + 1) * group)
            ahead = np.arange(length) - np.arange(length - count, length).repeat(group)[:, None]
            right = 0 if p.causal else p.right
            seen = ((ahead <= right) | (right < 0)) & ((-ahead <= p.left) | (p.left < 0))
            seen[:, length - drops :] = False
            operands = q[rows, heads].reshape(count * group, -1), k[keys, h], self.v[keys, h], seen
            numbers = p.scale, k_scale, scales[1][s, h], p.cap, np.tile(sinks[heads], count)
            out[rows, heads] = kernel.attend(*operands, *numbers).reshape(count, group, -1)
        return out


class Attention:
    """The op of ATTENTION_RULES. Its findings have `number` as their tactic."""

    def __init__(self, machine, batch, result, number=0, is_paged=True):
        def optional(dtype, values):
            return None if values is None else filled(machine, dtype, values)

        self.module, self.number, self.is_custom = load(machine, "attention"), number, False
        self.problem = p = batch.problem
        lay_out = batch.paged if is_paged else np.asarray
        self.q, self.latent = optional(p.q_format, batch.q), optional(p.q_format, batch.latent)
        self.k, self.v = (filled(machine, p.kv_format, lay_out(x)) for x in (batch.k, batch.v))
        self.out = filled(machine, "bf16", result, p.value_width + 8)
        self.table = integers(machine, batch.table) if is_paged else None
        self.lengths = integers(machine, p.keys) if is_paged else None
        self.offsets, self.key_offsets = (
            integers(machine, offsets(x)) for x in (p.queries, p.keys)
        )
        self.scales = [optional("fp32", x) for x in (p.k_scale, p.v_scale, p.sinks)]

    def __call__(self):
        p = self.problem
        lists = self.table, self.lengths, self.offsets, self.key_offsets
        tensors = self.q, self.latent, self.k, self.v, self.out, *lists, *self.scales
        numbers = p.scale, p.causal, p.left, p.right, p.cap, self.is_custom, self.number
        call(self.module, "op", *tensors, *numbers)
