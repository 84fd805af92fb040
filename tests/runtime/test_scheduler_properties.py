"""Random graphs with reused buffers report what NumPy predicts, and what the ops report eagerly."""

import random

import numpy as np
import pytest

from harness.dataflow import (
    BYTES,
    CHECKED,
    NAN_BYTE,
    ROW_BYTES,
    ROWS,
    RULES,
    Device,
    Step,
    simulate,
)
from harness.machine import BEFORE_HOPPER, WITHOUT_PYTORCH

STEPS, POOL, WARM_UPS, FAULTS = 60, 6, 2, 24
# Behind the pool: a buffer that nothing writes, the steps' faults, and two pages for each cache.
CLEAN, SOURCES, CACHES = (BYTES * (POOL + n) for n in range(3))
BUFFERS = POOL + 2 + 2 * STEPS
WEIGHTS = {"gemm": 12, "quantize": 4, "norm": 2, "write": 2, "kernel": 1, "copy": 1, "memset": 1}


def random_steps(rng):
    """They begin with a projection and a KV write, which say what the live rows are, and end in a
    head. Checked ops are never concurrent, since their order would decide the origin."""
    pool = [BYTES * n for n in range(POOL)]
    dead, stream = set(), 0
    steps = [Step("gemm", CLEAN, 0, 1), Step("write", CLEAN, CACHES + BYTES, 2)]

    def add(kind, number, spared=None):
        x = rng.choice([x for x in pool if x not in dead and x != spared] or [CLEAN])
        out, garbage = rng.sample([y for y in pool if y not in (x, spared)], 2)
        kind = "gemm" if kind == "norm" and x == CLEAN else kind
        out = {"norm": x, "write": CACHES + (2 * number + 1) * BYTES}.get(kind, out)
        step = Step(kind, x, out, number, stream=stream)
        dead.discard(out)
        if kind == "memset":
            step = step._replace(byte=rng.choice([0x31, NAN_BYTE]))
            dead.update([out] * (step.byte == NAN_BYTE))
        elif kind not in ("write", "kernel"):
            step = step._replace(fault=(SOURCES + 2 * number, out + 2 * rng.randrange(BYTES // 2)))
        if kind == "gemm" and rng.random() < 0.4:
            step = step._replace(**{rng.choice(["workspace", "temporary"]): garbage})
            dead.add(garbage)
        steps.append(step)

    for number in range(3, STEPS - 1):
        kind, chance = rng.choices([*WEIGHTS], WEIGHTS.values())[0], rng.random()
        if chance < 0.06:
            stream = 1 - stream
            steps.append(Step("wait", stream=stream))
        if chance > 0.95:
            spared, other = rng.choice(pool), 1 - stream
            dead.add(spared)
            steps.append(Step("wait", stream=other))
            steps.append(Step("memset", out=spared, byte=NAN_BYTE, stream=other))
            add(kind, number, spared)
            steps.append(Step("wait", stream=stream))
        else:
            add(kind, number)
    steps += [Step("wait")] * stream
    stream = 0
    add("gemm", STEPS - 1)
    return [step._replace(early=rng.random() < 0.6) for step in steps]


def random_runs(rng, steps):
    """The memory and the number of live rows of each. A healthy run follows each fault."""
    healthy = np.frombuffer(rng.randbytes(BUFFERS * BYTES), np.uint8) % 16 + 0x30
    runs = [(healthy, ROWS)] * WARM_UPS
    for step in rng.sample([step for step in steps if step.fault], FAULTS):
        for is_faulty in [True] * rng.choice([1, 1, 3]) + [False]:
            memory, live = healthy.copy(), rng.randint(2, ROWS)
            memory[:SOURCES].reshape(-1, BYTES)[:, live * ROW_BYTES :] = NAN_BYTE
            if is_faulty:
                memory[step.fault[0] :][:2] = NAN_BYTE
            runs.append((memory, live))
    return runs


def reports(result):
    fields = ("run", "tactic", "type", "role", "count", "first", "verdict", "severity", "follows")
    lines = [x for x in result.log if x["type"] in ("finding", "consequence")]
    return [{field: line.get(field) for field in fields} for line in lines]


def assert_as_simulated(result, steps, runs, level):
    """A site reports each role once, so a fault that is like an earlier one adds no line."""
    kinds = {step.number: step.kind for step in steps}
    lines = [x for x in reports(result) if x["severity"] != "note"]
    errors, faults = set(), 0
    for run, (memory, live) in enumerate(runs, 1):
        memory = memory.copy()
        seen = simulate(steps, memory, live)
        assert (result.value[0][run - 1] == memory).all()
        for line in (x for x in lines if x["run"] == run):
            number, role = line["tactic"], line["role"]
            if kinds[number] == "write":
                assert line["count"] == seen[number, "input"][0]
            else:
                assert (line["count"], line["first"]) == seen[number, role]
            if line["type"] == "finding":
                errors.add((number, "input" if kinds[number] == "write" else role))
        # At `fast` an output may be scanned too, if its GEMM could be a head.
        scanned = [x for x in seen if level == "full" or x[1] == "input" or x[0] == STEPS - 1]
        if scanned:
            assert errors & set([*seen][: [*seen].index(scanned[0]) + 1]), f"run {run}"
            faults += 1
    assert faults >= 3


@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize("seed", range(3))
def test_a_random_graph_reports_each_fault_where_it_first_shows(cuda, seed, level):
    rng = random.Random(seed)
    steps = random_steps(rng)
    runs = random_runs(rng, steps)

    def program(machine, captured=True):
        device, outputs, beside = Device(machine, BUFFERS), [], None
        for number, (memory, live) in enumerate(runs):
            if captured and number == WARM_UPS:
                replay, beside = device.capture(steps)
            device.memory[...] = memory
            device.load(live)
            replay() if beside is not None else device.run(*steps)
            outputs.append(device.memory.download().copy())
        return outputs, beside

    result = cuda.run(program, RULES, QUANTSAN_LEVEL=level)
    outputs, beside = result.value
    assert (result.messages, result.reasons) == ([], {})
    assert_as_simulated(result, steps, runs, level)
    eager = cuda.run(lambda machine: program(machine, False), RULES, QUANTSAN_LEVEL=level)
    assert reports(result) == reports(eager)
    assert np.array_equal(outputs, cuda.run(program, preload=False).value[0])

    checked = {place for place, step in enumerate(steps) if step.kind in CHECKED}
    # At `fast`, probes of weights add nodes of their own.
    assert level == "fast" or len(beside) < 1.5 * len(checked), "few checks were merged"
    assert any(len(places & checked) > 1 for places in beside), "no check was deferred"


def pieces_of(steps):
    """As an engine's piecewise graphs. Each ends where the second stream has been joined."""
    pieces = [[]]
    for step in steps:
        around = [*pieces[-1][-2:], step]
        if len(pieces[-1]) >= 8 and all(x.kind in CHECKED and x.stream == 0 for x in around):
            pieces.append([])
        pieces[-1].append(step)
    return pieces


@pytest.mark.parametrize(
    "host", [{}, WITHOUT_PYTORCH, BEFORE_HOPPER], ids=["unforked", "fixed", "before-hopper"]
)
@pytest.mark.parametrize(("seed", "level"), [(3, "fast"), (4, "full"), (5, "full")])
def test_so_do_graphs_that_may_not_fork_or_must_keep_their_topology(cuda, seed, level, host):
    rng = random.Random(seed)
    steps = random_steps(rng)
    runs = random_runs(rng, steps)

    def program(machine):
        device, outputs = Device(machine, BUFFERS), []
        machine.hold_graphs(lambda: device.run(*steps[:2]))
        graphs = [device.capture(piece)[0] for piece in pieces_of(steps)]
        for memory, live in runs:
            device.memory[...] = memory
            device.load(live)
            for graph in graphs:
                graph()
            outputs.append(device.memory.download().copy())
        return [outputs]

    assert_as_simulated(cuda.run(program, RULES, QUANTSAN_LEVEL=level, **host), steps, runs, level)
