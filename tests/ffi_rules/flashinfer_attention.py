"""FlashInfer's attention kernels, and those it takes from TensorRT-LLM."""

import numpy as np

from ffi_rules import pages
from ffi_rules.flashinfer import entry_points
from ffi_rules.operands import In, Integers, KScale, Out, QScale, Unread, VScale, packed, unread
from ffi_rules.pages import HEADS, HELD, LAYOUTS, LIVE, ROWS, cache

JIT = "jit/attention/modules.py"
TYPES = "dtype_q_bf16_dtype_kv_e4m3_dtype_o_bf16_dtype_idx_i32"
SIZES = f"{TYPES}_head_dim_qk_128_head_dim_vo_128"
OPTIONS = f"{SIZES}_posenc_0_use_swa_False_use_logits_cap_False"
DECODE = f"batch_decode_with_kv_cache_{OPTIONS}"
PREFILL = f"batch_prefill_with_kv_cache_{OPTIONS}_f16qk_False"
SINK = f"batch_prefill_with_attention_sink_kv_cache_{SIZES}_use_swa_False_"
SINGLE = OPTIONS.replace("_dtype_idx_i32", "")
PERSISTENT = (
    f"batch_attention_with_kv_cache_{SIZES}_posenc_0_use_logits_soft_cap_false_use_profiler_false"
)
MLA = f"batch_mla_attention_{TYPES}_head_dim_ckv_512_head_dim_kpe_64_profiler_False"
XQA = "page_size_16_head_dim_128_head_group_ratio_4_use_sliding_window_False"
XQA_MLA = f"xqa_mla_input_e4m3_kv_cache_e4m3_{XQA}"
XQA = f"xqa_input_bf16_kv_cache_e4m3_output_bf16_{XQA}_use_spec_dec_False_spec_q_seq_len_1"

# Decoding has a query for each sequence. Prefill has 3 and 2, then 2 rows of padding.
ONE_EACH = dict(live=LIVE), ROWS
OFFSETS = Integers([0, 3, 5, 5])
SEVERAL = dict(live=np.s_[:5]), 7
LSE = Unread("fp32", (7, 4))
HEAD_SCALES = dict(
    maybe_scale_q=QScale("fp32", 4),
    maybe_scale_k=KScale("fp32", HEADS),
    maybe_scale_v=VScale("fp32", HEADS),
)


def queries(q, out, rows, format="bf16", shape=(4, 32)):
    live, count = rows
    return {q: In(format, count, *shape, **live), out: Out("bf16", count, *shape, **live)}


def caches(names, format, layout, *width, **settings):
    return dict.fromkeys(names.split(), cache(format, HELD, layout, *width, **settings))


def nvfp4(names, scale_names, layout):
    data = packed(*cache("e4m3", HELD, layout, 32).shape)
    return dict.fromkeys(names.split(), data) | caches(
        scale_names, "e4m3", layout, 2, scales=True, carrier="uint8"
    )


def paged(layout):
    return caches("paged_k_cache paged_v_cache", "e4m3", layout, 32) | dict(
        paged_kv_indices=pages.INDICES,
        paged_kv_indptr=pages.INDPTR,
        paged_kv_last_page_len=pages.LAST_LENGTHS,
        maybe_lse=LSE,
    )


def decode(layout):
    return paged(layout) | queries("q", "o", ONE_EACH) | dict(kv_layout_code=LAYOUTS.index(layout))


def prefill(layout, format="bf16"):
    return (
        queries("q", "o", SEVERAL, format)
        | HEAD_SCALES
        | dict(qo_indptr=OFFSETS, layout=LAYOUTS.index(layout))
    )


def ragged(layout):
    if layout == "NHD":
        return dict.fromkeys("kv", In("e4m3", 7, HEADS, 32, live=np.s_[:5]))
    return dict.fromkeys("kv", In("e4m3", HEADS, 7, 32, live=np.s_[:, :5]))


