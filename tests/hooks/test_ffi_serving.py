"""What the built-in TVM-FFI rules say beyond one call: arming, warm-up, stored NaN and tactics.

The modules are stand-ins with the real names and signatures.
"""

from dataclasses import replace

import numpy as np
import pytest

from ffi_rules.drive import arguments_of, call, faults_of
from ffi_rules.operands import Integers
from ffi_rules.tables import ENTRY_POINTS
from harness.kernels import Kernel
from harness.modules import load
from harness.shim import problems


def step(rule, spoiled=None, **changes):
    """A call in the rule's first mode, with NaN in the named operand."""
    entry = next(entry for entry in ENTRY_POINTS if entry.rule == rule)
    arguments = arguments_of(entry.parameters, next(iter(entry.modes.values())) | changes)
    (fault,) = [x for x in faults_of(arguments) if x.label == spoiled] or [None]
    assert bool(fault) == bool(spoiled)
    return entry, arguments, fault


def run(host, *steps, **variables):
    def program(machine):
        for entry, arguments, fault in steps:
            module = load(machine, entry.module)
            call(machine, module, module[entry.function], arguments, fault)

    return host.run(program, **variables)


def errors(result):
    return [(x["op"], x["operand"]) for x in problems(result)]


DEEP_GEMMS = "sglang_deep_gemm", "sglang_deep_gemm_contiguous", "sglang_deep_gemm_masked"
WRITERS = {
    "sglang_store_cache": ("indices", "k"),
    "sglang_fused_fp8_qkv_kv_cache": ("cache_loc", "k"),
    "sglang_rope_store": ("out_loc", "v"),
    "sglang_set_mla_kv_concat_q": ("loc", "k_nope"),
    "sglang_set_mla_kv_buffer": ("loc", "k_nope"),
    "sglang_set_mla_kv_buffer_fp8": ("loc", "k_nope"),
}


@pytest.mark.parametrize("gemm", DEEP_GEMMS)
def test_deep_gemm_warms_up_on_garbage_before_any_writer_is_loaded(host, gemm):
    warm_up = [step(gemm, operand) for operand in ("a", "b", "b_sf")]
    assert errors(run(host, *warm_up)) == []
    served = run(host, *warm_up, step("sglang_store_cache"), step(gemm, "b_sf"))
    assert errors(served) == [(gemm, "b_sf")]


@pytest.mark.parametrize("gemm", DEEP_GEMMS)
@pytest.mark.parametrize("is_warm_up", [False, True])
def test_deep_gemm_warms_up_on_garbage_while_serving(standin, gemm, is_warm_up):
    """Its kernel, which has no rule of its own, must not become a gap either."""
    entry, arguments, fault = step(gemm, "b")
    if is_warm_up:
        arguments["a_sf"] = replace(arguments["a_sf"], column_major=None)

    def program(machine):
        module = load(machine, entry.module)
        built = {k: x.build(machine) if hasattr(x, "build") else x for k, x in arguments.items()}
        built["b"][0][fault.places] = np.nan
        module.set_body(Kernel(machine, "sm90_fp8_gemm_1d2d_impl", []))
        module[entry.function](*(x[1] if isinstance(x, tuple) else x for x in built.values()))
        Kernel(machine, "next_fp8_gemm", [])()

    result = standin.run(program, QUANTSAN_ARM="now")
    assert errors(result) == [(gemm, "b")] * (not is_warm_up)
    assert result.unruled_launches == {"next_fp8_gemm": 1}


@pytest.mark.parametrize("writer", WRITERS)
def test_only_a_write_to_a_real_slot_arms_sglang(host, writer):
    slots, key = WRITERS[writer]
    dummy = step(writer, key, **{slots: Integers([0, 0, 0])})
    idle = run(host, dummy, step("sglang_mxfp8_group_quant", "x"))
    assert (errors(idle), idle.summary["armed"]) == ([], False)
    assert errors(run(host, dummy, step(writer, key))) == [(writer, key)]


@pytest.mark.parametrize("rule", ["rmsnorm_quant", "fused_add_rmsnorm_quant", "layernorm_quant"])
def test_a_static_scale_counts_before_the_run_is_armed(host, rule):
    result = run(host, step(rule, "input"), step(rule, "scale"), QUANTSAN_ARM="manual")
    assert errors(result) == [(rule, "scale")]


@pytest.mark.parametrize(
    "gemm", ["mxfp8_gemm", "fp4_gemm", "fp8_gemm", "trtllm_gemm", "trtllm_low_latency_gemm"]
)
def test_a_bad_output_names_the_tactic(host, gemm):
    (finding,) = run(host, step(gemm, "out", tactic=7)).findings
    assert (finding["verdict"], finding["tactic"]) == ("created", 7)


@pytest.mark.parametrize(
    ("writer", "reader", "caches"),
    [
        (
            "append_paged_mla_kv_cache",
            "batch_mla",
            {"ckv_cache": "ckv_cache", "kpe_cache": "kpe_cache"},
        ),
        (
            "append_paged_kv_cache",
            "batch_attention",
            {"paged_k_cache": "k_cache", "paged_v_cache": "v_cache"},
        ),
    ],
)
def test_attention_with_no_page_table_is_not_blamed_for_a_stored_nan(host, writer, reader, caches):
    append, written, _ = step(writer)
    attend, read, _ = step(reader)
    output = next(fault for fault in faults_of(read) if fault.role == "output")
    spoiled = next(iter(caches))

    def program(machine):
        held = {name: written[name].build(machine)[0] for name in caches}
        shared = {caches[name]: tensor for name, tensor in held.items()}
        appending, attending = load(machine, append.module), load(machine, attend.module)
        write, read_back = appending[append.function], attending[attend.function]
        held[spoiled][4, 2] = np.nan  # where the second row of the step goes
        call(machine, appending, write, written | held, None)
        for _ in range(4):
            call(machine, attending, read_back, read | shared, output)
            first_row_only = dict(batch_indices=Integers([0, -1, -1]))
            call(machine, appending, write, written | held | first_row_only, None)

    result = host.run(program)
    assert errors(result) == [(writer, spoiled)]
    assert result.summary["checked"] == 9
