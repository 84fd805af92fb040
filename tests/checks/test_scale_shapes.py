"""Scales held to their data: each shape word and layout, and how the finding gets out."""

import os
import signal

import numpy as np
import pytest

from harness.modules import load
from harness.tensors import Scales, fp4, ones

NAN = float("nan")
E, N, K = 3, 200, 384


def rule(settings, role="weight_scale"):
    return f"""
        rule mine moe
          tvm-ffi kernels op
          args x w s
          input x
          weight w float|e2m1
          {role} s {settings}
    """


def scale(*shape, dtype="fp32", view=lambda values: values):
    return lambda machine: ones(machine, dtype, shape).view(view)


def spread(*shape):
    return lambda values: np.broadcast_to(values, shape)


def swapped(values):
    return values.swapaxes(-1, -2)


def experts(machine):
    return ones(machine, "e4m3", (E, N, K))


def matrix(rows, columns=K):
    return lambda machine: ones(machine, "e4m3", (rows, columns))


# The settings, the data, the shapes expected, the scales that fit, and those that do not.
CASES = {
    "tensor": (
        "shape=tensor",
        experts,
        [[1]],
        [scale(), scale(1, 1), scale(7), scale(1, view=spread(E, N))],
        [("dtype", scale(1, dtype="bf16")), ("dtype", scale(1, dtype="fp64"))],
    ),
    "row": (
        "shape=row",
        experts,
        [[E, N]],
        [scale(E, N), scale(E, N, 1), scale(E * N + 5), scale(E + 1, N), scale(E * N, 1)],
        [
            ("short", scale(E)),
            ("order", scale(N, E)),
            ("axes", scale(E, N + 8)),
            ("axes", scale(E, N, 3)),
            ("strides", scale(E, N + 8, view=lambda v: v[:, :N])),
            ("strides", scale(E, 1, view=spread(E, N))),
        ],
    ),
    "row of column-major data": (
        "shape=row",
        lambda machine: experts(machine).view(swapped),
        [[E, N]],
        [scale(E, 1, N)],
        [("axes", scale(E, 1, K))],
    ),
    "expert": (
        "shape=expert",
        experts,
        [[E]],
        [scale(E), scale(E, 1, 1), scale(4 * E), scale(E, 1, view=spread(E, 2))],
        [
            ("axes", scale(E, 2)),
            ("short", scale(1)),
            ("strides", scale(E, 2, view=lambda v: v[:, 0])),
            ("strides", scale(1, view=spread(E))),
        ],
    ),
    "shard": (
        "shape=shard",
        experts,
        [[E, 2]],
        [scale(E, 2), scale(E, 2, 1), scale(2 * E), scale(E + 1, 2)],
        [("short", scale(E)), ("order", scale(2, E, view=swapped))],
    ),
    "blocks": (
        "shape=128x128",
        matrix(N),
        [[2, 3]],
        [scale(2, 3), scale(2, 3, view=swapped), scale(6), scale(4, 3)],
        [("short", scale(1, 3)), ("order", scale(3, 2)), ("axes", scale(N, 3))],
    ),
    "blocks of packed data": (
        "shape=1x32",
        lambda machine: fp4(machine, (8, 128)),
        [[8, 4]],
        [scale(8, 4)],
        [("short", scale(8, 2))],
    ),
    "one of several": (
        "shape=tensor|expert|row",
        experts,
        [[1], [E], [E, N]],
        [scale(1), scale(E, 1), scale(E, N), scale(E * N + 1)],
        [("short", scale(E, 2)), ("short", scale(2 * E))],
    ),
    "strided": (
        "shape=row strided",
        experts,
        [[E, N]],
        [scale(N, E, view=swapped), scale(E, 1, view=spread(E, N)), scale(E, N)],
        [("order", scale(E, N, view=swapped)), ("short", scale(E, 1))],
    ),
    "linear": (
        "block=128 layout=linear",
        matrix(8),
        [[8, 3]],
        [scale(8, 3), scale(25)],
        [("short", scale(23))],
    ),
    "transposed": (
        "block=128 layout=transposed",
        matrix(6),
        [[3, 8]],
        [scale(3, 8), scale(24), scale(3, 8, view=lambda v: v.T[:6]), scale(4, 8)],
        [
            ("order", scale(6, 3)),
            ("order", scale(8, 3)),
            ("strides", scale(3, 6)),
            ("strides", scale(3, 12)),
            ("short", scale(18)),
        ],
    ),
    "transposed, one row": (
        "block=128 layout=transposed",
        matrix(1),
        [[3, 4]],
        [scale(3, 4), scale(3, 4, view=lambda v: v.T[:1])],
        [("short", scale(1, 3))],
    ),
    "transposed, one block": (
        "block=128 layout=transposed",
        matrix(6, 128),
        [[1, 8]],
        [scale(6, 1), scale(1, 8)],
        [("short", scale(5, 1))],
    ),
    "transposed, square": (
        "block=128 layout=transposed",
        matrix(4, 512),
        [[4, 4]],
        [scale(4, 4), scale(4, 4, view=swapped)],
        [("short", scale(3, 4))],
    ),
    "128x4": (
        "block=128 layout=128x4 batched",
        experts,
        [[E, 256, 4]],
        [scale(E * 256 * 4), scale(E, 256, 4)],
        [("short", scale(E, N, 3)), ("short", scale(E * 256 * 4 - 1))],
    ),
    "8x4": ("block=128 layout=8x4", matrix(9), [[16, 4]], [scale(64)], [("short", scale(9, 4))]),
}


