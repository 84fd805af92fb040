"""NaN that arrives from an unchecked kernel: the kernel is named, and a parameter that holds the
NaN is the error. The kernels are stand-ins that copy; the modules are PyTorch's own."""

import ctypes
from ctypes import c_uint64

import pytest

from harness.engine import ENGINE_RULES, Engine
from harness.kernels import Kernel
from harness.machine import Cuda
from harness.models import await_lines, machine_for_torch, model_of, owner
from harness.modules import GEMM_RULES, Gemm
from harness.shim import of_type, problems
from harness.tensors import ones

NAN, INF = float("nan"), float("inf")


def float_owner(tensor, elements=None):
    import torch

    size = 2 * elements if elements else tensor.storage.nbytes
    memory = (ctypes.c_uint8 * size).from_address(tensor.base)
    values = torch.frombuffer(memory, dtype=torch.bfloat16).view(elements or tensor.values.shape)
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


def test_a_parameter_must_fit_the_allocation_that_a_kernel_is_given(torch_shim):
    """As when it has been freed, and a smaller buffer has taken its address."""

    def program():
        machine = machine_for_torch("standin")
        gemm = Gemm(machine)
        norm = Norm(machine, gemm)
        stale = float_owner(norm.weight, elements=1 << 30)
        root = model_of({"proj": owner(weight=gemm.w), "norm": stale})  # noqa: F841
        gemm()
        await_lines("name")
        norm.result[0, 0] = NAN
        norm.kernel()
        gemm()
        machine.synchronize()

    assert named(torch_shim.run(program, GEMM_RULES)) == [("nan", "test_gemm", "input", "proj")]


def test_the_next_model_does_not_search_the_freed_parameters_of_the_last(torch_shim):
    def program():
        model = Model().warm_up()
        gemm, weight = Gemm(model.machine), model.norms[2].weight
        weight[...] = gemm.x[0, 0] = NAN
        model.machine.synchronize()
        model.machine.call("cuMemFree_v2", c_uint64(weight.base))
        model.run(gemm, 1)

    findings = torch_shim.run(program, GEMM_RULES).findings
    assert [(f["op"], f["role"]) for f in findings] == [("test_gemm", "input")]


def test_one_gpu_does_not_search_the_parameters_of_another(torch_shim):
    """It may have no access to them."""

    def program():
        model = Model().warm_up()
        first = model.machine
        second = Cuda(first.folder, first.library, ordinal=1)
        gemm = Gemm(second)
        model.norms[2].weight[...] = gemm.x[0, 0] = NAN
        gemm()
        second.synchronize()

    findings = torch_shim.run(program, GEMM_RULES).findings
    assert [(f["op"], f["role"]) for f in findings] == [("test_gemm", "input")]


def test_a_sink_may_hold_minus_infinity(torch_shim):
    """vLLM pads DeepSeek V4's heads so. The NaN here is in rows that no expert uses."""

    def program():
        machine = machine_for_torch("standin")
        engine = Engine(machine, layers=1)
        sinks, attention = ones(machine, "bf16", (8,)), owner()
        attention.attn_sink, sinks[4:] = float_owner(sinks).weight, -INF
        root = model_of({"attn": attention, "qkv": owner(weight=engine.layers[0].gemm.w)})  # noqa: F841
        kernel = Kernel(machine, "sparse_attention", [sinks])
        engine.forward(attends=False)
        await_lines("name")
        engine.replay = machine.capture(lambda: (kernel(), engine.forward()))
        engine.step(3)
        engine.spoil_padding(3)
        engine.step(3, times=3)

    assert problems(torch_shim.run(program, ENGINE_RULES)) == []


def test_parameters_that_begin_at_one_address_are_one_site(torch_shim):
    """Each new site starts a search, which must not find a new parameter again."""

    def program():
        model = Model(layers=1)
        model.root.part = float_owner(model.norms[0].weight, elements=8)
        model.warm_up()
        await_lines("name", 2)
        model.run(model.forward)

    sites = of_type(torch_shim.run(program, GEMM_RULES).log, "site")
    assert len({line["site"] for line in sites if line["op"] == "parameter"}) == 1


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


def test_a_trap_stops_at_the_parameter_and_there_is_no_call_to_dump(torch_shim, tmp_path):
    def program():
        model = Model().warm_up()
        model.norms[1].spoil(3)
        model.run(model.forward)

    dumps = tmp_path / "dumps"
    variables = {"QUANTSAN_TRAP": "1", "QUANTSAN_DUMP": str(dumps)}
    result = torch_shim.run(program, GEMM_RULES, check=False, **variables)
    assert result.returncode != 0
    assert named(result) == [("nan", "parameter", "weight", "layers.1.norm")]
    assert list(dumps.glob("*")) == []
    assert "its operands could not be copied" in result.stderr
