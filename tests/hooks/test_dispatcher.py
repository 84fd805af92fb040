"""The hook on the classic dispatcher, in the real PyTorch."""

import gc
import os

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from harness import BUILD
from harness.torch_ops import keep_alive

NAN = float("nan")


def define(schema, body, key="CPU"):
    library, name = torch.library.Library("test", "FRAGMENT"), schema.partition("(")[0]
    library.define(schema)
    library.impl(name, body, key)
    keep_alive.append(library)
    return getattr(torch.ops.test, name.partition(".")[0])


def remove_last_op():
    keep_alive.pop()._destroy()


def classic_extension():
    torch.ops.load_library(BUILD / "tests/classic_extension.so")
    return torch.ops.classic


def ones(bad=False):
    x = torch.ones(2, 4)
    x[1, 2] = NAN if bad else 1
    return x


def rule(name, *lines, kind="other"):
    return "\n".join([f"rule {name} {kind}", f"torch-op test {name}", *lines, ""])


def test_importing_pytorch_and_multiplying_on_the_host_leave_no_trace(any_torch):
    def program():
        torch.set_num_threads(1)
        value = torch.nn.Linear(4, 4)(ones(bad=True)).isnan().sum().item()
        return value, len(os.listdir("/proc/self/task")), torch.__file__

    result = any_torch.run(program)
    assert (result.logs, result.stderr) == ([], "")
    assert result.value == any_torch.run(program, preload=False).value
    assert result.value[2].startswith(any_torch.first_in_path)


def test_each_operand_of_an_op_defined_in_python_is_found_and_the_twin_is_silent(any_torch):
    cases = {
        # name: the schema, the rule's lines, the call and the result for an operand x
        "optional": (
            "(Tensor? y, Tensor? x) -> ()",
            "named x? y?\ninput y\ninput x",
            lambda x: (None, x),
            None,
        ),
        "listed": ("(Tensor?[] x) -> ()", "named x:list\ninput x[1]", lambda x: ([None, x],), None),
        "returned": (
            "(Tensor y) -> Tensor",
            "named y\noutput result",
            lambda _: (ones(),),
            lambda x: x,
        ),
        "second": (
            "(Tensor y) -> (Tensor, int, Tensor)",
            "named y\noutput result[2]",
            lambda _: (ones(),),
            lambda x: (ones(True), 3, x),
        ),
        "in_list": (
            "(Tensor y) -> Tensor[]",
            "named y\noutput result[1]",
            lambda _: (ones(),),
            lambda x: [ones(True), x],
        ),
    }
    rules = "".join(rule(name, case[1]) for name, case in cases.items())

    def program():
        for name, (schema, _, arguments, returns) in cases.items():
            now = []
            op = define(name + schema, lambda *_, r=returns, now=now: r and r(now[-1]))
            for bad in (False, True, False):
                now.append(ones(bad))
                op(*arguments(now[-1]))

    result = any_torch.run(program, rules)
    assert [(f["op"], f["run"], f["first"]) for f in result.findings] == [
        (name, 2, [1, 2]) for name in cases
    ]
    assert (result.checked, result.reasons, result.gaps) == (dict.fromkeys(cases, 3), {}, [])


def test_every_kind_of_value_is_decoded(any_torch):
    schema = (
        "slots(int a, SymInt? b, float c, bool d, str? e, SymInt[]? f, Scalar g, Device h,"
        " Tensor x) -> ()"
    )
    rules = rule(
        "slots",
        "named a:int b:int? c:float d:bool e:str? f:list? g:any h:any x",
        "skip if a=-3 b=4 c=5 d=true",
        'skip if e="fp8_*" f[1]=7 f.count=2 b=none',
        "skip if g=9",
        "input x",
    )

    def program():
        op, long = define(schema, lambda *_: None), "fp8_" + "e" * 40
        for arguments in [
            (-3, 4, 5.0, True, None, None, 0),
            (0, None, 0.5, False, "fp8_e4m3", [6, 7], 0),
            (0, None, 0.5, False, long, [6, 7], 1j),
            (0, 0, 0.5, False, None, [], 9),
            (0, 0, 0.5, False, None, [], 9.0),
        ]:
            op(*arguments, "cpu", ones(True))
        op(-3, 4, 5.0, False, "auto", [6, 7], True, "cpu", ones(True).flip(0))

    result = any_torch.run(program, rules)
    assert result.found == [("nan", "input", 1, [0, 2])]
    assert (result.checked, result.reasons) == ({"slots": 1}, {})