def call_each(machine, data, scales, spoil=False):
    """Each at a site of its own. Returns how many calls were forwarded."""
    module, calls = load(machine), []
    module.set_body(lambda: calls.append(1))
    for make in scales:
        s = make(machine)
        if spoil:
            s.storage[...] = 0xFF
            s.upload()
        module.op(ones(machine, "bf16", (4, 8)), data(machine), s)
    return len(calls)


@pytest.mark.parametrize("case", CASES)
def test_a_shape_mismatch_is_reported_not_scanned_and_its_twins_are_silent(host, case):
    settings, data, expected, fitting, misfits = CASES[case]
    rules = rule(f"fp32 of=w {settings}")
    host.run(lambda m: call_each(m, data, fitting), rules).assert_silent(checked=len(fitting))

    result = host.run(lambda m: call_each(m, data, [x for _, x in misfits], spoil=True), rules)
    fields = "kind", "severity", "misfit", "expected_format", "expected_shapes"
    assert [[finding[x] for x in fields] for finding in result.findings] == [
        ["scale-shape", "error", cause, "fp32", expected] for cause, _ in misfits
    ]
    assert result.value == result.summary["checked"] == len(misfits)


def test_a_scale_per_row_at_a_per_tensor_kernel_is_a_warning_and_does_not_trap(host):
    scales = [scale(N, 1), scale(E), scale(E, N)]
    result = host.run(
        lambda m: call_each(m, experts, scales), rule("of=w shape=tensor"), QUANTSAN_TRAP="1"
    )
    assert [(x["severity"], x["misfit"]) for x in result.findings] == [("warning", "unread")] * 3
    assert (result.value, result.summary["errors"]) == (3, 0)


def test_only_what_the_kernel_reads_of_a_longer_buffer_is_scanned(host):
    def program(machine):
        s = ones(machine, "fp32", (8,))
        s[E - 1 :] = NAN
        call_each(machine, experts, [lambda _: s])

    result = host.run(program, rule("of=w shape=expert"))
    assert result.found == [("scale-nan", "weight_scale", 1, [E - 1])]


