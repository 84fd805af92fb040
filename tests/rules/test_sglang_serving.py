"""SGLang 0.5.17's KV writers and attention together, with the views and the padding that it uses.

PyTorch, TVM-FFI, Triton and the schemas are real. The kernels are stand-ins.
"""

from functools import partial
from types import SimpleNamespace

import pytest

from harness.graphs import open_device
from harness.modules import load
from harness.outcomes import in_child, reported
from harness.shim import of_type, problems
from harness.upstream import source, versions
from torch_rules.drive import unmentioned
from torch_rules.rules import RULES

NAN = float("nan")
PAGED_ROWS = "sglang/kernels/ops/kvcache/paged_rows.py"
SLOTS, ROWS = 8, 3
# The last row pads the batch, and all rows of a dummy run are like it.
SERVED = {"slots": [2, 5, 0], "lengths": [2, 3, 1], "table": [[1, 2, 0], [3, 4, 5], [0, 0, 0]]}
DUMMY = {"slots": [0] * ROWS, "lengths": [1] * ROWS, "table": [[0] * 3] * ROWS}


def fp8_cache(torch, module):
    """ATen has scaled and cast the rows, and the writer gets bytes."""
    codes = torch.float8_e4m3fn
    k, v, q = (torch.ones(ROWS, 2, 16).to(codes) for _ in range(3))
    caches = [torch.zeros(SLOTS, 1, 2, 16).to(codes) for _ in range(2)]
    as_bytes = [x.view(torch.uint8).flatten(1) for x in (k, v, *caches)]
    write = module("sgl_kernel_jit_kvcache_32_32_true_0123abcd").store_cache
    scale = torch.tensor(0.05).expand(ROWS, 2)
    reads = dict(q=q, k=caches[0], v=caches[1], k_descale=scale, v_descale=scale)
    return v, lambda slots: write(*as_bytes, slots, 1, SLOTS, 0), reads


def rotated_cache(torch, module):
    q, k, v = torch.ones(ROWS, 6, 16).bfloat16().chunk(3, 1)
    caches = torch.zeros(2, SLOTS, 1, 2, 16).bfloat16()
    write = module("sgl_kernel_jit_fused_rope_true_16_0123abcd").run_rope_store
    arguments = q, k, v, *caches.flatten(2), torch.ones(4, 16)
    return v, lambda slots: write(*arguments, slots, slots), dict(q=q, k=caches[0], v=caches[1])


def latent_cache(torch, module):
    rows, q = torch.ones(ROWS, 576).bfloat16(), torch.ones(ROWS, 2, 576).bfloat16()
    cache = torch.zeros(SLOTS, 1, 1, 576).bfloat16()
    write = module("sgl_kernel_jit_set_mla_kv_buffer_1024_128_0123abcd").set_mla_kv_buffer
    reads = dict(q=q[..., 512:], q_v=q[..., :512], k=cache[..., 512:], v=cache[..., :512])
    return rows, lambda slots: write(cache.flatten(1), slots, *rows.split(512, 1), 4), reads


def layer(folder, make_cache, schema):
    """The new values, the cache of values, and a step whose attention gives NaN in `bad_rows`."""
    import torch

    from harness.torch_ops import declare

    values, write, reads = make_cache(torch, lambda x: load(SimpleNamespace(folder=folder), x))
    out = torch.ones(ROWS, 2, 16).bfloat16()
    attend = declare(*schema, lambda *_, **__: (out, *torch.ones(3, 1)))
    defaults = {x.name: unmentioned(x) for x in torch._C.parse_schema(schema[1]).arguments}

    def step(batch, bad_rows, window=-1):
        out[:], out[bad_rows] = 1, NAN
        write(torch.tensor(batch["slots"]))
        lists = dict(page_table=batch["table"], seqused_k=batch["lengths"])
        lists["cu_seqlens_q"] = range(ROWS + 1)
        lists = {name: torch.tensor(x).int() for name, x in lists.items()}
        attend(**defaults | reads | lists | {"window_size_left": window})

    return values, reads["v"], step


@pytest.mark.parametrize("make_cache", [fp8_cache, rotated_cache, latent_cache])
def test_only_nan_in_a_served_entry_is_an_error(torch_shim, tmp_path, make_cache):
    """Each stage is in a process of its own, and begins with the earlier ones."""
    schema = RULES["sgl_flash_attention"].schemas()[-1]

    def serve(stages):
        values, cache, step = layer(tmp_path, make_cache, schema)
        values[:] = cache[0] = NAN
        step(DUMMY, [0, 1, 2])
        values[:2] = 1
        for _ in range(3 * (stages > 1)):
            step(SERVED, [2])
        cache[0], cache[4, 0, 0, 3] = 0, NAN
        for _ in range(3 * (stages > 2)):
            step(SERVED, [1, 2])

    result = torch_shim.run(lambda: [in_child(serve, stages) for stages in (1, 2, 3)])
    logs = {log[0]["pid"]: log for log in result.logs}
    summaries = [of_type(logs[pid], "summary")[-1] for pid in result.value]
    assert [(x["armed"], x["checked"], x["unchecked"]) for x in summaries] == [
        (False, 2, 0),
        (True, 8, 0),
        (True, 14, 0),
    ]
    found = [reported(logs[pid], ("op", "operand", "slot")) for pid in result.value]
    assert found == [[], [], [("sgl_flash_attention", "v", 4)]]


