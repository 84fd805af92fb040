"""A layer is one place in the model whichever kernel serves it, and its head is always checked."""

from ctypes import byref, c_void_p

import pytest

from harness.command import merged
from harness.control import command
from harness.engine import ENGINE_RULES, PREFILL_RULES, Engine, call
from harness.kernels import Kernel
from harness.models import await_lines, machine_for_torch, model_of, owner, view_of
from harness.modules import GEMM_RULES, Gemm
from harness.shim import of_type, problems
from harness.statics import STATIC_RULE, TOO_SMALL, Static
from harness.tensors import ones

NAN = float("nan")
# Like the kernel for small batches, which quantizes its own input and takes the weight as [K, N].
RULES = (
    GEMM_RULES
    + """
rule small_gemm gemm
  tvm-ffi kernels op
  args activations b b_scale d
  input activations
  weight b
  weight_scale b_scale
  output d
"""
)


class Layer:
    def __init__(self, machine):
        self.gemm, self.x = Gemm(machine), ones(machine, "bf16", (4, 32))

    def large(self):
        call(self.gemm.module, "other_op", self.x, self.gemm.x)
        self.gemm()

    def small(self):
        gemm = self.gemm
        gemm.module.set_body(gemm.kernel)
        gemm.module.op(self.x, gemm.w.view(lambda w: w.T), gemm.w_scale, gemm.out)

    def spread(self):
        self.x[...] = self.gemm.x[...] = self.gemm.result[...] = NAN


def serve(machine, fault):
    """The small kernel first runs after every large one, and only in some layers."""
    layers = [Layer(machine) for _ in range(4)]

    def step(is_small):
        for i, layer in enumerate(layers):
            (layer.small if is_small and i in (1, 2) else layer.large)()

    graphs = [machine.capture(lambda small=small: step(small)) for small in (False, True)]
    for is_faulty in (False, True):
        if is_faulty:
            fault(layers)
        for graph in graphs * 3:
            graph()
    machine.synchronize()


def bad_weight(layers):
    layers[1].gemm.w[2, 3] = layers[1].gemm.result[...] = NAN
    layers[2].spread()
    layers[3].spread()


def bad_input(layers):
    for layer in layers[1:]:
        layer.spread()


def two_bad_operands(layers):
    layers[1].gemm.w[2, 3] = layers[1].gemm.w_scale[4] = NAN


@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize(
    ("fault", "roles"),
    [
        (list, []),
        (bad_weight, ["weight"]),
        (bad_input, ["input"]),
        (two_bad_operands, ["weight", "weight_scale"]),
    ],
)
def test_two_kernels_give_one_report(shim, level, fault, roles):
    result = shim.run(lambda machine: serve(machine, fault), RULES, QUANTSAN_LEVEL=level)
    assert [f["role"] for f in problems(merged(result.folder))] == roles
    assert result.stderr.count("ERROR") == result.summary["errors"] == len(roles)
    assert result.summary["steps"] == 12


def test_a_weight_that_first_runs_late_takes_its_place(shim):
    """Like MLA's up-projection, which the profiling run leaves out."""

    def program(machine):
        first, late, last = gemms = [Gemm(machine) for _ in range(3)]
        first()
        last()
        late.x[...] = late.result[...] = last.x[...] = NAN
        for gemm in gemms * 3:
            gemm()
        machine.synchronize()

    result = shim.run(program, GEMM_RULES)
    assert [f["site"] for f in result.findings] == [3]
    assert result.summary["steps"] == 4
    by_position = sorted(of_type(result.log, "site"), key=lambda line: line["position"])
    assert [line["site"] for line in by_position] == [1, 3, 2]


@pytest.mark.parametrize(("row", "found"), [(1, ["created"]), (3, [])], ids=["live", "padding"])
def test_nan_logits_are_an_error_at_fast(shim, row, found):
    def program(machine):
        engine, head = Engine(machine, layers=2), Gemm(machine)
        head.w = ones(machine, "bf16", (8, 32))

        def forward():
            engine.forward()
            head()

        forward()
        engine.replay = machine.capture(forward)
        engine.step(3)
        head.result[row, 5] = NAN
        engine.step(3, times=2)

    result = shim.run(program, ENGINE_RULES, QUANTSAN_LEVEL="fast")
    assert [f["verdict"] for f in result.findings if f["severity"] == "error"] == found


@pytest.mark.parametrize("is_faulty", [False, True], ids=["healthy", "faulty"])
def test_a_cache_that_prefill_projects_and_decode_reads_is_one_fault(torch_shim, is_faulty):
    """As in MLA, where an unchecked kernel copies a cached prefix out for a GEMM."""

    def program():
        machine = machine_for_torch("standin")
        engine, up = Engine(machine, layers=1), Gemm(machine)
        (layer,) = engine.layers
        attention = owner()
        attention.kv_cache = view_of(layer.cache)
        model_of({"attn": attention, "up": owner(weight=up.w), "qkv": owner(weight=layer.gemm.w)})
        gather = Kernel(machine, "gather_cache", [layer.cache, up.x])

        def prefill():
            layer.gemm()
            call(engine.module, "op", layer.key, layer.cache, engine.slots, False)
            gather()
            up()
            call(engine.module, "other_op", layer.q, layer.out)

        engine.load(4)
        prefill()
        await_lines("name", 3)
        if is_faulty:
            layer.cache[1, 2] = up.x[0] = up.result[0] = layer.out[0] = NAN
        prefill()
        for _ in range(5):
            engine.forward()
        machine.synchronize()

    result = torch_shim.run(program, ENGINE_RULES + PREFILL_RULES)
    found = [(f["layer"], f["op"]) for f in problems(merged(result.folder / "log"))]
    assert found == [("attn", "test_gemm")] * is_faulty
    assert [f["op"] for f in result.alike] == ["attend"] * is_faulty
    assert ("copied out of this layer's KV cache" in result.stderr) == is_faulty


