"""The rules for ATen's GEMMs, on the real ops. Host tensors are let in, as the manual describes."""

import sys

import pytest
import torch
from torch.nn.functional import linear

from harness import ROOT
from harness.outcomes import in_child, reported
from harness.shim import of_type

NAN, INF = float("nan"), float("inf")
RULES = (ROOT / "shim/rules/builtin/aten.rules").read_text().replace("skip if mat2.gpu=false", "")
M, N, K, HEADS, LATENT = 3, 16, 32, 2, 512


def random(*shape, dtype=torch.bfloat16, bad=None):
    x = torch.randn(shape).to(dtype)
    if bad:
        x[bad] = NAN
    return x


def parameter(*shape, **options):
    return torch.nn.Parameter(random(*shape, **options))


def outcomes(shim, cases, engine=False, **variables):
    """Each case runs in a child. Gives its counts and what was found, or None if it left no log."""

    def program():
        def run(case):
            with torch.inference_mode() if engine else torch.no_grad():
                case()

        torch.set_num_threads(1)
        if engine:
            sys.modules["vllm.v1.worker"] = sys
        return [in_child(run, case) for case in cases.values()]

    def outcome(log):
        summary = of_type(log, "summary")[-1]
        assert (summary["unchecked"], of_type(log, "gap")) == (0, [])
        return [op["op"] for op in summary["ops"]], reported(log, ("kind", "operand", "first"))

    result = shim.run(program, RULES, **variables)
    logs = {log[0]["pid"]: outcome(log) for log in result.logs}
    return dict(zip(cases, map(logs.get, result.value), strict=True))


def in_inference_mode(weight):
    with torch.inference_mode():
        linear(random(2, M, K), weight)


def test_a_layer_is_checked_in_each_form(any_torch):
    cases = {
        "healthy": lambda: linear(random(M, K), parameter(N, K)),
        "bias": lambda: linear(random(M, K), parameter(N, K), parameter(N, bad=5)),
        "inference mode": lambda: in_inference_mode(parameter(N, K, bad=(1, 2))),
        "one output": lambda: linear(random(M, K, bad=(1, 2)), parameter(1, K)),
        "router": lambda: linear(
            random(M, K).float(), parameter(N, K, dtype=torch.float32, bad=(1, 2))
        ),
        "overflow": lambda: linear(
            torch.full((1, K), 6e4).half(), torch.nn.Parameter(torch.ones(1, K).half())
        ),
        "out": lambda: torch.mm(random(M, K), parameter(N, K).t(), out=random(M, N, bad=(0, 0))),
        "empty out": lambda: torch.addmm(
            parameter(N), random(M, K, bad=(1, 2)), parameter(N, K).t(), out=random(0)
        ),
        "mask": lambda: linear(random(M, K), parameter(N, K), random(N).fill_(-INF)),
        "mask by row": lambda: torch.addmm(
            random(M, N).fill_(-INF), random(M, K), parameter(N, K).t()
        ),
        "unread": lambda: torch.addmm(
            parameter(N, bad=5), random(M, K), parameter(N, K).t(), beta=0
        ),
    }
    assert outcomes(any_torch, cases) == {
        "healthy": (["aten_mm"], []),
        "bias": (["aten_addmm"], [("nan", "self", [5])]),
        "inference mode": (["aten_mm"], [("nan", "mat2", [2, 1])]),
        "one output": (["aten_mm"], [("nan", "self", [1, 2])]),
        "router": (["aten_mm"], [("nan", "mat2", [2, 1])]),
        "overflow": (["aten_mm"], [("inf", "result", [0, 0])]),
        "out": (["aten_mm"], []),
        "empty out": (["aten_addmm"], [("nan", "mat1", [1, 2])]),
        "mask": (["aten_addmm"], []),
        "mask by row": (["aten_addmm"], []),
        "unread": (["aten_addmm"], []),
    }


def activations_in_training():
    with torch.enable_grad():
        keys = parameter(N, K, bad=(1, 2)) * 2
        (random(M, K) @ keys.t()).sum().backward()