def prefill_variants(rule, function, keys, more_fa2):
    def variant(module, file, generator, index, format="bf16", more=()):
        modes = {x: prefill(x, format) | keys(x) for x in LAYOUTS} | dict(more)
        return entry_points(rule, JIT, {module: file}, function, modes, (generator, index))

    fa2, fa3 = "batch_prefill_jit_binding.cu", "batch_prefill_sm90_jit_binding.cu"
    return [
        *variant(PREFILL, fa2, "gen_batch_prefill_module", 0, more=more_fa2),
        *variant(f"{PREFILL}_sm90", fa3, "gen_batch_prefill_module", 1),
        *variant(f"{PREFILL}_sm90", fa3, "gen_batch_prefill_module", 2, "e4m3"),
        *variant(SINK, fa2, "gen_batch_prefill_attention_sink_module", 0),
    ]


def persistent(layout):
    held = Unread("e4m3", cache("e4m3", HELD, layout, 32).shape, is_named=True)
    return queries("q", "o", ({}, 3)) | dict(
        k_cache=held, v_cache=held, layout_code=LAYOUTS.index(layout)
    )


def single(module, file, generator, index, format="bf16"):
    keys = dict.fromkeys("kv", In("e4m3", 9, HEADS, 32))
    mode = queries("q", "o", ({}, 3), format) | keys | HEAD_SCALES | dict(maybe_lse=LSE)
    files = {module: f"{file}_jit_binding.cu"}
    return entry_points("single_attention", JIT, files, "run", {"plain": mode}, (generator, index))


SINGLE_PREFILL = f"single_prefill_with_kv_cache_{SINGLE}_f16qk_False"
SINGLE_FA3 = f"{SINGLE_PREFILL}_sm90", "single_prefill_sm90", "gen_single_prefill_module"
SCALE_CACHES = "maybe_k_cache_sf maybe_v_cache_sf"
SCALED_PAGES = {
    f"nvfp4 {x}": prefill(x) | paged(x) | nvfp4("paged_k_cache paged_v_cache", SCALE_CACHES, x)
    for x in LAYOUTS
} | {
    "per token and head": prefill("NHD")
    | paged("NHD")
    | caches(SCALE_CACHES, "fp32", "NHD", scales=True)
}

BATCH_MLA = dict(
    q_nope=In("bf16", 3, 4, 32),
    q_pe=In("bf16", 3, 4, 16),
    o=Out("bf16", 3, 4, 32),
    ckv_cache=Unread("e4m3", (6, 4, 32), is_named=True),
    kpe_cache=Unread("e4m3", (6, 4, 16), is_named=True),
)
CUTLASS_MLA = (
    queries("q_nope_pe", "out", ONE_EACH, "e4m3")
    | caches("ckv_kpe_cache", "e4m3", None, 48)
    | dict(page_table=pages.TABLE, kv_lens=pages.LENGTHS)
)

XQA_DECODE = (
    queries("q", "output", ONE_EACH, shape=(1, 4, 32))
    | caches("kCacheVLLM vCacheVLLM", "e4m3", "NHD", 32)
    | dict(
        kvCachePageList=pages.TABLE,
        seqLen=Integers(np.c_[pages.LENGTHS.values]),
        qScaleTensor=QScale("fp32", 1),
        kvScaleTensor=KScale("fp32", 1),
    )
)
XQA_MODES = {
    "fp8": XQA_DECODE,
    "nvfp4": XQA_DECODE | nvfp4("kCacheVLLM vCacheVLLM", "kSfCacheVLLM vSfCacheVLLM", "NHD"),
    "drafts": XQA_DECODE | queries("q", "output", ONE_EACH, shape=(1, 2, 4, 32)),
    "ragged drafts": XQA_DECODE | queries("q", "output", SEVERAL) | dict(qCuSeqLens=OFFSETS),
}

