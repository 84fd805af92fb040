"""The built-in torch-op rules: held to the libraries' schemas, driven with faults, and documented.

PyTorch and the schemas are real. The kernels are stand-ins.
"""

import re

import numpy as np
import pytest
import torch

from harness import manual
from harness.outcomes import reported
from harness.shim import of_type
from torch_rules import TABLES
from torch_rules.drive import Call, run_each
from torch_rules.operands import Operand, integers
from torch_rules.rules import ELSEWHERE, RULES
from torch_rules.schemas import registered

MODES = {name: modes for table in TABLES.values() for name, modes in table.items()}
QUANTIZED_OP = re.compile(r"quant|fp[48]|int[48]|w\w+a\d|awq|gptq|marlin|machete|cache|kv|mla")
QUANTIZED_TENSOR = re.compile(r"scale|sf|fp8|(k|v|kv)_?cache|^kv$")


def healthy_calls(name):
    calls = [
        (title, Call(space, schema, mode))
        for space, schema in RULES[name].schemas()
        for title, mode in MODES[name].items()
    ]
    return [(title, call) for title, call in calls if call.is_possible]


def test_every_rule_has_a_table_and_no_op_has_two_rules():
    assert set(MODES) == set(RULES)
    ops = [(rule.library, op) for rule in RULES.values() for op in rule.ops()]
    assert len(ops) == len(set(ops))


@pytest.mark.parametrize("name", RULES)
def test_a_rule_names_real_ops_and_arguments_and_each_operand_gets_a_fault(name):
    rule, calls = RULES[name], [call for _, call in healthy_calls(name)]
    assert all(rule.ops(pattern) for pattern in rule.patterns)
    assert {(call.space, call.schema) for call in calls} == set(rule.schemas())
    assert set(rule.named) <= {argument for call in calls for argument in call.names}
    operands = [item for call in calls for item in call.operands.items()]
    assert set(rule.checked) == {
        label for label, x in operands if isinstance(x, Operand) or getattr(x, "is_named", False)
    }
    assert {label for mode in MODES[name].values() for label in mode} == dict(operands).keys()


def expected(name, call):
    if not call.label:
        return []
    operand = call.mode[call.label]
    kind = "scale-nan" if call.role.endswith("scale") else "nan"
    places = np.transpose(operand.places()).tolist()
    return [(name, kind, call.role, call.label, operand.format, len(places), places[0])]


def outcomes(shim, calls):
    """For each call: how it was counted, and what was found."""
    result = shim.run(lambda: run_each(calls), QUANTSAN_ARM="now")
    assert result.messages == []
    logs = {log[0]["pid"]: log for log in result.logs}
    for pid in result.value:
        ops = of_type(logs[pid], "summary")[-1]["ops"]
        yield [(op["op"], op["checked"], op["reasons"]) for op in ops], reported(logs[pid])


@pytest.mark.parametrize("table", TABLES)
def test_each_fault_is_found_and_each_healthy_twin_is_silent(torch_shim, table):
    cases = [
        (name, f"{call.schema[:50]}, {title}, {call.label or 'healthy'}", call)
        for name in TABLES[table]
        for title, healthy in healthy_calls(name)
        for call in [healthy, *healthy.with_each_fault()]
    ]
    seen = outcomes(torch_shim, [call for *_, call in cases])
    wrong = [
        f"{title}: {outcome}, not {expected(name, call)}"
        for (name, title, call), outcome in zip(cases, seen, strict=True)
        if outcome != ([(name, 1, {})], expected(name, call))
    ]
    assert not wrong, "\n".join(wrong)


def test_modes_that_a_rule_leaves_out_are_counted_as_unchecked(torch_shim):
    switches = {
        "situ_and_mul_quant": {"num_valid_tokens": integers([1]), "topk": 2},
        "fused_qkv_insert": {"slot_mapping": None},
        "deep_gemm_pack_scales": {"psum_layout": integers([1])},
        "humming_process_input": {"expert_tokens": integers([1])},
        "humming_process_input.alloc": {"scatter_idx": integers([[1]])},
    }
    calls = [Call(*RULES[name].schemas()[0], mode) for name, mode in switches.items()]
    assert list(outcomes(torch_shim, calls)) == [
        ([(name, 0, {"scale-mode": 1})], []) for name in switches
    ]


def test_the_list_of_entry_points_says_what_the_rules_say():
    assert manual.entry_points("PyTorch's ops") == {
        name: (rule.patterns, list(rule.checked)) for name, rule in (RULES | ELSEWHERE).items()
    }


def test_the_support_page_gives_the_releases_of_each_rule():
    for name, rule in RULES.items():
        assert manual.releases(rule.library, name) == rule.versions(), name


def is_about_quantization(name, schemas):
    arguments = [x for schema in schemas for x in torch._C.parse_schema(schema).arguments]
    tensors = [x.name for x in arguments if "Tensor" in str(x.type)]
    return tensors and (QUANTIZED_OP.search(name) or any(map(QUANTIZED_TENSOR.search, tensors)))


def test_the_page_lists_exactly_the_quantization_ops_that_have_no_rule():
    ruled = {op for rule in RULES.values() for op in rule.ops()}
    rows = manual.table("support.md", "vLLM and Humming", "Ops")
    assert sorted(op for ops, reason in rows for op in manual.quoted(ops) if reason) == sorted(
        "::".join(op)
        for op, schemas in registered().items()
        if op not in ruled and is_about_quantization(op[1], schemas.values())
    )
