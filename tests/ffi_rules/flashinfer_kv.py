"""FlashInfer's KV-cache writers."""

from ffi_rules import pages
from ffi_rules.flashinfer import entry_points
from ffi_rules.operands import In, Integers, KScale, Out, Unread, VScale, packed
from ffi_rules.pages import HEADS, LAYOUTS, LIVE, ROWS, WRITTEN, cache

BINDING = "flashinfer_page_binding.cu"
PAGE = "jit/page.py", {"page": BINDING, "page_nvfp4_4over6": BINDING}
NEW_PAGE = "jit/page.py", {"page_nvfp4_4over6": BINDING}
PAGING = dict(
    batch_indices=pages.BATCH,
    positions=pages.POSITIONS,
    kv_indices=pages.INDICES,
    kv_indptr=pages.INDPTR,
)
SLOTS = dict(slot_mapping=Integers([*WRITTEN, -1], "int64"))
EMPTY = Unread("e4m3", (0,))


def rows(format, *shape):
    return In(format, ROWS, *shape, live=LIVE)


def append(format, layout, **more):
    data = rows(format, HEADS, 32)
    return more | dict(append_key=data, append_value=data, layout=LAYOUTS.index(layout))


def copy(layout):
    held = cache("e4m3", WRITTEN, layout, 32)
    return append("e4m3", layout, **PAGING, paged_k_cache=held, paged_v_cache=held)


def nvfp4(layout, **more):
    scales = cache("e4m3", WRITTEN, layout, 2, scales=True)
    more |= dict.fromkeys(("paged_k_cache", "paged_v_cache"), packed(*scales.shape[:-1], 32))
    return append("bf16", layout, **more, k_scale_cache=scales, v_scale_cache=scales)


def token_head(layout):
    scales = cache("fp32", WRITTEN, layout, scales=True)
    return append("bf16", layout, **SLOTS, k_scale_cache=scales, v_scale_cache=scales)


def rope(key_heads, **caches):
    return (
        PAGING
        | dict.fromkeys(("v_in", "k_cache", "v_cache", "ckv_cache", "kpe_cache"), EMPTY)
        | caches
        | dict(
            q_rope_in=rows("bf16", 4, 16),
            k_rope_in=rows("bf16", key_heads, 16),
            q_nope_in=rows("bf16", 4, 32),
            k_nope_in=rows("bf16", key_heads, 32),
            q_rope_out=Out("e4m3", ROWS, 4, 16, live=LIVE),
            q_nope_out=Out("e4m3", ROWS, 4, 32, live=LIVE),
        )
    )


def rope_gqa(layout):
    held = cache("e4m3", WRITTEN, layout, 48)
    return rope(
        HEADS,
        v_in=rows("bf16", HEADS, 48),
        k_cache=held,
        v_cache=held,
        kv_layout_code=LAYOUTS.index(layout),
    )


MLA_CACHES = dict(
    ckv_cache=cache("e4m3", WRITTEN, None, 32), kpe_cache=cache("e4m3", WRITTEN, None, 16)
)
MLA = PAGING | MLA_CACHES | dict(append_ckv=rows("e4m3", 32), append_kpe=rows("e4m3", 16))
MLA_NVFP4 = MLA | dict(
    append_ckv=rows("bf16", 32),
    append_kpe=rows("bf16", 16),
    ckv_cache=packed(pages.PAGES, pages.PAGE_SIZE, 32),
    ckv_sf_cache=cache("e4m3", WRITTEN, None, 2, scales=True),
)
SCALES = dict(k_scale=KScale("fp32", 1), v_scale=VScale("fp32", 1))

ENTRY_POINTS = [
    *entry_points(
        "append_paged_kv_cache", *PAGE, "append_paged_kv_cache", {x: copy(x) for x in LAYOUTS}
    ),
    *entry_points("append_paged_mla_kv_cache", *PAGE, "append_paged_mla_kv_cache", {"fp8": MLA}),
    *entry_points(
        "append_paged_mla_kv_cache",
        *NEW_PAGE,
        "nvfp4_quantize_append_paged_mla_kv_cache",
        {"nvfp4": MLA_NVFP4},
    ),
    *entry_points(
        "rope_quantize_append_paged_kv_cache",
        "jit/rope.py",
        {"rope": "flashinfer_rope_binding.cu"},
        "rope_quantize_append_paged_kv_cache",
        {x: rope_gqa(x) for x in LAYOUTS} | {"mla": rope(1, **MLA_CACHES)},
    ),
    *entry_points(
        "nvfp4_append_paged_kv_cache",
        *PAGE,
        "nvfp4_quantize_append_paged_kv_cache",
        {x: nvfp4(x, **PAGING) for x in LAYOUTS},
    ),
    *entry_points(
        "nvfp4_append_paged_kv_cache",
        *PAGE,
        "nvfp4_quantize_append_paged_kv_cache_with_slot_mapping",
        {x: nvfp4(x, **SLOTS, **SCALES) for x in LAYOUTS},
    ),
    *entry_points(
        "fp8_token_head_append_paged_kv_cache",
        *NEW_PAGE,
        "fp8_token_head_quantize_append_paged_kv_cache_with_slot_mapping",
        {x: token_head(x) for x in LAYOUTS},
    ),
]
