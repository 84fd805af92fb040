"""A `writes` line lets a GEMM's checks run beside the op behind it, and changes nothing else."""

import contextlib
import re

import pytest

from harness.allocator import allocated
from harness.api import Api
from harness.kernels import Kernel
from harness.modules import GEMM_RULES, Gemm, load
from harness.tensors import ones

RULES = f"""{GEMM_RULES}
rule small other
  tvm-ffi small op
  args x y count:int
  writes y

rule small_kernel other
  kernel small
  args x y
  tensor y bf16 32
  writes y

rule small_function other
  function small
  named x y
  writes y
"""
CHECKS_IT = "rule mine other\n tvm-ffi small op\n args x y count:int\n output y\n"


class Layer:
    """A GEMM, and ops to put behind it. Each is one node, as is the GEMM."""

    def __init__(self, machine):
        self.machine, self.gemm = machine, Gemm(machine)
        self.x, self.y, self.z = self.gemm.out, *(ones(machine, "bf16", (4, 8)) for _ in range(2))
        self.module = load(machine, "small")

    def copy(self):
        self.machine.enqueue_copy(self.y.address, self.x.address, 64)
        return 0

    def op(self, *arguments, then=lambda: None, name="op"):
        def body():
            self.copy()
            then()

        self.module.set_body(body)
        getattr(self.module, name)(*(arguments or (self.x, self.y, 0)))

    def failing_op(self):
        with contextlib.suppress(RuntimeError, ZeroDivisionError):
            self.op(then=lambda: 1 / 0)

    def function(self, **tensors):
        Api(self.machine).op("small", self.copy, **tensors)


def waits(machine, follow):
    """Whether the first node behind the GEMM waits for any check."""
    layer = Layer(machine)
    layer.gemm()
    shape = machine.capture(lambda: (layer.gemm(), follow(layer))).shape()
    assert any(re.match(r"check\(.*copy", node) for node in shape), shape
    return "copy(copy())" not in shape


def inner_function(layer):
    layer.function(x=layer.x, y=layer.z)


def uncounted_function(layer):
    Api(layer.machine).op("other", lambda: 0, x=layer.x)


def allocate_over_output(layer):
    allocated(layer.x.address, 512)


BESIDE = {
    "reads": lambda x: x.op(),
    "allocates elsewhere": lambda x: x.op(then=lambda: allocated(x.z.address, 64)),
    "calls an op with no rule": lambda x: x.op(then=lambda: uncounted_function(x)),
    "function reads": lambda x: x.function(x=x.x, y=x.y),
}
BEHIND = {
    "writes": lambda x: x.op(x.y, x.x, 0),
    "writes in place": lambda x: x.op(x.x, x.x, 0),
    "no rule": lambda x: x.op(name="other_op"),
    "allocates over": lambda x: x.op(then=lambda: allocate_over_output(x)),
    "allocates after a call": lambda x: x.op(
        then=lambda: (uncounted_function(x), allocate_over_output(x))
    ),
    "allocates in a call": lambda x: x.op(
        then=lambda: Api(x.machine).op("other", lambda: allocate_over_output(x) or 0, x=x.x)
    ),
    "other signature": lambda x: x.op(x.x, x.y),
    "address": lambda x: x.op(x.x, x.y, x.x.address),
    "fails": lambda x: x.failing_op(),
    "calls a noted op": lambda x: x.op(then=lambda: inner_function(x)),
    "calls a checked op": lambda x: x.op(then=lambda: Api(x.machine).check("z", 0, x.z)),
    "function writes": lambda x: x.function(x=x.y, y=x.x),
    "unlisted argument": lambda x: x.function(x=x.z, y=x.y, workspace=x.x),
}


def test_an_op_waits_for_an_output_check_unless_it_is_known_to_leave_the_output(cuda):
    def program(machine):
        allocated(1 << 20, 1)
        return {name: waits(machine, follow) for name, follow in (BESIDE | BEHIND).items()}

    assert cuda.run(program, RULES).value == {name: name in BEHIND for name in BESIDE | BEHIND}


