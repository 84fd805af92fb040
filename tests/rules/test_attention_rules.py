"""The built-in `attends` lines, under each pinned release's signatures. The kernels are stand-ins
whose outputs NumPy has worked out, from what the libraries' source says of each argument."""

import itertools
import math
import re
from dataclasses import replace

import numpy as np
import pytest

from ffi_rules.drive import arguments_of
from ffi_rules.flashinfer_attention import ENTRY_POINTS
from harness import ROOT
from harness.attention import Batch, Kernel, Problem, offsets
from harness.engine import call, integers
from harness.graphs import open_device
from harness.modules import load
from harness.outcomes import in_child, reported
from harness.products import filled
from harness.shim import of_type, problems
from harness.upstream import code, versions

DEEP = {"QUANTSAN_LEVEL": "deep", "QUANTSAN_ARM": "now"}
NOT_RECOMPUTED = {
    "batch_attention": "its lengths are in the plan's workspace",
    "batch_mla": "its lengths are in the plan's workspace",
    "trtllm_ragged_attention": "its output is not read, since some rows may be unwritten",
    "flashmla_sparse_decode": "its cache mixes codes, scales and BF16",
}
RIGHT, WRONG, SKIPPED = ([], 1, 0), (["attention-error"], 1, 0), ([], 0, 1)
SINKS = 2, 0.5, 3, 1
DECODE = Problem(queries=(1, 1, 1), kv_format="e4m3", left=20)
PREFILL = Problem(kv_format="e4m3", left=20)
LATENT = Problem((1, 1, 1), kv_heads=1, width=96, value_width=64, scale=192**-0.5)


def test_every_attention_rule_has_the_line_or_a_reason():
    text = "".join(path.read_text() for path in (ROOT / "shim/rules/builtin").glob("*.rules"))
    rules = re.findall(r"^rule (\S+) attention\n((?:  .*\n)+)", text, re.M)
    assert {name for name, lines in rules if "  attends " not in lines} == set(NOT_RECOMPUTED)


def latent_batch(problem):
    """Values are the first columns of the keys."""
    batch = Batch(problem)
    batch.v = batch.k[..., : problem.value_width]
    return batch


def outcomes(result):
    """For each child: the kinds that it found, and the calls that it planned and skipped."""
    logs = {log[0]["pid"]: log for log in result.logs}
    for pid in result.value:
        checks = of_type(logs[pid], "summary")[-1]["checks"]
        (counts,) = [(x["planned"], x["skipped"]) for x in checks if x["check"] == "attention"]
        yield [kind for (kind,) in reported(logs[pid], ["kind"])], *counts


def flashinfer(entry, names, shape=None, **changes):
    """A batch, and the arguments for it. Arrays of floats are paired with their format."""
    is_decode = "mask_mode_code" not in names
    problem = replace(
        DECODE if is_decode else PREFILL,
        cap=3.0 * ("logits_soft_cap" in names),
        sinks=SINKS if "sink" in names else None,
        k_scale=[0.5, 2] if "maybe_scale_k" in names else None,
        v_scale=0.25 if "scale_v_scalar" in names else None,
    )
    if entry.rule == "single_attention":
        problem = replace(problem, queries=problem.queries[-1:], keys=problem.keys[-1:])
    problem = replace(problem, **changes)
    batch = Batch(problem, shape=shape)
    rows = 0 if entry.rule == "single_attention" and is_decode else slice(None)
    return batch, lambda out: dict(
        q=(problem.q_format, batch.q[rows]),
        o=("bf16", out[rows]),
        k=("e4m3", batch.k),
        v=("e4m3", batch.v),
        paged_k_cache=("e4m3", batch.paged(batch.k).swapaxes(1, 2)),
        paged_v_cache=("e4m3", batch.paged(batch.v).swapaxes(1, 2)),
        layout=int("paged_k_cache" in names),
        kv_layout_code=1,
        qo_indptr=offsets(problem.queries),
        kv_indptr=offsets(problem.keys),
        paged_kv_indptr=offsets(map(len, batch.pages)),
        paged_kv_indices=np.concatenate(batch.pages),
        paged_kv_last_page_len=(np.array(problem.keys) - 1) % problem.page_size + 1,
        mask_mode_code=1,
        window_left=problem.left,
        logits_soft_cap=problem.cap,
        sm_scale=problem.scale,
        sink=("fp32", SINKS),
        maybe_scale_q=("fp32", [1] * problem.heads),
        maybe_scale_k=("fp32", [0.5, 2]),
        scale_v_scalar=0.25,
    )


