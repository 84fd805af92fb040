"""The ways in which hosts use streams, contexts and graphs."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

import pytest

from harness.engine import ENGINE_RULES, Engine
from harness.kernels import PER_THREAD_STREAM, Config
from harness.machine import GLOBAL, RELAXED, THREAD_LOCAL, WITHOUT_PYTORCH, Cuda, Graph
from harness.modules import GEMM_RULES, Gemm
from harness.tensors import Tensor

NAN = float("nan")
BAD_SCALE = ("scale-nan", "weight_scale", 1, [2])
NON_BLOCKING = 1


def spoil_after_a_clean_run(machine, gemm, step):
    step()
    machine.synchronize()
    gemm.w_scale[2] = NAN
    gemm.w_scale.download()  # A copy from pageable memory may return before it has landed.
    step()
    machine.synchronize()
    return gemm.out.download().tolist()


def assert_found_on_the_second_run(result, in_graph=True):
    assert (result.value, result.found) == ([[1] * 8] * 4, [BAD_SCALE])
    assert [result.findings[0][key] for key in ("run", "in_graph")] == [2, in_graph]
    assert (result.messages, result.reasons) == ([], {})


def new_stream(machine):
    stream = c_void_p()
    machine.call("cuStreamCreate", byref(stream), NON_BLOCKING)
    return stream


@pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL, RELAXED])
def test_the_first_call_is_inside_a_capture(cuda, mode):
    def program(machine):
        gemm = Gemm(machine)
        return spoil_after_a_clean_run(machine, gemm, machine.capture(gemm, mode))

    assert_found_on_the_second_run(cuda.run(program, GEMM_RULES))


@pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL])
def test_two_threads_capture_at_once_and_set_up_meanwhile(cuda, mode):
    def program(machine):
        barrier = threading.Barrier(2, timeout=60)

        def capture(number):
            folder = machine.folder / str(number)  # A module has one body, so each has its own.
            folder.mkdir()
            own = Cuda(folder, machine.library)
            gemm = Gemm(own)
            barrier.wait()
            graph = own.record(lambda: [(barrier.wait(), gemm()) for _ in range(20)], mode)
            barrier.wait()  # Instantiating would break the other thread's capture.
            return gemm, Graph(own, graph)

        with ThreadPoolExecutor(2) as pool:
            (_, healthy), (gemm, faulty) = pool.map(capture, range(2))
        gemm.w_scale[2] = NAN
        for _ in range(10):
            healthy()
            faulty()
        healthy.machine.synchronize()
        faulty.machine.synchronize()

    result = cuda.run(program, GEMM_RULES)
    assert (result.found, result.messages, result.summary["checked"]) == ([BAD_SCALE], [], 40)
    assert result.summary["repeats"] == 199


@pytest.mark.parametrize("captured", [False, True])
def test_the_per_thread_default_stream(cuda, captured):
    def program(machine):
        machine.use_stream(c_void_p(PER_THREAD_STREAM))
        gemm = Gemm(machine)
        return spoil_after_a_clean_run(machine, gemm, machine.capture(gemm) if captured else gemm)

    assert_found_on_the_second_run(cuda.run(program, GEMM_RULES), captured)


def test_each_device_has_its_own_batch_and_origin(standin):
    """The row that is padding on the first is live on the second."""

    def program(machine):
        first = Engine(machine, layers=2).start()
        second = Engine(Cuda(machine.folder, machine.library, ordinal=1), layers=2).start()
        first.spoil_padding(live=2)
        second.layers[1].x[3, 5] = NAN
        for _ in range(2):
            first.step(live=2)
            second.step(live=4)
        first.layers[1].x[0, 7] = NAN
        first.step(live=2)

    errors = [f for f in standin.run(program, ENGINE_RULES).findings if f["severity"] == "error"]
    assert sorted((f["count"], f["first"]) for f in errors) == [(1, [0, 7]), (1, [3, 5])]


def test_a_side_stream_that_is_forked_and_joined_in_a_capture(gpu):
    def program(machine):
        main, side, event = machine.stream, new_stream(machine), c_void_p()
        machine.call("cuEventCreate", byref(event), 0)
        on_main, on_side = Gemm(machine), Gemm(machine)

        def follow(leader, follower):
            machine.call("cuEventRecord", event, leader)
            machine.call("cuStreamWaitEvent", follower, event, 0)
            machine.use_stream(follower)

        def work():
            follow(main, side)
            on_side()
            machine.use_stream(main)
            on_main()
            follow(side, main)
            on_main()

        return spoil_after_a_clean_run(machine, on_side, machine.capture(work))

    assert_found_on_the_second_run(gpu.run(program, GEMM_RULES))


@pytest.mark.parametrize("captured", [False, True])
def test_a_stream_of_a_green_context(gpu, captured):
    def program(machine):
        whole, part = (ctypes.create_string_buffer(1024) for _ in range(2))
        description, green, stream = c_void_p(), c_void_p(), c_void_p()
        multiprocessors, with_default_stream = 1, 1
        machine.call("cuDeviceGetDevResource", 0, whole, multiprocessors)
        machine.call("cuDevSmResourceSplitByCount", part, byref(c_uint(1)), whole, None, 0, 8)
        machine.call("cuDevResourceGenerateDesc", byref(description), part, 1)
        machine.call("cuGreenCtxCreate", byref(green), description, 0, with_default_stream)
        machine.call("cuGreenCtxStreamCreate", byref(stream), green, NON_BLOCKING, 0)
        gemm = Gemm(machine)
        gemm.out.download()
        machine.use_stream(stream)
        return spoil_after_a_clean_run(machine, gemm, machine.capture(gemm) if captured else gemm)

    assert_found_on_the_second_run(gpu.run(program, GEMM_RULES), captured)


def test_an_executable_graph_that_is_updated_checks_the_new_operands(gpu):
    def program(machine):
        old, new = Gemm(machine), Gemm(machine, weight_shape=(4096, 1024))
        graph = machine.capture(old)
        graph()
        update = machine.capture(new)
        machine.call("cuGraphExecUpdate_v2", graph.executable, update.handle, (c_uint64 * 3)())
        update.destroy()
        old.w_scale[5] = NAN
        return spoil_after_a_clean_run(machine, new, graph)

    assert_found_on_the_second_run(gpu.run(program, GEMM_RULES, **WITHOUT_PYTORCH))


class Mapping:
    """Addresses whose memory can be given back and had anew, as in an engine's sleep mode."""

    SIZE = c_size_t(2 << 20)
    PINNED = ON_DEVICE = 1
    READ_WRITE = 3

    def __init__(self, machine):
        self.call, self.address, zero = machine.call, c_uint64(), c_uint64(0)
        self.call("cuMemAddressReserve", byref(self.address), self.SIZE, zero, zero, zero)
        self.map()

    def map(self):
        handle, zero = c_uint64(), c_uint64(0)
        properties = (c_int * 8)(self.PINNED, 0, self.ON_DEVICE, 0)
        access = (c_int * 3)(self.ON_DEVICE, 0, self.READ_WRITE)
        self.call("cuMemCreate", byref(handle), self.SIZE, properties, zero)
        self.call("cuMemMap", self.address, self.SIZE, zero, handle, zero)
        self.call("cuMemSetAccess", self.address, self.SIZE, access, c_size_t(1))
        self.call("cuMemRelease", handle)

    def unmap(self):
        self.call("cuMemUnmap", self.address, self.SIZE)