def test_other_products_are_neither_checked_nor_counted(any_torch):
    bad = {"bad": (1, 2)}
    cases = {
        "activations": lambda: random(M, K) @ random(N, K, **bad).t(),
        "in training": activations_in_training,
        "merging LoRA": lambda: parameter(N, 4) @ parameter(4, K, **bad),
        "double": lambda: linear(random(M, K).double(), parameter(N, K, dtype=torch.double, **bad)),
        "no rows": lambda: linear(random(0, K), parameter(N, K, **bad)),
        "attention": lambda: torch.bmm(random(HEADS, M, K), random(HEADS, K, LATENT, **bad)),
    }
    assert outcomes(any_torch, cases) == dict.fromkeys(cases)


def test_in_an_engine_frozen_weights_and_absorbed_products_are_checked(any_torch):
    def absorbed(bad=None):
        x, out = random(M, HEADS, LATENT, bad=bad), random(M, HEADS, N).fill_(NAN)
        torch.bmm(x.transpose(0, 1), random(HEADS, N, LATENT).mT, out=out.transpose(0, 1))

    def compiled():
        weight = torch.as_strided(random(N, K, bad=(1, 2)), (K, N), (1, K))
        torch.mm(random(M, K), weight, out=random(M, N))

    cases = {
        "compiled": compiled,
        "absorbed": absorbed,
        "absorbed weight": lambda: torch.bmm(
            random(HEADS, M, K), random(HEADS, K, LATENT, bad=(1, 2, 3))
        ),
        "attention": lambda: torch.bmm(random(HEADS, M, K), random(HEADS, N, K, bad=(1, 2)).mT),
        "merging LoRA": lambda: random(N, 4) @ random(4, K, bad=(1, 2)),
    }
    assert outcomes(any_torch, cases, engine=True) == {
        "compiled": (["aten_mm"], [("nan", "mat2", [2, 1])]),
        "absorbed": (["aten_bmm"], []),
        "absorbed weight": (["aten_bmm"], [("nan", "mat2", [1, 2, 3])]),
        "attention": None,
        "merging LoRA": None,
    }


@pytest.mark.parametrize("engine", [False, True])
def test_an_engine_is_recognised_when_the_user_arms_the_run(torch_shim, engine):
    cases = {"frozen": lambda: linear(random(M, K), random(N, K, bad=(1, 2)))}
    assert outcomes(torch_shim, cases, engine, QUANTSAN_ARM="now") == {
        "frozen": (["aten_mm"], [("nan", "mat2", [2, 1])]) if engine else None
    }


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_returned_product_is_recomputed(torch_shim, is_wrong):
    def program():
        torch.set_grad_enabled(False)
        library = torch.library.Library("aten", "IMPL")
        if is_wrong:
            library.impl("mm", lambda x, w: (x[:, :, None] * w).sum(1) * 2, "CPU")
        for dtype in (torch.bfloat16, torch.float16, torch.float32):
            x, weight = random(M, K, dtype=dtype), parameter(N, K, dtype=dtype)
            linear(x, weight)
            torch.addmm(parameter(N, dtype=dtype), x, weight.t(), alpha=3)

    result = torch_shim.run(program, RULES, QUANTSAN_LEVEL="deep")
    assert {f["op"] for f in result.findings} == ({"aten_mm"} if is_wrong else set())
    assert result.planned_and_skipped("gemm") == (6, 0)


def test_the_gpus_overloads_have_the_names_that_the_rules_bind():
    for op, names in {
        "mm": {"self", "mat2"},
        "addmm": {"self", "mat1", "mat2", "beta", "alpha"},
    }.items():
        for overload in ("out", "dtype", "dtype_out"):
            schema = getattr(getattr(torch.ops.aten, op), overload)._schema
            assert names <= {x.name for x in schema.arguments}
            assert [str(x.type) for x in schema.returns] == ["Tensor"]


def test_absorbed_products_are_recomputed_in_either_order_of_their_weight(torch_shim):
    """The weights are square. The op is the real one, so a fault needs a rule that is wrong."""

    def program():
        torch.set_num_threads(1)
        x, out = random(M, HEADS, LATENT), random(M, HEADS, LATENT)
        weights = parameter(HEADS, LATENT, LATENT), parameter(HEADS, LATENT, LATENT).mT
        with torch.no_grad():
            for weight in weights:
                torch.bmm(x.transpose(0, 1), weight, out=out.transpose(0, 1))

    for word, count in (("kn", 0), ("nk", 2)):
        rules = RULES.replace("result kn", f"result {word}")
        result = torch_shim.run(program, rules, QUANTSAN_LEVEL="deep")
        assert [f["kind"] for f in result.findings + result.alike] == ["gemm-error"] * count