def xqa(entry, names, **changes):
    problem = replace(DECODE, **dict(k_scale=0.5, v_scale=0.5, sinks=SINKS) | changes)
    batch = Batch(problem)
    return batch, lambda out: dict(
        q=("bf16", batch.q[:, None]),
        output=("bf16", out[:, None]),
        kCacheVLLM=(problem.kv_format, batch.paged(batch.k)),
        vCacheVLLM=(problem.kv_format, batch.paged(batch.v)),
        kvCachePageList=batch.table,
        seqLen=np.c_[list(problem.keys)],
        qScale=problem.scale * problem.width**0.5,
        kvScaleTensor=("fp32", [0.5]),
        slidingWinSize=problem.left + 1,
        attentionSinks=("fp32", np.reshape(SINKS, (2, 2))),
        qSeqLen=1,
    )


def trtllm(entry, names):
    is_context = "is_causal" in names
    problem = replace(PREFILL, sinks=SINKS, v_scale=0.25)
    batch = Batch(problem if is_context else replace(problem, queries=(2, 2, 2)))
    return batch, lambda out: dict(
        query=("bf16", batch.q),
        out=("bf16", out),
        key_cache=("e4m3", batch.paged(batch.k).swapaxes(1, 2)),
        value_cache=("e4m3", batch.paged(batch.v).swapaxes(1, 2)),
        block_tables=batch.table,
        seq_lens=np.array(problem.keys),
        cum_seq_lens_q=offsets(problem.queries) if is_context else None,
        bmm1_scale=problem.scale if is_context else ("fp32", [problem.scale / math.log(2)]),
        bmm2_scale=0.25,
        window_left=problem.left,
        attention_sinks=("fp32", SINKS),
        is_causal=True,
    )


def cutlass(entry, names):
    batch = latent_batch(LATENT)
    return batch, lambda out: dict(
        q_nope_pe=("bf16", batch.q),
        out=("bf16", out),
        ckv_kpe_cache=("bf16", batch.paged(batch.k)[:, :, 0]),
        page_table=batch.table,
        kv_lens=np.array(LATENT.keys),
    )


# How each rule's calls are made, and what makes one compute something else.
FFI_RULES = {
    "batch_decode": (flashinfer, [{"module": ("posenc_0", "posenc_1")}]),
    "batch_prefill_paged": (flashinfer, [{"mask_mode_code": 2}]),
    "batch_prefill_ragged": (flashinfer, [{"module": ("swa_True", "swa_False")}]),
    "single_attention": (flashinfer, [{"layout": 1}]),
    "xqa": (xqa, []),
    "trtllm_paged_attention": (trtllm, [{"skip_softmax_threshold_scale_factor": 0.5}]),
    "cutlass_mla": (cutlass, [{"o_scale": 2.0}]),
}


def call_through_ffi(machine, module, entry, mode):
    def build(value):
        if isinstance(value, np.ndarray):
            return integers(machine, value)
        if isinstance(value, tuple):
            return filled(machine, *value)
        return value.build(machine) if hasattr(value, "build") else value

    call(module, entry.function, *map(build, arguments_of(entry.parameters, mode).values()))


def entries_of(rule):
    return {(x.function, *x.parameters): x for x in ENTRY_POINTS if x.rule == rule}.values()


def ffi_outcomes(host, calls):
    def program(machine):
        return [in_child(call_through_ffi, machine, load(machine, x[0]), *x[1:]) for x in calls]

    return list(outcomes(host.run(program, **DEEP)))


@pytest.mark.parametrize("rule", FFI_RULES)
def test_a_wrong_output_of_flashinfer_is_found_and_a_right_one_is_silent(host, rule):
    describe, others = FFI_RULES[rule]
    calls, expected = [], []
    for entry in entries_of(rule):
        batch, mode = describe(entry, dict(entry.parameters))
        module = re.sub("(use_swa|use_logits_cap)_False", r"\1_True", entry.module)
        right, wrong = mode(batch.result()), mode(batch.result(drops=4))
        calls += [(module, entry, right), (module, entry, wrong)]
        calls += [(module.replace(*x.get("module", ("", ""))), entry, wrong | x) for x in others]
        expected += [SKIPPED] * 2 if entry.function == "xqa_wrapper_mla" else [RIGHT, WRONG]
        expected += [SKIPPED] * len(others)
    assert ffi_outcomes(host, calls) == expected


PREFILL_RULES = "batch_prefill_paged", "batch_prefill_ragged", "single_attention"
FA3 = Kernel("e4m3", 448, backwards=True, tile=128)
CALIBRATED = 0.012


def fp8_prefill(rule, shape=None, **changes):
    (entry,) = [x for x in entries_of(rule) if "maybe_scale_q" in dict(x.parameters)]
    names = dict(entry.parameters)
    return entry, *flashinfer(entry, names, shape, q_format="e4m3", left=-1, **changes)


