"""What is asked of an engine that records: that it compares clean with its checkpoint, and that
faults which stay finite are named, with the checkpoint or without."""

import re

from engine import phases, traffic
from engine.damage import DAMAGES
from harness.shim import problems

DENSE_FAULTS = ("scales-grow", "gate-for-up", "zero-shard")
MOE_DAMAGES = (*DENSE_FAULTS, "experts-swap")
MOE_DRIFTS = ("scales-grow", "experts-gate-for-up", "experts-swap", "zero-shard")
TRAINING_NOISE = 0.05


def expect_damages_named(server, name):
    """With no damage, that is a clean comparison."""
    damages = server.deployment.damages
    report = server.compare(name)
    found = problems(report)
    layers = [x.get("layer", "") for x in found if x["kind"] == "checkpoint-mismatch"]
    counts = [sum(bool(re.fullmatch(DAMAGES[x][1], layer)) for layer in layers) for x in damages]
    is_right = len(found) == len(damages) and all(count == 1 for count in counts)
    server.expect(f"{name}: one error for each of {damages}", is_right, phases.outline(found))
    gaps = [line for line in report.problems.splitlines() if not line.startswith("RUNNING")]
    server.expect(f"{name}: no gap", not gaps, gaps)


def serve_and_compare(server):
    phases.serve_healthy(server)
    with server.phase("verdict"):
        phases.expect_quiet(server, "healthy")
    with server.phase("compare"):
        expect_damages_named(server, "compared")


def run_healthy(engine, folder, deployment):
    """At `deep`, so that the recomputations meet the real kernels too."""
    checks = ["--level", "deep", "--checkpoint", deployment.checkpoint]
    with engine(folder, deployment, checks) as server:
        serve_and_compare(server)
        phases.finish(server, 0)
    phases.conclude(server)


def update_quietly(server, news):
    for order in (("train", TRAINING_NOISE), ("repair",)):
        server.forget_prefixes()
        server.call_workers(*order)
        traffic.few_steps(server, 2 * phases.DRIFT_RUNS)
        found = news.take(order[0])
        server.expect(f"silence after {order}", not found, phases.outline(found))


def run_faulty(engine, folder, deployment, drifts):
    """Once the weights are as they were loaded, the renewed record must say the same again."""
    with engine(folder, deployment, ["--record"]) as server:
        serve_and_compare(server)
        with server.phase("drifts"):
            news = phases.News(server)
            update_quietly(server, news)
            for name in drifts:
                phases.try_fault(server, news, name, "full")
        with server.phase("compare-again"):
            server.tell_nodes("reset")
            traffic.mixed_batches(server)
            expect_damages_named(server, "compared-again")
        phases.finish(server, 1)
    phases.conclude(server)
