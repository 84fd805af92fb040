"""The stable-ABI hook, in the real PyTorch, with stand-in kernels."""

import gc
import os
import re
from pathlib import Path

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from harness import ROOT
from harness.torch_ops import declare, extension

NAN = float("nan")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
RULES = """
rule standin_gemm gemm
  torch-op standin gemm
  torch-op standin composite
  named w x out bias?
  input x
  weight w
  weight bias
  output out

rule standin_new gemm
  torch-op standin gemm.new
  named x
  input x
  output result

rule by_position gemm
  torch-op standin declared_in_python
  args out x w bias? answer action:str
  skip if action="query"
  input x
  weight w
  weight bias
  output out
"""
GEMM = "(Tensor! out, Tensor x, Tensor w, Tensor? bias, Tensor answer, str action='run') -> ()"


def operands(device="cpu", nan_in=None):
    """For the stand-in GEMM, in its order. `out` is unwritten memory, not to be read."""
    shapes = {"out": (4, 8), "x": (4, 32), "w": (8, 32), "bias": (2, 4), "answer": (4, 8)}
    tensors = {name: torch.ones(shape, device=device) for name, shape in shapes.items()}
    tensors["out"].fill_(NAN)
    if nan_in:
        tensors[nan_in][1, 2] = NAN
    dtypes = {"x": torch.float8_e4m3fn, "w": torch.float8_e5m2}
    return [tensor.to(dtypes.get(name, torch.bfloat16)) for name, tensor in tensors.items()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("nan_in", "role"), [("x", "input"), ("bias", "weight"), ("answer", "output")]
)
def test_a_nan_is_found_and_the_healthy_twin_is_silent(torch_shim, device, nan_in, role):
    def program():
        for fault in (None, nan_in):
            out, *rest = operands(device, fault)
            extension().gemm(out, *rest)
            assert torch.equal(out.view(torch.int16), rest[-1].view(torch.int16))

    result = torch_shim.run(program, RULES)
    assert result.found == [("nan", role, 1, [1, 2])]
    assert (result.checked, result.reasons, result.messages) == ({"standin_gemm": 2}, {}, [])


@pytest.mark.parametrize("op", ["gemm", "composite"])
def test_each_real_call_is_checked_once_and_tracing_never(torch_shim, op):
    def program():
        def layer(out, *rest):
            getattr(extension_ops, op)(out, *rest)
            return out + 1

        extension_ops = extension()
        layer(*operands())
        with torch.inference_mode():
            layer(*operands())
        layer(*operands("meta"))
        compiled = torch.compile(layer, fullgraph=True, backend=backend)
        assert compiled(*operands()).eq(2).all()
        compiled(*operands(nan_in="x"))

    backend = {"gemm": "inductor", "composite": "aot_eager"}[op]
    cache = torch_shim.folder / "inductor"
    result = torch_shim.run(
        program, RULES, TORCHINDUCTOR_CACHE_DIR=str(cache), TORCHINDUCTOR_COMPILE_THREADS="1"
    )
    assert result.found == [("nan", "input", 1, [1, 2])]
    assert (result.checked, result.reasons) == ({"standin_gemm": 4}, {})