def split_scales(**scales):
    """As FlashInfer's _split_scale_param does. A list stands for a tensor."""
    arguments = {}
    for side, scale in scales.items():
        is_tensor = isinstance(scale, list)
        arguments[f"maybe_scale_{side}"] = ("fp32", scale) if is_tensor else None
        arguments[f"scale_{side}_scalar"] = 1.0 if is_tensor or scale is None else scale
    return arguments


@pytest.mark.parametrize("rule", PREFILL_RULES)
def test_each_fp8_scale_may_be_a_tensor_or_a_number(host, rule):
    calls = []
    for q, k, v in itertools.product([0.5, [0.5] * 4], [3.0, [3.0, 1.5]], [0.25, [0.25, 2.0]]):
        entry, batch, mode = fp8_prefill(rule, k_scale=0.5 * np.array(k), v_scale=v)
        for out in (batch.result(FA3), batch.result(FA3, k_scale=k)):
            calls.append((entry.module, entry, mode(out) | split_scales(q=q, k=k, v=v)))
    assert ffi_outcomes(host, calls) == [RIGHT, WRONG] * 8


@pytest.mark.parametrize("rule", PREFILL_RULES)
def test_a_finite_mask_is_found_under_calibrated_scales(host, rule):
    """vLLM's calls: Q's and K's scales are in sm_scale, and V's is applied after the kernel."""
    calls = []
    for scale in (CALIBRATED, 1):

        def quantize(random, *tensors, scale=scale):
            for tensor in tensors:
                tensor /= scale

        folded = dict(scale=PREFILL.scale * scale**2, k_scale=None, v_scale=None)
        entry, batch, mode = fp8_prefill(rule, quantize, queries=(19,), keys=(19,), **folded)
        for kernel in (FA3, replace(FA3, masked=-5e4)):
            arguments = mode(batch.result(kernel)) | split_scales(q=None, k=None, v=None)
            calls.append((entry.module, entry, arguments))
    assert ffi_outcomes(host, calls) == [RIGHT, WRONG, RIGHT, RIGHT]


@pytest.mark.parametrize("version", versions("flashinfer-python"))
def test_flashinfer_0_6_masks_with_a_finite_number(version):
    def header(name):
        return code("flashinfer-python", version, f"flashinfer/data/include/flashinfer/{name}")

    assert "fill_value = -math::inf;" in header("attention/hopper/attention_updater.cuh")
    assert ("float inf = 5e4;" in header("math.cuh")) == version.startswith("0.6.")


@pytest.mark.parametrize("rule", PREFILL_RULES)
def test_fp8_keys_with_a_scale_for_each_token_are_skipped(host, rule):
    (entry,) = [x for x in entries_of(rule) if "maybe_k_cache_sf" in dict(x.parameters)]
    batch, mode = flashinfer(entry, dict(entry.parameters), left=-1, cap=0.0)
    arguments = mode(batch.result(k_scale=2, v_scale=2))
    keys = arguments["paged_k_cache" if rule == "batch_prefill_paged" else "k"][1]
    scales = "fp32", np.full(keys.shape[:-1], 2)
    scaled = arguments | dict(maybe_k_cache_sf=scales, maybe_v_cache_sf=scales)
    calls = [(entry.module, entry, x) for x in (arguments, scaled)]
    assert ffi_outcomes(host, calls) == [WRONG, SKIPPED]


def test_xqa_ignores_the_scale_of_a_16_bit_cache(host):
    entry = next(x for x in entries_of("xqa") if x.function == "xqa_wrapper")
    batch, mode = xqa(entry, {}, kv_format="bf16", k_scale=None, v_scale=None)
    outputs = batch.result(), batch.result(k_scale=0.5, v_scale=0.5)
    assert ffi_outcomes(host, [(entry.module, entry, mode(x)) for x in outputs]) == [RIGHT, WRONG]


def flash_attention(batch, out, is_paged=True):
    p = batch.problem
    lay_out = batch.paged if is_paged else np.asarray
    table, lengths = (batch.table, np.array(p.keys)) if is_paged else (None, None)
    return dict(
        q=(p.q_format, batch.q),
        q_v=(p.q_format, batch.latent),
        k=(p.kv_format, lay_out(batch.k)),
        v=(p.kv_format, lay_out(batch.v)),
        cu_seqlens_q=offsets(p.queries),
        cu_seqlens_k=offsets(p.keys),
        seqused_k=lengths,
        page_table=table,
        block_table=table,
        k_descale=("fp32", p.k_scale),
        v_descale=("fp32", p.v_scale),
        s_aux=("bf16", p.sinks),
        sinks=("bf16", p.sinks),
        softmax_scale=p.scale,
        is_causal=p.causal,
        window_size_left=p.left,
        window_size_right=p.right,
        softcap=p.cap,
        cp_world_size=1,
        p_dropout=0.0,
        result=("bf16", out),
    )


