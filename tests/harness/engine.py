"""A stand-in serving engine. Its ops compute nothing: a test says what each holds and writes."""

import numpy as np

from harness.modules import Gemm, load
from harness.tensors import ones

ROWS, HEADS, HEAD_DIM, PAGES, PAGE_SIZE = 4, 2, 16, 12, 4

ENGINE_RULES = """
rule write kv-write
  tvm-ffi kernels op
  args key cache slots sglang:bool
  engine
  input key
  cache cache
  rows slots slots padding=0 if sglang=true
  rows slots slots

rule attend attention
  tvm-ffi kernels op
  args q cache out table lengths tactic:int
  input q
  cache cache
  output out
  reads table table lengths
  tactic tactic

rule quantize quantize
  tvm-ffi kernels other_op
  args x codes scale
  input x
  output codes
  output_scale scale

rule experts moe
  tvm-ffi kernels other_op
  args x w out _:int
  input x
  weight w
  output out
  rows permuted

rule test_gemm gemm
  tvm-ffi kernels op
  args x x_scale w w_scale out
  input x
  input_scale x_scale
  weight w
  weight_scale w_scale
  output out
"""
# Attention with no cache, as in a prefill of MLA.
PREFILL_RULES = """
rule prefill attention
  tvm-ffi kernels other_op
  args q out
  input q tokens=0
"""


def integers(machine, values, dtype="int32"):
    tensor = ones(machine, dtype, np.shape(values))
    tensor[...] = values
    return tensor


def call(module, name, *arguments):
    """An op whose outputs already hold what it is to have written."""
    module.set_body(None)
    getattr(module, name)(*arguments)


class Layer:
    """A quantizer, a GEMM, a KV write, attention and an MoE op, in that order."""

    OPS = ("quantize", "gemm", "write", "attend", "experts")

    def __init__(self, engine):
        machine, self.engine = engine.machine, engine
        self.x, self.codes = ones(machine, "bf16", (ROWS, 32)), ones(machine, "e4m3", (ROWS, 32))
        self.scale = ones(machine, "fp32", (1,))
        self.gemm = Gemm(machine)
        self.key, self.q, self.out = (ones(machine, "bf16", (ROWS, HEADS, HEAD_DIM)) for _ in "kqo")
        self.cache = ones(machine, "e4m3", (PAGES, PAGE_SIZE, HEADS, HEAD_DIM))
        self.routed, self.expert_out = (ones(machine, "bf16", (2 * ROWS, 32)) for _ in "xo")
        self.experts = ones(machine, "e4m3", (2, 32, 32))

    def quantize(self):
        call(self.engine.module, "other_op", self.x, self.codes, self.scale)

    def __call__(self, attends, quantizes=True):
        engine = self.engine
        if quantizes:
            self.quantize()
        self.gemm()
        if attends:
            call(engine.module, "op", self.key, self.cache, engine.slots, engine.sglang)
            call(engine.module, "op", self.q, self.cache, self.out, engine.table, engine.lengths, 7)
        call(engine.module, "other_op", self.routed, self.experts, self.expert_out, 0)

    def fill_rows(self, rows, value):
        gemm = self.gemm
        for tensor in (self.x, gemm.x, gemm.x_scale, gemm.result, self.key, self.q, self.out):
            tensor[rows] = value


class Engine:
    """Sequence s has pages 2s + 1 and 2s + 2, and is writing its sixth token."""

    def __init__(self, machine, layers=3, sglang=False):
        self.machine, self.module, self.sglang = machine, load(machine), sglang
        self.slots = integers(machine, [0] * ROWS, "int64")
        self.table = integers(machine, np.arange(1, 2 * ROWS + 1).reshape(ROWS, 2))
        self.lengths = integers(machine, [0] * ROWS)
        self.layers = [Layer(self) for _ in range(layers)]
        self.load(0)
        self.module.op  # noqa: B018 - looking the KV writer up is what loads it

    def forward(self, attends=True):
        for layer in self.layers:
            layer(attends)

    def start(self):
        """As engines do: a profiling run with no KV write, then a capture on a dummy batch."""
        self.forward(attends=False)
        self.replay = self.machine.capture(self.forward)
        return self

    def capture_with(self, ops):
        """Captures a pass in which each layer is followed by one of `ops`."""

        def forward():
            for layer, op in zip(self.layers, ops, strict=True):
                layer(attends=True)
                op()

        self.replay = self.machine.capture(forward)

    @staticmethod
    def slot(row):
        return (2 * row + 2) * PAGE_SIZE + 1

    def load(self, live):
        """SGLang gives a padding row slot 0 and one token; vLLM gives it slot -1 and none."""
        padding = ROWS - live
        self.slots[...] = [*map(self.slot, range(live)), *[0 if self.sglang else -1] * padding]
        self.lengths[...] = [6] * live + [int(self.sglang)] * padding

    def step(self, live, times=1):
        self.load(live)
        for _ in range(times):
            self.replay()
        self.machine.synchronize()

    def spoil_padding(self, live):
        for layer in self.layers:
            layer.fill_rows(slice(live), 1)
            layer.fill_rows(slice(live, None), np.nan)
            layer.routed[5] = layer.expert_out[5] = np.nan if live < ROWS else 1