@pytest.mark.parametrize(
    ("role", "block"), [("output", 1), ("output", 32), ("input_scale", 1), ("input_scale", 1 << 30)]
)
def test_a_layout_that_only_confines_a_scan_raises_no_finding(host, role, block):
    rules = rule(f"of=w block={block} layout=linear", role)
    host.run(lambda m: call_each(m, matrix(8, 64), [scale(17, 64)]), rules).assert_silent(checked=1)
    result = host.run(lambda m: call_each(m, matrix(8, 64), [scale(7)]), rules)
    assert (result.found, result.reasons) == ([], {"mine": {"short-scale": 1}})


def test_the_text_names_what_was_passed_and_what_is_expected(host):
    result = host.run(lambda m: call_each(m, experts, [scale(E, 2)]), rule("of=w shape=expert"))
    assert "ERROR scale-shape in mine, site 1" in result.stderr
    assert "weight_scale `s` (fp32, 3 x 2) has other axes" in result.stderr
    assert "Expected: fp32 [3] (one per expert).\n  Next: " in result.stderr
    assert (result.findings[0]["shape"], result.findings[0]["count"]) == ([E, 2], 2 * E)


@pytest.mark.parametrize("level", ["fast", "full"])
def test_one_report_per_site_though_never_armed_and_the_rest_is_checked(shim, level):
    def program(machine):
        module, x, w = load(machine), ones(machine, "bf16", (4, 8)), experts(machine)
        good, bad = ones(machine, "fp32", (E,)), ones(machine, "fp32", (E, 2))
        module.op(x, w, good)
        for _ in range(5):
            module.op(x, w, bad)
        other = experts(machine)
        other[1, 2, 3] = NAN
        module.op(x, other, bad)

    rules = rule("of=w shape=expert")
    result = shim.run(program, rules, QUANTSAN_LEVEL=level, QUANTSAN_ARM="manual")
    assert [(x["kind"], x["site"], x["run"]) for x in result.findings] == [
        ("scale-shape", 1, 2),
        ("scale-shape", 2, 1),
        ("nan", 2, 1),
    ]
    assert (result.summary["errors"], result.summary["checked"]) == (3, 7)
    assert result.summary["sites"][0] == {"site": 1, "repeats": 4}


def test_it_is_reported_inside_a_capture_which_it_leaves_whole(cuda):
    def program(machine):
        module, x, w = load(machine), ones(machine, "bf16", (4, 8)), experts(machine)
        s = ones(machine, "fp32", (E, 2))
        replay = machine.capture(lambda: module.op(x, w, s))
        x[1, 2] = NAN
        replay()

    result = cuda.run(program, rule("of=w shape=expert"))
    assert [(x["kind"], x["in_graph"]) for x in result.findings] == [
        ("scale-shape", False),
        ("nan", True),
    ]


def test_a_call_with_nothing_else_to_scan_still_reports(host):
    def program(machine):
        load(machine).op(fp4(machine, (8, 64)), Scales(machine, "e4m3", (8, 4), "linear"))

    rules = """
        rule mine gemm
          tvm-ffi kernels op
          args w s
          weight w e2m1
          weight_scale s e4m3 of=w block=16 layout=128x4
    """
    result = host.run(program, rules)
    assert [x["expected_shapes"] for x in result.findings] == [[[128, 4]]]
    assert result.reasons == {"mine": {"empty": 1}}


def test_trap_mode_reports_and_stops_before_the_op(shim):
    def program(machine):
        module, x, w = load(machine), ones(machine, "bf16", (4, 8)), experts(machine)
        module.set_body(lambda: os.write(1, b"ran "))
        module.op(x, w, ones(machine, "fp32", (E,)))
        module.op(x, w, ones(machine, "fp32", (E, 2)))

    result = shim.run(program, rule("of=w shape=expert"), check=False, QUANTSAN_TRAP="1")
    assert (result.returncode, result.stdout) == (-signal.SIGABRT, "ran ")
    assert [x["kind"] for x in result.findings] == ["scale-shape"]
    assert (result.summary["final"], result.summary["checked"]) == (True, 2)
