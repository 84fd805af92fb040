"""Each driver call and each allocation of the shim's fails, in turn."""

import os
import re
from itertools import count
from pathlib import Path

import pytest

from harness import BUILD, ROOT
from harness.modules import GEMM_RULES, Gemm, load
from harness.native import FAULTS, assert_served, serve
from harness.shim import LIBRARY, of_type

SCARCITY = BUILD / "tests/scarcity.so"


def each_failure(run, variable):
    """Yields the name of what failed, with the result. The run after the last is left whole."""
    for number in count(1):
        result = run(**{variable: str(number)})
        failed = re.search(r"^failing (\w+)", result.stderr, re.M)
        if not failed:
            assert not result.summary["stopped"]
            return
        yield failed[1], result


def assert_stopped(results, faults):
    """An early failure leaves nothing found, so the findings of all the runs are taken together.

    No failure may invent a finding, and each fault must be reported by a run that failed later.
    """
    found = set()
    for result in results:
        stops = [x for x in result.messages if x.endswith("later calls are not checked.")]
        assert len(stops) == 1, result.stderr
        assert "Checking stopped early" in result.stderr
        for log in result.logs:
            assert log[-1]["stopped"] is True
            found.update(map(repr, result.found))
    assert found == set(map(repr, faults))


@pytest.mark.parametrize(("level", "trap"), [("fast", "0"), ("full", "0"), ("full", "1")])
def test_every_driver_call(tmp_path, level, trap):
    """In trap mode every input is checked in front of its op. Both faults are let pass."""
    (tmp_path / "known").write_text("kind=nan op=cublasLtMatmul\nrole=weight\n" * int(trap))
    options = {"QUANTSAN_LEVEL": level, "QUANTSAN_TRAP": trap}
    options["QUANTSAN_SUPPRESS"] = tmp_path / "known"
    sites = {f["site"] for f in serve(tmp_path, **options).findings}
    failures = list(each_failure(lambda **x: serve(tmp_path, **x, **options), "STANDIN_FAIL"))
    assert_stopped([result for _, result in failures], [] if trap == "1" else FAULTS)
    for _, result in failures:
        assert len(result.messages) == 1
        assert {f["site"] for f in result.findings} <= sites, (
            "half a check must not mislead the rest"
        )
    imports = set(re.findall(r"QS_DRIVER\((\w+)", (ROOT / "shim/exec/driver.def").read_text()))
    # These are for an op with no node, for undoing a failed edit, and for some schedules only.
    rare = {"cuGraphAddEmptyNode", "cuStreamUpdateCaptureDependencies_v2", "cuGraphDestroyNode"}
    rare |= {"cuGraphNodeGetType", "cuGraphKernelNodeSetAttribute"}
    # The shim goes on if this fails, which leaves only an edge that others imply.
    rare |= {"cuGraphRemoveDependencies_v2"}
    edits = {"cuGraphAddNode_v2", "cuGraphAddDependencies_v2", "cuGraphNodeGetDependentNodes_v2"}
    edits |= {"cuGraphKernelNodeGetParams_v2", "cuGraphKernelNodeGetAttribute"}
    assert {name for name, _ in failures} - rare == imports - rare - (
        edits if trap == "1" else set()
    )


@pytest.mark.parametrize(
    "function",
    [
        "cuLibraryLoadData",
        "cuKernelGetFunction",
        "cuMemsetD8Async",
        "cuMemHostRegister_v2",
        "cuGraphAddNode_v2",
        "cuLaunchKernelEx",
    ],
)
def test_a_driver_failure_stops_checking_with_one_message_and_the_host_runs_on(standin, function):
    def program(machine):
        gemm = Gemm(machine)
        machine.capture(gemm)()
        gemm()
        return float(gemm.out.download()[0, 0])

    result = standin.run(program, GEMM_RULES, STANDIN_FAIL=function)
    (message,) = result.messages
    assert function.removesuffix("_v2") in message
    # A captured call is counted before its capture ends, and needs no launch.
    checked = function in ("cuGraphAddNode_v2", "cuLaunchKernelEx")
    assert (result.value, result.summary["stopped"], result.summary["checked"]) == (
        1,
        True,
        checked,
    )
    assert ("Checking stopped early" if checked else "NOTHING WAS CHECKED") in result.stderr


def test_the_server_itself_is_checked_whole(tmp_path):
    assert_served(serve(tmp_path, before=[SCARCITY], STANDIN_REFUSE="0", STANDIN_FAIL="0"))


def test_every_allocation_under_cublaslt_launches_and_the_api(tmp_path):
    (tmp_path / "known").write_text("kind=clipping")
    options = {"QUANTSAN_SUPPRESS": tmp_path / "known", "before": [SCARCITY]}
    failures = list(each_failure(lambda **x: serve(tmp_path, **x, **options), "STANDIN_REFUSE"))
    assert_stopped([result for _, result in failures], FAULTS)
    source = (ROOT / "tests/standin/scarcity.c").read_text()
    assert {name for name, _ in failures} == set(
        re.findall(r"^(?:void \*|char \*|FILE \*|int )(?!libc)(\w+)\(", source, re.M)
    )


