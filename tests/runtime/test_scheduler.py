"""A captured op's scans may wait for later ops, but only while their buffers stay unwritten."""

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

import pytest

from harness.dataflow import (
    BYTES,
    COOPERATIVE,
    ENGINE_RULES,
    FINITE,
    NAN_BYTE,
    PROGRAMMATIC_SERIALIZATION,
    ROW_BYTES,
    RULES,
    Device,
    Step,
)
from harness.kernels import PER_THREAD_STREAM, reach
from harness.live import wait_for
from harness.machine import BEFORE_HOPPER, GLOBAL, SMALL_GRAPHS_THAT_FORK, Graph
from harness.modules import load
from harness.records import PLAIN_RULES, RECORD, Marked, marks, record_of
from harness.shim import problems
from harness.tensors import Scales, ones

CLEAN, BAD, X, OUT, Y, Z, CACHE, PAGE = (BYTES * n for n in range(8))
REPLAYS = 6
# It writes NaN to row 1, column 2 of its output.
FAULTY = Step("gemm", X, OUT, 1, fault=(BAD, OUT + ROW_BYTES + 4))
CREATED = ("nan", "output", 1, [1, 2])
HELD = Step("gemm", CLEAN, Y, 40)  # all that a small graph holds


def device_on(machine):
    device = Device(machine)
    device.memory[BAD : BAD + BYTES] = NAN_BYTE
    return device


def bystanders(first, count=3):
    return [Step("gemm", CLEAN, Y, number) for number in range(first, first + count)]


def writers(buffer, source):
    """Each way of copying `source` over a buffer, or of filling it with the like."""
    byte = NAN_BYTE if source == BAD else FINITE
    fill = Step("memset", out=buffer, byte=byte)
    return {
        "kernel": [Step("kernel", source, buffer)],
        "copy": [Step("copy", source, buffer)],
        "memset": [fill],
        "stream": [Step("wait", stream=1), fill._replace(stream=1), *bystanders(20), Step("wait")],
        "output": [Step("gemm", source, buffer, 20)],
        "workspace": [Step("gemm", CLEAN, Z, 20, workspace=buffer)],
        "temporary": [Step("gemm", CLEAN, Z, 20, temporary=buffer)],
    }


def replayed(steps, afterwards=()):
    def program(machine):
        device = device_on(machine)
        replay, beside = device.capture(steps)
        for _ in range(REPLAYS):
            device.run(*(Step("copy", CLEAN, buffer) for buffer in (X, OUT)))
            replay()
            device.run(*afterwards)
        return beside

    return program


@pytest.mark.parametrize("writer", ["kernel", "copy", "memset", "stream", "output", "end"])
def test_a_bad_output_is_found_before_it_is_overwritten(cuda, writer):
    """Behind the end of the capture comes whatever the host puts in the stream."""
    ways = writers(OUT, CLEAN)
    steps = [FAULTY, *bystanders(2, 1), *ways.get(writer, []), *bystanders(3, 3 * (writer in ways))]
    result = cuda.run(replayed(steps, ways["memset"]), RULES)
    assert (result.found, result.summary["repeats"]) == ([CREATED], REPLAYS - 1)
    assert result.value, "the checks were not left to the scheduler"


@pytest.mark.parametrize("buffer", [X, OUT], ids=["input", "output"])
@pytest.mark.parametrize("writer", ["kernel", "copy", "memset", "stream", "workspace", "temporary"])
def test_nan_that_is_put_in_a_dead_buffer_is_not_the_last_users(cuda, writer, buffer):
    steps = [Step("gemm", X, OUT, 1), *writers(buffer, BAD)[writer], *bystanders(2)]
    cuda.run(replayed(steps), RULES).assert_silent(sum(x.kind == "gemm" for x in steps))


@pytest.mark.parametrize(
    ("attribute", "early_edges"),
    [(COOPERATIVE, 0), (0, 1), (PROGRAMMATIC_SERIALIZATION, 2)],
    ids=["cooperative", "ordinary", "programmatic"],
)
def test_a_kernel_starts_as_early_as_it_may_and_overwrites_nothing_unscanned(
    cuda, attribute, early_edges
):
    """One such edge is from the check, and the other is the host's own, from the GEMM."""
    replays = 200

    def program(machine):
        device, nodes = device_on(machine), set()

        def work():
            device.run(FAULTY._replace(early=True))
            earlier = machine.captured_nodes()
            device.launch(OUT, CLEAN, BYTES, attribute)
            nodes.update(machine.captured_nodes() - earlier)

        graph = machine.capture(work)
        for _ in range(replays):
            graph()
        edges = graph.edges()
        return sum(sum(edges[node].values()) for node in nodes)

    result = cuda.run(program, RULES)
    assert (result.found, result.summary["repeats"]) == ([CREATED], replays - 1)
    assert result.value == early_edges