def test_a_weight_that_is_unmapped_and_reloaded_between_replays(gpu):
    def program(machine):
        sleeper, other = Gemm(machine, weight_shape=(2048, 1024)), Gemm(machine)
        memory = Mapping(machine)
        w = sleeper.w = Tensor(machine, sleeper.w.storage, sleeper.w.values, memory.address.value)
        w.upload()
        replay, replay_other = machine.capture(sleeper), machine.capture(other)
        for is_spoilt in (False, False, True):
            for _ in range(40):
                replay()
            machine.synchronize()
            memory.unmap()
            replay_other()
            other()
            machine.synchronize()
            memory.map()
            w[1500, 9] = NAN if is_spoilt else 1
        for _ in range(33):
            replay()

    result = gpu.run(program, GEMM_RULES)
    assert (result.found, result.messages) == ([("nan", "weight", 1, [1500, 9])], [])
    assert result.findings[0]["run"] > 120


CHAINED = b"""
.version 8.0
.target sm_90
.address_size 64
.entry chained(.param .u64 x) { griddepcontrol.launch_dependents; griddepcontrol.wait; ret; }
"""
CHAINED_RULES = "rule chained other\n kernel chained\n args x\n tensor x e4m3 4 32\n input x"


def test_programmatic_edges_survive_at_fast(gpu):
    links, programmatic_serialization = 15, 6

    def program(machine):
        x, module, kernel = Gemm(machine).x, c_void_p(), c_void_p()
        machine.call("cuModuleLoadData", byref(module), CHAINED)
        machine.call("cuModuleGetFunction", byref(kernel), module, b"chained")
        attribute, address = (c_uint64 * 9)(programmatic_serialization, 1), c_uint64(x.address)
        config = Config((1,) * 6, 0, machine.stream, ctypes.addressof(attribute), 1)
        launch = "cuLaunchKernelEx", byref(config), kernel, byref(ctypes.pointer(address)), None
        graph = machine.capture(lambda: [machine.call(*launch) for _ in range(links + 1)])
        x[1, 2] = NAN
        graph()
        sources, ends, count = (c_void_p * 128)(), (c_void_p * 128)(), c_size_t(128)
        edges, parameters, kept = (ctypes.c_uint8 * 8 * 128)(), (c_void_p * 16)(), 0
        machine.call("cuGraphGetEdges_v2", graph.handle, sources, ends, edges, byref(count))
        for source, (_, _, is_programmatic, *_) in zip(sources[: count.value], edges, strict=False):
            machine.call("cuGraphKernelNodeGetParams_v2", c_void_p(source), parameters)
            kept += is_programmatic and parameters[0] == kernel.value
        return kept

    result = gpu.run(program, CHAINED_RULES, QUANTSAN_LEVEL="fast")
    assert result.value == gpu.run(program, preload=False).value == links
    assert result.found == [("nan", "input", 1, [1, 2])]
