"""Outside PyTorch, captures of the same ops keep one topology, which cuGraphExecUpdate needs."""

import itertools
import random
from ctypes import c_uint64

import pytest

from harness.dataflow import BYTES, RULES, Device, Step
from harness.machine import WITHOUT_PYTORCH
from harness.modules import PRODUCT_RULES, Gemm, Product

CALLS_THAT_GET_A_PROBE = 16


def topology(graph):
    """As the driver pairs nodes: by the order of each one's edges."""
    edges = graph.edges()
    numbers = {node: number for number, node in enumerate(edges)}
    return tuple(tuple((numbers[x], early) for x, early in edges[node].items()) for node in numbers)


def updated_in_turn(machine, graphs):
    """Returns how many topologies they have. The stand-in driver cannot update a graph."""
    if hasattr(machine.driver, "cuGraphExecUpdate_v2"):
        for graph in graphs[1:]:
            info = (c_uint64 * 3)()
            machine.call("cuGraphExecUpdate_v2", graphs[0].executable, graph.handle, info)
    return len(set(map(topology, graphs)))


def other_sizes(machine):
    sizes = [(4, 8, 32), (4, 4096, 4096), (6400, 8, 4000), (4096, 2048, 32)]
    gemms = [Product(machine, (rows, depth), columns) for rows, columns, depth in sizes]
    return [machine.capture(lambda gemm=gemm: (gemm(), gemm(), gemm())) for gemm in gemms]


def weights_that_have_run(machine):
    gemms = [Product(machine, (4, 1024), 1100) for _ in range(CALLS_THAT_GET_A_PROBE)]
    return [machine.capture(lambda: [gemm() for gemm in gemms]) for _ in range(2)]


def other_addresses(machine):
    device, rng = Device(machine), random.Random(0)

    def work():
        for number in range(8):
            x, out = rng.sample(range(0, 4 * BYTES, BYTES), 2)
            device.run(Step("gemm", x, out, number))

    device.run(*(Step("gemm", 0, BYTES, number) for number in range(8)))
    return [machine.capture(work) for _ in range(8)]


def many_graphs_later(machine):
    gemm = Gemm(machine, (4096, 4096))
    first = machine.capture(lambda: (gemm(), gemm()))
    machine.hold_graphs(gemm)
    return [first, machine.capture(lambda: (gemm(), gemm()))]


each_difference = pytest.mark.parametrize(
    ("capture", "rules"),
    [
        pytest.param(
            capture, RULES if capture is other_addresses else PRODUCT_RULES, id=capture.__name__
        )
        for capture in (other_sizes, weights_that_have_run, other_addresses, many_graphs_later)
    ],
)


@each_difference
@pytest.mark.parametrize("level", ["fast", "full", "deep"])
def test_a_graph_can_be_updated_with_another_capture_of_its_ops(cuda, capture, rules, level):
    def program(machine):
        return updated_in_turn(machine, capture(machine))

    result = cuda.run(program, rules, QUANTSAN_LEVEL=level, **WITHOUT_PYTORCH)
    assert (result.value, result.reasons, result.messages) == (1, {}, [])


@each_difference
def test_under_pytorch_each_capture_gets_its_own_schedule(cuda, capture, rules):
    assert cuda.run(lambda machine: len(set(map(topology, capture(machine)))), rules).value > 1


@pytest.mark.parametrize("level", ["fast", "full"])
def test_under_pytorch_graphs_with_the_same_edges_can_be_updated(cuda, level):
    """SGLANG_ENABLE_CUDA_GRAPH_DEDUP compares nodes and edges, but not the types of the edges. Each
    list of ops is captured where small graphs may fork, and where they may not."""
    kinds = [x for n in (1, 2, 3) for x in itertools.product(["norm", "gemm", "kernel"], repeat=n)]
    lists = [
        [Step(kind, 0, 0 if kind == "norm" else BYTES, n, early=True) for n, kind in enumerate(x)]
        for x in kinds
    ]

    def edges_of(graph):
        return [sorted(node for node, _ in edges) for edges in topology(graph)]

    def program(machine):
        device = Device(machine)
        device.run(*itertools.chain(*lists))
        first = [device.capture(steps)[0] for steps in lists]
        machine.hold_graphs(lambda: device.run(Step("gemm", 0, BYTES, 40)))
        pairs = zip(first, (device.capture(steps)[0] for steps in lists), strict=True)
        return {
            kind: updated_in_turn(machine, pair)
            for kind, pair in zip(kinds, pairs, strict=True)
            if edges_of(pair[0]) == edges_of(pair[1])
        }

    topologies = cuda.run(program, RULES, QUANTSAN_LEVEL=level).value
    assert ("norm", "kernel") in topologies
    assert [kind for kind, count in topologies.items() if count > 1] == []
