"""QUANTSAN_DUMP: what is saved, when, and that `quantsan explain` finds the error in it again."""

import os
import resource
import signal
import stat

import numpy as np
import pytest

from harness.dumps import Dump, Explanation, assert_reproduced, run_dumping
from harness.engine import ENGINE_RULES, PAGE_SIZE, Engine, call, integers
from harness.modules import GEMM_RULES, Gemm, load
from harness.tensors import DTYPES, ones

NAN = float("nan")
X = (np.arange(4 * 32).reshape(4, 32) % 13).astype(np.float32)


def with_nan(values, index):
    values = values.copy()
    values[index] = NAN
    return values


def bad_input(machine):
    """The graph's next node overwrites the input, as when its memory is reused."""
    gemm = Gemm(machine)
    arriving, later = ones(machine, "e4m3", (4, 32)), ones(machine, "e4m3", (4, 32))

    def step():
        machine.enqueue_copy(gemm.x.address, arriving.address, X.size)
        gemm()
        machine.enqueue_copy(gemm.x.address, later.address, X.size)

    replay = machine.capture(step)
    replay()
    gemm.result[...] = 3
    for index in (1, 2), (3, 3):
        arriving[...] = with_nan(X, index)
        replay()


@pytest.mark.parametrize("level", ["fast", "full"])
def test_operands_are_saved_as_the_first_bad_replay_had_them(shim, level):
    result, dump = run_dumping(shim, bad_input, GEMM_RULES, QUANTSAN_LEVEL=level)
    np.testing.assert_array_equal(dump.stored("x").astype(np.float32), with_nan(X, (1, 2)))
    assert dump.tensors["input.x"]["dtype"] == "F8_E4M3"
    assert dump.stored("w_scale").tolist() == [1] * 8
    if level == "full":
        assert (dump.stored("out") == 3).all()
    else:
        assert dump.operand("out")["omitted"] == "unwritten"
    assert result.findings == [dump.finding]
    assert dump.finding["dump"] == str(dump.path)
    assert stat.S_IMODE(dump.path.stat().st_mode) == 0o600
    assert result.messages == [f"[quantsan] the operands are saved: quantsan explain {dump.path}"]
    assert_reproduced(dump)


def test_a_healthy_run_saves_nothing(shim, tmp_path):
    def program(machine):
        machine.capture(Gemm(machine))()

    shim.run(program, GEMM_RULES, QUANTSAN_DUMP=str(tmp_path / "dumps")).assert_silent(checked=1)
    assert list((tmp_path / "dumps").iterdir()) == []


def test_a_trap_waits_for_the_file(shim):
    result, dump = run_dumping(shim, bad_input, GEMM_RULES, check=False, QUANTSAN_TRAP="1")
    assert result.returncode != 0
    assert not dump.call["after_op"]
    assert_reproduced(dump)


def test_an_eager_call_is_known_after_later_ones_were_queued(shim):
    def program(machine):
        bad, healthy = Gemm(machine), Gemm(machine)
        bad.w[7, 31] = NAN
        for gemm in [healthy, bad] + [healthy] * 200:
            gemm()

    _, dump = run_dumping(shim, program, GEMM_RULES)
    assert np.argwhere(np.isnan(dump.stored("w"))).tolist() == [[7, 31]]


def test_a_graph_outlives_other_graphs_and_any_number_of_eager_calls(standin):
    def program(machine):
        kept, other = Gemm(machine), Gemm(machine)
        before, replay, after = (machine.capture(gemm) for gemm in (other, kept, other))
        before.destroy()
        after.destroy()
        for _ in range(8300):
            other()
        kept.w[7, 31] = NAN
        replay()

    _, dump = run_dumping(standin, program, GEMM_RULES)
    assert np.argwhere(np.isnan(dump.stored("w"))).tolist() == [[7, 31]]


def test_an_output_that_the_op_returns_is_saved_and_pytorch_loads_it(torch_shim):
    def program():
        import torch
        from safetensors.torch import load_file

        from harness.torch_ops import declare

        invert = declare("dumped", "invert(Tensor x) -> Tensor", lambda x: 1 / x.float())
        invert(torch.tensor([[4, 0, 2]]).to(torch.float8_e4m3fn))
        (path,) = (torch_shim.folder / "dumps").iterdir()
        return {key: tensor.float().tolist() for key, tensor in load_file(path).items()}

    rules = "rule invert other\n torch-op dumped invert\n named x\n input x\n output result"
    result, _ = run_dumping(torch_shim, program, rules)
    assert result.value == {"input.x": [[4, 0, 2]], "output.result": [[0.25, np.inf, 0.5]]}


def test_a_misshapen_scale_leaves_the_dump_to_the_next_error(standin):
    def program(machine):
        misshapen, bad = Gemm(machine), Gemm(machine)
        misshapen.w_scale = ones(machine, "fp32", (7,))
        bad()
        misshapen()
        machine.synchronize()
        bad.x[0, 0] = NAN
        bad()

    rules = GEMM_RULES.replace("weight_scale w_scale", "weight_scale w_scale of=w shape=row")
    result, dump = run_dumping(standin, program, rules)
    assert [finding["kind"] for finding in result.findings] == ["scale-shape", "nan"]
    assert dump.finding["kind"] == "nan"
    assert "a later error will be dumped" in result.messages[0]


