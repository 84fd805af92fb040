"""NaN that arrives from an unchecked kernel: the kernel is named, and a parameter that holds the
NaN is the error. The kernels are stand-ins that copy; the modules are PyTorch's own."""

import ctypes
from ctypes import c_uint64

import pytest

from harness.engine import ENGINE_RULES, Engine
from harness.kernels import Kernel
from harness.models import await_lines, machine_for_torch, model_of, owner
from harness.modules import GEMM_RULES, Gemm
from harness.shim import of_type
from harness.tensors import ones

NAN, INF = float("nan"), float("inf")


def float_owner(tensor):
    import torch

    memory = (ctypes.c_uint8 * tensor.storage.nbytes).from_address(tensor.base)
    values = torch.frombuffer(memory, dtype=torch.bfloat16).view(tensor.values.shape)
    module = torch.nn.Module()
    module.weight = torch.nn.Parameter(values, requires_grad=False)
    return module


class Norm:
    """Its kernel is given its weight, and copies `result` to the input of a GEMM."""

    def __init__(self, machine, gemm, shape=(37,), in_struct=False):
        self.result, self.weight = ones(machine, "e4m3", (4, 32)), ones(machine, "bf16", shape)
        weight = (c_uint64 * 50)(*[7] * 49, self.weight.address) if in_struct else self.weight
        arguments = [self.result, gemm.x, 4, weight]
        self.kernel = Kernel(machine, "_Z8rms_normILi8EEv", arguments, 4 * 32)

    def spoil(self, index, value=NAN):
        self.weight[index] = value
        self.result[:, 5] = NAN

    def repair(self):
        self.weight[...] = self.result[...] = 1


class Model:
    def __init__(self, layers=3, **options):
        self.machine = machine = machine_for_torch("standin")
        self.gemms = [Gemm(machine) for _ in range(layers)]
        self.norms = [Norm(machine, gemm, **options) for gemm in self.gemms]
        modules = {f"layers.{i}.proj": owner(weight=x.w) for i, x in enumerate(self.gemms)}
        modules |= {f"layers.{i}.norm": float_owner(x.weight) for i, x in enumerate(self.norms)}
        self.root = model_of(modules)

    def forward(self):
        for norm, gemm in zip(self.norms, self.gemms, strict=True):
            norm.kernel()
            gemm()

    def warm_up(self):
        self.forward()
        await_lines("name", len(self.gemms))
        self.forward()
        return self

    def run(self, step, times=3):
        for _ in range(times):
            step()
        self.machine.synchronize()

    def spread_from(self, layer):
        self.gemms[layer].result[...] = NAN
        for norm, gemm in zip(self.norms[layer + 1 :], self.gemms[layer + 1 :], strict=True):
            norm.result[...] = gemm.result[...] = NAN


def named(result):
    return [(f["kind"], f["op"], f["role"], f["layer"]) for f in result.findings]


@pytest.mark.parametrize(
    ("level", "captured", "options"),
    [
        ("full", True, {}),
        ("fast", False, {"in_struct": True}),
        ("fast", True, {"shape": (300, 1000)}),
    ],
)
def test_a_bad_parameter_is_the_one_error(torch_shim, level, captured, options):
    index = (299, 998) if "shape" in options else (36,)

    def program():
        model = Model(**options).warm_up()
        step = model.machine.capture(model.forward) if captured else model.forward
        model.run(step)
        model.norms[1].spoil(index)
        model.spread_from(1)
        model.run(step)

    result = torch_shim.run(program, GEMM_RULES, QUANTSAN_LEVEL=level)
    assert named(result) == [("nan", "parameter", "weight", "layers.1.norm")]
    (finding,) = result.findings
    assert (finding["first"], finding["count"], finding["run"]) == ([*index], 1, 6)
    assert finding["written_by"] == "_Z8rms_normI*"
    assert "arrived at test_gemm at layers.1.proj" in finding["text"]
    assert {x["follows"] for x in of_type(result.log, "consequence")} == {finding["site"]}