def test_a_pass_through_another_kernel_renews_the_origin(shim):
    """The large kernel's quantizer erases NaN, so only the small one lets it reach the last op."""

    def program(machine):
        first, bad, last = layers = [Layer(machine) for _ in range(3)]
        for layer in layers:
            layer.large()
        bad.gemm.w[2, 3] = bad.gemm.result[...] = NAN
        for is_small in (False, True, True, True, True):
            last.x[...] = NAN if is_small else 1
            first.large()
            (bad.small if is_small else bad.large)()
            last.large()
        machine.synchronize()

    assert [f["role"] for f in shim.run(program, RULES).findings] == ["weight"]


@pytest.mark.parametrize("forks", [False, True], ids=["reordered", "two-streams"])
def test_branches_that_change_their_order_are_one_pass(standin, forks):
    """As shared experts run before the routed ones in prefill, and beside them in decode."""

    def program(machine):
        layers = [Layer(machine) for _ in range(12)]
        before, shared, routed, after = layers[:8], layers[8], layers[9], layers[10:]
        main, side = machine.stream, c_void_p()
        machine.call("cuStreamCreate", byref(side), 0)
        for layer in layers:
            layer.large()
        routed.gemm.w[0, 0] = routed.gemm.result[...] = NAN
        for layer in after:
            layer.spread()
        for _ in range(4):
            for layer in [*before, routed]:
                layer.large()
            machine.synchronize()
            machine.use_stream(side if forks else main)
            shared.large()
            machine.synchronize()
            machine.use_stream(main)
            for layer in after:
                layer.large()
        machine.synchronize()

    result = standin.run(program, RULES)
    assert ([f["role"] for f in result.findings], result.summary["steps"]) == (["weight"], 5)


def test_a_weight_that_is_multiplied_as_it_loads_takes_its_place_later(host):
    def program(machine):
        first, up, last = gemms = [Gemm(machine) for _ in range(3)]
        rows, up.x = up.x, ones(machine, "e4m3", (32, 32))
        up()
        up.x = rows
        for gemm in [first, last] * 2 + gemms * 2:
            gemm()

    result = host.run(program, GEMM_RULES)
    positions = {line["site"]: line["position"] for line in of_type(result.log, "site")}
    assert (sorted(positions, key=positions.get), result.summary["steps"]) == ([2, 1, 3], 4)


def test_an_expert_that_is_seldom_chosen_is_one_error(shim):
    """Its NaN goes round the clean op behind it, along the residual."""

    def program(machine):
        experts, direct, _, residual = gemms = [Gemm(machine) for _ in range(4)]
        experts.w[0, 0] = NAN
        for is_chosen in (False, False, True, False, True):
            direct.x[...] = residual.x[...] = NAN if is_chosen else 1
            for gemm in gemms:
                gemm()
        machine.synchronize()

    result = shim.run(program, GEMM_RULES, QUANTSAN_LEVEL="fast")
    assert [f["role"] for f in result.findings] == ["weight"]


@pytest.mark.parametrize(("value", "kinds"), [(1, ["clipping"]), (NAN, ["nan"])])
def test_the_finite_garbage_behind_erased_nan_is_no_second_finding(shim, value, kinds):
    def program(machine):
        gemm, static = Gemm(machine), Static(machine)
        gemm.x[0, 0], static.scale[...] = value, TOO_SMALL
        for _ in range(3):
            gemm()
            static()
        machine.synchronize()

    assert [f["kind"] for f in shim.run(program, GEMM_RULES + STATIC_RULE).findings] == kinds


def test_a_cache_is_blamed_for_itself_after_a_reset(shim):
    """An earlier fault stored NaN in it, and was mended."""

    def program(machine):
        engine = Engine(machine, layers=1).start()
        (layer,) = engine.layers
        layer.key[1] = layer.cache[4, 1] = NAN
        engine.step(2)
        layer.key[1] = layer.cache[4, 1] = 1
        command(b"reset")
        layer.cache[1, 0] = layer.out[0] = NAN
        engine.step(1, times=2)

    assert [f["op"] for f in problems(shim.run(program, ENGINE_RULES))] == ["write", "attend"]


def test_attention_is_named_after_the_module_of_its_projections(torch_shim):
    """No module owns SGLang's caches."""

    def program():
        engine = Engine(machine_for_torch("standin"), layers=1)
        model_of({"layers.0.self_attn.qkv": owner(weight=engine.layers[0].gemm.w)})
        engine.start().step(2)
        engine.layers[0].q[0] = NAN
        engine.step(2)

    (finding,) = problems(torch_shim.run(program, ENGINE_RULES))
    assert (finding["layer"], finding.get("placed")) == ("layers.0.self_attn", None)