@pytest.mark.parametrize(("window", "slots"), [(-1, [4]), (0, [])], ids=["whole", "sliding"])
def test_nan_that_attention_drops_is_found_unless_outside_a_window(
    torch_shim, tmp_path, window, slots
):
    schema = RULES["sgl_flash_attention"].schemas()[-1]

    def program():
        _, cache, step = layer(tmp_path, rotated_cache, schema)
        cache[4, 0, 0, 3] = NAN
        for _ in range(12):
            step(SERVED, [], window)

    assert [f["slot"] for f in problems(torch_shim.run(program))] == slots


def triton_writer(version, folder):
    from harness.triton_kernels import upstream_kernel

    path, imported = "sglang/kernels/ops/kvcache/mla_buffer.py", {}
    if "paged_row_offset" in source("sglang", version, path):
        name = "paged_row_offset"
        imported[name] = upstream_kernel("sglang", version, PAGED_ROWS, folder, name)
    return upstream_kernel("sglang", version, path, folder, "set_mla_kv_buffer_kernel", **imported)


@pytest.mark.parametrize("version", versions("sglang"))
def test_the_triton_writer_of_latent_entries(torch_shim, tmp_path, version):
    """In BF16 and in bytes. Each fault comes after healthy replays, whose padding is all NaN."""

    def program():
        import torch

        device, kernel = open_device("standin", tmp_path), triton_writer(version, tmp_path)
        settings = dict(nope_dim=512, rope_dim=64, BLOCK=1024, DCP_RANK=0, DCP_WORLD_SIZE=1)
        settings |= dict.fromkeys(["buffer_stride", "nope_stride", "rope_stride"], 576)
        settings |= {name: 0 for name in kernel.arg_names if name == "reserved_skip_index"}
        slots = device.put(torch.tensor(SERVED["slots"]))
        for dtype, nan in (torch.bfloat16, NAN), (torch.uint8, 0x7F):
            rows, cache = (device.put(torch.ones(n, 1, 576, dtype=dtype)) for n in (ROWS, SLOTS))
            rows[2] = cache[0] = cache[7] = nan
            write = partial(kernel[ROWS, 1], cache, *rows.split(512, 2), slots, **settings)
            write()
            step = device.captured(write)
            for tensor, place in (rows, (1, 0, 9)), (rows, (0, 0, 575)), (cache, (5, 0, 575)):
                for value in (1, 1, 1, nan):
                    tensor[place] = value
                    step()
                tensor[place] = 1

    result = torch_shim.run(program, TRITON_CACHE_DIR=str(tmp_path / "cache"))
    found = [x for x in of_type(result.log, "finding") if x["severity"] != "note"]
    assert [(x["op"], x["operand"], x["format"], x["run"]) for x in found] == [
        ("sglang_triton_set_mla_kv_buffer", operand, format, run)
        for format in ("bf16", "e4m3")
        for operand, run in [
            ("cache_k_nope_ptr", 5),
            ("cache_k_rope_ptr", 9),
            ("kv_buffer_ptr", 13),
        ]
    ]
    assert (result.summary["checked"], result.reasons) == (4, {})


@pytest.mark.parametrize("version", versions("sglang"))
def test_the_triton_writer_of_packed_entries_arms_and_reads_their_bf16_part(
    torch_shim, tmp_path, version
):
    """0xFF is no NaN among the scales that are packed behind the FP8 values."""

    def program():
        import torch

        device, kernel = open_device("standin", tmp_path), triton_writer(version, tmp_path)
        settings = dict(nope_dim=528, rope_dim=128, BLOCK=1024, DCP_RANK=0, DCP_WORLD_SIZE=1)
        settings |= dict(buffer_stride=656, nope_stride=528, rope_stride=128)
        settings |= {name: 0 for name in kernel.arg_names if name == "reserved_skip_index"}
        slots = device.put(torch.tensor(SERVED["slots"]))
        cache, packed = (
            device.put(torch.full(shape, 0xFF, dtype=torch.uint8))
            for shape in ((SLOTS, 1, 656), (ROWS, 1, 528))
        )
        rope = device.put(torch.ones(ROWS, 1, 64).bfloat16())
        arguments = cache, packed, rope.view(torch.uint8), slots
        step = device.captured(partial(kernel[ROWS, 1], *arguments, **settings))
        for row in (2, 1):
            rope[row, 0, 9] = NAN
            step()

    result = torch_shim.run(program, TRITON_CACHE_DIR=str(tmp_path / "cache"))
    assert [(f["format"], f["first"], f["run"]) for f in problems(result)] == [
        ("bf16", [1, 0, 9], 2)
    ]
    assert (result.summary["armed"], result.reasons) == (True, {})