def test_padding_rows_are_not_counted_on_the_rerun(shim):
    def program(machine):
        engine = Engine(machine, layers=2).start()
        engine.step(live=2)
        engine.layers[1].gemm.x[1:] = NAN
        engine.step(live=2)

    _, dump = run_dumping(shim, program, ENGINE_RULES)
    assert dump.array("live", bool).tolist() == [True, True, False, False]
    assert dump.finding["count"] == 32
    assert len(assert_reproduced(dump).blocks) == 1


def test_only_the_pages_that_attention_names_are_saved(shim):
    def program(machine):
        engine = Engine(machine, layers=1).start()
        layer = engine.layers[0]
        layer.cache[...] = np.arange(12)[:, None, None, None]
        engine.step(live=2)
        layer.cache[3, 2, 1, 5] = layer.out[1, 0, 0] = NAN
        engine.step(live=2)

    _, dump = run_dumping(shim, program, ENGINE_RULES)
    pages = dump.array("pages", np.int64).tolist()
    assert sorted(pages) == [0, 1, 2, 3, 4]
    assert dump.stored("cache").shape == (5, PAGE_SIZE, 2, 16)
    assert dump.stored("cache")[:, 0, 0, 0].tolist() == pages
    assert dump.finding["first"] == [3, 2, 1, 5]
    assert assert_reproduced(dump).blocks[0]["data"]["values"] == [3] * 5 + ["nan"] + [3] * 10


KV_RULES = """
rule write kv-write
  tvm-ffi kernels op
  args key cache slots scale
  input key
  cache cache
  k_scale scale
  rows slots slots
  applies k scale
  applies v scale

rule attend attention
  tvm-ffi kernels other_op
  args q cache scale:float
  input q
  cache cache
  applies k scale
  applies v scale
"""


@pytest.mark.parametrize("fault", ["read", "reset"])
def test_kv_scales_are_compared_again(shim, fault):
    def program(machine):
        module, key = load(machine), ones(machine, "bf16", (2, 2, 16))
        cache, scale = ones(machine, "e4m3", (4, 4, 2, 16)), ones(machine, "fp32", (1,))
        for written in 0.25, 1 if fault == "reset" else 0.25:
            scale[0] = written
            call(module, "op", key, cache, integers(machine, [5, 9]), scale)
        call(module, "other_op", key, cache, 1.0)

    _, dump = run_dumping(shim, program, KV_RULES)
    (finding,) = assert_reproduced(dump).findings
    assert (finding["kind"], finding["written"], finding["used"]) == ("kv-scale-default", 0.25, 1)


def test_an_input_that_the_op_overwrote_is_said_to_be_gone(shim):
    def program(machine):
        x, clean, module = *(ones(machine, "bf16", (4, 32)) for _ in "xc"), load(machine)
        x[2, 2] = NAN
        module.set_body(lambda: machine.enqueue_copy(x.address, clean.address, 256))
        module.other_op(x, x)

    _, dump = run_dumping(shim, program, GEMM_RULES.replace("quantize quantize", "norm other"))
    assert dump.operand("x")["omitted"] == "overwritten"
    explanation = Explanation(dump.path)
    assert (explanation.status, explanation.summary["reproduced"]) == (3, False)


def test_a_full_disk_leaves_no_file_and_loses_no_finding(host, tmp_path):
    def program(machine):
        gemm = Gemm(machine, weight_shape=(8, 1 << 17))
        gemm.x[0, 0] = NAN
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))
        gemm()

    result = host.run(program, GEMM_RULES, QUANTSAN_DUMP=str(tmp_path / "dumps"))
    assert list((tmp_path / "dumps").iterdir()) == []
    assert result.found == [("nan", "input", 1, [0, 0])]
    (message,) = result.messages
    assert "could not be saved" in message


def test_a_folder_that_cannot_be_made_is_told_at_the_start(standin, tmp_path):
    (tmp_path / "file").touch()
    result = standin.run(bad_input, GEMM_RULES, QUANTSAN_DUMP=str(tmp_path / "file/dumps"))
    (message,) = result.messages
    assert "is not a folder that can be written" in message
    assert [("dump" in finding) for finding in result.findings] == [False]


def test_a_forked_worker_saves_its_own(host, tmp_path):
    def program(machine):
        bad_input(machine)
        if os.fork() == 0:
            bad_input(machine)
            os._exit(0)
        os.wait()

    host.run(program, GEMM_RULES, QUANTSAN_DUMP=str(tmp_path / "dumps"))
    first, second = map(Dump, (tmp_path / "dumps").iterdir())
    assert first.stored("x").tobytes() == second.stored("x").tobytes()
    assert first.stored("x").dtype == DTYPES["e4m3"]
