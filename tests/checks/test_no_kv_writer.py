"""An engine with no checked KV write: attention says which rows are live, and arms the run."""

import pytest

from harness.engine import ENGINE_RULES, Engine, call, integers
from harness.models import await_lines, machine_for_torch, model_of, owner
from harness.tensors import ones

NAN = float("nan")
ENCODER_RULES = """
rule encode attention
  tvm-ffi kernels op
  args q out offsets
  input q tokens=0
  output out tokens=0
  rows below offsets
"""


def errors(result):
    return [(f["op"], f["first"][0]) for f in result.findings if f["severity"] == "error"]


@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize(
    ("layer", "found"), [(None, []), (0, [("quantize", 1)]), (1, [("quantize", 1)])]
)
def test_a_model_whose_writer_has_no_rule(shim, level, layer, found):
    def program(machine):
        engine = Engine(machine, layers=2)

        def forward():
            for each in engine.layers:
                call(engine.module, "other_op", each.x, each.codes, each.scale)
                each.gemm()
                pages = engine.table, engine.lengths
                call(engine.module, "op", each.q, each.cache, each.out, *pages, 7)

        # A dummy run has sequences, which all lie in block 0, and garbage.
        table = engine.table.download().copy()
        engine.table[...], engine.lengths[...] = 0, 1
        engine.spoil_padding(0)
        forward()
        engine.replay = machine.capture(forward)
        engine.replay()
        machine.synchronize()
        engine.table[...] = table
        engine.spoil_padding(3)
        engine.step(3, times=2)
        for each in engine.layers[layer:] if layer is not None else ():
            each.fill_rows(1, NAN)
        engine.step(3, times=2)

    result = shim.run(program, ENGINE_RULES, QUANTSAN_LEVEL=level)
    assert (errors(result), result.summary["armed"]) == (found, True)


@pytest.mark.parametrize(
    ("kind", "row", "found"),
    [("encoder_only", 1, [("test_gemm", 1)]), ("encoder_only", 3, []), ("decoder", 1, [])],
    ids=["live", "padding", "vision-tower"],
)
def test_an_encoder(torch_shim, kind, row, found):
    """Its attention is given the 3 live rows alone, and its projections all 4."""

    def program():
        machine = machine_for_torch("standin")
        engine = Engine(machine, layers=2)
        q, offsets = ones(machine, "bf16", (3, 2, 16)), integers(machine, [0, 1, 3])
        out, attention = ones(machine, "bf16", (3, 2, 16)), owner()
        attention.kv_cache, attention.attn_type = None, kind
        model_of({"attn": attention, "qkv": owner(weight=engine.layers[0].gemm.w)})
        engine.forward(attends=False)
        await_lines("name")
        engine.layers[1].gemm.x[row] = NAN
        for _ in range(2):
            engine.layers[0].gemm()
            call(engine.module, "op", q, out, offsets)
            engine.layers[1].gemm()
        machine.synchronize()

    result = torch_shim.run(program, ENGINE_RULES + ENCODER_RULES)
    assert (errors(result), result.summary["armed"]) == (found, kind == "encoder_only")