def test_an_out_overload_an_exception_and_a_new_definition(any_torch):
    def program():
        def fill(x, *, out):
            if x.sum() == 0:
                raise KeyError("refused")
            return out.resize_(x.shape).copy_(x.sqrt())

        op = define("root.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", fill)
        zeros = torch.zeros(2, 4)
        storage = StorageWeakRef(zeros.untyped_storage())
        with pytest.raises(KeyError, match="refused"):
            op(zeros, out=ones())
        op(ones(), out=ones(True))
        del zeros
        remove_last_op()
        op = define(
            "root.out(int n, Tensor x, *, Tensor(a!) out) -> Tensor(a!)",
            lambda _, x, out: fill(x, out=out),
        )
        op(1, -ones(), out=torch.empty(0))
        gc.collect()
        return storage.expired()

    result = any_torch.run(program, rule("root.out", "named x", "input x", "output result"))
    assert (result.value, result.found) == (True, [("nan", "output", 8, [0, 0])])
    assert (result.checked, result.reasons) == ({"root.out": 2}, {"root.out": {"rejected": 1}})


def test_only_real_calls_are_checked_and_a_wrapper_hides_none(any_torch):
    def program():
        @torch.library.custom_op("test::inner", mutates_args=())
        def inner(x: torch.Tensor) -> torch.Tensor:
            return x.float()

        inner.register_fake(lambda x: x.float())
        wrapper = define("fp8_moe_forward(Tensor x) -> Tensor", lambda x: inner(x) + inner(x))
        x = ones().to(torch.float8_e4m3fn)
        wrapper(x)
        with torch.inference_mode():
            inner(x)
        inner(x.to("meta"))
        with torch._subclasses.FakeTensorMode():
            inner(torch.empty(2, 4, dtype=x.dtype))
        define("composite(Tensor x) -> Tensor", torch.neg, "CompositeExplicitAutograd")(
            ones().to("meta")
        )
        compiled = torch.compile(
            lambda x: inner(x) + 1, fullgraph=True, dynamic=True, backend="aot_eager"
        )
        assert compiled(x).eq(2).all()
        compiled(ones(True).to(x.dtype))

    result = any_torch.run(program, rule("inner", "torch-op test composite", "named x", "input x"))
    assert result.found == [("nan", "input", 1, [1, 2])]
    assert (result.checked, result.reasons, result.gaps) == ({"inner": 5}, {}, [])
    assert "Exception in aoti_torch" not in result.stderr


@pytest.mark.parametrize("level", ["full", "off"])
def test_an_extension_is_checked_when_called_from_cxx_and_counted_where_it_leaves_a_gap(
    torch_shim, level
):
    def program():
        ops, codes = classic_extension(), ones().to(torch.float8_e4m3fn)
        ops.ruled(ones(), ones())
        assert ops.call_unboxed(ones(True), ones()).isnan().sum() == 1
        for op in (ops.some_gemm, ops.some_norm, ops.some_copy):
            op(ones(), ones())
            op(codes, codes)

    rules = "rule ruled gemm\ntorch-op classic ruled\nnamed x w\ninput x\nweight w"
    result = torch_shim.run(program, rules, QUANTSAN_LEVEL=level)
    if level == "off":
        assert (result.logs, result.stderr) == ([], "")
        return
    assert (result.found, result.checked) == ([("nan", "input", 1, [1, 2])], {"ruled": 2})
    assert result.reasons == {"classic::some_gemm": {"no-rule": 1}}
    assert result.gaps == [("classic::some_gemm", "no-rule")]
