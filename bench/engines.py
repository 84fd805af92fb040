"""What the engines' benchmarks share. Their checkpoint is in $QUANTSAN_BENCH_MODEL."""

import os
import random
import tomllib
from pathlib import Path
from typing import TextIO

from safetensors import safe_open

CONTEXT, STEPS = 256, 32
LONG_SEQUENCES, LONG_CONTEXT = 2, 16384
# The prompts of one step, and the length of each. Engines replay a graph for each layer of a short
# step.
PREFILLS = {"prefill": (8, 1024), "short-prefill": (1, 48)}
VOCABULARY = 1024
OFFLINE = Path(__file__).resolve().parents[1] / "tests/engine/offline.toml"


def start() -> TextIO:
    """Returns standard output, which from now on is for the answers alone."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ.update(tomllib.loads(OFFLINE.read_text()))
    return answers


def has_tensor(model: str, ending: str) -> bool:
    with safe_open(Path(model, "model.safetensors"), "pt") as file:
        return any(name.endswith(ending) for name in file.keys())  # noqa: SIM118


def graph_sizes(model: str) -> list[int] | None:
    """None leaves them to the engine. DeepGEMM would take minutes to compile for them all."""
    return [1, 16, 32, 128] if has_tensor(model, "weight_scale_inv") else None


def decode_prompts(request: str) -> list[list[int]]:
    """They repeat, so after the first round they are in the prefix cache."""
    count, context = (
        (LONG_SEQUENCES, LONG_CONTEXT) if request == "long" else (int(request), CONTEXT)
    )
    return [random.Random(i).choices(range(VOCABULARY), k=context + 1) for i in range(count)]


def prefill_prompts(request: str) -> list[list[int]]:
    count, length = PREFILLS[request]
    return [random.choices(range(VOCABULARY), k=length) for _ in range(count)]
