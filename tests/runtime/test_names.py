"""Layer names in a PyTorch host. The ops are stand-ins; the modules and Python are real."""

import ctypes
import gc
import os
import re
import signal
import sys
import time
import weakref
from itertools import count
from pathlib import Path

import pytest

from harness import models
from harness.engine import ENGINE_RULES, Engine
from harness.models import (
    await_lines,
    machine_for_torch,
    model_of,
    owner,
    projections,
    view_of,
)
from harness.modules import GEMM_RULES, Gemm
from harness.shim import Shim, of_type

NAN = float("nan")


def names(log):
    """In the model's order: each site's op, and where the log's last word puts it."""
    named = {line["site"]: line for line in of_type(log, "name")}
    sites = {line["site"]: line for line in of_type(log, "site")}.values()
    return [
        (site["op"], *(named.get(site["site"], {}).get(key) for key in ("placed", "layer")))
        for site in sorted(sites, key=lambda site: site["position"])
    ]


def layers(log):
    return [layer for _, _, layer in names(log)]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A frozen model that only a local variable holds, with two faults under graph replay."""

    def program():
        engine = Engine(machine_for_torch("standin"), layers=2)
        modules = {}
        for i, layer in enumerate(engine.layers):
            modules[f"model.layers.{i}.qkv"] = owner(weight=layer.gemm.w)
            modules[f"model.layers.{i}.experts"] = owner(w13=layer.experts)
        modules["model.layers.1.attn"] = attention = owner()
        attention.kv_cache = [view_of(engine.layers[1].cache)]
        model = model_of(modules)
        del modules, attention, models.KEPT[:]
        gc.freeze()
        frozen = gc.get_freeze_count()
        engine.start().step(4)
        engine.layers[1].experts[1, 2, 3] = NAN
        engine.step(4)
        engine.layers[0].x[0, 0] = NAN
        engine.step(4)
        await_lines("finding", 2)
        await_lines("name", 10)
        hidden = not any(found is model for found in gc.get_objects())
        return hidden, 0 < gc.get_freeze_count() <= frozen

    return Shim("torch", tmp_path_factory.mktemp("served")).run(program, ENGINE_RULES)


def test_a_frozen_model_is_named_and_stays_frozen(served):
    assert served.value == (True, True)
    assert served.findings[0]["layer"] == "model.layers.1.experts"
    assert served.messages == []


def test_a_finding_leads_with_its_layer_and_expert(served):
    assert (served.findings[0]["expert"], served.findings[0]["first"]) == (1, [1, 2, 3])
    heading = r"ERROR nan in experts, model.layers.1.experts, expert 1 \(pid \d+, graph replay 3\)"
    assert re.search(heading, served.stderr)


def test_an_op_with_no_weight_is_named_by_its_cache_or_placed_by_a_neighbour(served):
    assert list(dict.fromkeys(names(served.log))) == [
        ("quantize", "before", "model.layers.0.qkv"),
        ("test_gemm", None, "model.layers.0.qkv"),
        ("write", "after", "model.layers.0.qkv"),
        ("attend", "after", "model.layers.0.qkv"),
        ("experts", None, "model.layers.0.experts"),
        ("quantize", "before", "model.layers.1.qkv"),
        ("test_gemm", None, "model.layers.1.qkv"),
        ("write", None, "model.layers.1.attn"),
        ("attend", None, "model.layers.1.attn"),
        ("experts", None, "model.layers.1.experts"),
    ]
    assert "ERROR nan in quantize, before model.layers.0.qkv (" in served.stderr
    assert served.findings[1]["position"] < served.findings[0]["position"]


def test_weights_are_found_however_a_module_holds_them(torch_shim):
    def program():
        import torch

        class Quantized(torch.Tensor):
            def __new__(cls, codes):
                wrapper = torch.Tensor._make_wrapper_subclass(cls, codes.shape)
                wrapper.codes = codes
                return wrapper

            def __tensor_flatten__(self):
                return ["codes"], None

            @classmethod
            def __torch_dispatch__(cls, *arguments, **options):
                raise AssertionError("naming ran an op")

        machine = machine_for_torch()
        gemms = [Gemm(machine) for _ in range(8)]
        wrapped, repacked, sliced, numbered, tied, drafted, hostile, stray = gemms
        stack = Gemm(machine, (3, 8, 32)).w
        sliced.w = stack.view(lambda values: values[2])
        holder = owner()
        holder._buffers["weight"] = Quantized(view_of(wrapped.w))
        holder.sparse, holder.lazy = torch.eye(2).to_sparse(), torch.nn.LazyLinear(2)
        vars(holder).update(meta=torch.ones(2, device="meta"), dead=weakref.proxy(owner()))
        model_of(
            {
                "layers.0.wrapped": holder,
                "layers.0.repacked": owner(weight_scale=repacked.w_scale),
                "layers.0.experts": owner(gate_up=stack),
                "layers.1.experts.17.down": owner(weight=numbered.w),
                "embed": owner(weight=tied.w),
                "head": owner(weight=tied.w),
                '\x1b[2J"é\n': owner(weight=hostile.w),
            }
        )
        model_of({"layers.0.wrapped": owner(weight=drafted.w)}, "Drafter")
        models.KEPT.append(torch.nn.Module.__new__(torch.nn.Module))
        hostile.w[0, 0] = stray.w[0, 0] = NAN
        for gemm in gemms:
            gemm()

    result = torch_shim.run(program, GEMM_RULES)
    assert layers(result.log) == [
        "layers.0.wrapped",
        "layers.0.repacked",
        "layers.0.experts",
        "layers.1.experts.17.down",
        "embed",
        "Drafter.layers.0.wrapped",
        '\x1b[2J"é\n',
        None,
    ]
    experts = {line["site"]: line["expert"] for line in result.log if "expert" in line}
    assert experts == {3: 2, 4: 17}
    assert r'in test_gemm, \x1b[2J"é\x0a (pid' in result.stderr
    assert "in test_gemm, site 8 (pid" in result.stderr
    assert (result.messages, "Warning" in result.stderr) == ([], False)


def test_a_compiled_model_keeps_its_own_names(torch_shim):
    def program():
        import torch

        machine = machine_for_torch()
        gemms = [Gemm(machine) for _ in range(3)]
        by_address = {gemm.w.address: gemm for gemm in gemms}

        @torch.library.custom_op("test::linear", mutates_args=())
        def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            by_address[weight.data_ptr()]()
            return x.clone()

        linear.register_fake(lambda x, weight: torch.empty_like(x))

        class Linear(torch.nn.Module):
            def __init__(self, gemm):
                super().__init__()
                self.weight = owner(weight=gemm.w).weight

            def forward(self, x):
                return linear(x, self.weight)

        model = torch.nn.Sequential(*map(Linear, gemms))
        model[1] = torch.compile(model[1], backend="aot_eager")
        model = torch.compile(torch.nn.Sequential(model), backend="aot_eager")
        models.KEPT.append(model)
        gemms[2].w[1, 1] = NAN
        model(torch.ones(2))

    result = torch_shim.run(program, GEMM_RULES)
    assert layers(result.log) == ["0.0", "0.1", "0.2"]
    assert result.messages == []


def test_nothing_waits_for_the_gil_and_a_late_name_gets_its_own_line(torch_shim):
    def program():
        machine = machine_for_torch("standin")
        gemm = Gemm(machine)
        projections([gemm])
        gemm.w[1, 1] = NAN
        # Names are asked for at the first call. From then on this thread never gives up the GIL.
        keeping = ctypes.PyDLL(None)
        machine.driver = ctypes.PyDLL(str(machine.library))
        gemm.module.set_body(None)
        op = gemm.module.op
        op.release_gil = False
        operands = [t.__tvm_ffi_object__() for t in (gemm.x, gemm.x_scale, gemm.w, gemm.w_scale)]
        operands.append(gemm.result.__tvm_ffi_object__())
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1000)
        op(*operands)
        machine.synchronize()
        found = f"until grep -qs '\"finding\"' {os.environ['QUANTSAN_LOG']}/*; do sleep 0.05; done"
        keeping.alarm(120)
        keeping.system(found.encode())
        sys.setswitchinterval(interval)
        await_lines("name")

    result = torch_shim.run(program, GEMM_RULES)
    assert [x["type"] for x in result.log if x["type"] in ("finding", "name")] == [
        "finding",
        "name",
    ]
    assert "layer" not in result.findings[0]
    assert "ERROR nan in test_gemm, site 1 (" in result.stderr
    assert "[quantsan] NAME of site 1: model.layers.0.proj (pid" in result.stderr


def test_workers_name_for_themselves_and_may_leave_in_the_middle_of_a_search(torch_shim):
    """Each forks while its parent's search may be under way, and exits at another point of its own.
    The odd ones leave through _exit, which gives a search no time."""
    workers = 12

    def program():
        machine = machine_for_torch()
        gemms = [Gemm(machine) for _ in range(2)]
        projections(gemms)
        gemms[0]()
        pids = []
        for i in range(workers):
            if (pid := os.fork()) == 0:
                gemms[1]()
                time.sleep(i // 2 * 0.004)
                (os._exit if i % 2 else sys.exit)(7)
            pids.append(pid)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
        return os.getpid(), pids

    result = torch_shim.run(program, GEMM_RULES)
    parent, pids = result.value
    logs = {log[0]["pid"]: log for log in result.logs}
    assert layers(logs[parent]) == ["model.layers.0.proj"]
    assert [layers(logs[pid]) for pid in pids[::2]] == [["model.layers.1.proj"]] * (workers // 2)
    assert all(of_type(log, "summary")[-1]["final"] for log in logs.values())
    assert result.messages == []
    assert "Exception" not in result.stderr


def test_the_rank_in_pytorchs_world_outranks_slurms(torch_shim):
    def program():
        import torch
        from torch.testing._internal.distributed.fake_pg import FakeStore

        torch.distributed.init_process_group("fake", rank=2, world_size=4, store=FakeStore())
        gemm = Gemm(machine_for_torch())
        gemm.w[0, 0] = NAN
        gemm()

    result = torch_shim.run(program, GEMM_RULES, SLURM_PROCID="0")
    assert of_type(result.log, "rank") == [{"type": "rank", "rank": 2, "world_size": 4}]
    assert (result.log[0]["rank"], result.findings[0]["rank"]) == (0, 2)


def test_naming_keeps_no_model_alive(torch_shim):
    def program():
        gemm = Gemm(machine_for_torch())
        model = weakref.ref(projections([gemm]))
        gemm()
        await_lines("name")
        models.KEPT.clear()
        while model() is not None:  # until the search is over, or the alarm rings
            time.sleep(0.01)

    assert layers(torch_shim.run(program, GEMM_RULES).log) == ["model.layers.0.proj"]


def test_a_model_is_found_in_a_large_heap_that_changes_between_slices(torch_shim):
    def program():
        gemm = Gemm(machine_for_torch())
        heap = [[[] for _ in range(10_000)] for _ in range(200)]
        projections([gemm])
        gemm()
        (log,) = Path(os.environ["QUANTSAN_LOG"]).glob("*.jsonl")
        signal.alarm(120)
        for turn in count():
            heap[turn % len(heap)] = [[] for _ in range(10_000)]
            gc.collect(2 if turn % 20 == 0 else turn % 2)
            if '"name"' in log.read_text():
                break
        gc.collect()

    assert layers(torch_shim.run(program, GEMM_RULES).log) == ["model.layers.0.proj"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_model_at_the_addresses_of_a_freed_one_is_named_anew(torch_shim, is_replaced):
    def program():
        gemm = Gemm(machine_for_torch())
        projections([gemm])
        gemm()
        await_lines("name")
        if is_replaced:
            models.KEPT.clear()
            model_of({"drafter.fc": owner(weight=gemm.w)})
        gemm.x[1, 1] = NAN
        gemm()
        await_lines("finding")

    (finding,) = torch_shim.run(program, GEMM_RULES).findings
    assert finding["layer"] == ("drafter.fc" if is_replaced else "model.layers.0.proj")


def test_a_search_that_waited_for_the_gil_does_not_rest_for_that(torch_shim):
    """The main thread holds the GIL for 3 s, as it does while a library compiles a kernel."""

    def program():
        machine = machine_for_torch()
        gemms = [Gemm(machine) for _ in range(2)]
        projections(gemms)
        models.KEPT.append([[] for _ in range(500_000)])
        gemms[0]()
        time.sleep(0.005)
        ctypes.PyDLL(None).sleep(3)
        await_lines("name")
        start = time.monotonic()
        gemms[1]()
        await_lines("name", 2)
        return time.monotonic() - start

    assert torch_shim.run(program, GEMM_RULES).value < 10


def test_another_kernel_on_a_named_weight_needs_no_search(torch_shim):
    def program():
        gemm = Gemm(machine_for_torch())
        projections([gemm])
        gemm()
        await_lines("name")
        models.KEPT[0]._modules.clear()
        gemm.module.other_op(gemm.x, gemm.x_scale, gemm.w, gemm.w_scale, gemm.out)

    rule = GEMM_RULES.split("\n\n")[0]
    other = rule.replace("test_gemm", "small_gemm").replace("kernels op", "kernels other_op")
    assert names(torch_shim.run(program, rule + other).log) == [
        ("test_gemm", None, "model.layers.0.proj"),
        ("small_gemm", None, "model.layers.0.proj"),
    ]


def test_a_recording_program_may_free_its_model_and_leave_at_once(torch_shim):
    def program():
        machine = machine_for_torch()
        gemms = [Gemm(machine) for _ in range(3)]
        projections(gemms)
        if (pid := os.fork()) == 0:
            for gemm in gemms:
                gemm()
            models.KEPT.clear()
            os._exit(0)
        os.waitpid(pid, 0)

    (log,) = torch_shim.run(program, GEMM_RULES, QUANTSAN_RECORD="1").logs
    assert layers(log) == [f"model.layers.{i}.proj" for i in range(3)]
