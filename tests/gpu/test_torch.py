"""Real PyTorch on a real GPU: torch._scaled_mm, torch.compile and torchao."""

from functools import partial

import pytest

from harness.graphs import captured, digest, plant_in_each
from harness.models import MODEL

pytestmark = pytest.mark.gpu

M, N, K = 32, 2048, 1024
RECIPES = ["tensorwise", "rowwise", "1x128 by 128x128", "1x128 by 1x128"]


def operands(recipe, tokens=M):
    """Scales are indexed [row, block of k] on both sides, as findings are."""
    import torch

    torch.manual_seed(0)
    x, w = (torch.randn(rows, K, device="cuda").to(torch.float8_e4m3fn) for rows in (tokens, N))

    def scale(*shape):
        return torch.rand(shape, device="cuda") + 0.5

    x_scale, w_scale = {
        "tensorwise": lambda: (scale(1, 1), scale(1, 1)),
        "rowwise": lambda: (scale(tokens, 1), scale(N, 1)),
        "1x128 by 128x128": lambda: (scale(K // 128, tokens).t(), scale(N // 128, K // 128)),
        "1x128 by 1x128": lambda: (scale(K // 128, tokens).t(), scale(K // 128, N).t()),
    }[recipe]()
    return {"input": x, "weight": w, "input_scale": x_scale, "weight_scale": w_scale}


def multiply(tensors):
    import torch

    x, w, x_scale, w_scale = tensors.values()
    return torch._scaled_mm(x, w.t(), x_scale, w_scale.t(), out_dtype=torch.bfloat16)


@pytest.mark.parametrize("recipe", RECIPES)
def test_faults_planted_after_a_capture_that_held_the_first_call(torch_shim, recipe):
    def program():
        import torch

        tensors = operands(recipe)
        torch.cuda.current_blas_handle()  # PyTorch cannot create it during capture
        return plant_in_each(tensors, captured(lambda: multiply(tensors)))

    result = torch_shim.run(program)
    assert result.found == result.value
    assert all(f["in_graph"] and f["op"] == "cublasLtMatmul" for f in result.findings)
    assert (result.summary["checked"], result.summary["unchecked"]) == (1, 0)


@pytest.mark.parametrize("level", ["fast", "full"])
def test_healthy_twins_are_silent_and_bit_identical(torch_shim, level):
    def program():
        digests = []
        for recipe in RECIPES:
            tensors = operands(recipe)
            digests.append(digest(multiply(tensors)))
            step = captured(lambda t=tensors: multiply(t))
            digests += [digest(step()) for _ in range(40)]
        return digests

    result = torch_shim.run(program, QUANTSAN_LEVEL=level)
    result.assert_silent(checked=2 * len(RECIPES))
    assert result.value == torch_shim.run(program, preload=False).value


@pytest.mark.parametrize(
    ("level", "role"), [("fast", "input"), ("full", "input"), ("deep", "weight")]
)
@pytest.mark.parametrize("in_graph", [False, True])
def test_real_products_show_one_nan_in_a_large_factor_at_once(torch_shim, in_graph, level, role):
    places = [[0, 0], [N - 1, K - 1], [1027, 513], [5, K - 1]]

    def program():
        import torch

        kept = [operands(recipe, tokens=25600) for recipe in RECIPES]
        for tensors, place in zip(kept, places, strict=True):
            step = partial(multiply, tensors)
            step()
            step = captured(step) if in_graph else step
            step()
            tensors[role].view(torch.uint8)[tuple(place)] = 0x7F
            step()
            tensors[role].view(torch.uint8)[tuple(place)] = 0
            step()
        torch.cuda.synchronize()

    result = torch_shim.run(program, QUANTSAN_LEVEL=level)
    assert result.found == [("nan", role, 1, place) for place in places]
    assert [f["run"] for f in result.findings] == [3] * len(places)


def compiled(recipe):
    import torch

    tensors = operands(recipe)
    for tensor in tensors.values():
        torch._dynamo.mark_static_address(tensor)
    model = torch.compile(lambda: multiply(tensors) * 2, mode="reduce-overhead")
    for _ in range(3):
        model()
    return tensors, model


@pytest.mark.parametrize("recipe", RECIPES)
def test_faults_under_torch_compile(torch_shim, recipe):
    def program():
        tensors, model = compiled(recipe)
        return digest(model()), plant_in_each(tensors, model)

    result = torch_shim.run(program)
    healthy, expected = result.value
    assert result.found == expected
    assert all(f["in_graph"] for f in result.findings)
    assert healthy == torch_shim.run(lambda: digest(compiled(recipe)[1]()), preload=False).value


def test_a_real_overflow_is_blamed_on_the_op(torch_shim):
    def program():
        import torch

        x, w, x_scale, w_scale = operands("tensorwise").values()
        x_scale.fill_(1000)
        out = torch._scaled_mm(x, w.t(), x_scale, w_scale, out_dtype=torch.float16)
        return [("inf", "output", int(out.isinf().sum()), out.isinf().nonzero()[0].tolist())]

    result = torch_shim.run(program)
    assert result.found == result.value
    assert result.findings[0]["verdict"] == "created"


@pytest.mark.parametrize("is_freed", [True, False])
def test_an_output_is_scanned_before_a_cast_takes_its_block(torch_shim, is_freed):
    replays = 50

    def program():
        import torch

        x, w, x_scale, w_scale = operands("tensorwise").values()
        source, same = torch.ones(len(x), len(w), device="cuda"), []

        def work():
            out = torch._scaled_mm(x, w.t(), x_scale, w_scale, out_dtype=torch.float16)
            address = out.data_ptr()
            if is_freed:
                del out
            same.append(source.bfloat16().data_ptr() == address)

        work()
        step = captured(work)
        step()
        x_scale.fill_(1000)
        for _ in range(replays):
            step()
        torch.cuda.synchronize()
        exact = (x.float() @ w.float().t() * 1000 * w_scale).half()
        return same[-1], int(exact.isinf().sum())

    result = torch_shim.run(program)
    (error,) = result.findings
    assert (error["kind"], error["verdict"], error["run"]) == ("inf", "created", 3)
    assert result.value == (is_freed, pytest.approx(error["count"], rel=0.01))
    assert result.summary["repeats"] == replays - 1


def test_trap_mode_stops_pytorch_with_the_report_written(torch_shim):
    def program():
        tensors = operands("rowwise")
        multiply(tensors)
        step = captured(lambda: multiply(tensors))
        tensors["weight_scale"][7] = float("nan")
        return digest(step())

    result = torch_shim.run(program, check=False, QUANTSAN_TRAP="1")
    assert result.returncode != 0
    assert result.found == [("scale-nan", "weight_scale", 1, [7])]


@pytest.mark.parametrize("granularity", ["PerTensor", "PerRow"])
def test_a_trained_torchao_model_has_no_error(torch_shim, granularity):
    def program():
        import torch
        from torchao import quantization as ao
        from transformers import AutoModel, AutoTokenizer

        model = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16).cuda().eval()
        sentences = ["The cat sat on the mat.", "Interest rates rose again in the spring quarter."]
        batch = AutoTokenizer.from_pretrained(MODEL)(sentences, padding=True, return_tensors="pt")
        with torch.no_grad():
            exact = model(**batch.to("cuda")).last_hidden_state
            config = ao.Float8DynamicActivationFloat8WeightConfig(
                granularity=getattr(ao, granularity)()
            )
            ao.quantize_(model, config)
            quantized = model(**batch).last_hidden_state
        return torch.cosine_similarity(exact.flatten(), quantized.flatten(), dim=0).item()

    result = torch_shim.run(program)
    assert result.value > 0.98
    assert (result.found, result.messages) == ([], [])
    layers = 6 * 6 + 1  # and the pooler
    assert result.checked["cublasLtMatmul"] == layers
    assert result.summary["checked"] == 2 * layers, "the 16-bit model's layers too"


@pytest.mark.parametrize("level", ["fast", "full", "deep"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_16_bit_layers_are_checked_in_a_graph_and_other_products_are_not(torch_shim, dtype, level):
    def program():
        import torch

        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        options = {"device": "cuda", "dtype": getattr(torch, dtype)}
        layers = torch.nn.Linear(K, N, **options), torch.nn.Linear(N, K, False, **options)
        model, x = torch.nn.Sequential(*layers), torch.randn(M, K, **options)
        (x * torch.nan) @ (x * torch.nan).t()
        model(x)
        step = captured(lambda: model(x))
        healthy = [digest(step()) for _ in range(3)]
        layers[1].weight[5, 7] = torch.nan
        for _ in range(40):
            step()
        torch.cuda.synchronize()
        return healthy

    result = torch_shim.run(program, QUANTSAN_LEVEL=level)
    assert ("nan", "weight", 1, [7, 5]) in result.found
    assert {(f["op"], f["in_graph"]) for f in result.findings} == {("aten_mm", True)}
    assert (result.checked, result.reasons) == ({"aten_addmm": 2, "aten_mm": 2}, {})
    assert result.value == torch_shim.run(program, preload=False).value
