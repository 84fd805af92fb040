"""The launch hook, on the stand-in driver: every way in, and what a launch's arguments may hold."""

from ctypes import CDLL, c_char_p, c_int64, c_uint64, c_void_p

import pytest

from harness.kernels import FUNCTIONS, PER_THREAD_STREAM, ROUTES, Kernel, reach
from harness.modules import GEMM_RULES, Gemm
from harness.tensors import ones

NAN = float("nan")
HEAD = "rule copy quantize\n kernel *copy_fp8*\n args x y rows:int columns:int pitch:int\n"
RULES = (
    HEAD
    + """
  tensor x bf16 rows:pitch columns
  tensor y bf16 rows:pitch columns
  input x
  output y
"""
)


def copying(machine, numbers=(4, 24, 32), **options):
    x, y = (ones(machine, "bf16", (4, 24), pitch=32) for _ in range(2))
    y[...] = NAN  # unwritten memory, which must not be read before the kernel
    return x, y, Kernel(machine, "_Z8copy_fp8", [x, y, *numbers], x.storage.nbytes, **options)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
def test_every_launch_function_finds_a_fault_after_its_healthy_twin(standin, route, captured):
    def program(machine):
        machine.use_stream(c_void_p(PER_THREAD_STREAM))
        for column, name in enumerate(FUNCTIONS):
            x, y, kernel = copying(machine)

            def step(kernel=kernel, name=name):
                assert kernel(name, route) == 0

            step = machine.capture(step) if captured else step
            step()
            assert (y.download() == 1).all()
            x[2, column] = NAN
            step()
            x[2, column] = 1
            step()
        machine.synchronize()

    # With a weight, each kernel has a site of its own.
    result = standin.run(program, RULES.replace("input x", "weight x"))
    assert result.found == [("nan", "weight", 1, [2, column]) for column in range(4)]
    assert {f["in_graph"] for f in result.findings} == {captured}
    assert (result.summary["checked"], result.summary["unchecked"]) == (4 if captured else 12, 0)
    assert result.unruled_launches == {}


@pytest.mark.parametrize("options", [{}, {"image": b"text"}], ids=["CUkernel", "CUfunction"])
@pytest.mark.parametrize("packed", [False, True], ids=["pointers", "buffer"])
def test_both_kinds_of_handle_and_of_parameter_list(standin, options, packed):
    def program(machine):
        x, _, kernel = copying(machine, **options)
        kernel(packed=packed)
        x[3, 23] = NAN
        kernel(packed=packed)

    result = standin.run(program, RULES)
    assert (result.found, result.findings[0]["run"]) == ([("nan", "input", 1, [3, 23])], 2)


@pytest.mark.parametrize(
    ("numbers", "reason"),
    [
        ((5, 24, 32), "allocation"),
        ((4, 33, 32), "allocation"),
        ((-1, 24, 32), "layout"),
        ((4, 24, -32), "layout"),
        ((c_int64(1 << 40), 24, c_int64(1 << 40)), "layout"),
        ((0, 24, 32), "empty"),
        ((4, 24), "signature"),
        ((4, 24, 32, 0), "signature"),
    ],
)
def test_a_launch_that_does_not_fit_is_forwarded_and_not_read(standin, numbers, reason):
    def program(machine):
        _, y, kernel = copying(machine, numbers)
        return kernel(), (y.download() == 1).all()

    result = standin.run(program, RULES)
    assert (result.value, result.found) == ((0, True), [])
    assert result.reasons == {"copy": {reason: 1}}


def test_a_pointer_to_no_allocation_or_with_no_tensor_line_is_not_read(standin):
    def program(machine):
        x = ones(machine, "bf16", (4, 24))
        Kernel(machine, "copy_fp8", [c_uint64(4096), x, 4, 24, 24])()
        Kernel(machine, "copy_fp8", [x, x, 4, 24, 24])()

    result = standin.run(program, RULES.replace("tensor y", "#"))
    assert result.reasons == {"copy": {"allocation": 1, "device": 1}}