@pytest.mark.parametrize(
    ("earlier", "calls", "forks"), [(-1, 15, True), (0, 15, False), (0, 16, True)]
)
def test_beside_many_small_graphs_only_large_ones_fork(cuda, earlier, calls, forks):
    steps = [FAULTY, *bystanders(2, calls - 2), *writers(OUT, CLEAN)["output"]]

    def program(machine):
        device = device_on(machine)
        machine.hold_graphs(lambda: device.run(HELD), SMALL_GRAPHS_THAT_FORK + earlier)
        replay, beside = device.capture(steps)
        replay()
        return any(beside)

    result = cuda.run(program, RULES)
    assert (result.value, result.found) == (forks, [CREATED])


def test_before_hopper_a_graph_that_does_not_fork_is_a_line(standin):
    """An edge of the host's beside a launch would cost a branch. The norm is checked in front."""
    steps = [Step("kernel", CLEAN, Z), Step("norm", Z, Z, 2), FAULTY, Step("kernel", CLEAN, OUT)]

    def program(machine):
        device = device_on(machine)
        machine.hold_graphs(lambda: device.run(HELD))
        replay, _ = device.capture(steps)
        replay()
        return sorted(map(len, replay.edges().values()))

    result = standin.run(program, RULES, **BEFORE_HOPPER)
    assert result.found == [CREATED]
    assert result.value == [0] + [1] * (len(result.value) - 1)


def test_a_graph_that_allocates_is_checked_though_no_edge_can_be_removed(gpu):
    def program(machine):
        device, address = device_on(machine), c_uint64()

        def work():
            machine.call("cuMemAllocAsync", byref(address), c_size_t(BYTES), machine.stream)
            device.run(FAULTY, Step("copy", CLEAN, OUT))
            machine.call("cuMemFreeAsync", address, machine.stream)

        machine.capture(work)()

    result = gpu.run(program, RULES)
    assert (result.found, result.messages) == ([CREATED], [])


def test_small_graphs_fork_again_once_the_others_are_gone(cuda):
    """vLLM's older model runner frees the graphs by which it has measured their memory."""
    steps = [FAULTY, *bystanders(2, 13), *writers(OUT, CLEAN)["output"]]

    def program(machine):
        device = device_on(machine)
        for graph in machine.hold_graphs(lambda: device.run(HELD)):
            machine.call("cuGraphDestroy", graph)
        # The driver tells of a graph's end on a thread of its own.
        wait_for(lambda: any(device.capture(steps)[1]))

    assert cuda.run(program, RULES).messages == []


def test_no_scan_passes_a_library_call_until_the_allocator_has_been_seen(cuda):
    def program(machine):
        first, second = Marked(machine), Marked(machine)
        copy, garbage = second.kernel, first.out
        second.kernel = lambda: (machine.enqueue_fill(garbage.base, NAN_BYTE, 64), copy())
        replay = machine.capture(lambda: (first(), second(), second()))
        for _ in range(REPLAYS):
            replay()

    cuda.run(program, PLAIN_RULES).assert_silent(checked=3)


SLACK_RULES = f"""{RULES}
rule scaled gemm
  tvm-ffi scaled op
  args x scales out
  input x
  input_scale scales e8m0 of=x block=32 layout=128x4
  output out
"""


def overwrite(device, tensor, source):
    """By a checked op that has it as its workspace, so that the ops around it stay one chain."""
    machine, arguments = device.machine, device.arguments(Step("gemm", CLEAN, Z, 30))[:3]
    whole = tensor.view(lambda _: tensor.storage)

    def body():
        machine.enqueue_copy(tensor.base, source.base, tensor.storage.nbytes)

    device.module.set_body(body)
    device.module.op(*arguments, whole, 30)