FMHA = JIT, {"fmha_gen": "trtllm_fmha_kernel_launcher.cu"}
BMM_SCALES = dict(bmm1_scale=KScale("fp32", 1), bmm2_scale=VScale("fp32", 1))
TRTLLM = caches("key_cache value_cache", "e4m3", "HND", 32) | dict(
    block_tables=pages.TABLE, seq_lens=pages.LENGTHS
)
CONTEXT = TRTLLM | queries("query", "out", SEVERAL, "e4m3") | dict(cum_seq_lens_q=OFFSETS)
CONTEXT_MODES = {
    "fp8": CONTEXT | BMM_SCALES,
    "nvfp4 cache": CONTEXT
    | nvfp4("key_cache value_cache", "key_block_scales value_block_scales", "HND"),
    "nvfp4 output": CONTEXT
    | dict.fromkeys(("key_cache", "value_cache"), unread(TRTLLM["key_cache"]))
    | dict(out=packed(7, 4, 32), out_scale_factor=Unread("e4m3", (128, 8))),
}
DECODE_MODES = CONTEXT_MODES | {
    "one query each": TRTLLM | queries("query", "out", ONE_EACH),
    "sparse": queries("query", "out", ({}, 3))
    | dict.fromkeys(("key_cache", "value_cache"), Unread("e4m3", (6, 1, 4, 32)))
    | dict(block_tables=Integers([[[5, 9]]] * 3), seq_lens=pages.LENGTHS, sparse_mla_top_k=2),
}
TRTLLM_RAGGED = (
    BMM_SCALES
    | dict.fromkeys(("query", "key", "value"), ragged("NHD")["k"])
    | dict(cum_seq_lens_q=OFFSETS)
)

ENTRY_POINTS = [
    *entry_points(
        "batch_decode",
        JIT,
        {DECODE: "batch_decode_jit_binding.cu"},
        "run",
        {x: decode(x) for x in LAYOUTS},
        ("gen_batch_decode_module", 0),
    ),
    *prefill_variants("batch_prefill_paged", "paged_run", paged, SCALED_PAGES),
    *prefill_variants("batch_prefill_ragged", "ragged_run", ragged, {}),
    *single(
        f"single_decode_with_kv_cache_{SINGLE}", "single_decode", "gen_single_decode_module", 0
    ),
    *single(SINGLE_PREFILL, "single_prefill", "gen_single_prefill_module", 0),
    *single(*SINGLE_FA3, 1),
    *single(*SINGLE_FA3, 2, "e4m3"),
    *entry_points(
        "batch_attention",
        JIT,
        {PERSISTENT: "batch_attention_jit_binding.cu"},
        "run",
        {x: persistent(x) for x in LAYOUTS},
        ("gen_batch_attention_module", 0),
    ),
    *entry_points(
        "batch_mla",
        JIT,
        {MLA: "batch_mla_binding.cu", f"{MLA}_sm90": "batch_mla_sm90_binding.cu"},
        "run",
        {"plain": BATCH_MLA},
    ),
    *entry_points(
        "batch_mla",
        JIT,
        {
            f"{MLA}_planabi2": "batch_mla_binding.cu",
            f"{MLA}_planabi2_sm90": "batch_mla_sm90_binding.cu",
        },
        "run",
        {"plain": BATCH_MLA},
    ),
    *entry_points(
        "cutlass_mla",
        "jit/mla.py",
        {"mla": "flashinfer_mla_binding.cu"},
        "cutlass_mla_paged_attention",
        {"plain": CUTLASS_MLA},
    ),
    *entry_points(
        "xqa", "jit/xqa.py", {XQA: "flashinfer_xqa_binding.cu"}, "xqa_wrapper", XQA_MODES
    ),
    *entry_points(
        "xqa",
        "jit/xqa.py",
        {XQA_MLA: "flashinfer_xqa_binding.cu"},
        "xqa_wrapper_mla",
        {"fp8": XQA_DECODE},
    ),
    *entry_points("trtllm_paged_attention", *FMHA, "trtllm_paged_attention_decode", DECODE_MODES),
    *entry_points("trtllm_paged_attention", *FMHA, "trtllm_paged_attention_context", CONTEXT_MODES),
    *entry_points(
        "trtllm_ragged_attention", *FMHA, "trtllm_ragged_attention", {"plain": TRTLLM_RAGGED}
    ),
]
