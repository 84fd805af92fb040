"""The CUDA executor: where its nodes go, what it never does, and how it gives up."""

import ctypes
import threading

import pytest

from harness.kernels import Kernel
from harness.machine import Cuda
from harness.modules import GEMM_RULES, Gemm
from harness.tensors import ones

NAN = float("nan")
BAD_SCALE = ("scale-nan", "weight_scale", 1, [2])


def graph_shape(machine):
    """A copy, the op (also a copy), and a copy."""
    gemm = Gemm(machine, weight_shape=(4096, 4096))
    return machine.capture(lambda: (gemm.kernel(), gemm(), gemm.kernel())).shape()


def test_between_unknown_nodes_inputs_are_checked_beside_the_op_and_outputs_behind_it(cuda):
    op, beside = "copy(copy())", "check(copy())"
    fast = cuda.run(graph_shape, GEMM_RULES, QUANTSAN_LEVEL="fast")
    assert fast.value == sorted(["copy()", op, beside, f"copy({beside} {op})"])
    behind = f"check({beside} {op})"
    full = cuda.run(graph_shape, GEMM_RULES)
    assert full.value == sorted(["copy()", op, beside, behind, f"copy({behind})"])


@pytest.mark.parametrize(("layers", "probes"), [(15, 0), (16, 1), (170, 1)])
def test_many_weights_shares_are_probed_as_the_graph_begins(cuda, layers, probes):
    """One probe holds 160 weights, and a second waits for the first."""

    def program(machine):
        gemms = [Gemm(machine, (300, 4096)) for _ in range(layers)]
        for gemm in gemms:
            gemm()
        graph = machine.capture(lambda: [gemms[0].kernel(), *(gemm() for gemm in gemms)])
        graph()
        machine.synchronize()
        for gemm in gemms[0], gemms[-1]:
            gemm.w[200, 9] = NAN
        for _ in range(31):
            graph()
        roots = ctypes.c_size_t()
        machine.call("cuGraphGetRootNodes", graph.handle, None, ctypes.byref(roots))
        return roots.value

    result = cuda.run(program, GEMM_RULES, QUANTSAN_LEVEL="fast")
    assert result.value == 1 + probes
    assert result.found == [("nan", "weight", 1, [200, 9])] * 2


@pytest.mark.parametrize(("kind", "ports"), [("gemm", {0, 2}), ("other", {0, 1})])
def test_only_a_gemms_post_op_check_starts_once_the_op_has_begun(standin, kind, ports):
    """Port 1 is CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, and 2 is _LAUNCH_ORDER."""
    rules = f"rule copy {kind}\n kernel copy\n args x y\n tensor y bf16 64\n output y"

    def program(machine):
        x, y = (ones(machine, "bf16", (64,)) for _ in range(2))
        x[7] = NAN
        graph = machine.capture(Kernel(machine, "copy", [x, y], x.storage.nbytes))
        graph()
        nodes, count, seen = (ctypes.c_void_p * 8)(), ctypes.c_size_t(), set()
        machine.call("cuGraphGetNodes", graph.handle, nodes, ctypes.byref(count))
        for node in map(ctypes.c_void_p, nodes[: count.value]):
            edges = (ctypes.c_uint8 * 64)()
            machine.call("cuGraphNodeGetDependencies_v2", node, nodes, edges, ctypes.byref(count))
            seen.add(edges[0])
        return seen

    result = standin.run(program, rules)
    assert (result.value, result.found) == (ports, [("nan", "output", 1, [7])])


def test_in_trap_mode_the_op_waits_for_its_input_check(cuda):
    result = cuda.run(graph_shape, GEMM_RULES, QUANTSAN_TRAP="1")
    assert max(result.value, key=len) == "copy(check(copy(check(copy()))))"
    assert len(result.value) == 5


def test_set_up_inside_a_capture_takes_under_64_mib(standin):
    def program(machine):
        gemm = Gemm(machine)
        free = machine.free_bytes()
        replay = machine.capture(gemm)
        gemm.w_scale[2] = NAN
        replay()
        return free - machine.free_bytes()

    result = standin.run(program, GEMM_RULES)
    assert result.found == [BAD_SCALE]
    assert 0 < result.value <= 64 << 20


def test_nothing_waits_or_allocates_after_set_up(standin):
    def program(machine):
        waits = ctypes.c_int.in_dll(machine.driver, "standin_waits")
        first, *others = (Gemm(machine) for _ in range(4))
        others[1].w_scale[2] = NAN
        counts = [waits.value]
        first()
        counts.append(waits.value)
        for gemm in others:
            gemm()
            machine.capture(gemm)()
        return [*counts, waits.value]

    result = standin.run(program, GEMM_RULES)
    before, after_set_up, at_the_end = result.value
    assert before < after_set_up == at_the_end
    assert result.found == [BAD_SCALE]


def test_graphs_share_a_site_and_give_their_scratch_back(cuda):
    captures = 17_000  # more than there are scratch slots

    def program(machine):
        gemm = Gemm(machine)
        gemm.w_scale[2] = NAN
        for number in range(captures):
            graph = machine.capture(gemm)
            if number % 1000 == 0:
                graph()
                machine.synchronize()
            graph.destroy()

    result = cuda.run(program, GEMM_RULES)
    assert result.found == [BAD_SCALE]
    assert (result.summary["checked"], result.summary["repeats"]) == (captures, 16)


@pytest.mark.parametrize("captured", [False, True])
def test_an_op_that_fails_keeps_its_error_and_its_output_is_not_read(cuda, captured):
    def program(machine):
        gemm = Gemm(machine)
        gemm.kernel = lambda: int("the library's own complaint")

        def step():
            with pytest.raises(ValueError, match="own complaint"):
                gemm()
            Gemm.kernel(gemm)

        (machine.capture(step) if captured else step)()
        gemm = Gemm(machine)
        gemm.w_scale[2] = NAN
        gemm()

    result = cuda.run(program, GEMM_RULES)
    assert result.found == [BAD_SCALE]
    assert result.reasons == {"test_gemm": {"rejected": 1}}


def test_the_default_stream_works_on_a_thread_with_no_current_context(cuda):
    def program(machine):
        gemm = Gemm(machine)
        gemm.w_scale[2] = NAN
        gemm.out[...] = 1
        gemm.kernel = lambda: None
        thread = threading.Thread(target=gemm)
        thread.start()
        thread.join()
        gemm.out.download()

    assert cuda.run(program, GEMM_RULES).found == [BAD_SCALE]


def test_each_device_is_checked_in_its_own_context(standin):
    def program(machine):
        gemms = [Gemm(machine), Gemm(Cuda(machine.folder, machine.library, ordinal=1))]
        for gemm in gemms:
            gemm.x[0, 0] = NAN
            gemm()

    result = standin.run(program, GEMM_RULES)
    assert result.found == [("nan", "input", 1, [0, 0])] * 2


def test_a_capture_that_the_host_broke_is_skipped_and_checking_goes_on(cuda):
    def program(machine):
        gemm = Gemm(machine)
        gemm.kernel = lambda: None
        gemm.out[...] = 1
        gemm.w_scale[2] = NAN

        def broken():
            machine.driver.cuStreamSynchronize(machine.stream)
            gemm()

        with pytest.raises(RuntimeError, match="cuStreamEndCapture"):
            machine.capture(broken)
        gemm()

    result = cuda.run(program, GEMM_RULES)
    assert (result.found, result.messages) == ([BAD_SCALE], [])
    assert result.reasons == {"test_gemm": {"stream": 1}}