@pytest.mark.parametrize("was_there", [True, False], ids=["before", "after"])
@pytest.mark.parametrize(
    "suspect", [("x", "k-padding", 3 * 128 + 100), ("scales", "scale-padding", 2 * 16 + 3)]
)
def test_a_bad_output_names_the_slack_that_the_op_read(cuda, suspect, was_there):
    name, _, byte = suspect

    def program(machine):
        device, module = device_on(machine), load(machine, "scaled")
        x, scales = ones(machine, "e4m3", (5, 96), 128), Scales(machine, "e8m0", (5, 3), "128x4")
        spoilt, out = {"x": x, "scales": scales}[name], ones(machine, "bf16", (5, 8))
        for tensor in (x, scales):
            tensor.storage[tensor.storage == NAN_BYTE] = 0
        newer = ones(machine, "uint8", spoilt.storage.shape)
        newer[...] = spoilt.storage
        newer[byte - 1] = NAN_BYTE
        spoilt.storage[byte] = NAN_BYTE * was_there
        x.upload(), scales.upload()

        def work():
            module.set_body(lambda: machine.enqueue_fill(out.base, NAN_BYTE, 2))
            module.op(x, scales, out)
            overwrite(device, spoilt, newer)
            device.run(*bystanders(2))

        machine.capture(work)()

    (error,) = cuda.run(program, SLACK_RULES).findings
    named = error.get("suspect")
    assert (error["op"], error["verdict"]) == ("scaled", "created")
    assert (named and tuple(map(named.get, ("operand", "zone", "byte")))) == (
        suspect if was_there else None
    )


