"""SGLang's KV-cache writers."""

from ffi_rules.operands import In, InPlace, Integers, KScale, Out, Unread, VScale, WrittenCache
from ffi_rules.pages import LIVE, ROWS, WRITTEN
from ffi_rules.sglang import jit_entry_points

SLOTS = Integers([*WRITTEN, 0], "int64")


def rows(format, width, carrier=None):
    return In(format, ROWS, width, live=LIVE, carrier=carrier)


def cache(format, width, carrier=None):
    return WrittenCache(format, 24, width, live=WRITTEN, carrier=carrier)


def store(format, carrier=None):
    data, held = rows(format, 64, carrier), cache(format, 64, carrier)
    return dict(k=data, v=data, k_cache=held, v_cache=held, indices=SLOTS)


def mla(format, carrier=None):
    plain = dict(k_nope=rows(format, 512, carrier), k_rope=rows(format, 64, carrier), loc=SLOTS)
    return {
        "rows": plain | dict(kv_buffer=cache(format, 576, carrier), page_size=1),
        "pages": plain | dict(kv_buffer=Unread(carrier or format, (6, 576)), page_size=4),
    }


PACKED = dict(
    kv_buffer=Unread("uint8", (24, 656)),
    k_nope=Unread("uint8", (ROWS, 528)),
    k_rope=rows("bf16", 64, "uint8"),
    loc=SLOTS,
    page_size=1,
)
UNSKIPPED = store("bf16") | dict(indices=Integers([*WRITTEN, -1]), reserved_skip_index=-1)
STORE = {"bf16": store("bf16"), "fp8": store("e4m3", "uint8"), "no reserved slot": UNSKIPPED}
FUSED = dict(
    q=rows("bf16", 128),
    k=rows("bf16", 64),
    v=rows("bf16", 64),
    q_out=Out("e4m3", ROWS, 128, live=LIVE),
    k_scale=KScale("fp32", 1),
    v_scale=VScale("fp32", 1),
    cache_loc=SLOTS,
)
CACHES = "k_cache", "v_cache"
FUSED_MODES = {
    "rows": FUSED | dict.fromkeys(CACHES, cache("e4m3", 64)) | dict(page_size=1),
    "pages": FUSED | dict.fromkeys(CACHES, Unread("e4m3", (24, 64))) | dict(page_size=4),
}
ROTATED = dict(
    k=InPlace("bf16", ROWS, 2, 32, live=LIVE),
    v=In("bf16", ROWS, 2, 32, live=LIVE),
    k_cache=cache("bf16", 64),
    v_cache=cache("bf16", 64),
    out_loc=SLOTS,
)


def with_queries(format, carrier=None):
    plain = mla("bf16")["rows"] | dict(
        kv_buffer=cache(format, 576, carrier),
        q_nope=In("bf16", ROWS, 2, 512, live=LIVE),
        q_rope=In("bf16", ROWS, 2, 64, live=LIVE),
        q_out=Out(format, ROWS, 2, 576, live=LIVE),
        dcp_world_size=1,
    )
    del plain["page_size"]
    shared = dict(kv_buffer=Unread(carrier or format, (24, 576)), dcp_world_size=2)
    return {"plain": plain, "context parallel": plain | shared}


def concat_entry_points(marker, arguments, modes):
    return jit_entry_points(
        "sglang_set_mla_kv_concat_q",
        "attention/set_mla_kv_concat_q.py",
        marker,
        arguments,
        marker.removesuffix("_"),
        "elementwise/set_mla_kv_concat_q.cuh",
        modes,
    )


def mla_entry_points(rule, widths, modes):
    name = "set_mla_kv_buffer"
    arguments = f"{widths}_{widths}_true"
    return jit_entry_points(
        rule, f"kvcache/{name}.py", f"{name}_", arguments, name, f"elementwise/{name}.cuh", modes
    )


ENTRY_POINTS = [
    *jit_entry_points(
        "sglang_store_cache",
        "kvcache/kvcache.py",
        "kvcache",
        "_128_128_32_true",
        "store_cache",
        "elementwise/kvcache.cuh",
        STORE,
    ),
    *jit_entry_points(
        "sglang_fused_fp8_qkv_kv_cache",
        "kvcache/fused_fp8_qkv_kv_cache.py",
        "fused_fp8_qkv_kv_cache",
        "_bf16_t_true",
        "fused_fp8_qkv_kv_cache",
        "attention/fused_fp8_qkv_kv_cache.cuh",
        FUSED_MODES,
    ),
    *mla_entry_points("sglang_set_mla_kv_buffer_fp8", "512_64", mla("e4m3", "uint8")),
    *mla_entry_points("sglang_set_mla_kv_buffer_packed", "528_128", {"rows": PACKED}),
    *mla_entry_points("sglang_set_mla_kv_buffer", "1024_128", mla("bf16")),
    *concat_entry_points("set_mla_kv_concat_q_", "1024_128_1024_128_true", with_queries("bf16")),
    *concat_entry_points("set_mla_kv_concat_q_fp8", "_true", with_queries("e4m3", "uint8")),
    *jit_entry_points(
        "sglang_rope_store",
        "attention/rope.py",
        "fused_rope",
        "_true_128_true_bf16_t_bf16_t",
        "run_rope_store",
        "elementwise/rope.cuh",
        {"plain": ROTATED},
        "FusedRopeKernel::run_fused",
    ),
]