def test_a_parameter_is_blamed_only_for_what_arrives_behind_it(torch_shim):
    """A mask holds infinity in a healthy model, and a later norm is not upstream."""

    def program():
        model = Model(layers=7).warm_up()
        model.norms[4].weight[3] = -INF
        model.run(model.forward)
        model.norms[1].result[2, 3] = NAN
        model.run(model.forward)

    result = torch_shim.run(program, GEMM_RULES)
    assert named(result) == [("nan", "test_gemm", "input", "layers.1.proj")]
    assert result.findings[0]["written_by"] == "_Z8rms_normI*"
    assert "It was written by _Z8rms_normI*." in result.stderr


def test_two_bad_parameters_are_two_errors(torch_shim):
    def program():
        model = Model().warm_up()
        model.norms[2].spoil(0, INF)
        model.run(model.forward)
        model.norms[2].repair()
        model.run(model.forward)
        model.norms[0].spoil(1)
        model.run(model.forward)

    assert named(torch_shim.run(program, GEMM_RULES)) == [
        ("inf", "parameter", "weight", "layers.2.norm"),
        ("nan", "parameter", "weight", "layers.0.norm"),
    ]


def test_the_last_norm_of_a_graph_is_found_by_the_eager_head(torch_shim):
    def program():
        model = Model(layers=4).warm_up()

        def body():
            for norm, gemm in zip(model.norms[:3], model.gemms, strict=False):
                norm.kernel()
                gemm()
            model.norms[3].kernel()

        # An engine captures without its head, once for each batch size.
        replay, _ = model.machine.capture(body), model.machine.capture(body)

        def step():
            replay()
            model.gemms[3]()

        model.run(step, 5)
        model.norms[3].spoil(9)
        model.run(step)

    result = torch_shim.run(program, GEMM_RULES)
    assert named(result) == [("nan", "parameter", "weight", "layers.3.norm")]
    assert "written_by" not in result.findings[0]


def test_a_parameter_that_is_no_longer_read_is_not_searched(torch_shim):
    """Its memory may have been freed."""

    def program():
        model = Model().warm_up()
        old = list(model.norms)
        model.norms = [Norm(model.machine, gemm) for gemm in model.gemms]
        model.run(model.forward)
        for norm in old:
            norm.weight[...] = NAN
        model.norms[1].result[0, 0] = NAN
        model.run(model.forward)

    assert named(torch_shim.run(program, GEMM_RULES)) == [
        ("nan", "test_gemm", "input", "layers.1.proj")
    ]


def test_an_embedding_is_blamed_before_the_first_write_says_which_rows_are_live(torch_shim):
    def program():
        machine = machine_for_torch("standin")
        engine = Engine(machine, layers=2)
        table, rows = ones(machine, "bf16", (50, 32)), ones(machine, "bf16", (4, 32))
        lookup = Kernel(machine, "gather", [rows, engine.layers[0].x, table], rows.storage.nbytes)
        model_of({"embed": float_owner(table), "qkv": owner(weight=engine.layers[0].gemm.w)})
        engine.forward(attends=False)
        await_lines("name")
        replay = machine.capture(lambda: (lookup(), engine.forward()))
        engine.load(3)
        table[7, 3] = rows[1, 3] = NAN
        for layer in engine.layers:
            layer.fill_rows(1, NAN)
        for _ in range(3):
            replay()
        machine.synchronize()

    result = torch_shim.run(program, ENGINE_RULES)
    errors = [f for f in result.findings if f["severity"] == "error"]
    assert [(f["op"], f["layer"], f["first"]) for f in errors] == [("parameter", "embed", [7, 3])]


def test_a_checked_op_is_named_as_a_writer_too(standin):
    def program(machine):
        first, second = Gemm(machine), Gemm(machine)
        second.x = first.out
        first.result[1, 1] = NAN
        first()
        second()
        machine.synchronize()

    (finding,) = standin.run(program, GEMM_RULES, QUANTSAN_LEVEL="fast").findings
    assert (finding["role"], finding["written_by"]) == ("input", "test_gemm")