@pytest.mark.parametrize("was_there", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("writer", ["workspace", "kernel"])
def test_a_bad_output_names_the_padding_rows_that_the_op_read(cuda, writer, was_there):
    """Once padding has been noted, the scan passes over it and keeps no index."""
    faulty = FAULTY._replace(number=3)
    steps = [Step("gemm", CLEAN, Y, 1), Step("write", Y, PAGE, 2), *writers(Z, CLEAN)["copy"]]
    steps += [faulty, *writers(X, BAD)[writer], *bystanders(4)]

    def program(machine):
        device = Device(machine)
        device.load(3)
        replay, _ = device.capture(steps)
        for run in range(4):
            device.memory[...] = FINITE
            device.memory[CLEAN + 3 * ROW_BYTES : CLEAN + BYTES] = NAN_BYTE
            device.memory[X + 3 * ROW_BYTES + 18 : X + 3 * ROW_BYTES + 20] = NAN_BYTE * was_there
            device.memory[BAD : BAD + 2] = NAN_BYTE * (run == 3)
            replay()

    (error,) = problems(cuda.run(program, ENGINE_RULES))
    named = error.get("suspect")
    assert (error["tactic"], error["verdict"], error["first"]) == (3, "created", [1, 2])
    assert (named and (named["operand"], named["zone"])) == (
        ("x", "padding-row") if was_there else None
    )
    assert not named or named.get("first") in (None, [3, 9])


@pytest.mark.parametrize("level", ["fast", "full"])
def test_a_sample_holds_the_input_that_the_op_read(cuda, level):
    def program(machine):
        device, gemm, newer = Device(machine), Marked(machine, rows=1), Marked(machine, rows=1)
        newer.mark(-1)
        replay = machine.capture(
            lambda: (gemm(), overwrite(device, gemm.x, newer.x), device.run(*bystanders(2)))
        )
        for mark in range(1, 10):
            gemm.mark(mark)
            replay()
            machine.synchronize()

    result = cuda.run(program, RULES + PLAIN_RULES, QUANTSAN_LEVEL=level, **RECORD)
    assert marks(record_of(result)[1]) == [1, 2, 3, 4]


def capture_by(machine, begin, end):
    """Replays a faulty op. Returns how many nodes were added when its capture ended."""
    device, graph = device_on(machine), c_void_p()
    assert begin() == 0
    device.run(FAULTY, *bystanders(2), *writers(OUT, CLEAN)["output"])
    captured = machine.captured_nodes()
    assert end(byref(graph)) == 0
    Graph(machine, graph)()
    return len(set(machine.nodes_of(graph)) - captured)


def test_a_capture_whose_beginning_no_hook_saw_is_checked_in_the_stream(cuda):
    def program(machine):
        driver, stream, graph = machine.driver, machine.stream, c_void_p()
        machine.call("cuGraphCreate", byref(graph), 0)
        arguments = stream, graph, None, None, c_size_t(0), GLOBAL
        return capture_by(
            machine,
            lambda: driver.cuStreamBeginCaptureToGraph(*arguments),
            lambda graph: driver.cuStreamEndCapture(stream, graph),
        )

    result = cuda.run(program, RULES)
    assert (result.found, result.value) == ([CREATED], 0)


def test_in_trap_mode_no_check_runs_beside_an_op(cuda):
    result = cuda.run(replayed(bystanders(1)), RULES, QUANTSAN_TRAP="1")
    result.assert_silent(checked=3)
    assert result.value == []


@pytest.mark.parametrize("suffix", ["", "_ptsz"])
@pytest.mark.parametrize("route", ["dlsym", "cuGetProcAddress", "cuGetProcAddress_v2"])
def test_a_capture_is_scheduled_however_it_is_reached(cuda, route, suffix):
    def program(machine):
        stream = None if suffix else machine.stream
        if suffix:
            machine.use_stream(c_void_p(PER_THREAD_STREAM))
        version = "_v2" if route == "dlsym" else ""
        begin = reach(machine, f"cuStreamBeginCapture{version}{suffix}", route)
        end = reach(machine, f"cuStreamEndCapture{suffix}", route)
        return capture_by(machine, lambda: begin(stream, GLOBAL), lambda graph: end(stream, graph))

    result = cuda.run(program, RULES)
    assert (result.found, result.value > 0) == ([CREATED], True)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("last_nodes", [0, 2])
def test_an_op_may_end_in_any_number_of_nodes(cuda, last_nodes, is_first):
    def program(machine):
        device = device_on(machine)
        main, side = device.streams
        device.memory[OUT + ROW_BYTES + 4 : OUT + ROW_BYTES + 6] = NAN_BYTE * (not last_nodes)

        def in_two_streams():
            machine.wait(side, main)
            device.copy(OUT, X, ROW_BYTES)
            machine.use_stream(side)
            device.copy(FAULTY.fault[1], BAD, 2)
            machine.use_stream(main)
            machine.wait(main, side)

        def work():
            device.run(*bystanders(2, 0 if is_first else 2))
            device.module.set_body(in_two_streams if last_nodes else None)
            device.module.op(*device.arguments(FAULTY), 1)
            device.run(*writers(OUT, CLEAN)["output"])

        machine.capture(work)()

    result = cuda.run(program, RULES)
    assert (result.found, result.reasons) == ([CREATED], {})


@pytest.mark.parametrize(
    "function",
    ["cuGraphNodeGetDependentNodes_v2", "cuGraphAddNode_v2", "cuGraphAddDependencies_v2"],
)
def test_a_driver_failure_leaves_the_graph_as_the_host_made_it(standin, function):
    def program(machine):
        device = device_on(machine)
        replay, _ = device.capture([FAULTY, *bystanders(2), Step("copy", OUT, Z), *bystanders(5)])
        replay()
        return replay.shape(), device.memory.download().tobytes()

    result = standin.run(program, RULES, STANDIN_FAIL=function)
    (message,) = result.messages
    assert function.removesuffix("_v2") in message
    assert (result.found, result.summary["stopped"]) == ([], True)
    assert result.value == standin.run(program, preload=False).value


def test_an_invalidated_capture_leaks_nothing(standin):
    captures = 200

    def program(machine):
        device, mallinfo = device_on(machine), ctypes.CDLL(None).mallinfo2
        fields = [("before", c_size_t * 7), ("in_use", c_size_t), ("after", c_size_t * 2)]
        mallinfo.restype = type("Info", (ctypes.Structure,), {"_fields_": fields})

        def broken():
            device.run(*bystanders(2))
            machine.driver.cuStreamSynchronize(machine.stream)

        in_use = []
        for _ in range(2 * captures):
            with pytest.raises(RuntimeError, match="cuStreamEndCapture"):
                machine.capture(broken)
            in_use.append(mallinfo().in_use)
        device.capture([FAULTY])[0]()
        return (in_use[-1] - in_use[captures]) / captures

    result = standin.run(program, RULES)
    assert result.found == [CREATED]
    assert result.value < 1000  # bytes for each capture; the plan of one op has several times that
