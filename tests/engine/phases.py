"""What is asked of an engine, phase by phase. An engine takes minutes to start, so it goes through
all its phases whatever fails, and a test asserts on the list of failures at the end."""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from engine import traffic
from engine.server import FP8_CACHE, Deployment
from harness import exclusively
from harness.shim import problems

SOAK_STEPS = int(os.environ.get("QUANTSAN_TEST_SOAK_STEPS") or 100_000)
SOAK_CACHE_TOKENS = 4096
# The most by which each may grow after the soak's first quarter, in bytes.
SOAK_GROWTH = {"resident": 64 << 20, "log": 256 << 10}
# Within which a change to a weight is judged.
DRIFT_RUNS = 64
# Inductor's quantizers, and a permutation. The checked op that follows reads what they write.
GLUE = r"triton_|expandInputRowsKernel"


@dataclass(frozen=True)
class Fault:
    """The order that plants it, a pattern for its error's layer, and other fields of that error."""

    order: tuple
    layer: str
    fields: dict

    @property
    def severity(self):
        return self.fields.get("severity", "error")

    def is_named_by(self, finding):
        fields = self.fields | {"severity": self.severity}
        is_there = re.fullmatch(self.layer, finding.get("layer", ""))
        return is_there and all(finding.get(key, 0) == value for key, value in fields.items())


def nan_in(module, parameter="weight", row=3, rank=0, **fields):
    order = ("spoil_parameter", rf"{module}\.{parameter}", row, rank)
    return Fault(order, module, fields | {"rank": rank})


def clips_before(module):
    order = ("multiply_parameter", f"{module}.input_scale", 1 / 30)
    return Fault(order, re.escape(module), {"kind": "clipping", "severity": "warning"})


def drifts(method, module, parameter, *arguments):
    return Fault((method, rf"{module}\.{parameter}", *arguments), module, {"kind": "weight-drift"})


LAYER, SCALE = r"model\.layers\.2", "weight_scale(_inv)?"
EXPERTS = r"\w+\.experts(\.routed_experts)?"
BAD_SCALE = {"kind": "scale-nan", "role": "weight_scale"}
FAULTS = {
    "head": nan_in("lm_head"),
    "final-norm": nan_in(r"model\.norm"),
    "weight-scale": nan_in(rf"{LAYER}\.self_attn\.o_proj", SCALE, **BAD_SCALE),
    "weight": nan_in(r"model\.layers\.1\.self_attn\.o_proj", kind="nan", role="weight"),
    "norm": nan_in(rf"{LAYER}\.post_attention_layernorm"),
    "embedding": nan_in(r"model\.embed_tokens", row=traffic.TOKEN),
    "kv-cache": Fault(("spoil_cache", 2), rf"{LAYER}\.self_attn(\.\w*attn\w*)*", {}),
    "expert-scale": nan_in(rf"{LAYER}\.{EXPERTS}", f"w2_{SCALE}", kind="scale-nan"),
    "router": nan_in(rf"{LAYER}\.\w+\.gate"),
    "one-rank": nan_in(rf"{LAYER}\.mlp\.down_proj", SCALE, rank=1, **BAD_SCALE),
    # The first quantizer stands alone, and the second is fused with the activation.
    "clips-o-proj": clips_before("model.layers.2.self_attn.o_proj"),
    "clips-down-proj": clips_before("model.layers.1.mlp.down_proj"),
    "kv-floats": Fault(
        ("reset_host_kv_scales",),
        r"model\.layers\.0\.self_attn\.attn",
        {"kind": "kv-scale-default", "role": "k_scale"},
    ),
}
DRIFTS = {
    "scales-grow": drifts("multiply_parameter", rf"{LAYER}\.self_attn\.o_proj", SCALE, 1.5),
    "gate-for-up": drifts("copy_gate_over_up", rf"{LAYER}\.mlp\.gate_up_proj", SCALE),
    "experts-gate-for-up": drifts("copy_gate_over_up", rf"{LAYER}\.{EXPERTS}", f"w13_{SCALE}"),
    "experts-swap": drifts("swap_experts", rf"{LAYER}\.{EXPERTS}", f"w2_{SCALE}", 2, 5),
    "zero-shard": drifts("zero_last_rows", rf"{LAYER}\.self_attn\.qkv_proj", "weight", 256),
}
FAULTS |= DRIFTS
DENSE = ("head", "final-norm", "weight-scale", "weight", "norm", "embedding", "kv-cache")
CLIPPING = ("clips-o-proj", "clips-down-proj")
MOE = (*DENSE, "expert-scale", "router")
# Even `fast` reads these operands in every step, so it must name them exactly.
SCALES = {"weight-scale", "expert-scale", "one-rank", "kv-floats"}


