"""A dense product's output shows NaN in its factors, so large ones are read only if it does."""

import numpy as np
import pytest

from harness.allocator import allocated
from harness.modules import GEMM_RULES, PRODUCT_RULES, Product

NAN, INF = float("nan"), float("inf")
NO_PLAIN_PRODUCT = ("gated", "packed", "quantizes-input")

eager_and_in_a_graph = pytest.mark.parametrize("in_graph", [False, True], ids=["eager", "graph"])


@eager_and_in_a_graph
@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize("places", [[], [(0, 0)], [(6399, 3999)], [(4, 383), (4, 384), (1500, 7)]])
def test_nan_in_a_large_input_is_counted_in_the_same_run(cuda, places, level, in_graph):
    def program(machine):
        gemm = Product(machine)
        step = gemm.warmed_up(in_graph)
        for place in places:
            gemm.spoil_input(*place)
        step()

    result = cuda.run(program, PRODUCT_RULES, QUANTSAN_LEVEL=level)
    assert result.found == [("nan", "input", len(places), [*first]) for first in places[:1]]
    assert [(f["verdict"], f["run"]) for f in result.findings] == [("arrived", 3)] * bool(places)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((70_000, 64), "bf16"), ((90, 100_000), "e5m2"), ((2100, 4001), "e5m2")]
)
def test_so_is_infinity_wherever_it_lies_in_rows_of_any_length(cuda, shape, dtype):
    flat = np.random.default_rng(0).choice(np.prod(shape), 300, replace=False)
    rows, columns = np.unravel_index(np.sort(flat), shape)

    def program(machine):
        gemm = Product(machine, shape, dtype=dtype)
        step = gemm.warmed_up(in_graph=False)
        gemm.spoil_input(rows, columns, INF)
        step()

    assert cuda.run(program, PRODUCT_RULES).found == [("inf", "input", 300, [rows[0], columns[0]])]


@eager_and_in_a_graph
def test_a_bad_output_of_a_clean_large_input_is_the_op_s_own(cuda, in_graph):
    def program(machine):
        gemm = Product(machine)
        step = gemm.warmed_up(in_graph)
        gemm.result[9, 0] = NAN
        step()

    result = cuda.run(program, PRODUCT_RULES)
    assert result.found == [("nan", "output", 1, [9, 0])]
    assert result.findings[0]["verdict"] == "created"


@eager_and_in_a_graph
@pytest.mark.parametrize(
    ("rules", "level", "rows", "run"),
    [
        (PRODUCT_RULES, "full", 2100, 65),
        (PRODUCT_RULES, "full", 2000, 3),
        (PRODUCT_RULES, "fast", 6400, 65),
        (PRODUCT_RULES, "fast", 6200, 3),
        (GEMM_RULES, "full", 2100, 3),
        *[
            (PRODUCT_RULES.replace(" nk", f" nk {word}"), "full", 2100, 3)
            for word in NO_PLAIN_PRODUCT
        ],
    ],
    ids=["full", "full-small", "fast", "fast-small", "no-product", *NO_PLAIN_PRODUCT],
)
def test_nan_that_a_kernel_erases_is_found_at_once_or_in_a_product_s_turn(
    cuda, rules, level, rows, run, in_graph
):
    def program(machine):
        gemm = Product(machine, (rows, 4000))
        step = gemm.warmed_up(in_graph)
        gemm.x[77, 5] = NAN
        for _ in range(run - 2):
            step()

    result = cuda.run(program, rules, QUANTSAN_LEVEL=level)
    assert (result.found, result.findings[0]["run"]) == ([("nan", "input", 1, [77, 5])], run)


@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize("overwritten", ["x", "out"])
def test_the_next_op_waits_before_it_overwrites_the_input_or_the_column(cuda, overwritten, level):
    def program(machine):
        gemm, following = Product(machine), Product(machine, (4, 32))
        following.out = getattr(gemm, overwritten).view(lambda values: values[:4, :8])
        following.kernel = lambda: machine.enqueue_fill(following.out.address, 0x38, 64)
        allocated(gemm.x.address, gemm.x.storage.nbytes)
        gemm()
        following()
        step = machine.capture(lambda: (gemm(), following()))
        # The stand-in driver runs checks as late as it may on every third replay.
        for _ in range(3):
            step()
        machine.synchronize()
        gemm.spoil_input(0, 3)
        step()

    result = cuda.run(program, PRODUCT_RULES, QUANTSAN_LEVEL=level)
    assert result.found[0] == ("nan", "input", 1, [0, 3])


def test_a_trap_still_comes_before_the_op(cuda):
    def program(machine):
        gemm = Product(machine)
        step = gemm.warmed_up(in_graph=False)
        gemm.x[77, 5] = NAN
        step()
        machine.synchronize()

    result = cuda.run(program, PRODUCT_RULES, check=False, QUANTSAN_TRAP="1")
    assert result.returncode != 0
    assert result.found == [("nan", "input", 1, [77, 5])]


@eager_and_in_a_graph
@pytest.mark.parametrize(
    ("rules", "shows", "is_found"),
    [(PRODUCT_RULES, True, True), (PRODUCT_RULES, False, False), (GEMM_RULES, False, True)],
    ids=["shown", "hidden", "no-product"],
)
def test_deep_reads_a_large_weight_unless_the_output_would_show_its_nan(
    cuda, rules, shows, is_found, in_graph
):
    def program(machine):
        gemm = Product(machine, (4, 4096), columns=1024)
        step = gemm.warmed_up(in_graph)
        gemm.w[300, 5] = NAN
        gemm.result[:, 300] = NAN if shows else 4096
        step()

    result = cuda.run(program, rules, QUANTSAN_LEVEL="deep")
    assert result.found == [("nan", "weight", 1, [300, 5])] * is_found
