"""From a fault on a real GPU to its layer, its dump and its explanation; and the real CUPTI."""

import pytest

from harness.dumps import assert_reproduced, run_dumping
from harness.graphs import captured
from harness.models import MODEL, await_lines
from harness.shim import of_type

pytestmark = pytest.mark.gpu

LAYER = "encoder.layer.1.intermediate.dense"
LINEARS = ["attention.self.query", "attention.self.key", "attention.self.value"]
LINEARS += ["attention.output.dense", "intermediate.dense", "output.dense"]


def compiled_model(device):
    """Two layers of MiniLM in FP8, and a function that runs them."""
    import torch
    from torchao import quantization as ao
    from transformers import AutoModel

    model = AutoModel.from_pretrained(
        MODEL, dtype=torch.bfloat16, num_hidden_layers=2, add_pooling_layer=False
    )
    model = model.to(device).eval()
    ao.quantize_(model, ao.Float8DynamicActivationFloat8WeightConfig(granularity=ao.PerTensor()))
    tokens = torch.arange(1000, 1032, device=device).view(2, 16)
    forward = torch.compile(model, fullgraph=True)
    return model, torch.no_grad()(lambda: forward(tokens).last_hidden_state)


def test_a_fault_in_a_compiled_captured_model_is_named_dumped_and_explained(
    torch_shim, monkeypatch
):
    def program():
        import gc

        import torch

        model, forward = compiled_model("cuda")
        gc.freeze()
        forward()
        forward()
        step = captured(forward)
        assert step().isfinite().all()
        codes = model.get_submodule(LAYER).weight.qdata
        codes[700, 9] = float("nan")
        step()
        torch.cuda.synchronize()
        await_lines("name", 2 * len(LINEARS))
        return codes.view(torch.uint8).cpu().numpy().tobytes()

    result, dump = run_dumping(torch_shim, program, None)
    (error,) = [finding for finding in result.findings if finding["severity"] == "error"]
    assert (error["kind"], error["role"], error["first"]) == ("nan", "weight", [700, 9])
    assert (error["layer"], error["in_graph"], error["dump"]) == (LAYER, True, str(dump.path))
    assert f"ERROR nan in cublasLtMatmul, {LAYER} (" in result.stderr
    gemms = {line["site"] for line in of_type(result.log, "site") if line["op"] != "parameter"}
    assert {line["layer"] for line in of_type(result.log, "name") if line["site"] in gemms} == {
        f"encoder.layer.{i}.{linear}" for i in range(2) for linear in LINEARS
    }

    assert dump.stored(error["operand"]).tobytes() == result.value
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    explanation = assert_reproduced(dump)
    assert explanation.findings[0]["layer"] == LAYER
    assert explanation.blocks


def test_coverage_lists_a_triton_fp8_kernel_that_has_no_rule(torch_shim):
    replays = 20

    def program():
        import torch

        from harness.triton_kernels import scale_rows

        x = torch.ones(32, 128, dtype=torch.bfloat16, device="cuda")
        codes, w = (torch.ones(rows, 128).to(torch.float8_e4m3fn).cuda() for rows in (32, 256))
        scale = torch.ones(1, device="cuda")

        def work():
            scale_rows[(32,)](x, codes, scale, 32, 128, 128, BLOCK=128)
            return torch._scaled_mm(codes, w.t(), scale, scale, out_dtype=torch.bfloat16)

        work()
        step = captured(work)
        for _ in range(replays):
            out = step()
        return out.cpu().float().unique().tolist()

    result = torch_shim.run(program, QUANTSAN_COVERAGE="1")
    summary = result.summary
    assert (result.value, result.messages, summary["coverage"]) == ([128], [], "on")
    print(summary["kernels"], summary["kernel_runs"])
    (kernel,) = summary["kernels"]
    assert (kernel["kernel"], kernel["runs"], kernel["partly"]) == (
        "scale_rows",
        1 + replays,
        False,
    )
    assert 0 < kernel["share"] < 1
    assert summary["kernel_runs"] >= 2 * (1 + replays), "the GEMM ran too, and was checked"