@dataclass(frozen=True)
class Case:
    """`ops` must have been checked, and then only GLUE may be left unchecked. `twin` says whether
    the tokens are held to those of the same engine without quantsan."""

    deployment: Deployment
    faults: tuple = ()
    level: str = "full"
    ops: frozenset = frozenset()
    twin: bool = True


def at_fast(case):
    return replace(case, level="fast", twin=False)


def folder_for(tmp_path, name):
    return Path(os.environ.get("QUANTSAN_TEST_ENGINES") or tmp_path).absolute() / name


def outline(findings):
    keys = ("severity", "kind", "op", "role", "layer", "placed", "rank")
    return [" ".join(str(x[key]) for key in keys if key in x) for x in findings]


def settled_report(server, name):
    """A finding may be held for its layer's name, and a name may follow its finding."""
    time.sleep(0.5)
    limit = time.monotonic() + 3
    while True:
        report = server.report(name)
        is_held = any(process.get("held") for process in [report.summary, *report.processes])
        is_named = all("layer" in finding for finding in problems(report))
        if (is_named and not is_held) or time.monotonic() > limit:
            return report


class News:
    """The errors and warnings since the last look. One that comes back after a reset is new, unless
    the healthy engine had it too, which has failed the test already."""

    def __init__(self, server):
        self.server, self.seen = server, set()
        self.lasting = {self.identity(x) for x in problems(server.report("before-faults"))}

    @staticmethod
    def identity(finding):
        return tuple(finding.get(key) for key in ("time", "site", "kind", "role"))

    def take(self, name):
        news = []
        for finding in problems(settled_report(self.server, name)):
            sighting = self.identity(finding), finding.get("returned_in_run")
            if sighting not in self.seen and sighting[0] not in self.lasting:
                news.append(finding)
            self.seen.add(sighting)
        return news


def serve_healthy(server):
    """Returns the tokens, or None."""
    flags = server.deployment.flags
    with server.phase("start"):
        server.start()
    with server.phase("healthy"):
        tokens = traffic.mixed_batches(server)
        if "--enable-sleep-mode" in flags:
            server.sleep_and_wake()
            tokens += traffic.mixed_batches(server)
        server.save("tokens", tokens)
        variety = len({token for sequence in tokens for token in sequence})
        server.expect("over 40 different tokens", variety > 40, variety)
        if "--speculative-config" in flags:
            drafted = server.metric("spec_decode_num_draft_tokens_total")
            server.expect("drafted tokens", drafted, drafted)
        elif server.deployment.model != "encoder":
            hits = server.prefix_hits()
            server.expect("prefix hits", hits, hits)
        return tokens
    return None


def expect_quiet(server, name):
    """The status is what `run` would give if the engine stopped now."""
    report = settled_report(server, name)
    found = report.returncode, outline(problems(report)), report.problems
    server.expect(f"{name}: status 0, no warning and no gap", found == (0, [], ""), found)
    armed = [process["armed"] for process in report.processes if process["checked"]]
    server.expect("every rank armed", armed == [True] * server.deployment.ranks, armed)
    return report


def expect_checked(server, summary, ops):
    missed = set(summary.get("never_checked", []))
    if server.deployment.model not in FP8_CACHE:
        missed &= {"gemm"}
    missed |= ops - {op["op"] for op in summary["ops"] if op["checked"]}
    server.expect("no op that was never checked", not missed, missed)
    left = [x["kernel"] for x in summary.get("kernels", []) if not re.search(GLUE, x["kernel"])]
    server.expect("no unchecked kernel", not (ops and left), left)


def repair(server):
    server.forget_prefixes()
    server.call_workers("repair")


def try_fault(server, news, name, level):
    fault = FAULTS[name]
    with server.phase(name):
        repair(server)
        prefix = traffic.cache_a_prefix(server)
        server.call_workers(*fault.order)
        if name in CLIPPING:
            # Clipping is measured on the runs just after a reset. Those get a short context,
            # since attention over a long one averages its output down.
            server.tell_nodes("reset")
            traffic.few_steps(server)
        # The report counts even if NaN makes the engine fail the request, or end.
        with server.phase(f"{name}-requests"):
            traffic.meet_a_fault(server, prefix)
            if name in DRIFTS:
                traffic.few_steps(server, DRIFT_RUNS - traffic.FAULT_STEPS)
        found = news.take(name)
        if level == "full" or name in SCALES:
            is_named = len(found) == 1 and fault.is_named_by(found[0])
            server.expect(
                f"{name}: one {fault.severity} in {fault.layer}", is_named, outline(found)
            )
        else:
            has_error = any(finding["severity"] == "error" for finding in found)
            server.expect(f"{name}: an error", has_error, outline(found))
    if server.is_gone:
        return
    with server.phase(f"{name}-repaired"):
        repair(server)
        statuses = server.tell_nodes("reset")
        server.expect("every node to obey a reset", not any(statuses), statuses)
        traffic.few_steps(server, DRIFT_RUNS)
        found = news.take(f"{name}-repaired")
        server.expect(f"{name}: silence after the repair", not found, outline(found))


