"""Applying a rule to a call: signatures, conditions, formats, layouts, and what does not fit."""

import gc

import pytest

from harness.modules import load
from harness.tensors import Scales, fp4, ones

NAN = float("nan")


def rule(*lines):
    return "\n".join(["rule mine gemm", "tvm-ffi kernels op", *lines])


def spoiled(machine, dtype="e4m3", shape=(4, 32)):
    tensor = ones(machine, dtype, shape)
    tensor[(1,) * len(shape)] = NAN
    return tensor


def call(host, rules, make_arguments):
    """Calls the function once, and holds that the call was forwarded."""

    def program(machine):
        module, calls = load(machine), []
        module.set_body(lambda: calls.append(1))
        module.op(*make_arguments(machine))
        return len(calls)

    result = host.run(program, rules)
    assert (result.value, result.messages) == (1, [])
    return result


def test_each_version_binds_to_the_signature_that_fits_it(host):
    def program(machine):
        module = load(machine)
        module.op(spoiled(machine, shape=(2, 8)), None, ones(machine, "bf16", (4,)))
        module.op(spoiled(machine), 1, True, 0.5, "auto", [1], {}, spoiled(machine, shape=(3, 8)))

    signatures = "args w bias? _", "args _ _:int _:bool _:float _:str _:list _:any w"
    result = host.run(program, rule(*signatures, "weight w", "weight bias"))
    assert [finding["shape"] for finding in result.findings] == [[2, 8], [3, 8]]
    assert (result.summary["checked"], result.reasons) == (2, {})


def test_the_items_of_a_list_are_operands_and_a_missing_one_is_passed_over(host):
    lines = "args s:list", "weight_scale s[1]", "weight_scale s[7]"
    result = call(host, rule(*lines), lambda m: [[spoiled(m), spoiled(m, "fp32", (8,))]])
    assert result.found == [("scale-nan", "weight_scale", 1, [1])]
    assert result.findings[0]["operand"] == "s[1]"


