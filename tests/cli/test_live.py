"""status, arm, disarm, reset and report --follow, on a server that is running."""

import json
import os
import signal
import stat
import subprocess

import pytest

from harness.command import COMMAND, merged, quantsan
from harness.live import wait_for
from harness.logs import finding, layer, write_log


@pytest.mark.parametrize("machine", ["standin", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_commands_reach_a_graph_that_is_already_captured(serve, machine):
    server = serve(machine, QUANTSAN_ARM="manual")
    server.step("nan")
    server.command("arm")
    assert server.count("finding") == 0
    server.step("nan")
    server.step("nan")
    server.command("reset")
    assert server.count("finding") == 1
    server.step("nan")
    server.command("disarm")
    assert server.count("finding") == 2
    server.command("reset")
    server.step("nan")
    server.command("arm")
    assert server.count("finding") == 2


def test_commands_in_quick_succession_are_all_obeyed(serve):
    server = serve()
    script = 'for word in reset disarm reset arm; do "$0" $word "$1"; done'
    subprocess.run(["sh", "-ec", script, COMMAND, server.logs], check=True)
    assert server.count("control") == 4


def obeyed_by(server):
    """A whole poll of the control file lies between two answers to `status`."""
    server.status()
    return server.status().processes[0].get("commands", 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda control: os.link(control, control.with_name("backup")),
        lambda control: control.chmod(0o400),
        lambda control: os.chown(control, os.geteuid(), os.getegid()),
    ],
    ids=["link count", "mode", "owner"],
)
def test_a_command_is_obeyed_once_unless_it_is_written_again(serve, change):
    """A rename, too, changes the link count of the file that it is about to replace."""
    server = serve()
    server.command("reset")
    change(server.logs / "control")
    assert obeyed_by(server) == 1
    (server.logs / "control").chmod(0o600)
    (server.logs / "control").write_text("reset\n")
    assert obeyed_by(server) == 2


def test_a_refused_control_file_is_obeyed_once_its_mode_is_mended(serve):
    server = serve()
    new = server.logs / "new"
    new.write_text("reset\n")
    new.chmod(0o666)
    control = new.replace(server.logs / "control")
    assert obeyed_by(server) == 0
    for mode in (0o644, 0o600):
        control.chmod(mode)
        assert obeyed_by(server) == 1


@pytest.mark.parametrize("word", ["arm", "disarm", "reset"])
@pytest.mark.parametrize("old", ["none", "writable", "link"])
def test_only_its_owner_can_write_the_control_file(tmp_path, word, old):
    control, other = tmp_path / "control", tmp_path / "other"
    other.write_text("")
    other.chmod(0o666)
    if old != "none":
        (os.link if old == "writable" else os.symlink)(other, control)
    subprocess.run([COMMAND, word, tmp_path], umask=0, check=True)
    assert stat.filemode(control.lstat().st_mode) == "-rw-r--r--"
    assert (control.read_text(), other.read_text()) == (f"{word}\n", "")


def test_a_command_that_is_not_obeyed_says_so(tmp_path):
    assert f"no running process logs to {tmp_path}" in quantsan("arm", tmp_path).stderr
    assert quantsan("arm", tmp_path / "typo").returncode == 2
    write_log(tmp_path, 1, last={"type": "summary"})
    process = quantsan("arm", tmp_path)
    assert process.returncode == 3
    assert "rank 1 (pid 8999 on node-a.invalid) has not answered" in process.stderr


def test_status_shows_each_rank_and_names_one_that_dies(serve):
    first = serve(RANK="0", WORLD_SIZE="2")
    second = serve(RANK="1", WORLD_SIZE="2")
    first.step("ok")
    wait_for(lambda: [p.get("steps") for p in first.status().processes] == [2, 1])
    status = first.status()
    rows = [(p["rank"], p["state"], p["armed"], p["checked"]) for p in status.processes]
    assert (status.returncode, rows) == (0, [(0, "running", True, 2), (1, "running", True, 1)])
    assert "RUNNING: ranks 0-1" in merged(first.logs).problems

    second.process.kill()
    wait_for(lambda: first.status().processes[1]["state"] == "died")
    assert first.status().returncode == 3
    first.step("nan")
    wait_for(lambda: first.status().processes[0]["errors"] == 1)
    process = quantsan("status", first.logs)
    assert process.returncode == 1
    titles, row, _, error = (line.split() for line in process.stdout.splitlines()[1:5])
    shown = dict(zip(titles, row, strict=False))
    assert [shown[title] for title in ("rank", "armed", "steps", "errors")] == [
        "0",
        "yes",
        "3",
        "1",
    ]
    assert error[1:3] == ["ERROR", "nan"]
    assert f"DIED: rank 1 (pid {second.process.pid} on " in process.stdout


def follow(folder, *flags):
    arguments = [COMMAND, "report", "--follow", folder, *flags]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True)


def test_follow_prints_a_fault_while_the_server_runs_and_ends_with_it(serve):
    server = serve()
    with follow(server.logs) as follower:
        server.step("nan")
        assert follower.stdout.readline().startswith("[quantsan] ERROR nan in test_gemm")
        server.process.stdin.close()
        server.process.stdin = None
        rest = follower.stdout.read()
    assert follower.returncode == 1
    assert "ERROR" not in rest
    assert ": Found 1 error in 2 checked calls." in rest


def test_follow_waits_for_its_folder(tmp_path):
    arguments = [COMMAND, "report", "--follow", tmp_path / "later/logs"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as follower:
        assert b"waiting for " in follower.stderr.readline()
        write_log(tmp_path / "made/logs", 0, finding(3))
        (tmp_path / "made").rename(tmp_path / "later")
        text, complaints = follower.communicate(timeout=60)
    assert (follower.returncode, text.count(b"] ERROR nan"), complaints) == (1, 1, b"")
    assert b"MISSING" not in text


def test_a_folder_that_never_comes_is_a_gap(tmp_path):
    write_log(tmp_path, 0)
    process = quantsan("report", "--follow", tmp_path, tmp_path / "typo")
    assert (process.returncode, process.stderr.count("waiting for")) == (3, 1)
    assert f"MISSING: {tmp_path}/typo does not exist." in process.stdout


def test_follow_does_not_repeat_a_fault_for_another_rank_and_stops_at_ctrl_c(tmp_path):
    unfinished = {"type": "summary", "checked": 1}
    write_log(tmp_path, 1, finding(3), last=unfinished)
    with follow(tmp_path, "--json") as follower:
        start, first = (json.loads(follower.stdout.readline()) for _ in range(2))
        write_log(tmp_path, 0, finding(3), finding(5, "weight"), last=unfinished)
        second = json.loads(follower.stdout.readline())
        follower.send_signal(signal.SIGINT)
        rest = [json.loads(line) for line in follower.stdout]
    assert (start["type"], first["layer"], second["layer"]) == ("start", layer(3), layer(5))
    assert [line["type"] for line in rest] == ["process", "process", "summary"]
    assert (follower.returncode, rest[-1]["errors"]) == (1, 2)