@pytest.mark.gpu
def test_checks_join_a_graph_on_the_current_stream(torch_shim):
    def program():
        arguments, spoilt = operands("cuda"), operands("cuda", nan_in="x")
        gemm, graph = extension().gemm, torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            gemm(*arguments)
        graph.replay()
        arguments[1].copy_(spoilt[1])
        graph.replay()
        torch.cuda.synchronize()

    result = torch_shim.run(program, RULES)
    assert result.found == [("nan", "input", 1, [1, 2])]
    assert result.findings[0]["in_graph"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_returned_tensor_is_checked(torch_shim, device):
    def program():
        for fault in (None, "answer"):
            _, x, _, _, answer = operands(device, fault)
            returned = extension().gemm.new(x, answer)
            assert torch.equal(returned.view(torch.int16), answer.view(torch.int16))

    result = torch_shim.run(program, RULES)
    assert result.found == [("nan", "output", 1, [1, 2])]
    assert (result.checked, result.reasons) == ({"standin_new": 2}, {})


def test_a_schema_from_python_binds_by_position(torch_shim):
    def program():
        ops = extension()
        torch.library.define("standin::declared_in_python", GEMM)
        out, x, w, _, answer = operands()
        ops.declared_in_python(out, x, w, None, answer)
        ops.declared_in_python(*operands(nan_in="x"), "query")
        ops.declared_in_python(*operands(nan_in="bias"))

    result = torch_shim.run(program, RULES)
    assert result.found == [("nan", "weight", 1, [1, 2])]
    assert (result.checked, result.reasons) == ({"by_position": 2}, {})


def test_an_exception_passes_through_and_leaks_nothing(torch_shim):
    def program():
        arguments = operands()
        storages = [StorageWeakRef(tensor.untyped_storage()) for tensor in arguments]
        for _ in range(3):
            with pytest.raises(RuntimeError, match="the kernel refuses"):
                extension().gemm(*arguments, "throw")
        extension().gemm(*arguments)
        del arguments
        gc.collect()
        return [storage.expired() for storage in storages]

    result = torch_shim.run(program, RULES)
    assert result.value == [True] * 5
    assert result.found == []
    assert result.checked == {"standin_gemm": 1}
    assert result.reasons == {"standin_gemm": {"rejected": 3}}


def test_every_kind_of_slot_is_decoded(torch_shim):
    schema = (
        "slots(int a, SymInt? b, float c, bool d, str? e, int[]? f, ScalarType g, Device h,"
        " Tensor?[] items, Tensor undefined) -> ()"
    )
    rules = """
    rule slots other
      torch-op test slots
      named a:int b:int? c:float d:bool e:str? f:list? items:list undefined?
      skip if a=-3 b=4 c=5 d=true
      skip if e="fp8_*" f[1]=7 items.count=2 undefined=none
      input items[1]
    """

    def program():
        op = declare("test", schema)
        spoilt = torch.tensor([1, NAN])
        op(-3, 4, 5.0, True, None, None, torch.half, "cpu", [None, spoilt], None)
        op(0, None, 0.5, False, "fp8_e4m3", [6, 7], torch.half, "cpu", [None, spoilt], None)
        op(-3, 4, 5.0, False, "auto", [6, 7], torch.half, "cpu", [spoilt, spoilt.flip(0)], None)

    result = torch_shim.run(program, rules)
    assert result.found == [("nan", "input", 1, [0])]
    assert (result.checked, result.reasons) == ({"slots": 1}, {})


def test_every_format_is_read_through_strides_and_offsets(torch_shim):
    dtypes = {
        "fp16": torch.float16,
        "bf16": torch.bfloat16,
        "fp32": torch.float32,
        "e4m3": torch.float8_e4m3fn,
        "e5m2": torch.float8_e5m2,
        "e8m0": torch.float8_e8m0fnu,
    }
    rules = "".join(
        f"rule {name} other\ntorch-op test {name}\nnamed w\nweight w\n" for name in dtypes
    )

    def program():
        whole = torch.full((8, 8), NAN)
        whole[2:6, 1:7:2] = 1
        whole[5, 3] = NAN
        for name, dtype in dtypes.items():
            declare("test", f"{name}(Tensor w) -> ()")(whole.to(dtype)[2:6, 1:7:2].t())

    findings = torch_shim.run(program, rules).findings
    assert {f["op"]: (f["format"], f["count"], f["first"]) for f in findings} == {
        name: (name, 1, [1, 3]) for name in dtypes
    }


def test_a_broadcast_scale_is_read_through_its_zero_strides(torch_shim):
    def program():
        op = declare("test", "op(Tensor descale) -> ()")
        for value in (1, NAN):
            op(torch.tensor([value, NAN])[0].expand(3, 2))

    rules = "rule op attention\ntorch-op test op\nnamed descale\nk_scale descale"
    result = torch_shim.run(program, rules)
    assert result.found == [("scale-nan", "k_scale", 6, [0, 0])]
    assert result.findings[0]["run"] == 2


def test_what_cannot_be_bound_runs_untouched_and_is_listed(torch_shim):
    x = torch.tensor([NAN])
    cases = {
        # name: the rule's signature, the schema, in Python, the arguments, the reason
        "unparsed": ("named x", f"Tensor x, int{'[]' * 9} n", False, [x, []], "schema"),
        "renamed": ("named x", "Tensor y", False, [x], "argument"),
        "retyped": ("named x", "Tensor y, int x", False, [x, 1], "signature"),
        "nameless": ("named x", "Tensor x", True, [x], "signature"),
        "miscounted": ("args x", "Tensor x, int n", True, [x, 1], "signature"),
        "mistyped": ("args x n", "Tensor x, int n", True, [x, 4096], "signature"),
        "long_list": ("named x", "Tensor x, int[] n", False, [x, [0] * 300], "limit"),
        "long_text": ("named x", "Tensor x, str s", False, [x, "a" * 2000], "limit"),
        "double": ("named x", "Tensor x", False, [x.double()], "dtype"),
        "sparse": ("named x", "Tensor x", False, [x.to_sparse()], "device"),
    }
    rules = "".join(
        f"rule {name} other\ntorch-op test {name}\n{case[0]}\ninput x\n"
        for name, case in cases.items()
    )

    def program():
        key = "CompositeExplicitAutograd"
        answers = [
            declare("test", f"{name}({schema}) -> int", lambda *_: 7, key, in_python)(*arguments)
            for name, (_, schema, in_python, arguments, _) in cases.items()
        ]
        answers.append(declare("test", "unruled(Tensor[] x) -> int", lambda _: 7)([x]))
        answers.append(declare("test", "query(int n) -> int", lambda _: 7, key)(1))
        return answers

    result = torch_shim.run(program, rules)
    assert result.value == [7] * (len(cases) + 2)
    assert result.reasons == {name: {case[-1]: 1} for name, case in cases.items()} | {
        "test::unruled": {"no-rule": 1}
    }
    assert (result.found, result.checked) == ([], {})
    assert "Exception in aoti_torch" not in result.stderr


def test_an_output_that_the_kernel_moves_is_not_read(torch_shim):
    def program():
        def grow(out):
            out.resize_(1 << 20).zero_()

        declare("test", "grow(Tensor! out) -> ()", grow)(torch.full((64,), NAN))

    result = torch_shim.run(program, "rule grow other\ntorch-op test grow\nnamed out\noutput out")
    assert (result.found, result.reasons) == ([], {"grow": {"resized": 1}})


def test_kernels_past_the_limit_still_run_and_are_listed(torch_shim):
    header = (ROOT / "shim/hooks/torch/trampolines.h").read_text()
    limit, for_any_op = map(int, re.findall(r"TRAMPOLINES\w* = (\d+)", header))
    rules = "rule ruled other\ntorch-op test ruled*\nnamed x\ninput x"

    def program():
        def declare_all(name, count):
            return [
                declare("test", f"{name}{i}(Tensor x) -> int", lambda _, i=i: i)
                for i in range(count)
            ]

        unruled = declare_all("plain", for_any_op + 1)
        ruled = declare_all("ruled", limit - for_any_op + 2)
        return [op(torch.ones(1)) for op in unruled + ruled]

    result = torch_shim.run(program, rules)
    assert result.value == [*range(for_any_op + 1), *range(limit - for_any_op + 2)]
    assert result.checked == {"ruled": limit - for_any_op}
    assert result.summary["unchecked"] == for_any_op + 3
    assert result.reasons["ruled"] == {"limit": 2}


def test_every_way_to_register_that_this_pytorch_has_is_hooked():
    headers = Path(torch.__file__).parent / "include/torch/csrc"
    shims = "inductor/aoti_torch/c/shim.h", "stable/c/shim.h"
    text = "".join((headers / shim).read_text() for shim in shims)
    declared = set(re.findall(r"(\w*torch_library_(?:init|def|impl)\w*)\(", text))
    hooked = re.findall(
        r"HOOKED\((\w+)", (ROOT / "shim/hooks/torch/stable/imports.def").read_text()
    )
    assert "torch_library_impl" in declared
    assert declared <= set(hooked)


@pytest.mark.parametrize("level", ["full", "off"])
def test_registration_and_level_off_leave_no_trace(torch_shim, level):
    def program():
        def threads():
            return set(os.listdir("/proc/self/task"))

        torch.set_num_threads(1)
        before = threads()
        ops = extension()
        declare("_C_cache_ops", "reshape_and_cache_flash(Tensor key) -> ()")
        if level == "off":
            ops.gemm(*operands(nan_in="x"))
        return threads() - before

    result = torch_shim.run(program, RULES, QUANTSAN_LEVEL=level)
    assert (result.value, result.logs, result.stderr) == (set(), [], "")
