"""The built-in rules' KV scales, from a writer to a reader. The kernels are stand-ins."""

import math

import pytest

from harness import upstream
from harness.engine import call, integers
from harness.modules import load
from harness.shim import problems
from harness.tensors import ones

K, V, PAGE = 0.03, 0.05, 4
YARN = (0.1 * math.log(40) + 1) ** 2


def scale(machine, value):
    tensor = ones(machine, "fp32", (1,))
    tensor[...] = value
    return tensor


class Layer:
    """One sequence, whose one token is the first of page 1. Caches are flat for the writers."""

    def __init__(self, machine, dtype, head):
        self.machine, self.dtype, self.head = machine, dtype, head
        self.q, self.out = (ones(machine, "bf16", (1, 2, head)) for _ in "qo")
        self.k = ones(machine, dtype, (2 * PAGE, head))
        self.v = self.k if head == 576 else ones(machine, dtype, (2 * PAGE, head))
        self.slots = integers(machine, [PAGE], "int64")
        self.table, self.lengths = integers(machine, [[1]]), integers(machine, [1])
        self.spare = ones(machine, "fp32", (4,))

    def call(self, module, *arguments):
        call(load(self.machine, module), *arguments)

    def pages(self, *shape):
        return [x.view(lambda rows: rows.reshape(2, *shape, self.head)) for x in (self.k, self.v)]

    def write(self):
        if self.head == 576:
            rows = (ones(self.machine, self.dtype, (1, width)) for width in (512, 64))
            widths = "512_64" if self.dtype == "e4m3" else "1024_128"
            module = f"sgl_kernel_jit_set_mla_kv_buffer_{widths}_true"
            self.call(module, "set_mla_kv_buffer", self.k, self.slots, *rows, 4)
            return
        new = ones(self.machine, "bf16", (1, self.head))
        name = "fused_fp8_qkv_kv_cache"
        scales = scale(self.machine, K), scale(self.machine, V)
        arguments = None, new, new, None, self.k, self.v, self.slots, *scales
        self.call(f"sgl_kernel_jit_{name}_bf16", name, *arguments)

    def trtllm(self, bmm1, bmm2, o_sf_scale=-1.0):
        caches = *self.pages(1, PAGE), self.spare, self.table, self.lengths
        numbers = 1, 1, bmm1, bmm2, o_sf_scale, -1, 0, 1, -1, 0, 132, False, 16
        arguments = self.out, None, self.q, *caches, *numbers, *[None] * 7, 0, 0
        self.call("fmha_gen", "trtllm_paged_attention_decode", *arguments)

    def xqa(self, q_scale, kv_scale):
        caches = *self.pages(PAGE, 1), None, None, self.table, PAGE, self.lengths, 1
        front = True, 132, 1, 0, q_scale, None, self.out, 1.0, self.q, None
        back = kv_scale, None, 1, None, self.spare, self.spare, False
        self.call("xqa_input_bf16", "xqa_wrapper", *front, *caches, *back)

    def xqa_mla(self, q_scale, kv_scale):
        caches = *self.pages(PAGE, 1), self.table, PAGE, self.lengths, 1
        back = kv_scale, None, self.spare, self.spare, False
        front = 132, q_scale, None, self.out, self.q
        self.call("xqa_mla_input_bf16", "xqa_wrapper_mla", *front, *caches, *back)


GQA, MLA, MLA_16 = ("e4m3", 64), ("e4m3", 576), ("bf16", 576)
MLA_SOFTMAX = YARN / math.sqrt(192)
# The cache, the reader, its healthy and its faulty scales, and the finding's status and role.
CASES = {
    "V at 1": (GQA, "trtllm", (K / 8, V), (K / 8, 1.0), "default", "v_scale"),
    "V wrong in a wrapper": (
        GQA,
        "trtllm",
        (K / 8, 1.0, -1),
        (K / 8, K, -1),
        "mismatch",
        "v_scale",
    ),
    "V at 1 in XQA": (GQA, "xqa", (K / V, V), (K, 1.0), "default", "v_scale"),
    "K on unscaled MLA": (
        MLA,
        "trtllm",
        (MLA_SOFTMAX, 1.0, -1),
        (0.2 * MLA_SOFTMAX, 1.0, -1),
        "default",
        "k_scale",
    ),
    "K on MLA in XQA": (
        MLA,
        "xqa_mla",
        (192**-0.5, 1.0),
        (K / 192**0.5, 1.0),
        "default",
        "k_scale",
    ),
    "K on 16-bit MLA": (
        MLA_16,
        "trtllm",
        (MLA_SOFTMAX, 1.0, -1),
        (0.2 * MLA_SOFTMAX, 1.0, -1),
        "unscaled-cache",
        "k_scale",
    ),
}


@pytest.mark.parametrize("is_faulty", [False, True], ids=["healthy", "faulty"])
@pytest.mark.parametrize("case", CASES)
def test_a_reader_is_held_to_sglangs_writers(host, case, is_faulty):
    cache, reader, *scales, status, role = CASES[case]

    def program(machine):
        layer = Layer(machine, *cache)
        layer.write()
        getattr(layer, reader)(*scales[is_faulty])

    result = host.run(program, QUANTSAN_LEVEL="fast")
    assert (result.summary["checked"], result.summary["unchecked"]) == (2, 0)
    assert [(x["status"], x["role"]) for x in problems(result)] == [(status, role)] * is_faulty


@pytest.mark.parametrize("version", upstream.versions("flashinfer-python"))
def test_only_flashinfers_wrappers_pass_an_integer_for_the_outputs_scale(version):
    """The rule tells by it whether V's scale may be applied after the kernel."""
    for file in ("decode", "prefill"):
        text = upstream.source("flashinfer-python", version, f"flashinfer/{file}.py")
        assert text.count("-1,  # o_sf_scale") == text.count("o_sf_scale or -1.0,") == 1
        before = text[: text.index("-1,  # o_sf_scale")]
        assert before.rpartition("def ")[2].startswith("_paged_run(")