def finish(server, status, may_warn=False):
    """A node that has only the consequences of another's fault may end with 0."""
    with server.phase("stop"):
        statuses = server.stop()
        is_right = status in statuses and set(statuses) <= {0, status}
        server.expect(f"exit status {status}", is_right, statuses)
        if server.checks is None:
            return
        report = server.report("final")
        found = report.returncode, report.problems
        server.expect(
            f"a last report with status {status} and no gap", found == (status, ""), found
        )
        if status == 0 and not may_warn:
            server.expect("no warning", not problems(report), outline(problems(report)))


def unchecked_twin(engine, folder, deployment, compiled):
    """Its tokens and failures. Tests that name the same folder start it once between them."""
    this_run = os.environ.get("PYTEST_XDIST_TESTRUNUID", str(os.getpid()))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with exclusively(folder):
        kept = folder / f"{this_run}.json"
        if not kept.exists():
            with engine(folder / "unchecked", deployment, None, compiled) as server:
                tokens = serve_healthy(server)
            kept.write_text(json.dumps([tokens, server.failures]))
        return json.loads(kept.read_text())


def expect_unchanged(server, tokens, twin):
    expected, failures = twin
    server.failures += [f"the twin of {server.folder.name}: {text}" for text in failures]
    if expected is not None:
        changed = [i for i, (x, y) in enumerate(zip(tokens, expected, strict=True)) if x != y]
        server.expect("the twin's tokens", not changed, f"others in sequences {changed}")


def conclude(server):
    assert not server.failures, "\n".join([f"See {server.folder}", *server.failures])


def run_case(engine, folder, case, twin_engine=None, twin_folder=None):
    """The twin starts once the checked engine has compiled and tuned its kernels. It takes them
    from a cache that no third engine writes, since kernels tuned anew may round differently."""
    wants_twin = case.twin and os.environ.get("QUANTSAN_TEST_TWINS") != "0"
    compiled = folder.name if case.twin else "shared"
    checks = ["--level", case.level, "--coverage"]
    twin = None
    with ThreadPoolExecutor(1) as pool, engine(folder, case.deployment, checks, compiled) as server:
        tokens = serve_healthy(server)
        if tokens and wants_twin:
            where = twin_folder or folder.with_name(f"{folder.name}-twin")
            twin = pool.submit(
                unchecked_twin, twin_engine or engine, where, case.deployment, compiled
            )
        with server.phase("verdict"):
            expect_checked(server, expect_quiet(server, "healthy").summary, case.ops)
        if case.faults:
            with server.phase("faults"):
                news = News(server)
                for name in case.faults:
                    try_fault(server, news, name, case.level)
        has_error = any(FAULTS[name].severity == "error" for name in case.faults)
        finish(server, int(has_error), may_warn=bool(case.faults))
        if twin:
            with server.phase("twin"):
                expect_unchanged(server, tokens, twin.result())
    conclude(server)
    if case.twin and not wants_twin:
        pytest.skip("all else holds, but QUANTSAN_TEST_TWINS=0 left the tokens uncompared")


def measure(server, pids):
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    return {
        "time": time.time(),
        "steps": server.steps(),
        "prefix hits": server.prefix_hits(),
        "preemptions": server.preemptions(),
        "resident": sum(int(re.search(r"VmRSS:\s*(\d+)", text)[1]) << 10 for text in statuses),
        "log": sum(path.stat().st_size for path in server.logs.rglob("*.jsonl")),
    }


def soak(server):
    traffic.soak_round(server, 0)
    pids = [x["pid"] for x in server.report("first-round").processes if x["checked"]]
    samples = [measure(server, pids)]
    try:
        while samples[-1]["steps"] < SOAK_STEPS:
            traffic.soak_round(server, len(samples))
            samples.append(measure(server, pids))
            assert samples[-1]["steps"] > samples[-2]["steps"], "the engine counts no steps"
            server.save("soak", samples)
    finally:
        steps = samples[-1]["steps"]
        server.expect(f"{SOAK_STEPS} steps", steps >= SOAK_STEPS, steps)
        for key, most in SOAK_GROWTH.items():
            growth = samples[-1][key] - samples[len(samples) // 4][key]
            server.expect(f"{key} bytes to grow by under {most}", growth < most, growth)
        for key in ("prefix hits", "preemptions"):
            server.expect(key, samples[-1][key], "none")
    seen = expect_quiet(server, "soak").summary["steps"]
    server.expect(f"quantsan to have seen most of {steps} steps", seen > 0.9 * steps, seen)


def run_soak(engine, folder, deployment):
    with engine(folder, replace(deployment, cache_tokens=SOAK_CACHE_TOKENS), []) as server:
        with server.phase("start"):
            server.start()
        with server.phase("soak"):
            soak(server)
        finish(server, 0)
    conclude(server)
