"""A dump of each fault that leaves every number finite, with and without a trap. `explain` finds
the fault again, or says what the dump lacks. The kernels are stand-ins."""

import numpy as np
import pytest

from harness.attention import ATTENTION_RULES, Attention, Batch, Problem
from harness.deep_gemm import DeepGemm
from harness.dumps import Explanation, assert_reproduced, explain, run_dumping
from harness.engine import ENGINE_RULES, ROWS, Engine, call, integers
from harness.experts import Experts
from harness.marlin import DEPTH, GROUPS, Marlin
from harness.masked_quantizer import MaskedQuantizer
from harness.modules import load
from harness.shim import problems
from harness.tensors import ones
from harness.updates import Layer, normal, rules


def attention(machine):
    batch = Batch(Problem())
    machine.capture(Attention(machine, batch, -batch.result()))()


def fused_moe(machine):
    experts = Experts(mode_name="nvfp4", tokens=8)
    machine.capture(experts.op(machine, experts.result("wrong expert", True)))()


def grouped_gemm(machine):
    gemm = DeepGemm(machine, counts=[4, 3])
    gemm.out[...] = 0
    machine.capture(gemm)()


def drift(name, part, factor):
    def program(machine):
        layer = Layer(machine, name, normal(np.random.default_rng(0), (4, 128, 128))).run(3)
        getattr(layer.w, part)[2] *= factor
        layer.w.write()
        layer.run()

    return program, rules(name)


def stray_indices(machine):
    gemm = Marlin(machine)
    gemm.groups = integers(machine, np.arange(DEPTH) * 2 * GROUPS // DEPTH)
    gemm()


def zeroed_band(machine):
    gemm = DeepGemm(machine, counts=[3, 0])
    gemm.weight.scales[1, 64:] = 0
    machine.capture(gemm)()


def zeroed_repacked_band(machine):
    gemm = Marlin(machine)
    gemm.scales[:, 128:256] = 0
    gemm()


def masked_zero(machine):
    engine, quantizer = Engine(machine, layers=1), MaskedQuantizer(machine, False)
    quantizer.scales[1, 3, 2:] = 0
    engine.replay = machine.capture(lambda: (engine.forward(), quantizer()))
    engine.step(2)


def pack(machine, scales):
    call(load(machine, "_C"), "get_mn_major_tma_aligned_packed_ue8m0_tensor", scales)


def asserted_in_padding(machine):
    engine, scales = Engine(machine, layers=1), ones(machine, "fp32", (ROWS, 4))
    scales[-1, 1] = 1e-10
    engine.replay = machine.capture(engine.forward)
    engine.step(2)
    pack(machine, scales)


# The program, its rules, the level, the finding's kind, and what a dump lacks to repeat it.
FAULTS = {
    "attention": (attention, ATTENTION_RULES, "deep", "attention-error", "mask"),
    "fused MoE": (fused_moe, None, "deep", "gemm-error", "routing"),
    "grouped GEMM": (grouped_gemm, None, "deep", "gemm-error", None),
    "drifted scales": (*drift("channel", "scales", 1.5), "fast", "weight-drift", "before"),
    "drifted codes": (*drift("marlin", "codes", 0), "full", "weight-drift", "before"),
    "stray indices": (stray_indices, None, "full", "scale-shape", "group indices"),
    "zeroed band": (zeroed_band, None, "fast", "scale-invalid", None),
    "zeroed repacked band": (zeroed_repacked_band, None, "full", "scale-invalid", None),
    "masked zero": (masked_zero, ENGINE_RULES, "full", "scale-invalid", None),
    "asserted in padding": (asserted_in_padding, ENGINE_RULES, "full", "scale-invalid", None),
}


@pytest.mark.parametrize("traps", [False, True], ids=["dump", "trap"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_dump_never_clears_its_fault(cuda, fault, traps):
    program, text, level, kind, missing = FAULTS[fault]
    options = dict(QUANTSAN_LEVEL=level, QUANTSAN_ARM="now", QUANTSAN_TRAP=str(int(traps)))
    result, dump = run_dumping(cuda, program, text, check=False, **options)
    assert ([x["kind"] for x in problems(result)], result.returncode != 0) == ([kind], traps)
    if not missing:
        assert_reproduced(dump)
        return
    explanation = Explanation(dump.path)
    assert (explanation.status, explanation.findings) == (3, [])
    assert missing in explanation.summary["missing"]
    assert f"the dump lacks {explanation.summary['missing']}." in explain(dump.path).stdout


@pytest.mark.parametrize("value", [1e-10, np.nan])
def test_a_scale_that_a_warm_up_asserts_on_is_found_again(cuda, value):
    def program(machine):
        scales = ones(machine, "fp32", (5, 4))
        scales[3, 1] = value
        pack(machine, scales)

    result, dump = run_dumping(cuda, program, None, QUANTSAN_ARM="manual")
    assert result.found == [("scale-invalid", "input_scale", 1, [3, 1])]
    explanation = Explanation(dump.path)
    assert (explanation.status, explanation.summary["reproduced"]) == (1, True)


def test_a_scale_of_another_dtype_traps_and_says_that_it_is_not_dumped(cuda):
    def program(machine):
        gemm = Marlin(machine)
        gemm.scales = ones(machine, "fp16", gemm.scales.values.shape)
        gemm()

    folder = cuda.folder / "dumps"
    result = cuda.run(program, check=False, QUANTSAN_DUMP=str(folder), QUANTSAN_TRAP="1")
    assert ([x["misfit"] for x in result.findings], result.returncode != 0) == (["dtype"], True)
    assert "operands could not be copied" in result.stderr
    assert not list(folder.glob("*"))
