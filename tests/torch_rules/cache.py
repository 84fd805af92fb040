"""vLLM's KV writers and attention, as its Python calls them."""

from functools import partial

import torch
from numpy import s_

from torch_rules.operands import (
    In,
    InPlace,
    KScale,
    Out,
    QScale,
    ReadCache,
    VScale,
    WrittenCache,
    as_bytes,
    as_is,
    integers,
    padded,
    unread,
)

PAGES, PAGE, HEADS, D = 4, 8, 2, 16
# Of five rows, the third pads the batch and the last has no slot.
ROWS, LIVE = 5, ([0, 1, 3],)
SLOTS = {"slot_mapping": integers([9, 26, -1, 10], torch.int64)}
WRITTEN = [1, 3, 1], [1, 2, 2]
CACHE_FORMATS = {"auto": "bf16", "fp8": "e4m3", "fp8_e4m3": "e4m3", "fp8_e5m2": "e5m2"}


def rows(maker, *shape):
    return maker("bf16", ROWS, *shape, live=LIVE)


def half_of_each_head(tensor):
    """Keys and values are views of one buffer, in which a head's tokens are adjacent."""
    heads_first = padded(tensor.transpose(1, 2), PAGES, HEADS, PAGE, 2 * D)
    return heads_first.transpose(1, 2)[..., :D]


def written(dtype, *shape, live=WRITTEN, passed=as_is):
    carried = as_is if dtype == "auto" else as_bytes
    format = CACHE_FORMATS[dtype]
    return WrittenCache(format, *shape, live=live, passed=lambda x: carried(passed(x)))


def writer(dtype, **scales):
    """The scales of a cache that is not quantized are never read."""
    return SLOTS | {"kv_cache_dtype": dtype} | ({} if dtype == "auto" else scales)


def pair(dtype):
    scales = writer(dtype, k_scale=KScale("fp32", 1), v_scale=VScale("fp32", 1))
    return scales | {"key": rows(In, HEADS, D), "value": rows(In, HEADS, D)}


def flash(dtype):
    cache = written(dtype, PAGES, PAGE, HEADS, D, passed=half_of_each_head)
    return pair(dtype) | {"key_cache": cache, "value_cache": cache}


