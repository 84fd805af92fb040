"""Each log belongs to one run, and no run's verdict rests on another's logs or on missing ones."""

import json
import os
import subprocess
import sys
import time

import pytest

from harness.command import COMMAND, Merged, environment, merged, quantsan
from harness.logs import finding, summary, write_log
from harness.programs import WORKER, compiled
from harness.shim import LIBRARY

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("worker"), WORKER)


def preloaded(folder, *program, **variables):
    variables |= {"LD_PRELOAD": str(LIBRARY), "QUANTSAN_LOG": str(folder)}
    subprocess.run(program, env=os.environ | variables, input="", check=True)


@pytest.mark.parametrize(
    ("script", "other", "statuses"),
    [("{} 1", "nan", (0, 1)), ("{} nan", "1", (1, 0)), ("echo; read line; :", "1", (3, 0))],
)
def test_two_jobs_in_one_folder_each_get_their_own_verdict(
    tmp_path, worker, script, other, statuses
):
    command = [COMMAND, "run", "--log", tmp_path, "sh", "-c", script.format(worker)]
    with subprocess.Popen(command, env=environment(), **PIPES) as first:
        first.stdout.readline()
        second = quantsan("run", "--log", tmp_path, worker, other)
    assert (first.returncode, second.returncode) == statuses


def test_a_worker_whose_launcher_drops_the_runs_id_is_still_its_own(tmp_path, worker):
    process = quantsan("run", "--log", tmp_path, "env", "-u", "QUANTSAN_RUN", worker, "nan")
    assert process.returncode == 1


@pytest.mark.parametrize("command", ["report", "status"])
@pytest.mark.parametrize(("old", "new", "status"), [("nan", "1", 0), ("1", "nan", 1)])
def test_the_latest_run_is_taken_and_that_is_said(tmp_path, worker, command, old, new, status):
    preloaded(tmp_path, worker, old)
    time.sleep(0.01)
    preloaded(tmp_path, worker, new)
    process = quantsan(command, tmp_path)
    assert (process.returncode, "This is the latest run" in process.stdout) == (status, True)
    (other,) = merged(tmp_path).summary["other_runs"]
    assert quantsan(command, "--run", other["run_id"], tmp_path).returncode == 1 - status
    assert len(merged("--run", "all", tmp_path).processes) == 2
    assert len(merged(*tmp_path.glob("*.jsonl")).processes) == 2


def test_all_that_one_preloaded_script_starts_is_one_run(tmp_path, worker):
    preloaded(tmp_path, "sh", "-c", f"{worker} nan; {worker} 1; :")
    report = merged(tmp_path)
    assert (report.returncode, len(report.processes)) == (1, 2)


def rank_log(folder, rank, run, start, *lines, host="node-a.invalid"):
    fields = {"run_id": run, "time": start, "world_size": 2, "host": host, "pid": start + rank}
    write_log(folder, rank, *lines, last=summary(time=start + 50), **fields)


def test_runs_on_two_hosts_that_complete_each_others_ranks_are_one_job(tmp_path):
    for start, lines in ((1000, [finding(3)]), (2000, [])):
        rank_log(tmp_path, 0, f"a{start}", start)
        rank_log(tmp_path, 1, f"b{start}", start + 9, *lines, host="node-b.invalid")
    report = merged(tmp_path)
    assert (report.returncode, [p["run_id"] for p in report.processes]) == (0, ["a2000", "b2000"])


def test_an_old_log_does_not_stand_in_for_a_missing_rank(tmp_path):
    rank_log(tmp_path, 1, "old", 1000)
    rank_log(tmp_path, 0, "new", 2000)
    assert "MISSING: no log from rank 1" in merged(tmp_path).problems


SHORTAGES = {
    "descriptors": "RLIMIT_NOFILE, &(struct rlimit){3, old.rlim_max}",
    "disk": "RLIMIT_FSIZE, &(struct rlimit){size_of_log() + 10, old.rlim_max}",
}
SHORT_HOST = """
#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>
static long size_of_log(void)
{
    glob_t logs;
    struct stat log = {0};
    if (glob("logs/*.jsonl", 0, NULL, &logs) == 0)
        stat(logs.gl_pathv[0], &log);
    return log.st_size;
}
int main(int argc, char **argv)
{
    struct rlimit old;
    getrlimit(RESOURCE, &old);
    if (atoi(argv[1]))
        check(1);
    setrlimit(SHORTAGE);
    check(strtof(argv[2], NULL));
    usleep(100000);
    if (atoi(argv[3]))
        setrlimit(RESOURCE, &old);
}
"""


@pytest.mark.parametrize("shortage", SHORTAGES)
def test_a_passing_shortage_loses_nothing_and_a_lasting_one_is_a_gap(tmp_path, worker, shortage):
    limit = SHORTAGES[shortage]
    source = SHORT_HOST.replace("SHORTAGE", limit).replace("RESOURCE", limit.split(",")[0])
    host = compiled(tmp_path, source)

    def status(has_log, value, passes):
        script = f"{host} {has_log} {value} {passes}; {worker} 1 >/dev/null"
        report = Merged(
            quantsan("run", "--log", "logs", "--json", "sh", "-c", script, cwd=tmp_path)
        )
        for log in tmp_path.glob("logs/*.jsonl"):
            log.unlink()
        return report.returncode

    for has_log in (0, 1):
        assert [status(has_log, "1", 1), status(has_log, "nan", 1)] == [0, 1]
        assert status(has_log, "nan", 0) == 3


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to become another user")
def test_a_worker_of_another_user_that_cannot_log_is_a_gap(tmp_path, worker):
    host = compiled(tmp_path, "int main(void) { setsid(); if (!setuid(65534)) check(NAN); }")
    process = quantsan("run", "sh", "-c", f"{worker} 1; {host}; :", TMPDIR=str(tmp_path))
    assert (process.returncode, "could not write their log: 1" in process.stderr) == (3, True)


@pytest.mark.parametrize(
    ("leftover", "status"),
    [("(sleep 0.5; {} nan)", 1), ("(sleep 4; {} nan)", 3), ("sleep 4 >/dev/null", 0)],
    ids=["a late worker", "a very late one", "no worker"],
)
def test_a_worker_that_starts_after_the_program_has_ended(tmp_path, worker, leftover, status):
    script = f"{worker} 1; {leftover.format(worker)} &"
    assert quantsan("run", "--log", tmp_path, "sh", "-c", script).returncode == status


COUNT_BYTES_READ = """
import os, subprocess, sys
process = subprocess.Popen(sys.argv[1:])
os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
print(open(f"/proc/{process.pid}/io").readline().split()[1], process.wait())
"""


def test_arm_reads_only_the_ends_of_a_long_log(tmp_path):
    path = write_log(tmp_path, 0, last=summary(final=False))
    with path.open("a") as log:
        log.write((json.dumps(summary(final=False)) + "\n") * 100_000)
    command = [sys.executable, "-c", COUNT_BYTES_READ, COMMAND, "arm", tmp_path]
    read, status = map(int, subprocess.check_output(command).split())
    assert (read < path.stat().st_size / 3, status) == (True, 3)
