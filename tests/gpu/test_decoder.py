"""examples/decoder: silent while healthy, and one error at the right place for each fault."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.decoder import needs_kernels
from harness.shim import problems

pytestmark = [pytest.mark.gpu, needs_kernels]

LEVELS = ("fast", "full")
SHAPES = ("vllm", "sglang")
HEAD_DIM = 128


def decoder(layers=32, steps=60, shape="vllm", kind=None, layer=0):
    def program():
        from decoder.faults import Fault
        from decoder.serve import serve

        fault = Fault(kind, layer, step=20)
        return vars(serve("tiny", layers, steps, shape, fault)) | (fault.planted or {})

    return program


def side_by_side(function, arguments):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, arguments))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("layers", "steps"), [(3, 10_000), (32, 400)])
def test_a_healthy_run_is_silent_armed_and_unchanged(torch_shim, layers, steps, shape):
    program = decoder(layers, steps, shape)
    runs = [{"preload": False}, *({"QUANTSAN_LEVEL": level} for level in (*LEVELS, "deep"))]
    unchecked, *checked = side_by_side(lambda run: torch_shim.run(program, **run), runs)

    assert unchecked.value["non_finite_steps"] == 0
    assert steps / 2 < unchecked.value["padded_steps"] < steps
    assert len(unchecked.value["batch_sizes"]) > 8
    for result in checked:
        assert result.value == unchecked.value
        assert problems(result) == []
        assert (result.summary["errors"], result.summary["warnings"]) == (0, 0)
        assert result.summary["armed"] is True
        assert all(op.endswith("::plan") for op in result.reasons), "which runs no kernel"


def errors_by_layer(shim, level, kind, layers, shape="vllm"):
    """The one error for a fault in each of `layers`, beside where that fault was planted."""

    def run(layer):
        result = shim.run(decoder(shape=shape, kind=kind, layer=layer), QUANTSAN_LEVEL=level)
        (error,) = problems(result)
        assert (error["severity"], error["in_graph"]) == ("error", True)
        assert result.summary["errors"] == 1
        return error, result.value

    found = side_by_side(run, layers)
    sites = [error["site"] for error, _ in found]
    assert sites == sorted(set(sites)), "sites are numbered in the model's order"
    return found


def row_and_column(error):
    """The first bad element, with the heads of a row side by side."""
    row, *head, column = error["first"]
    return [row, sum(head) * HEAD_DIM + column]


def assert_nan_where_planted(error, planted):
    assert error["kind"] == "nan"
    assert row_and_column(error) == [planted["row"], planted["column"]]


@pytest.mark.parametrize("level", LEVELS)
def test_a_nan_that_the_quantizer_erases(torch_shim, level):
    found = errors_by_layer(torch_shim, level, "activation", [0, 7, 31])
    for error, planted in found:
        assert planted["non_finite_steps"] == 0, "the model's output shows nothing"
        assert_nan_where_planted(error, planted)
        assert (error["op"], error["role"]) == ("dynamic_per_token_scaled_fp8_quant", "input")
        assert error["verdict"] == ("erased" if level == "full" else "arrived")
    # Layer 0 is scanned before the KV write says which rows are padding.
    assert [error["count"] for error, _ in found[1:]] == [1, 1]


@pytest.mark.parametrize("level", LEVELS)
def test_a_nan_that_every_later_layer_reads(torch_shim, level):
    for error, planted in errors_by_layer(torch_shim, level, "residual", [0, 20]):
        assert planted["non_finite_steps"] == 1
        assert_nan_where_planted(error, planted)
        assert (error["op"], error["role"]) == ("fused_add_rms_norm_static_fp8_quant", "input")


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("shape", "op", "layers"),
    [("vllm", "reshape_and_cache_flash", [0, 19]), ("sglang", "sglang_store_cache", [11])],
    ids=SHAPES,
)
def test_a_nan_stored_in_the_cache(torch_shim, level, shape, op, layers):
    for error, planted in errors_by_layer(torch_shim, level, "stored", layers, shape):
        assert_nan_where_planted(error, planted)
        assert (error["op"], error["slot"]) == (op, planted["slot"])
        assert error["verdict"] == ("stored" if level == "full" else "arrived")
        assert error["count"] == 1


def test_a_nan_that_appears_in_the_cache_is_traced_from_attention(torch_shim):
    for error, planted in errors_by_layer(torch_shim, "full", "cache", [4, 25]):
        assert (error["kind"], error["role"], error["verdict"]) == ("nan", "input", "arrived")
        assert (error["slot"], error["first"][-1]) == (planted["slot"], planted["column"])


def test_at_fast_a_nan_that_appears_in_the_cache_is_met_by_the_next_quantizer(torch_shim):
    ((error, planted),) = errors_by_layer(torch_shim, "fast", "cache", [25])
    assert (error["kind"], error["op"]) == ("nan", "dynamic_scaled_fp8_quant")
    assert row_and_column(error) == [planted["row"], planted["column"]]


@pytest.mark.parametrize(
    ("level", "op", "role"),
    [
        ("fast", "cutlass_scaled_mm", "input_scale"),
        ("full", "dynamic_scaled_fp8_quant", "output_scale"),
    ],
)
def test_padding_that_poisons_a_per_tensor_scale(torch_shim, level, op, role):
    for error, planted in errors_by_layer(torch_shim, level, "padding", [3, 22]):
        assert planted["non_finite_steps"] == 1
        assert (error["kind"], error["op"], error["role"]) == ("scale-invalid", op, role)