def tokens_last(dtype):
    live = s_[WRITTEN[0], :, :, WRITTEN[1]]
    return pair(dtype) | {
        "key_cache": written(dtype, PAGES, HEADS, 2, PAGE, D // 2, live=live),
        "value_cache": written(dtype, PAGES, HEADS, D, PAGE, live=live),
    }


def latent(dtype, scale):
    return writer(dtype, **{scale: KScale("fp32", 1)}) | {
        "kv_c": rows(In, 32),
        "k_pe": rows(In, D),
        "kv_cache": written(dtype, PAGES, PAGE, 32 + D),
    }


def fused(**inputs):
    plain = {"k_cache": WrittenCache("e4m3", PAGES, PAGE, 32, live=WRITTEN)}
    return {
        "plain": SLOTS | inputs | plain,
        "packed": SLOTS | inputs | {"k_cache": unread("uint8", PAGES, PAGE * 40)},
    }


# Two sequences and an empty one. Faults fall in the second's queries and in its entries.
QUERIES = s_[:3]
TABLE, LENGTHS = integers([[1, 0], [2, 3], [0, 0]]), integers([2, PAGE + 3, 0])
READ = [1, 1] + [2] * PAGE + [3] * 3, [0, 1, *range(PAGE), 0, 1, 2]
ANSWER = Out("bf16", ROWS, HEADS, D, live=QUERIES)


def varlen(format):
    return {"q": In(format, ROWS, HEADS, D, live=QUERIES), "cu_seqlens_q": integers([0, 1, 3, 3])}


def paged(format, table):
    cache = ReadCache(format, PAGES, PAGE, HEADS, D, live=READ, passed=half_of_each_head)
    return varlen(format) | {"k": cache, "v": cache, table: TABLE, "seqused_k": LENGTHS}


def unpaged(**more):
    """As in an encoder, keys and values have the queries' offsets, in the same tensor."""
    mode = varlen("bf16")
    return mode | {"k": mode["q"], "v": mode["q"], "cu_seqlens_k": mode["cu_seqlens_q"]} | more


def context_chunk(result):
    """The first sequence has no keys in this chunk of MLA's context."""
    keys = {name: unread("bf16", 9, HEADS, D) for name in "kv"}
    offsets = {"cu_seqlens_k": integers([0, 0, 7, 7]), "is_causal": False}
    return varlen("bf16") | keys | offsets | {result: unread("bf16", ROWS, HEADS, D)}


def heads_first(tensor):
    return tensor.transpose(0, 1).contiguous().transpose(0, 1)


def end_of_each_entry(tensor):
    return padded(tensor.flip(-1), PAGES, PAGE, 1, 3 * D).flip(-1)[..., -D:]


def mla_decode():
    """q_v is a batched product's result, and k and v are the two parts of a cache's entries."""
    part = partial(ReadCache, "bf16", PAGES, PAGE, 1, D, live=READ)
    return paged("bf16", "page_table") | {
        "q_v": In("bf16", ROWS, HEADS, D, live=QUERIES, passed=heads_first),
        "k": part(passed=end_of_each_entry),
        "v": part(passed=lambda x: padded(x, PAGES, PAGE, 1, 3 * D)[..., :D]),
        "k_descale": unread("fp32", 3, HEADS),
        "result[0]": ANSWER,
    }


def decode(format):
    return {
        "q": In(format, 3, 2, HEADS, D, live=s_[:2]),
        "kcache": ReadCache(format, PAGES, PAGE, 1, D, live=READ),
        "block_table": TABLE,
        "seqlens_k": LENGTHS,
        "result[0]": Out("bf16", 3, 2, HEADS, D, live=s_[:2]),
    }


MODES = {
    "reshape_and_cache_flash": {dtype: flash(dtype) for dtype in CACHE_FORMATS}
    | {"nvfp4": pair("nvfp4")},
    "reshape_and_cache": {dtype: tokens_last(dtype) for dtype in CACHE_FORMATS}
    | {
        "interleaved": tokens_last("auto")
        | {"interleaved_v": True, "value_cache": unread("bf16", PAGES, HEADS, 1, D, PAGE)},
    },
    "concat_and_cache_mla": {dtype: latent(dtype, "scale") for dtype in CACHE_FORMATS}
    | {
        "unscaled": latent("fp8", "scale") | {"skip_scale": True, "scale": unread("fp32", 1)},
        "ds_mla": latent("auto", "scale")
        | {"kv_cache_dtype": "fp8_ds_mla", "kv_cache": unread("uint8", PAGES, PAGE, 656)},
    },
    "concat_and_cache_mla_rope_fused": {
        dtype: latent(dtype, "kv_cache_scale")
        | {"q_pe": rows(InPlace, HEADS, D), "k_pe": rows(InPlace, D)}
        for dtype in ("auto", "fp8", "fp8_e5m2")
    },
    "deepseek_v4_kv_insert": fused(kv=rows(In, 32)),
    "kimi_k3_kv_insert": fused(kv_c_normed=rows(In, D), k_pe=rows(In, D)),
    "fused_qkv_insert": {"plain": SLOTS | {"qkv": rows(In, 3 * HEADS * D)}},
    "flash_attention_3": {
        "fp8": paged("e4m3", "page_table")
        | {
            "q_descale": QScale("fp32", 3, HEADS),
            "k_descale": KScale("fp32", 3, HEADS),
            "v_descale": VScale("fp32", 3, HEADS),
            "out": ANSWER,
        },
        "sinks": paged("bf16", "page_table") | {"s_aux": unread("bf16", HEADS), "out": ANSWER},
        "mla decode": mla_decode(),
        "mla prefill": unpaged(is_causal=True) | {"result[0]": ANSWER},
        "mla context": context_chunk("result[0]"),
        "mla context into a buffer": context_chunk("out"),
        "encoder": unpaged(out=ANSWER),
    },
    "flash_attention_2": {
        "paged": paged("bf16", "block_table") | {"out": ANSWER},
        "encoder": unpaged(out=ANSWER),
        "causal": varlen("bf16") | {"is_causal": True, "result[0]": ANSWER},
        "mla context": context_chunk("result[0]"),
    },
    "flashmla_dense_decode": {
        "bf16": decode("bf16"),
        "fp8": decode("e4m3") | {"descale_q": QScale("fp32", 1), "descale_k": KScale("fp32", 1)},
    },
    "flashmla_sparse_decode": {
        "plain": {"q": In("bf16", 3, 1, HEADS, D), "result[0]": Out("bf16", 3, 1, HEADS, D)},
    },
}
