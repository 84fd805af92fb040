"""Calls a stand-in for an entry point through the real TVM-FFI, each time in a new process."""

from dataclasses import dataclass

import numpy as np

from ffi_rules.operands import Operand, Unread
from harness.modules import load
from harness.outcomes import in_child

UNMENTIONED = {"int": 0, "bool": False, "float": 1.0, "any": 1.0, "str": "", "list": []}


@dataclass
class Fault:
    label: str
    role: str
    operand: Operand

    @property
    def is_read_cache(self):
        return self.role.startswith("input") and self.role.endswith("cache")

    @property
    def places(self):
        """Two live elements, or the only one. In a cache that is read, the first sequence's."""
        live = self.operand.live_indices()
        other = len(live) // 4 if self.is_read_cache else -1
        return np.unravel_index(np.unique(live[[len(live) // 2, other]]), self.operand.shape)


def arguments_of(parameters, mode):
    """An argument that the mode does not mention is None if it may be, and else of no interest."""

    def unmentioned(kind):
        return None if kind.endswith("?") else UNMENTIONED.get(kind, Unread("fp32", (4,)))

    return {name: mode.get(name, unmentioned(kind)) for name, kind in parameters}


def faults_of(arguments):
    labelled = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, list):
            labelled |= {f"{name}[{i}]": item for i, item in enumerate(value)}
    operands = {label: x for label, x in labelled.items() if isinstance(x, Operand)}
    return [Fault(label, role, x) for label, x in operands.items() for role in x.roles]


def call(machine, module, function, arguments, fault):
    """The stand-in's "kernel" writes the outputs, which hold NaN until then."""
    tensors, outputs = {}, []

    def build(label, value):
        if isinstance(value, list):
            return [build(f"{label}[{i}]", item) for i, item in enumerate(value)]
        if not isinstance(value, Operand):
            return value.build(machine) if hasattr(value, "build") else value
        tensors[label], passed = value.build(machine)
        if value.role.startswith("output"):
            outputs.append(passed)
            garbage = np.full_like(passed.storage, 0xFF)
            machine.copy(passed.base, garbage.ctypes.data, garbage.nbytes)
        return passed

    def kernel():
        for output in outputs:
            output.upload()
        if fault and fault.role.startswith("output"):
            tensors[fault.label][fault.places] = np.nan
        elif fault and fault.is_read_cache:
            outputs[0][0] = np.nan  # Only a bad output makes quantsan search the pages.

    built = [build(name, value) for name, value in arguments.items()]
    if fault and not fault.role.startswith("output"):
        tensors[fault.label][fault.places] = np.nan
    module.set_body(kernel)
    function(*built)


def run(machine, entry, module, arguments, fault):
    owner = module.init(entry.module) if entry.is_runner else module
    call(machine, module, owner[entry.function], arguments, fault)


def run_each(machine, calls):
    """Runs each (entry point, arguments, fault) in a child. Returns the process ids."""
    pids = []
    for entry, arguments, fault in calls:
        module = load(machine, "runners" if entry.is_runner else entry.module)
        pids.append(in_child(run, machine, entry, module, arguments, fault))
    return pids