def test_every_allocation_for_a_dump(tmp_path):
    """Without the memory that is set aside for a dump, only the dump is given up."""
    options = {"QUANTSAN_DUMP": tmp_path / "dumps", "before": [SCARCITY]}
    given_up, stopped = 0, []
    for _, result in each_failure(lambda **x: serve(tmp_path, **x, **options), "STANDIN_REFUSE"):
        if "SUMMARY" in result.stderr and "Checking stopped" not in result.stderr:
            (message,) = [x for x in result.messages if "Nothing will be saved" in x]
            assert sorted(result.found) == FAULTS, message
            given_up += 1
        else:
            stopped.append(result)
    assert_stopped(stopped, FAULTS)
    assert given_up > 0
    assert not [path for path in (tmp_path / "dumps").iterdir() if path.suffix != ".safetensors"]


def test_every_allocation_under_tvm_ffi(standin):
    def program(machine):
        gemm = Gemm(machine)
        gemm.w_scale[2] = float("nan")
        machine.capture(gemm)()
        machine.synchronize()
        # A new op allocates, so some runs fail only after the fault has been found.
        load(machine).other_op(gemm.result, gemm.result)
        return gemm.out.download().tolist()

    def run(**variables):
        preloads = f"{SCARCITY} {LIBRARY}"
        return standin.run(program, GEMM_RULES, LD_PRELOAD=preloads, **variables)

    failures = list(each_failure(run, "STANDIN_REFUSE"))
    for _, result in failures:
        assert result.value == [[1] * 8] * 4
    assert_stopped([result for _, result in failures], [("scale-nan", "weight_scale", 1, [2])])
    assert any(of_type(log, "finding") for log in run().logs)
    assert len(failures) > 20


def refuse_each_in_a_child(work, folder):
    """For hosts that are slow to start. Returns what failed, the exit status and the text."""
    outcomes = []
    for number in count(1):
        said = folder / f"said-{number}"
        if not (pid := os.fork()):
            os.dup2(os.open(said, os.O_WRONLY | os.O_CREAT), 2)
            os.environ["STANDIN_REFUSE"] = str(number)
            try:
                work()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(pid, 0)[1]
        failed = re.search(r"^failing (\w+)", said.read_text(), re.M)
        outcomes.append((failed and failed[1], status, said.read_text()))
        if not failed:
            return outcomes


def assert_each_stopped(outcomes):
    *failures, (_, status, whole) = outcomes
    assert (status, whole.count("ERROR nan"), "Checking stopped" in whole) == (0, 1, False)
    for _, status, said in failures:
        if "names could not start" in said:
            assert (status, said.count("ERROR nan")) == (0, 1)
            continue
        assert (status, said.count("later calls are not checked.")) == (0, 1), said
        assert "Checking stopped early" in said
    return {name for name, *_ in failures}


def test_every_allocation_under_pytorchs_stable_abi(torch_shim, tmp_path):
    def program():
        import torch

        from harness.torch_ops import declare

        def work():
            x = torch.tensor([[1, torch.nan]])
            double = declare("scarce", "double_it(Tensor x) -> Tensor", lambda x: 2 * x)
            assert double(x)[0, 0] == 2
            assert declare("scarce", "no_rule(Tensor x) -> Tensor", lambda x: 3 * x)(x)[0, 0] == 3

        return refuse_each_in_a_child(work, tmp_path)

    rules = "rule double gemm\n torch-op scarce double_it\n named x\n input x\n output result"
    result = torch_shim.run(program, rules, LD_PRELOAD=f"{SCARCITY} {LIBRARY}")
    assert assert_each_stopped(result.value) >= {"malloc", "calloc", "tsearch"}


def test_every_allocation_in_reading_tritons_cache(torch_shim, tmp_path, monkeypatch):
    from harness.triton_kernels import RULES, compiled, scale_rows

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    sizes = dict.fromkeys(["rows", "columns", "pitch"], "i32")
    binary = compiled(scale_rows, x="*bf16", y="*bf16", scale="*fp32", **sizes, BLOCK=32)
    image = Path(binary.metadata_group["scale_rows.cubin"]).read_bytes()

    def program():
        from harness.kernels import triton_kernel
        from harness.machine import create
        from harness.tensors import ones

        def work():
            machine = create("standin", tmp_path)
            x, y = (ones(machine, "bf16", (4, 24)) for _ in range(2))
            x[1, 2] = float("nan")
            operands = dict(x=x, y=y, scale=ones(machine, "fp32", (1,)), rows=4, columns=24)
            assert triton_kernel(machine, "scale_rows", image, **operands, pitch=24)() == 0
            machine.synchronize()

        return refuse_each_in_a_child(work, tmp_path)

    result = torch_shim.run(program, RULES, LD_PRELOAD=f"{SCARCITY} {LIBRARY}")
    assert assert_each_stopped(result.value) >= {"fopen", "opendir", "getdelim"}
