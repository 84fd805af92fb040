"""A process that its own job stops has ended normally. A crash or an outside kill is a gap."""

import os
import signal
import subprocess
import sys
import time

import pytest

from harness.command import COMMAND, Merged, environment, merged, quantsan, verdict
from harness.engine import ENGINE_RULES, Engine
from harness.models import await_lines
from harness.modules import GEMM_RULES, Gemm
from harness.programs import WORKER, compiled

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("worker"), WORKER)


LAUNCHER = """
import os, signal, subprocess, sys
from signal import SIGINT, SIGKILL, SIGSEGV, SIGTERM
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
child = subprocess.Popen(sys.argv[2:], process_group=0, **pipes)
pid = int(child.stdout.readline())
exec(sys.argv[1])
child.stdout.read()
"""
OUTSIDE = "subprocess.run(['sh', '-c', f'kill -{int(%s)} {pid}'], env={})"


def launch(tmp_path, how, *program):
    arguments = "--log", tmp_path / "logs", "--json", sys.executable, "-c", LAUNCHER, how
    return Merged(quantsan("run", *arguments, *program))


@pytest.mark.parametrize(("value", "status"), [("1", 0), ("nan", 1)])
@pytest.mark.parametrize(
    "how",
    [
        "os.kill(pid, SIGTERM)",
        "os.kill(pid, SIGKILL)",
        "os.kill(pid, SIGINT)",
        "os.killpg(child.pid, SIGTERM)",
        "os.kill(-child.pid, SIGKILL)",
        "os.kill(child.pid, SIGKILL); child.wait(); os.kill(pid, SIGKILL)",
    ],
)
def test_a_worker_that_an_ancestor_stops_has_ended_normally(tmp_path, worker, how, value, status):
    report = launch(tmp_path, how, "sh", "-c", f"{worker} {value}; :")
    assert (report.returncode, report.problems) == (status, "")
    assert merged(tmp_path / "logs").returncode == status


@pytest.mark.parametrize("how", ["os.kill(pid, SIGSEGV)", OUTSIDE % "SIGKILL", OUTSIDE % "SIGTERM"])
def test_a_crash_or_a_kill_from_outside_is_a_gap(tmp_path, worker, how):
    report = launch(tmp_path, how, worker, "1")
    assert (report.returncode, report.problems.split(":")[0]) == (3, "DIED")


def test_a_kill_from_outside_is_a_gap_though_the_launcher_leaves_at_the_same_moment(
    tmp_path, worker
):
    how = "import ctypes; ctypes.CDLL('libc.so.6').kill(pid, SIGKILL); os._exit(0)"
    report = launch(tmp_path, how, worker, "1")
    assert (report.returncode, report.problems.split(":")[0]) == (3, "DIED")


@pytest.mark.parametrize("last", ["SIGKILL", None])
def test_a_worker_that_survives_its_stop_signal_goes_on_with_its_log(tmp_path, last):
    source = WORKER.replace("char line", "sigblock(sigmask(SIGTERM)); char line")
    steps = "child.stdin.write(b'1\\n'); child.stdin.flush(); child.stdout.readline()"
    end = OUTSIDE % last if last else "child.stdin.close()"
    how = f"os.kill(pid, SIGTERM); import time; time.sleep(2.5); {steps}; {end}"
    report = launch(tmp_path, how, compiled(tmp_path, source, "-w"), "1")
    assert report.returncode == (3 if last else 0)
    assert last or report.summary["checked"] == 2


ENDINGS = {
    "execv": 'execv("/bin/sh", (char *[]){"sh", "-c", "echo $0", "word", NULL})',
    "execvp": 'execvp("sh", (char *[]){"sh", "-c", "echo $0", "word", NULL})',
    "execl": 'execl("/bin/sh", "sh", "-c", "echo $0", "word", NULL)',
    "execlp": 'execlp("sh", "sh", "-c", "echo $0", "word", NULL)',
    "execle": 'execle("/bin/sh", "sh", "-c", "echo $X", NULL, (char *[]){"X=word", NULL})',
    "fexecve": 'fexecve(open("/bin/echo", 0), (char *[]){"echo", "word", NULL}, environ)',
    "raise": 'puts("word"); fflush(stdout); raise(SIGTERM)',
    "failed exec": 'execlp("no-such-program", "x", NULL); check(1); puts("word")',
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_that_replaces_or_stops_itself_has_ended_normally(tmp_path, ending):
    host = compiled(tmp_path, f"int main(void) {{ check(1); check(1); {ENDINGS[ending]}; }}")
    process = quantsan("run", "--log", tmp_path / "logs", "sh", "-c", f"{host}; :")
    assert (process.returncode, process.stdout) == (0, "word\n")
    assert merged(tmp_path / "logs").summary["checked"] == 2 + (ending == "failed exec")


def start(tmp_path, *program):
    command = [COMMAND, "run", "--log", tmp_path / "logs", *program]
    return subprocess.Popen(command, env=environment(), start_new_session=True, **PIPES)


@pytest.mark.parametrize(("value", "status"), [("1", 0), ("nan", 1)])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_to_the_command_or_its_group_ends_the_job_with_its_verdict(
    tmp_path, worker, send, number, value, status
):
    through_shell = ["sh", "-c", '"$@"; :', "sh"] if send is os.killpg else []
    with start(tmp_path, *through_shell, worker, value) as job:
        job.stdout.readline()
        send(job.pid, number)
        assert job.wait(60) == status
    assert merged(tmp_path / "logs").returncode == status


def test_a_worker_that_was_killed_before_the_job_was_stopped_stays_a_gap(tmp_path, worker):
    with start(tmp_path, "sh", "-c", f"{worker} 1; echo gone; read line") as job:
        os.kill(int(job.stdout.readline()), signal.SIGKILL)
        assert job.stdout.readline() == "gone\n"
        time.sleep(0.1)
        job.terminate()
        assert job.wait(60) == 3


def test_a_worker_that_asks_to_end_with_its_parent_has_ended_normally(tmp_path):
    source = "#include <sys/prctl.h>\n" + WORKER.replace(
        "char line", "prctl(PR_SET_PDEATHSIG, SIGKILL); char line"
    ).replace("while (fgets", "while (pause() && fgets")
    report = launch(tmp_path, "os._exit(0)", compiled(tmp_path, source), "1")
    assert (report.returncode, report.problems) == (0, "")


def test_what_a_process_was_holding_back_is_not_lost_with_it(shim):
    """A flaw in weights that may be dummies, which only the process's exit would have decided."""

    def program(machine):
        engine = Engine(machine, layers=1)
        engine.layers[0].gemm.w_scale[3] = -1
        engine.forward()
        machine.synchronize()
        while not await_lines("summary")[-1]["held"]:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)

    result = shim.run(program, ENGINE_RULES, check=False)
    assert result.findings == []
    assert [f["kind"] for f in verdict(result).findings] == ["scale-invalid"]


def test_a_finding_that_is_still_in_the_mailbox_is_written_before_the_kill(standin):
    def program(machine):
        reader, writer = os.pipe()
        if not (worker := os.fork()):
            gemm = Gemm(machine)
            gemm.x[1, 2] = float("nan")
            gemm()
            machine.synchronize()
            os.write(writer, b".")
            signal.pause()
        os.read(reader, 1)
        os.kill(worker, signal.SIGKILL)
        os.wait()

    result = standin.run(program, GEMM_RULES)
    assert (len(result.findings), result.summary["final"]) == (1, True)