CONDITIONS = {
    "v=2": (lambda m: 2, lambda m: 3),
    "v=-1": (lambda m: -1, lambda m: None),
    "v!=2": (lambda m: 3, lambda m: 2),
    "v=true": (lambda m: True, lambda m: False),
    "v.dtype=bf16": (lambda m: ones(m, "bf16", (2,)), lambda m: ones(m, "fp16", (2,))),
    "v.dtype=int8": (lambda m: ones(m, "uint8", (2,)), lambda m: ones(m, "int32", (2,))),
    "v.count=2": (lambda m: [0, 0], lambda m: [0]),
    "v<=2": (lambda m: 2, lambda m: 3),
    "v <= 2": (lambda m: 2, lambda m: 3),
    "v.length<=4": (lambda m: ones(m, "fp32", (4, 9)), lambda m: ones(m, "fp32", (5, 1))),
    "v[1]=5": (lambda m: [0, 5], lambda m: [5]),
    "v.rank=2 v.dtype!=fp32": (lambda m: spoiled(m), lambda m: spoiled(m, "fp32")),
    "v.stride=1": (lambda m: ones(m, "fp32", (3, 2)), lambda m: ones(m, "fp32", (3, 1))),
    "v.stride=2": (
        lambda m: ones(m, "fp32", (3, 2)).view(lambda x: x.T),
        lambda m: ones(m, "fp32", (3, 2)),
    ),
    "v.rank=1": (lambda m: ones(m, "fp32", (2,)), lambda m: ones(m, "fp32", (2, 1))),
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_line_applies_only_if_its_conditions_hold(host, condition):
    holding, failing = CONDITIONS[condition]

    def program(machine):
        module, other = load(machine), ones(machine, "bf16", (4,))
        module.op(spoiled(machine, shape=(2, 8)), failing(machine), other)
        module.op(spoiled(machine, shape=(3, 8)), holding(machine), other)

    lines = "args w v:any x", f"weight w if {condition}", "ignore w", "input x"
    result = host.run(program, rule(*lines))
    assert [finding["shape"] for finding in result.findings] == [[3, 8]]
    assert (result.summary["checked"], result.reasons) == (2, {})


def test_a_pattern_is_held_to_each_calls_own_text(host):
    """The last answer is remembered, but only for a short text."""
    long = "x" * 40
    texts = ["a_fp8", "a_fp8", "a_fp4", "A_FP8", "a_fp", "", "a_fp8", f"{long}fp8", f"{long}fp4"]

    def program(machine):
        module = load(machine)
        for text in texts:
            module.op(ones(machine, "e4m3", (4,)), text)

    result = host.run(program, rule("args x v:str", 'skip if v!="*fp8"', "input x"))
    result.assert_silent(checked=sum(text.lower().endswith("fp8") for text in texts))


def test_a_size_query_is_neither_checked_nor_counted(host):
    def program(machine):
        module = load(machine)
        module.op(spoiled(machine), True)
        module.op(ones(machine, "e4m3", (4,)), False)

    result = host.run(program, rule("args x query:bool", "skip if query=true", "input x"))
    result.assert_silent(checked=1)


@pytest.mark.parametrize(
    ("written", "dtype", "carrier"),
    [
        ("", "e5m2", "e5m2"),
        ("e4m3", "e4m3", "uint8"),
        ("e8m0", "e8m0", "int32"),
        ("e8m0", "e8m0", "e4m3"),
        ("bf16", "bf16", "int64"),
        ("fp32", "fp32", "uint8"),
        ("float|e8m0", "fp32", "fp32"),
        ("float|e8m0", "e8m0", "uint8"),
    ],
)
def test_the_format_comes_from_the_rule_whatever_carries_it(host, written, dtype, carrier):
    lines = "args s", f"weight_scale s {written}"
    result = call(host, rule(*lines), lambda m: [spoiled(m, dtype).carried_as(carrier)])
    assert result.found == [("scale-nan", "weight_scale", 1, [1, 1])]
    assert (result.findings[0]["format"], result.findings[0]["shape"]) == (dtype, [4, 32])


@pytest.mark.parametrize(("dtype", "columns"), [("e4m3", 4), ("e8m0", 2)])
def test_by_block_tells_nvfp4_from_mxfp4_and_packed_data_is_not_read(host, dtype, columns):
    def arguments(machine):
        return fp4(machine, (8, 64)), spoiled(machine, dtype, (8, columns)).carried_as("uint8")

    result = call(
        host, rule("args w s", "weight w e2m1", "weight_scale s by-block of=w"), arguments
    )
    assert result.found == [("scale-nan", "weight_scale", 1, [1, 1])]
    assert result.findings[0]["format"] == dtype


@pytest.mark.parametrize("layout", ["linear", "transposed", "128x4", "8x4", "128x4 batched"])
def test_a_block_scale_is_indexed_by_row_and_block_and_its_padding_is_not_read(host, layout):
    batch = (3,) * layout.endswith("batched")
    place = (2,) * len(batch) + (129, 4)

    def arguments(machine, spoil):
        scales = Scales(machine, "e8m0", (*batch, 130, 5), layout.split()[0], "uint8")
        scales[place] = NAN if spoil else 1
        return ones(machine, "e4m3", (*batch, 130, 150)), scales

    rules = rule("args w s", "weight w", f"weight_scale s e8m0 of=w block=32 layout={layout}")
    result = call(host, rules, lambda machine: arguments(machine, spoil=True))
    assert result.found == [("scale-nan", "weight_scale", 1, list(place))]
    call(host, rules, lambda machine: arguments(machine, spoil=False)).assert_silent(checked=1)


STRICT_RULE = rule(
    "args x w s mode:int",
    "input x",
    "weight w e4m3",
    "weight_scale s e8m0 of=w block=32 layout=128x4 if mode=0",
)


def arguments_with(machine, change):
    w, s = ones(machine, "e4m3", (8, 64)), Scales(machine, "e8m0", (8, 2), "128x4", "uint8")
    return ({"x": spoiled(machine), "w": w, "s": s, "mode": 0} | change(machine)).values()


MISFITS = {
    "one more argument": ("signature", lambda m: {"new": 1}),
    "another type": ("signature", lambda m: {"mode": "auto"}),
    "None": ("signature", lambda m: {"w": None}),
    "unknown dtype": ("dtype", lambda m: {"w": ones(m, "fp64", (8, 64))}),
    "other format": ("dtype", lambda m: {"w": ones(m, "e5m2", (8, 64))}),
    "integers of no stated format": ("dtype", lambda m: {"x": spoiled(m).carried_as("uint8")}),
    "unknown mode": ("scale-mode", lambda m: {"mode": 1}),
    "gaps in a carrier of five axes": (
        "layout",
        lambda m: {"w": ones(m, "int32", (1, 1, 1, 8, 32)).view(lambda v: v[..., ::2])},
    ),
    "six axes": ("limit", lambda m: {"x": spoiled(m, shape=(2,) * 6)}),
}


@pytest.mark.parametrize(("reason", "change"), MISFITS.values(), ids=MISFITS)
def test_what_does_not_fit_is_forwarded_and_counted_with_its_reason(host, reason, change):
    result = call(host, STRICT_RULE, lambda machine: arguments_with(machine, change))
    assert (result.found, result.reasons) == ([], {"mine": {reason: 1}})
    assert (result.summary["checked"], result.summary["unchecked"]) == (0, 1)
    assert "gemm" in result.summary["never_checked"]
    assert "NOTHING WAS CHECKED" in result.stderr


def test_the_same_call_is_checked_when_it_fits(host):
    result = call(host, STRICT_RULE, lambda machine: arguments_with(machine, lambda _: {}))
    assert (result.found, result.reasons) == ([("nan", "input", 1, [1, 1])], {})
    assert "gemm" not in result.summary["never_checked"]


def test_a_function_with_no_rule_is_counted_only_if_it_takes_a_tensor(host):
    def program(machine):
        module = load(machine)
        module.op(1, "text")
        module.other_op(spoiled(machine))
        module.other_op(0, spoiled(machine))

    result = host.run(program)
    assert (result.found, result.reasons) == ([], {"kernels::other_op": {"no-rule": 2}})


def test_a_dropped_module_is_unloaded_and_does_not_leave_its_rule_to_the_next(host):
    def program(machine):
        clean, spoilt, names_at = ones(machine, "e4m3", (4,)), spoiled(machine), {}
        for name, x in [("kernels", clean), ("strangers", spoilt)] * 20:
            function = load(machine, name, keep_module_alive=False).op
            function(x)
            names_at.setdefault(function.__chandle__(), set()).add(name)
            del function
            gc.collect()
        return max(map(len, names_at.values()))

    result = host.run(program, rule("args x", "input x"))
    assert result.value == 2, "one address served the functions of both modules"
    assert (result.found, result.reasons) == ([], {"strangers::op": {"no-rule": 20}})
    assert result.summary["checked"] == 20