def flashmla(batch, out):
    p = batch.problem
    return dict(
        q=(p.q_format, batch.q.reshape(3, 2, p.heads, -1)),
        kcache=(p.kv_format, batch.paged(batch.k)),
        seqlens_k=np.array(p.keys),
        block_table=batch.table,
        softmax_scale=p.scale,
        is_causal=True,
        descale_k=("fp32", p.k_scale),
        result=("bf16", out.reshape(3, 2, p.heads, -1)),
    )


def torch_calls(rule, names):
    """Each as its arguments, and what is expected of it."""
    if rule == "flashmla_dense_decode":
        scale = [0.5] if "descale_k" in names else None
        kind = "e4m3" if scale else "bf16"
        kinds = dict(q_format=kind, kv_format=kind, k_scale=scale, v_scale=scale)
        cases = [(flashmla, latent_batch(replace(LATENT, queries=(2, 2, 2), **kinds)))]
    else:
        cases = [
            (flash_attention, Batch(Problem(causal=False, left=9, right=3, cap=2.0))),
            (lambda *both: flash_attention(*both, is_paged=False), Batch(Problem())),
        ]
    if "q_v" in names:
        scales = dict(k_scale=[[0.5, 2]] * 3, v_scale=[[1, 2], [3, 4], [5, 6]])
        fp8 = Problem(q_format="e4m3", kv_format="e4m3", sinks=SINKS, **scales)
        cases += [(flash_attention, Batch(x)) for x in (fp8, Problem(kv_heads=1, has_latent=True))]
    for describe, batch in cases:
        wrong = describe(batch, batch.result(drops=4))
        yield describe(batch, batch.result()), RIGHT
        yield wrong, WRONG
    others = {"leftpad_k": np.array([1, 1, 1]), "cp_world_size": 2, "attention_chunk": 8}
    yield from ((wrong | {name: x}, SKIPPED) for name, x in others.items() if name in names)


def call_through_torch(space, schema, mode):
    import torch

    from harness.torch_ops import declare
    from torch_rules.drive import unmentioned

    def build(value):
        if isinstance(value, np.ndarray):
            return torch.tensor(value).int()
        if not isinstance(value, tuple):
            return value.build() if hasattr(value, "build") else value
        dtype = {"e4m3": torch.float8_e4m3fn, "bf16": torch.bfloat16, "fp32": torch.float32}
        return None if value[1] is None else torch.tensor(value[1]).to(dtype[value[0]])

    parsed = torch._C.parse_schema(schema)
    results = [build(mode["result"])] * max(len(parsed.returns), 2)
    arguments = {x.name: build(mode.get(x.name, unmentioned(x))) for x in parsed.arguments}
    declare(space, schema, lambda *_, **__: results)(**arguments)


def test_a_wrong_output_of_a_pytorch_op_is_found_and_a_right_one_is_silent(torch_shim):
    from torch_rules.rules import RULES

    rules = "flash_attention_2 flash_attention_3 sgl_flash_attention flashmla_dense_decode"
    cases = [
        ((space, schema, mode), expected)
        for rule in rules.split()
        for space, schema in RULES[rule].schemas()
        for mode, expected in torch_calls(rule, re.findall(r" (\w+)[,)]", schema))
    ]

    def program():
        import torch

        torch.set_num_threads(1)
        return [in_child(call_through_torch, *arguments) for arguments, _ in cases]

    assert list(outcomes(torch_shim.run(program, **DEEP))) == [x for _, x in cases]


@pytest.mark.parametrize("kind", ["standin", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_vllms_triton_attention_is_recomputed(torch_shim, tmp_path, kind):
    """On the GPU the kernel is right. On the stand-in driver it leaves its output as it was."""

    def program():
        from harness.triton_attention import decode_step

        device = open_device(kind, tmp_path)
        _, work = decode_step(versions("vllm")[0], tmp_path, device.put)
        work()
        device.captured(work)().sum().item()

    result = torch_shim.run(
        program, TRITON_CACHE_DIR=str(tmp_path / "cache"), QUANTSAN_LEVEL="deep"
    )
    found = [x["kind"] for x in problems(result) if x["op"] == "vllm_triton_attention"]
    counts = result.check("attention")
    assert (found, counts["planned"]) == (["attention-error"] * (kind == "standin"), 2)
