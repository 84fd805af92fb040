"""Each driver call and each allocation of the shim's fails, in turn."""

import re
from itertools import count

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


def assert_stopped(result, faults):
    stops = [x for x in result.messages if x.endswith("Later calls are forwarded unchecked.")]
    assert len(stops) == 1, result.stderr
    assert "Checking stopped early" in result.stderr
    for log in result.logs:
        assert log[-1]["stopped"] is True
        assert all(fault in faults for fault in result.found), result.stderr


@pytest.mark.parametrize(("level", "trap"), [("fast", "0"), ("full", "0"), ("full", "1")])
def test_every_driver_call(tmp_path, level, trap):
    """In trap mode every input is checked in front of its op. Both faults are let pass."""
    (tmp_path / "known").write_text("kind=nan op=cublasLtMatmul\nrole=weight\n" * int(trap))
    options = {"QUANTSAN_LEVEL": level, "QUANTSAN_TRAP": trap}
    options["QUANTSAN_SUPPRESS"] = tmp_path / "known"
    failed, sites = set(), {f["site"] for f in serve(tmp_path, **options).findings}
    for name, result in each_failure(lambda **x: serve(tmp_path, **x, **options), "STANDIN_FAIL"):
        assert_stopped(result, FAULTS)
        assert len(result.messages) == 1
        assert {f["site"] for f in result.findings} <= sites, (
            "half a check must not mislead the rest"
        )
        failed.add(name)
    imports = set(re.findall(r"QS_DRIVER\((\w+)", (ROOT / "shim/exec/driver.def").read_text()))
    beside = {"cuGraphAddKernelNode_v2", "cuStreamUpdateCaptureDependencies_v2"}
    assert failed == (imports - beside if trap == "1" else imports)


@pytest.mark.parametrize(
    "function",
    [
        "cuLibraryLoadData",
        "cuKernelGetFunction",
        "cuMemsetD8Async",
        "cuMemHostRegister_v2",
        "cuGraphAddKernelNode_v2",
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
    assert (result.value, result.summary["stopped"], result.summary["checked"]) == (1, True, 0)
    assert "NOTHING WAS CHECKED" in result.stderr


def test_the_server_itself_is_checked_whole(tmp_path):
    assert_served(serve(tmp_path, before=[SCARCITY], STANDIN_REFUSE="0", STANDIN_FAIL="0"))


def test_every_allocation_under_cublaslt_launches_and_the_api(tmp_path):
    (tmp_path / "known").write_text("kind=clipping")
    options = {"QUANTSAN_SUPPRESS": tmp_path / "known", "before": [SCARCITY]}
    failed = set()
    for name, result in each_failure(lambda **x: serve(tmp_path, **x, **options), "STANDIN_REFUSE"):
        assert_stopped(result, FAULTS)
        failed.add(name)
    source = (ROOT / "tests/standin/scarcity.c").read_text()
    assert failed == set(re.findall(r"^(?:void \*|char \*|int )(?!libc)(\w+)\(", source, re.M))


def test_every_allocation_for_a_dump(tmp_path):
    """Without the memory that is set aside for a dump, only the dump is given up."""
    options = {"QUANTSAN_DUMP": tmp_path / "dumps", "before": [SCARCITY]}
    given_up = 0
    for _, result in each_failure(lambda **x: serve(tmp_path, **x, **options), "STANDIN_REFUSE"):
        if "SUMMARY" in result.stderr and "Checking stopped" not in result.stderr:
            (message,) = [x for x in result.messages if "Nothing will be saved" in x]
            assert sorted(result.found) == FAULTS, message
            given_up += 1
        else:
            assert_stopped(result, FAULTS)
    assert given_up > 0
    assert not [path for path in (tmp_path / "dumps").iterdir() if path.suffix != ".safetensors"]


def test_every_allocation_under_tvm_ffi(standin):
    def program(machine):
        gemm = Gemm(machine)
        load(machine).other_op(gemm.result, gemm.result)
        gemm.w_scale[2] = float("nan")
        machine.capture(gemm)()
        return gemm.out.download().tolist()

    def run(**variables):
        preloads = f"{SCARCITY} {LIBRARY}"
        return standin.run(program, GEMM_RULES, LD_PRELOAD=preloads, **variables)

    failures = list(each_failure(run, "STANDIN_REFUSE"))
    for _, result in failures:
        assert result.value == [[1] * 8] * 4
        assert_stopped(result, [("scale-nan", "weight_scale", 1, [2])])
    assert any(of_type(log, "finding") for log in run().logs)
    assert len(failures) > 20
