"""The decode loop."""

import hashlib
from dataclasses import dataclass, field

import torch

from .cache import CACHES
from .engine import Engine
from .faults import Fault
from .scheduler import Scheduler
from .sizes import SIZES


@dataclass
class Outcome:
    digest: str = ""  # Of every live output.
    padded_steps: int = 0
    non_finite_steps: int = 0  # With NaN or Inf in a live output.
    batch_sizes: set[int] = field(default_factory=set)


def serve(sizes: str, layers: int, steps: int, shape: str, fault: Fault) -> Outcome:
    torch.set_num_threads(1)  # The host tensors are too small to share out.
    engine = Engine(SIZES[sizes], layers, CACHES[shape], fault)
    scheduler = Scheduler(SIZES[sizes])
    outcome, digest = Outcome(), hashlib.sha256()
    for step in range(steps):
        live = scheduler.step()
        graph = engine.graph_for(live)
        fault.prepare(step, live, graph.batch.rows, engine.caches)
        out = graph.run(live)

        digest.update(out.view(torch.uint8).numpy())
        outcome.padded_steps += len(live) < graph.batch.rows
        outcome.non_finite_steps += not out.isfinite().all()
        outcome.batch_sizes.add(len(live))
    outcome.digest = digest.hexdigest()
    return outcome
