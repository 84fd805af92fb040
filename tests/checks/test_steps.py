"""The summary's count of passes through the model."""

from harness.engine import ENGINE_RULES, Engine, call
from harness.shim import of_type


def test_steps_count_graph_replays(cuda):
    def program(machine):
        Engine(machine).start().step(4, times=7)

    assert cuda.run(program, ENGINE_RULES).summary["steps"] == 1 + 7


def test_a_model_with_no_checked_weight_has_steps_too(shim):
    def program(machine):
        engine = Engine(machine)
        for layer in engine.layers * 5:
            call(engine.module, "op", layer.key, layer.cache, engine.slots, False)

    result = shim.run(program, ENGINE_RULES)
    assert result.summary["steps"] == 5
    assert [site["position"] for site in of_type(result.log, "site")] == [100, 200, 300]
