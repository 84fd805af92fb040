"""Calls a stand-in kernel under a real schema, each time in a new process."""

from dataclasses import dataclass

import torch

from harness.outcomes import in_child
from harness.torch_ops import declare
from torch_rules.operands import Operand, Unread, spoil, unread

UNMENTIONED = {
    "Tensor": unread("fp32", 4),
    "int": 0,
    "bool": False,
    "float": 1.0,
    "str": "",
    "List[int]": [],
}


@dataclass
class Call:
    """`mode` maps arguments to values, and "result[i]" to what is returned."""

    space: str
    schema: str
    mode: dict
    label: str | None = None  # of the operand that gets a fault
    role: str | None = None  # in which it gets it

    def __post_init__(self):
        arguments = torch._C.parse_schema(self.schema).arguments
        self.names = [x.name for x in arguments]
        self.required = [x.name for x in arguments if x.type.kind() != "OptionalType"]

    @property
    def operands(self):
        """Those of the mode that this version of the op has."""
        returns = "result" not in self.names and not self.schema.endswith("()")
        return {
            label: value
            for label, value in self.mode.items()
            if label in self.names or (returns and label.startswith("result"))
        }

    @property
    def is_possible(self):
        """False if this version of the op lacks a flag of the mode, or needs what it leaves out."""
        flags = {name for name, value in self.mode.items() if isinstance(value, bool)}
        left_out = {name for name, value in self.mode.items() if value is None}
        return flags <= set(self.names) and left_out.isdisjoint(self.required)

    def with_each_fault(self):
        return [
            Call(self.space, self.schema, self.mode, label, role)
            for label, operand in self.operands.items()
            if isinstance(operand, Operand)
            for role in operand.role.split("+")
        ]


def unmentioned(argument):
    """None if it may be, and else of no interest."""
    if argument.has_default_value():
        return argument.default_value
    return None if argument.type.kind() == "OptionalType" else UNMENTIONED[str(argument.type)]


def build(call, label, value, written):
    """The value as it is before the kernel, or after it."""
    if not isinstance(value, Operand):
        return value.build() if isinstance(value, Unread) else value
    if value.role.startswith("output") and not written:
        return spoil(value.build())
    faulty = label == call.label and call.role.startswith("output") == written
    # A bad cache is searched only when it has spoiled the output.
    reads_bad_cache = call.label and call.role == "input" and call.mode[call.label].is_cache
    return value.build(faulty or bool(written and reads_bad_cache))


def results(call, returns):
    is_list = len(returns) == 1 and returns[0].type.kind() == "ListType"
    labels = [f"result[{i}]" for i in range(2 if is_list else len(returns))]
    labels = ["result"] if len(labels) == 1 else labels
    values = [build(call, x, call.mode.get(x, UNMENTIONED["Tensor"]), True) for x in labels]
    return values if is_list else tuple(values) if len(values) > 1 else next(iter(values), None)


def run(call):
    schema = torch._C.parse_schema(call.schema)
    values = {x.name: call.mode.get(x.name, unmentioned(x)) for x in schema.arguments}
    arguments = {name: build(call, name, value, False) for name, value in values.items()}

    def kernel(*_, **__):
        for name, value in values.items():
            if isinstance(value, Operand) and "output" in value.role:
                written = build(call, name, value, True)
                arguments[name].untyped_storage().copy_(written.untyped_storage())
        return results(call, schema.returns)

    declare(call.space, call.schema, kernel)(**arguments)


def run_each(calls):
    """Runs each call in a child. Returns the process ids."""
    torch.set_num_threads(1)
    return [in_child(run, call) for call in calls]
