"""The record's files: their size, the ends of a process, failures, and what recording costs."""

import os
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, control
from harness.api import ACTIVATION, Api
from harness.command import quantsan
from harness.products import Linear, rules
from harness.records import PLAIN_RULES, RECORD, Marked, marks, missed, read_record, record_of


def one_call(machine):
    Marked(machine)()


def test_nothing_is_recorded_unless_asked_for(host):
    result = host.run(one_call, PLAIN_RULES)
    assert "record" not in result.summary
    assert [path.suffix for path in (result.folder / "log").iterdir()] == [".jsonl"]


def test_the_command_records_and_reports(tmp_path, host, monkeypatch):
    monkeypatch.setenv("QUANTSAN_TEST_LAUNCHER", f"{BUILD / 'quantsan'} run --record --")
    result = host.run(one_call, PLAIN_RULES, preload=False)
    assert marks(record_of(result)[1]) == [1, 2, 3, 4]
    for command in ("report", "status"):
        assert quantsan(command, result.folder / "log").returncode == 0


def test_a_reset_records_anew(shim):
    def program(machine):
        gemm = Marked(machine)
        replay = machine.capture(gemm)
        for _ in range(200):
            replay()
        machine.synchronize()
        gemm.mark(9)
        control.command(b"reset")
        replay()  # a graph fetches commands as its first op ends
        replay()

    assert marks(record_of(shim.run(program, PLAIN_RULES, **RECORD))[1]) == [9] * 4


def test_llama_8b_fits_in_32_mib_with_three_kernels_for_each_weight(host):
    layer = [(4096, 6144), (4096, 4096), (4096, 28672), (14336, 4096)]

    def program(machine):
        for depth, columns in [*layer, (4096, 128256)]:
            gemm = Marked(machine, 5, depth, columns)
            gemm()
            gemm("other_op")

    sites = record_of(host.run(program, PLAIN_RULES, **RECORD))
    sizes = np.reshape([sample.path.stat().st_size for (sample,) in sites.values()], (5, 2))
    assert [32, 32, 32, 32, 1] @ sizes @ [1, 2] < 32 << 20
    assert sites[9][0]["output"].shape == (4, 128256)


def test_a_full_ring_only_postpones_samples(standin):
    """The reporter is held up in opening the log, which is a pipe for the time being."""

    def program(machine):
        gemm = Marked(machine, 4, 8, 500_000)
        weights = [Marked(machine).w for _ in range(20)]
        gemm()
        (log,) = Path(os.environ["QUANTSAN_LOG"]).glob("*.jsonl")
        os.mkfifo(pipe := log.with_name("pipe"))
        os.link(log, kept := log.with_name("kept"))
        os.link(pipe, spare := log.with_name("spare"))
        pipe.replace(log)

        def forward():
            for gemm.w in weights:
                gemm()
            machine.synchronize()

        Marked(machine)()  # a new site, which the reporter wants to log
        time.sleep(0.2)
        forward()
        kept.replace(log)
        with spare.open("rb") as reader:
            reader.read()
        gemm.mark(9)
        while len(list(log.with_suffix(".record").glob("*.safetensors"))) < 15:
            time.sleep(0.01)
        forward()

    result = standin.run(program, PLAIN_RULES, **RECORD)
    last_marks = [marks(samples)[-1] for samples in record_of(result).values()]
    assert (len(last_marks), missed(result)) == (22, {})
    assert 3 <= last_marks.count(9) <= 6


@pytest.mark.parametrize("end", ["_exit", "signal"])
def test_waiting_samples_are_written_at_the_end(standin, end):
    def program(machine):
        one_call(machine)
        machine.synchronize()
        os._exit(0) if end == "_exit" else os.kill(os.getpid(), signal.SIGTERM)

    assert marks(record_of(standin.run(program, PLAIN_RULES, check=False, **RECORD))[1])


def test_a_forked_child_has_a_record_of_its_own(host):
    def program(machine):
        gemm = Marked(machine)
        gemm.mark(1)
        gemm()
        if not (child := os.fork()):
            gemm.mark(2)
            gemm()
            os._exit(0)
        os.waitpid(child, 0)

    folders = (host.run(program, PLAIN_RULES, **RECORD).folder / "log").glob("*.record")
    assert sorted(marks(read_record(folder)[1]) for folder in folders) == [[1] * 4, [2] * 4]


def test_a_full_disk_gets_one_message_and_leaves_no_part_of_a_file(host):
    def program(machine):
        small, *large = (Marked(machine, columns=columns) for columns in (8, 50_000, 50_000))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        for gemm in (*large, small):
            gemm()

    result = host.run(program, PLAIN_RULES, **RECORD)
    (message,) = result.messages
    assert "cannot write" in message
    assert (list(record_of(result)), missed(result)) == ([3], {1: "unwritten", 2: "unwritten"})


def test_recording_with_no_log_says_what_to_do(shim):
    result = shim.run(one_call, PLAIN_RULES, QUANTSAN_LOG="", **RECORD)
    (message,) = result.messages
    assert "Set QUANTSAN_LOG" in message


def test_checking_goes_on_if_there_is_no_memory_for_the_ring(host):
    def program(machine):
        gemm = Marked(machine)
        Api(machine).check("x", ACTIVATION, gemm.x)
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (32 << 20), resource.RLIM_INFINITY))
        gemm.x[0, 0] = np.nan
        gemm()

    result = host.run(program, PLAIN_RULES, **RECORD)
    (message,) = result.messages
    assert "nothing is recorded" in message
    assert (result.found, record_of(result)) == ([("nan", "input", 1, [0, 0])], {})


def test_recording_adds_no_node_at_full(standin):
    def program(machine):
        return machine.capture(Linear(machine, "groups")).shape()

    with_, without = (standin.run(program, rules("groups"), **x).value for x in (RECORD, {}))
    assert with_ == without