def test_an_op_waits_while_no_allocator_is_seen(cuda):
    assert cuda.run(lambda machine: waits(machine, Layer.op), RULES).value


def test_a_single_kernel_needs_no_allocator(standin):
    def program(machine):
        layer = Layer(machine)
        layer.gemm()

        def shape(name, x, y):
            kernel = Kernel(machine, name, [x, y], copies=64)
            return machine.capture(lambda: (layer.gemm(), kernel())).shape()

        x, y = layer.x, layer.y
        return shape("small", x, y), shape("small", y, x), shape("other", x, y)

    def kernel_waits(shape):
        """A shape calls every kernel a check, and only this one can wait for the output check."""
        return any(node.count("copy()") > 1 for node in shape)

    shapes = standin.run(program, RULES).value
    assert list(map(kernel_waits, shapes)) == [False, True, True], shapes


CAST = (
    "_ZN2at6native29vectorized_elementwise_kernelILi4EZNS0_23float8_copy_kernel_cudaERNS_18"
    "TensorIteratorBaseEEUlN3c108BFloat16EE_St5arrayIPcLm2EEEEviT0_T1_"
)


def test_an_aten_cast_into_a_new_block_needs_no_rule(standin):
    """The stand-in copies from the first parameter to the second. The third is the output."""

    def program(machine):
        layer = Layer(machine)
        layer.gemm()

        def kernel_waits(name, output, *blocks):
            kernel = Kernel(machine, name, [layer.z, layer.y, output], copies=64)

            def work():
                layer.gemm()
                for block, size in blocks:
                    allocated(block, size)
                kernel()

            return any(node.count("copy()") > 1 for node in machine.capture(work).shape())

        x, y = layer.x, layer.y
        new, other = (y.address, 64), (layer.z.address, 64)
        return [
            kernel_waits(CAST, y, new),
            kernel_waits(CAST, x, (x.address, 64)),
            kernel_waits(CAST, x, new),
            kernel_waits(CAST, y, new, other),
            kernel_waits(CAST.replace("float8_copy", "float8_trap"), y, new),
        ]

    assert standin.run(program, RULES).value == [False, True, True, True, True]


def replay_with_fault(machine):
    allocated(1 << 20, 1)
    layer = Layer(machine)
    graph = machine.capture(lambda: (layer.gemm(), layer.op(layer.gemm.x, layer.y, 0)))
    graph()
    machine.synchronize()
    layer.gemm.result[1, 2] = float("nan")
    graph()
    machine.synchronize()


def test_the_op_is_counted_and_faults_are_found_as_with_no_rule(cuda):
    ruled, plain = (cuda.run(replay_with_fault, rules) for rules in (RULES, GEMM_RULES))
    assert ruled.found == plain.found == [("nan", "output", 1, [1, 2])]
    assert ruled.reasons == plain.reasons == {"small::op": {"no-rule": 1}}
    assert ruled.gaps == plain.gaps


@pytest.mark.parametrize("rules", [RULES + CHECKS_IT, CHECKS_IT + RULES])
def test_a_rule_that_checks_the_op_wins(host, rules):
    def program(machine):
        x, y = (ones(machine, "bf16", (4, 8)) for _ in range(2))
        y[0, 3] = float("nan")
        load(machine, "small").op(x, y, 0)

    assert host.run(program, rules).found == [("nan", "output", 1, [0, 3])]


def test_a_wrong_line_is_refused_by_name(host):
    problems = {
        "writes": "expected 'writes NAME...'",
        "writes y if n=1": "with no conditions",
        "writes z": "unknown argument 'z'",
        "writes y[0]": "whole arguments",
        "writes _": "whole arguments",
        "writes y\n input x": "has a writes line",
        "writes y\n engine": "has a writes line",
    }
    rules = "".join(f"rule r other\n tvm-ffi small op\n args x y _ n:int\n {x}\n" for x in problems)
    result = host.run(lambda machine: Gemm(machine)(), rules)
    messages = [x for x in result.messages if "This rule is not used" in x]
    for problem, message in zip(problems.values(), messages, strict=True):
        assert problem in message
