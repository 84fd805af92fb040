"""What any host gets: ranks, positions, callers, and a summary on request."""

import ctypes
import re
import subprocess
import time
from pathlib import Path

import pytest

from harness import BUILD
from harness.cublaslt import Library
from harness.engine import ENGINE_RULES, Engine, call
from harness.models import await_lines
from harness.modules import GEMM_RULES, Gemm, load
from harness.shim import of_type
from harness.tensors import ones
from harness.upstream import source, versions

SLURM = {"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "16"}


def faulty(machine):
    gemm = Gemm(machine)
    gemm.w[1, 2] = float("nan")
    gemm()


def rank_of(line):
    return line.get("rank"), line.get("world_size")


def retitle(title):
    """As setproctitle does: over the first argument."""
    begin = int(Path("/proc/self/stat").read_text().rsplit(")")[-1].split()[45])
    ctypes.memmove(begin, title.encode() + b"\0", len(title) + 1)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": "3", "WORLD_SIZE": "8"} | SLURM, (3, 8)),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"} | SLURM, (0, 2)),
        ({"PMI_RANK": " 1\r", "PMI_SIZE": "4"}, (1, 4)),
        ({"RANK": "-1", "WORLD_SIZE": "8"} | SLURM, (5, 16)),
        ({"RANK": "3", "WORLD_SIZE": "1"}, (3, None)),
        ({"RANK": "3rd", "PMI_RANK": "9" * 30}, (None, None)),
    ],
)
def test_the_rank_comes_from_the_nearest_launcher(host, variables, expected):
    result = host.run(faulty, GEMM_RULES, **variables)
    assert rank_of(result.log[0]) == expected
    assert result.findings[0].get("rank") == expected[0]
    process = r"pid \d+" if expected[0] is None else f"rank {expected[0]}"
    assert re.search(rf"ERROR nan in test_gemm, site 1 \({process}, run 1", result.stderr)
    assert re.search(rf"SUMMARY \({process}\)", result.stderr)


def test_an_engines_title_outranks_slurm_and_may_come_late(host):
    titles = {
        "VLLM::Worker_TP3": (3, None),
        "VLLM::Worker_TP2_DCP0": (2, None),
        "VLLM::Worker_DP1_TP3_EP7": (7, None),
        "VLLM::Worker_PP1_TP3_EP3": (None, None),
        "VLLM::EngineCore_DP1": (1, None),
        "sglang::scheduler_TP6_EP2": (6, None),
        "VLLM::EngineCore": (5, 16),
    }

    def program(machine):
        Gemm(machine)()
        for count, title in enumerate(titles, 1):
            retitle(title)
            Gemm(machine)()
            await_lines("rank", count)

    result = host.run(program, GEMM_RULES, **SLURM)
    assert rank_of(result.log[0]) == (5, 16)
    assert {line["title"]: rank_of(line) for line in of_type(result.log, "rank")} == titles


@pytest.mark.parametrize("version", versions("vllm"))
def test_vllm_titles_its_workers_so(version):
    text = source("vllm", version, "vllm/v1/executor/multiproc_executor.py")
    axes = re.findall(r'process_name \+= f"_([A-Z]+)\{', text)
    assert axes == ["DP", "PP", "PCP", "TP", "DCP", "EP"]
    assert 'process_name = "Worker"' in text


def test_positions_follow_the_model_though_its_first_pass_wrote_no_cache(shim):
    def program(machine):
        Engine(machine, layers=2).start().step(4)

    sites = {line["site"]: line for line in of_type(shim.run(program, ENGINE_RULES).log, "site")}
    order = sorted({(site["position"], site["op"]) for site in sites.values()})
    assert [op for _, op in order] == ["quantize", "test_gemm", "write", "attend", "experts"] * 2
    assert [at for at, op in order if op in ("test_gemm", "experts")] == [100, 200, 300, 400]


EXPERT_RULES = """
rule experts moe
  tvm-ffi kernels op
  args x x_scale w w_scale
  input x
  input_scale x_scale static
  weight w
  weight_scale w_scale
"""


def test_a_fault_in_what_one_expert_owns_names_the_expert(host):
    def program(machine):
        shapes = [("e4m3", (3, 32)), ("fp32", (3,)), ("e4m3", (3, 8, 32)), ("fp32", (3, 8))]
        for spoilt, index in enumerate([(1, 5), 2, (1, 7, 31), (2, 0)]):
            operands = [ones(machine, *shape) for shape in shapes]
            operands[spoilt][index] = float("nan")
            call(load(machine), "op", *operands)

    result = host.run(program, EXPERT_RULES)
    assert [finding.get("expert") for finding in result.findings] == [None, 2, 1, 2]


def test_with_no_name_a_finding_gives_the_line_that_made_the_call(standin):
    def program(machine):
        a, b = ones(machine, "e4m3", (16, 32)), ones(machine, "e4m3", (4, 32))
        a[1, 2] = float("nan")
        Library(machine).open().matmul(a, b, ones(machine, "bf16", (4, 16)))

    result = standin.run(program)
    caller = result.findings[0]["caller"]
    library, offset = re.fullmatch(r"(\S+)\+(0x\w+) \(call_matmul\)", caller).groups()
    line = subprocess.check_output(
        ["addr2line", "-e", BUILD / "tests" / library, offset], text=True
    )
    assert re.search(r"matmul_caller.c:\d", line)
    assert f"run 1, called from {caller})" in result.stderr


def test_a_finding_carries_its_wording(host):
    result = host.run(faulty, GEMM_RULES)
    assert f")\n{result.findings[0]['text']}\n[quantsan] SUMMARY" in result.stderr


def test_touching_the_refresh_file_gets_a_summary_though_nothing_has_changed(host):
    def program(machine):
        Gemm(machine)()
        for count in range(1, 4):
            await_lines("summary", count)
            time.sleep(0.02)  # Files are stamped by a coarse clock.
            (machine.folder / "log/refresh").touch()
        return await_lines("summary", 4)

    start = time.time()
    times = [summary["time"] for summary in host.run(program, GEMM_RULES).value]
    assert start < times[0] < times[1] < times[2] < times[3] < time.time()
