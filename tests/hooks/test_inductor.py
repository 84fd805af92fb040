"""Inductor's kernels, from its real code generator and through its real launchers. The stand-in
driver runs no kernel, so PyTorch's eager ops fill in each result beforehand."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from harness import BUILD
from harness.quantizer_graphs import IMPURE, PURE
from harness.shim import of_type

GEMM_RULE = """
rule gemm gemm
  function gemm
  named a a_scales b out
  input a
  input_scale a_scales
  weight b
  output out
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inductor")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder / "inductor"))
        patch.setenv("TRITON_CACHE_DIR", str(folder / "triton"))
        patch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-m", "harness.inductor", folder]
        subprocess.run(command, env=environment, check=True)
        yield folder


def directions(cubin, sizes):
    command = [BUILD / "tests/inductor_directions", cubin, *map(str, sizes)]
    return tuple(map(int, subprocess.check_output(command).split()))


def test_directions_are_those_of_the_kernels_loads_and_stores(kernels, tmp_path):
    """Inductor's Python source is the reference. Triton appends two scratch pointers."""
    seen = set()
    for ttir in kernels.glob("triton/*/*.ttir"):
        text = ttir.read_text()
        with open(re.search(r'loc\("([^"]*\.py)"', text)[1]) as file:
            source = file.read()
        types = dict(re.findall(r"%(\w+): ([^ ,)]+)", re.search(r"tt.func public.*", text)[0]))
        sizes = [4 if kind == "i32" else 8 for kind in types.values()] + [8, 8]
        expected = tuple(
            sum(1 << i for i, name in enumerate(types) if f"tl.{op}({name} " in source)
            for op in ("load", "store")
        )
        assert directions(ttir.with_suffix(".cubin"), sizes) == expected
        seen |= {name.rstrip("0123456789") for name in types}
    assert seen >= {"in_ptr", "out_ptr", "in_out_ptr"}

    cubin = shutil.copy(ttir.with_suffix(".cubin"), tmp_path)
    assert directions(cubin, sizes) == (0, 0)
    (tmp_path / ttir.name).write_text(re.sub(r"%in_ptr0\b", "%arg_A", text))
    assert directions(cubin, sizes) == (0, 0)


def test_only_pure_quantizers_are_checked_and_healthy_ones_are_silent(torch_shim, kernels):
    def program():
        from harness.inductor import Compiled

        compiled = Compiled(kernels)
        for name in PURE | IMPURE:
            graph = compiled.graph(name)
            # An epsilon turns this row into zeros, which is no floor.
            graph.inputs[0][1] *= 1e-12
            graph.compute()
            with compiled.region(name):
                graph()

        graph = compiled.graph("static")
        with compiled.region("tuned at compile time"):
            exec("tuner.run(*arguments, stream=stream)", vars(graph).copy())
        with compiled.region("half written"):
            graph.arguments[-1] //= 2
            graph()
        graph = compiled.graph("divided")
        with compiled.region("transposed"):
            graph.arguments[2] = graph.codes.t()
            graph()
        return compiled.launches

    result = torch_shim.run(program, QUANTSAN_LEVEL="deep")
    result.assert_silent(checked=len(PURE))
    assert {site["region"]: site["op"] for site in of_type(result.log, "site")} == {
        name: f"inductor_per_{'token' if name.startswith('per') else 'tensor'}_quant"
        for name in PURE
    }
    assert result.value > len(PURE | IMPURE) + 3, "the autotuner has timed no kernel"


def test_a_quantizers_faults_are_found(torch_shim, kernels):
    def program():
        import torch

        from harness.inductor import Compiled

        compiled = Compiled(kernels)
        with compiled.region("floored"):
            graph = compiled.graph("per_token_loop")
            graph.codes.view(torch.uint8)[3] = 0
            graph()
        with compiled.region("wrong"):
            graph = compiled.graph("per_row_fixed")
            graph.codes.view(torch.uint8)[2, 9] ^= 0x10
            graph()
        with compiled.region("erased"):
            graph = compiled.graph("static")
            graph.inputs[0][5, 7] = torch.inf
            graph.compute()
            graph()

    result = torch_shim.run(program, QUANTSAN_LEVEL="deep")
    assert [(f["region"], f["kind"], f["first"]) for f in result.findings] == [
        ("floored", "scale-floor", [3, 0]),
        ("wrong", "quant-error", [2, 9]),
        ("erased", "inf", [5, 7]),
    ]
    assert result.findings[-1]["verdict"] == "erased"


@pytest.mark.parametrize("is_floored", [True, False])
def test_a_lazy_clone_is_read_where_the_launcher_moves_it(torch_shim, kernels, is_floored):
    """Its source then keeps the old memory, which the kernel is not given."""

    def program():
        import torch

        from harness.inductor import Compiled

        graph = Compiled(kernels).graph("per_token_loop")
        source = graph.codes.clone()
        source.view(torch.uint8)[3] *= not is_floored
        clone = source._lazy_clone()
        graph.arguments = [clone if x is graph.codes else x for x in graph.arguments]
        graph()

    result = torch_shim.run(program, QUANTSAN_LEVEL="deep")
    found = [(f["kind"], f["first"]) for f in result.findings]
    assert (found, result.summary["checked"]) == ([("scale-floor", [3, 0])] * is_floored, 1)


def test_a_scale_that_clips_is_one_finding_whether_or_not_its_quantizer_is_fused(
    torch_shim, kernels
):
    """As in vLLM, the fused quantizer is given the buffer that the pure one has just used."""

    def program():
        from harness.api import Api
        from harness.inductor import Compiled
        from harness.tensors import ones

        compiled = Compiled(kernels)
        machine, api = compiled.machine, Api(compiled.machine)
        codes, out = ones(machine, "e4m3", (8, 512)), ones(machine, "bf16", (8, 16))
        for clipped in (None, "static", "silu"):
            for name in ("static", "silu"):
                weight, scale = ones(machine, "e4m3", (16, 512)), ones(machine, "fp32", (1,))
                graph = compiled.graph(name, codes=codes.address, scale=scale.address)
                graph.inputs[1].fill_({"static": 5, "silu": 12}[name] / 448)
                graph.inputs[1].div_(30 if name == clipped else 1)
                graph.compute()
                with compiled.region(f"{name} with {clipped} clipped"):
                    graph()
                    api.op("gemm", lambda: 0, a=codes, a_scales=scale, b=weight, out=out)
                machine.synchronize()

    result = torch_shim.run(program, GEMM_RULE)
    assert [(f["region"], f["kind"], f["op"]) for f in of_type(result.log, "finding")] == [
        ("static with static clipped", "clipping", "inductor_per_tensor_quant"),
        ("silu with silu clipped", "clipping", "gemm"),
    ]
