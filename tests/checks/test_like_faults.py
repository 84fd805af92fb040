"""Like faults in several layers are one report, and none of them hides another."""

import time

import pytest

from harness.api import Api
from harness.command import quantsan, verdict
from harness.control import command
from harness.modules import GEMM_RULES, Gemm
from harness.shim import of_type, problems
from harness.statics import STATIC_RULE, TOO_SMALL, Static

NAN = float("nan")


class Model:
    def __init__(self, machine, layers=6):
        self.machine, self.api = machine, Api(machine)
        self.layers = [Static(machine) for _ in range(layers)]
        self.replay = machine.capture(self.forward)

    def forward(self):
        for number, layer in enumerate(self.layers):
            self.api.begin(f"layers.{number}".encode())
            layer()
            self.api.end()

    def run(self, steps, scales=None):
        for number, scale in (scales or {}).items():
            self.layers[number].scale[0] = scale
        for _ in range(steps):
            self.replay()
        self.machine.synchronize()


def reported(result):
    return [finding["region"] for finding in problems(verdict(result))]


@pytest.mark.parametrize("healthy_steps", [0, 300])
def test_a_fault_in_every_layer_is_a_finding_in_each_and_one_report(shim, healthy_steps):
    def program(machine):
        model = Model(machine)
        model.run(healthy_steps)
        model.run(1100 if healthy_steps else 1, dict.fromkeys(range(6), TOO_SMALL))

    result = shim.run(program, STATIC_RULE)
    (first,) = result.findings
    assert [other["like"] for other in result.alike] == [first["site"]] * 5
    assert (result.summary["warnings"], result.summary["alike"]) == (1, 5)
    assert result.stderr.count("WARNING") == 1
    (finding,) = verdict(result).findings
    assert len(finding["also_in"]) == 5
    assert "The same was found in static, " in quantsan("report", result.folder / "log").stdout


@pytest.mark.parametrize(("scale", "trap"), [(TOO_SMALL, "0"), (0, "0"), (0, "1")])
def test_a_suppressed_layer_does_not_speak_for_the_others(shim, scale, trap):
    (shim.folder / "known").write_text("layer=layers.0")
    result = shim.run(
        lambda machine: Model(machine).run(3, {0: scale, 4: scale}),
        STATIC_RULE,
        check=False,
        QUANTSAN_SUPPRESS=str(shim.folder / "known"),
        QUANTSAN_TRAP=trap,
    )
    assert reported(result) == ["layers.4"]
    assert [line["region"] for line in of_type(result.log, "suppressed")] == ["layers.0"]
    assert (result.returncode != 0) == (trap == "1")


@pytest.mark.parametrize(("heals", "steps"), [(True, 20), (False, 2000)])
def test_a_fault_after_another_has_healed_or_long_after_it_began_is_a_second_report(
    shim, heals, steps
):
    def program(machine):
        model = Model(machine)
        model.run(1, {0: TOO_SMALL})
        model.run(steps, {0: 1 if heals else TOO_SMALL})
        model.run(1100, {4: TOO_SMALL})

    assert reported(shim.run(program, STATIC_RULE)) == ["layers.0", "layers.4"]


def test_the_report_says_when_each_fault_was_first_and_last_seen(shim):
    def program(machine):
        gemm, times = Gemm(machine), []
        for tensors in ([gemm.w, gemm.w_scale], [gemm.w_scale], []):
            gemm.w[...] = gemm.w_scale[...] = 1
            for tensor in tensors:
                tensor[3] = NAN
            before = time.time()
            gemm()
            gemm()
            machine.synchronize()
            time.sleep(0.5)
            times.append((before - 0.01, time.time()))
        return times

    result = shim.run(program, GEMM_RULES)
    first, second, _ = result.value
    seen = {f["role"]: f for f in verdict(result).findings}
    for role, (earliest, latest), run in (("weight", first, 2), ("weight_scale", second, 4)):
        assert first[0] <= seen[role]["time"] <= first[1]
        assert earliest <= seen[role]["last_time"] <= latest
        assert seen[role]["last_run"] == run
    text = quantsan("report", result.folder / "log").stdout
    assert time.strftime("First seen at %F %T UTC", time.gmtime(seen["weight"]["time"])) in text


@pytest.mark.parametrize("returns", [True, False])
def test_a_fault_that_returns_after_a_reset_is_in_the_merged_report(shim, returns):
    def program(machine):
        gemm = Gemm(machine)
        for value in (NAN, 1, NAN if returns else 1):
            gemm.result[1, 2] = value
            gemm()
            machine.synchronize()
            command(b"reset")

    result = shim.run(program, GEMM_RULES)
    (finding,) = verdict(result).findings
    assert finding.get("returned_in_run") == (3 if returns else None)
    assert ("after a reset" in quantsan("report", result.folder / "log").stdout) == returns
