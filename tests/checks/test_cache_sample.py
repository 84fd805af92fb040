"""NaN in a KV cache that attention drops, as FlashAttention 3 does a split that holds one."""

import pytest

from harness.command import verdict
from harness.dumps import assert_reproduced, run_dumping
from harness.engine import ENGINE_RULES, Engine, call, integers
from harness.modules import Gemm
from harness.shim import problems
from harness.tensors import ones

NAN = float("nan")
RULES = ENGINE_RULES.replace("table lengths\n  tactic", "table lengths sampled\n  tactic")
PAGES, PAGE, LENGTH = 40, 16, 290


@pytest.mark.parametrize(
    ("page", "token", "is_read"),
    [(1, 0, True), (20, 7, True), (38, 1, True), (38, 2, False), (39, 0, False), (0, 3, False)],
    ids=["first", "other-sequence", "last", "past-the-end", "free-page", "block-0"],
)
def test_it_is_found_in_the_entries_in_use(shim, page, token, is_read):
    def program(machine):
        engine = Engine(machine, layers=1).start()
        engine.step(1)
        (layer,) = engine.layers
        cache = ones(machine, "bf16", (PAGES, PAGE, 2, 256))
        table = integers(machine, [[*range(1, 20)], [*range(20, 39)], [0] * 19, [0] * 19])
        lengths = integers(machine, [LENGTH, LENGTH, LENGTH, 0])
        cache[page, token, 1, 200] = NAN
        replay = machine.capture(
            lambda: call(engine.module, "op", layer.q, cache, layer.out, table, lengths, 7)
        )
        # Four runs a turn, four sequences, and five stretches of 64 tokens.
        for _ in range(4 * 4 * 5):
            replay()
        machine.synchronize()

    if is_read:
        result, dump = run_dumping(shim, program, RULES, QUANTSAN_LEVEL="fast")
        assert_reproduced(dump)
    else:
        result = shim.run(program, RULES, QUANTSAN_LEVEL="fast")
    found = [(f["op"], f["first"], f["slot"]) for f in problems(result) if f["kind"] == "nan"]
    assert found == [("attend", [page, token, 1, 200], page * PAGE + token)] * is_read


LATENT_RULES = f"""{RULES}
rule latent attention
  tvm-ffi kernels other_op
  args q k v out table lengths
  input q
  cache v
  cache k
  output out
  reads table table lengths sampled
"""


@pytest.mark.parametrize("is_written", [True, False], ids=["known-writer", "unknown-writer"])
@pytest.mark.parametrize(
    ("spoilt", "errors", "alike"),
    [((), [], []), ((0,), ["k"], ["v"]), ((0, 1), ["k", "k"], ["v", "v"])],
    ids=["healthy", "one-cache", "two-caches"],
)
def test_an_entry_that_is_met_in_its_key_and_later_in_its_value_is_one_fault(
    shim, spoilt, errors, alike, is_written
):
    """As in MLA, a key is an eighth of its value's size, so its sample comes round sooner."""

    def program(machine):
        engine = Engine(machine, layers=2).start()
        engine.step(1)
        caches = [ones(machine, "bf16", (PAGES, PAGE, 1, 576)) for _ in engine.layers]
        table, lengths = integers(machine, [[*range(1, 20)]]), integers(machine, [LENGTH])
        key, slots = ones(machine, "bf16", (1, 1, 576)), integers(machine, [PAGE], "int64")

        def forward():
            for layer, cache in zip(engine.layers, caches, strict=True):
                k, v = cache.view(lambda x: x[..., 512:]), cache.view(lambda x: x[..., :512])
                layer.gemm()
                if is_written:
                    call(engine.module, "op", key, cache, slots, False)
                call(engine.module, "other_op", layer.q, k, v, layer.out, table, lengths)

        replay = machine.capture(forward)
        for number in (None, *spoilt):
            for cache in caches:
                cache[10] = NAN if number is not None and cache is caches[number] else 1
            # Four runs a turn, and five stretches of 64 values.
            for _ in range(4 * 5):
                replay()
            machine.synchronize()

    result = shim.run(program, LATENT_RULES)
    assert [finding["operand"] for finding in problems(result)] == errors
    assert [finding["operand"] for finding in result.alike] == alike
    assert [finding["operand"] for finding in problems(verdict(result))] == errors


def test_what_a_seldom_chosen_expert_stored_is_that_one_fault(shim):
    """The op behind attention is clean on the steps between, and is then reached along the
    residual."""

    def program(machine):
        engine, (expert, clean, residual) = Engine(machine, 1), [Gemm(machine) for _ in range(3)]
        (layer,) = engine.layers

        def forward():
            expert()
            call(engine.module, "op", layer.key, layer.cache, engine.slots, False)
            call(engine.module, "op", layer.q, layer.cache, layer.out, *pages, 7)
            clean()
            residual()

        pages = engine.table, engine.lengths
        engine.load(1)
        forward()
        expert.w[0, 0] = NAN
        for is_chosen in (True, *[False] * 16, True):
            expert.result[0] = layer.key[0] = residual.x[0] = NAN if is_chosen else 1
            layer.cache[2, 1], engine.slots[0] = NAN, 9 if is_chosen else 8
            forward()
        machine.synchronize()

    assert [f["role"] for f in problems(shim.run(program, RULES))] == ["weight"]


@pytest.mark.parametrize("healthy_steps", [1, 2, 3, 4])
def test_the_sample_and_the_op_behind_attention_are_one_fault_at_fast(shim, healthy_steps):
    """Either may be the first to meet it."""

    def program(machine):
        engine = Engine(machine, layers=1).start()
        (layer,) = engine.layers
        after = Gemm(machine)

        def forward():
            layer.gemm()
            call(engine.module, "op", layer.key, layer.cache, engine.slots, False)
            call(engine.module, "op", layer.q, layer.cache, layer.out, table, lengths, 7)
            after()

        table, lengths = integers(machine, [[1, 2]]), integers(machine, [6])
        engine.replay = machine.capture(forward)
        engine.step(4, healthy_steps)
        layer.cache[1, 2] = after.x[0] = NAN
        engine.step(4, 8)

    result = shim.run(program, RULES, QUANTSAN_LEVEL="fast")
    assert (len(problems(result)), len(result.alike)) == (1, 1)
