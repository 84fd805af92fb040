"""The environment variables: a wrong value gets one message, and the host runs on."""

import json
import signal

import pytest

from harness.modules import GEMM_RULES, Gemm
from harness.tables import OPTIONS

FOUND = [("nan", "input", 1, [1, 2])]
CHOICES = {row[1]: row[4] for row in OPTIONS if row[3]}


def healthy(machine):
    Gemm(machine)()


def faulty(machine):
    gemm = Gemm(machine)
    gemm.x[1, 2] = float("nan")
    gemm()
    gemm()
    return "ran on"


def test_with_nothing_set_the_level_is_full_and_errors_do_not_stop_the_host(host):
    result = host.run(faulty, GEMM_RULES)
    assert (result.log[0]["level"], result.log[0]["trap"]) == ("full", False)
    assert (result.value, result.found, result.messages) == ("ran on", FOUND, [])


@pytest.mark.parametrize(
    ("variable", "allowed"), [*CHOICES.items(), ("FLASHINFER_NAN_CHECK_TRAP", "1 or 0")]
)
def test_a_wrong_value_gets_one_message_and_the_default(host, variable, allowed):
    result = host.run(faulty, GEMM_RULES, **{variable: "sometimes"})
    assert result.messages == [
        f"[quantsan] {variable}=sometimes is not valid and is ignored. Allowed: {allowed}."
    ]
    assert (result.log[0]["level"], result.log[0]["trap"]) == ("full", False)
    assert (result.value, result.found) == ("ran on", FOUND)


@pytest.mark.parametrize("value", ["ful", "fast,full", "2", '"fast"', "f" * 5000])
def test_a_near_miss_is_not_guessed_at(host, value):
    result = host.run(healthy, GEMM_RULES, QUANTSAN_LEVEL=value)
    (message,) = result.messages
    assert f"QUANTSAN_LEVEL={value[:20]}" in message
    assert "Allowed: off, fast" in message
    assert result.log[0]["level"] == "full"


def test_a_value_cannot_forge_a_line_or_drive_the_terminal(host):
    result = host.run(healthy, GEMM_RULES, QUANTSAN_LEVEL="a\n[quantsan] b\x1b[2J%s%n")
    (message,) = result.messages
    assert r"QUANTSAN_LEVEL=a\x0a[quantsan] b\x1b[2J%s%n is not valid" in message


@pytest.mark.parametrize("value", ["fast", "FAST", " Fast\t", "fast\r"])
def test_case_spaces_and_a_carriage_return_make_no_difference(host, value):
    result = host.run(healthy, GEMM_RULES, QUANTSAN_LEVEL=value)
    assert result.log[0]["level"] == "fast"
    result.assert_silent(checked=1)


@pytest.mark.parametrize("blank", ["", " \r"])
def test_an_empty_value_means_the_default(host, blank):
    result = host.run(healthy, GEMM_RULES, **dict.fromkeys(CHOICES, blank))
    assert (result.log[0]["level"], result.log[0]["trap"]) == ("full", False)
    result.assert_silent(checked=1)


@pytest.mark.parametrize("value", ["1", "True", "yes\r", " ON "])
def test_each_way_to_say_yes_stops_at_the_error(host, value):
    result = host.run(faulty, GEMM_RULES, check=False, QUANTSAN_TRAP=value)
    assert (result.returncode, result.found) == (-signal.SIGABRT, FOUND)


@pytest.mark.parametrize("value", ["0", "False", "no\r", " OFF "])
def test_each_way_to_say_no_outranks_flashinfers_variable(host, value):
    result = host.run(faulty, GEMM_RULES, QUANTSAN_TRAP=value, FLASHINFER_NAN_CHECK_TRAP="1")
    assert (result.value, result.found, result.messages) == ("ran on", FOUND, [])


def test_paths_may_hold_spaces_and_lose_those_around_them(host, tmp_path):
    rules, folder = tmp_path / "my model.rules", tmp_path / "Läufe 2026" / "run 1"
    rules.write_text(GEMM_RULES)
    result = host.run(faulty, QUANTSAN_RULES=f" {rules}\r", QUANTSAN_LOG=f" {folder}/\r")
    (log,) = folder.iterdir()
    assert json.loads(log.read_text().splitlines()[-1])["errors"] == 1
    assert f"log {log}\n" in result.stderr
    assert result.messages == []


def test_with_no_log_folder_findings_go_to_standard_error_alone(host):
    result = host.run(faulty, GEMM_RULES, QUANTSAN_LOG="")
    assert (result.logs, result.stdout, result.messages) == ([], "", [])
    assert result.stderr.count("[quantsan] ERROR nan in test_gemm") == 1
    assert result.stderr.count("[quantsan] SUMMARY") == 1