def test_a_refused_launch_keeps_its_result(standin):
    def program(machine):
        _, _, kernel = copying(machine)
        return machine.driver.cuLaunchKernel(kernel.handle, *[1] * 6, 0, None, None, None)

    result = standin.run(program, RULES)
    assert result.value == standin.run(program, preload=False).value != 0
    assert result.reasons == {"copy": {"signature": 1}}


def test_a_launch_with_no_rule_is_counted_if_it_computes_in_a_low_precision_type(standin):
    def program(machine):
        for name in ("float8_quant", "gemm_FP4", "float8_copy", "gemm_float4", "add_bf16"):
            kernel = Kernel(machine, name, [])
            assert (kernel(), kernel()) == (0, 0)

    result = standin.run(program)
    assert result.unruled_launches == {"float8_quant": 2, "gemm_FP4": 2}
    assert result.log[-1]["unchecked"] == 4


@pytest.mark.parametrize(("name", "level"), [("add_bf16", "full"), ("copy_fp8", "off")])
def test_other_launches_start_nothing(standin, name, level):
    result = standin.run(lambda m: Kernel(m, name, [])(), RULES, QUANTSAN_LEVEL=level)
    assert (result.value, result.stderr, result.logs) == (0, "", [])


@pytest.mark.parametrize("route", ROUTES[1:])
@pytest.mark.parametrize(("level", "is_wrapped"), [("off", False), (" OFF", False), ("fast", True)])
def test_at_level_off_a_lookup_gives_the_drivers_own_function(standin, route, level, is_wrapped):
    def program(machine):
        owner = (c_char_p * 4)()  # a Dl_info
        assert CDLL(None).dladdr(reach(machine, "cuLaunchKernel", route), owner)
        return owner[0].endswith(b"libquantsan.so")

    assert standin.run(program, QUANTSAN_LEVEL=level).value == is_wrapped


def test_neither_the_shims_launches_nor_those_in_a_checked_call_are_counted(standin):
    def program(machine):
        gemm, (x, _, kernel) = Gemm(machine), copying(machine)
        x[0, 0] = NAN
        copy, unruled = gemm.kernel, Kernel(machine, "cast_e4m3", [])
        gemm.kernel = lambda: (kernel(), unruled(), copy())[-1]
        gemm()

    own = "rule own other\n kernel quantsan*\n args x\n input x\n"
    result = standin.run(program, GEMM_RULES + RULES + own)
    result.assert_silent(checked=1)
    assert result.unruled_launches == {}


def test_a_handle_that_is_reused_is_taken_for_its_new_kernel(standin):
    def program(machine):
        handles = set()
        for _ in range(2):
            plain = Kernel(machine, "add", [])
            plain()
            plain.unload()
            _, _, ruled = copying(machine)
            ruled()
            machine.synchronize()
            ruled.unload()
            handles |= {plain.handle.value, ruled.handle.value}
        return len(handles)

    result = standin.run(program, RULES)
    assert result.value == 1
    result.assert_silent(checked=2)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("kernel a b", "expected 'kernel NAME'"),
        ("tensor", "expected 'tensor POINTER"),
        ("tensor z 4", "unknown argument 'z'"),
        ("tensor x rows * 2", "with no spaces"),
        ("tensor x rows:", "on each side"),
        ("tensor x rows/0", "'0' is not a whole number from 1"),
        ("tensor x half rows", "unknown argument 'half'"),
        ("tensor x 1 1 1 1 1 1", "at most 5 axes"),
        ("tensor x 1*1*1*1*1*1*1", "at most 6 factors"),
        ("tensor x rows if", "1 to 8 conditions"),
        ("tensor x 1\n" * 17, "at most 16 tensor lines"),
    ],
)
def test_a_wrong_line_gets_one_message(standin, line, said):
    result = standin.run(lambda machine: copying(machine)[2](), f"{HEAD}{line}\ninput x")
    (message,) = result.messages
    assert said in message
    assert "is checking" not in result.stderr
