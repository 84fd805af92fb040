"""`gemm-error` in grouped GEMMs. They are stand-ins whose outputs NumPy has worked out."""

import itertools

import numpy as np
import pytest

from harness.dumps import assert_reproduced, run_dumping
from harness.engine import ENGINE_RULES, Engine, call, integers
from harness.modules import load
from harness.products import filled
from harness.tensors import Scales

DEEP = {"QUANTSAN_LEVEL": "deep"}
EXPERTS, ROWS, N, K = 3, 12, 24, 272
RULE = """
rule experts moe
  tvm-ffi products op
  args x x_scales w w_scales alpha bias routing out a b? c? k:int tile:int
  input x unscanned
  input_scale x_scales unscanned
  weight w
  weight_scale w_scales
  weight_scale alpha
  weight bias
  input routing unscanned
  output out unscanned
  product-rows {}
  multiplies x w out input-scale=x_scales weight-scale=w_scales alpha=alpha bias=bias \\
      routing=routing {}
"""
# Tiles of three rows. The third is another rank's expert's, and the fourth is past the count.
LISTED = [[7, 2, ROWS, 5, 0, 9, 1, 3, ROWS, 4, 6, 8], [9], [2, 0, -1, 1]]
# The two lines, their lists, and each live row's input row, output row, expert and routing weight.
LAYOUTS = {
    "groups": (
        ("groups a", ""),
        [[0, 0, -1, -1, 2, -1, -1, -1, 1, 1, -1, -1]],
        [(r, r, e, r) for r, e in [(0, 0), (1, 0), (4, 2), (8, 1), (9, 1)]],
    ),
    "groups in the tokens' order": (
        ("groups a", "top-k=k"),
        [[2, 0, -1, 1, 1, 2, -1, -1, -1, -1, -1, -1]],
        [(r // 2, r, e, r) for r, e in [(0, 2), (1, 0), (3, 1), (4, 1), (5, 2)]],
    ),
    "counts": (("counts a", ""), [[1, 0, 3]], [(r, r, r // 4, r) for r in (0, 8, 9, 10)]),
    "ends": (("below a", ""), [[2, 2, 5]], [(r, r, 2 * (r > 1), r) for r in range(5)]),
    "gathered and scattered": (
        ("below a", "gather=b scatter=c top-k=k"),
        [[0, 1, 3, 4], [9, 4, 0, 7] + [0] * 8, [3, -1, 11, 6] + [0] * 8],
        [(4, 3, 0, 0), (0, 11, 1, 2), (3, 6, 2, 3)],
    ),
    "ranges": (
        ("ranges a b", ""),
        [[0, 4, 8], [2, 0, 3]],
        [(r, r, r // 4, r) for r in (0, 1, 8, 9, 10)],
    ),
    "listed": (
        ("listed a b c", "top-k=k tile=tile"),
        LISTED,
        [(r // 2, r, e, r) for r, e in [(7, 2), (2, 2), (5, 0), (0, 0), (9, 0)]],
    ),
    "sorted input": (
        ("listed a b c", "tile=tile sorted-input"),
        LISTED,
        [(0, 7, 2, 7), (1, 2, 2, 2), (3, 5, 0, 5), (4, 0, 0, 0), (5, 9, 0, 9)],
    ),
    "sorted output": (
        ("listed a b c", "top-k=k tile=tile sorted-output=k"),
        LISTED,
        [(3, 0, 2, 7), (1, 1, 2, 2), (2, 3, 0, 5), (0, 4, 0, 0), (4, 5, 0, 9)],
    ),
}


class Experts:
    """The live rows of `out` hold the right product, and the others a wrong, finite one."""

    def __init__(self, machine, lists, live):
        random = np.random.default_rng(3)
        shapes = {
            "x": ("e4m3", ROWS, K),
            "x_scales": ("fp32", ROWS, 3),
            "w": ("e4m3", EXPERTS, N, K),
            "w_scales": ("fp32", EXPERTS, N, 1),
            "alpha": ("fp32", EXPERTS),
            "bias": ("bf16", EXPERTS, N),
            "routing": ("fp32", ROWS // 2, 2),
        }
        self.operands = [
            filled(machine, dtype, random.normal(0, 9, shape))
            if dtype != "fp32"
            else filled(machine, dtype, np.exp2(random.uniform(-3, 0, shape)))
            for dtype, *shape in shapes.values()
        ]
        self.out = filled(machine, "bf16", np.zeros((ROWS, N)))
        self.lists = [integers(machine, values) for values in lists] + [None] * (3 - len(lists))
        self.module, self.top_k = load(machine, "products"), 2
        self.multiply(live)

    def multiply(self, live):
        x, x_scales, w, w_scales, alpha, bias, routing = (
            tensor.values.astype(np.float64) for tensor in self.operands
        )
        x, w = x * x_scales.repeat(128, 1)[:, :K], w * w_scales
        self.right = np.full((ROWS, N), 777.0)
        for source, row, e, route in live:
            self.right[row] = routing.flat[route] * (alpha[e] * w[e] @ x[source] + bias[e])
        self.out[...] = self.right

    def __call__(self):
        call(self.module, "op", *self.operands, self.out, *self.lists, self.top_k, 3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_live_rows_are_judged_and_a_wrong_one_is_found(shim, layout):
    lines, lists, live = LAYOUTS[layout]
    wrong = live[1][1]

    def program(machine):
        experts = Experts(machine, lists, live)
        replay = machine.capture(experts)
        replay()
        replay()
        machine.synchronize()
        experts.out[wrong] = experts.right[wrong] * 1.5
        replay()

    (error,) = shim.run(program, RULE.format(*lines), **DEEP).findings
    assert (error["kind"], error["run"], error["first"][0]) == ("gemm-error", 3, wrong)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lists_that_point_outside_the_operands_lead_to_no_read_there(host, layout):
    lines, lists, live = LAYOUTS[layout]

    def program(machine):
        for spoilt, value in itertools.product(range(len(lists)), [-(2**31), 2**31 - 1]):
            given = [[value] * len(x) if i == spoilt else x for i, x in enumerate(lists)]
            experts = Experts(machine, given, live)
            for tensor in (experts.operands[0], experts.operands[5], experts.out):
                tensor[...] = 0
            experts()

    host.run(program, RULE.format(*lines), **DEEP).assert_silent(checked=2 * len(lists))


def test_a_dump_keeps_what_leads_to_each_rows_expert(host):
    lines, lists, live = LAYOUTS["listed"]

    def program(machine):
        experts = Experts(machine, lists, live)
        experts.out[2] = 0
        experts()

    _, dump = run_dumping(host, program, RULE.format(*lines), **DEEP)
    (again,) = assert_reproduced(dump).findings
    assert (again["kind"], again["first"][0]) == ("gemm-error", 2)


def test_rows_of_padding_tokens_are_not_judged(cuda):
    """The batch has four rows, so each token has three of the twelve."""
    lists = [[0, 1, 2] * 4]

    def program(machine):
        engine = Engine(machine, layers=1).start()
        experts = Experts(machine, lists, [])
        experts.operands[:2] = [x.view(lambda values: values[:4]) for x in experts.operands[:2]]
        experts.top_k = 3
        experts.multiply([(r // 3, r, r % 3, r) for r in range(6)])
        engine.capture_with([experts])
        engine.step(live=2, times=3)
        engine.step(live=3)

    rules = ENGINE_RULES + RULE.format("groups a", "top-k=k").replace("rule experts", "rule routed")
    (error,) = cuda.run(program, rules, **DEEP).findings
    assert (error["kind"], error["run"], error["first"][0] // 3) == ("gemm-error", 4, 2)


SCALE_STARTS = """
rule experts moe
  tvm-ffi products op
  args x x_scales w out offsets starts
  input x
  input_scale x_scales e8m0 of=x block=32 layout=128x4 unscanned
  weight w
  output out
  rows below offsets
  multiplies x w out input-scale=x_scales {}
"""


@pytest.mark.parametrize(
    ("word", "starts"), [("scale-starts=starts", [0, 384, 128]), ("spaced-scales", [0, 128, 256])]
)
def test_each_experts_input_scales_start_where_the_rule_says(shim, word, starts):
    offsets = [0, 4, 8, 12]

    def program(machine):
        random = np.random.default_rng(4)
        x, w = (filled(machine, "e4m3", random.normal(0, 9, (*x, 160))) for x in ([12], [3, N]))
        scales, values = Scales(machine, "e8m0", (512, 5), "128x4"), x.values.astype(np.float64)
        for first, start in zip(offsets, starts, strict=False):
            scales[start : start + 4] = drawn = np.exp2(random.integers(-3, 3, (4, 5)))
            values[first : first + 4] *= drawn.repeat(32, 1)
        right = values.reshape(3, 4, -1) @ w.values.astype(np.float64).swapaxes(1, 2)
        out = filled(machine, "bf16", right.reshape(12, N))
        lists = integers(machine, offsets), integers(machine, starts)
        for _ in range(2):
            call(load(machine, "products"), "op", x, scales, w, out, *lists)
            machine.synchronize()
            scales[starts[1] + 2] = 64

    (error,) = shim.run(program, SCALE_STARTS.format(word), **DEEP).findings
    assert (error["kind"], error["run"], error["first"][0]) == ("gemm-error", 2, 6)
