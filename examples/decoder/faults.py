"""One bad value in one layer, switched on through device memory long after capture."""

from math import inf, nan

import torch
from torch import Tensor

from .cache import Cache
from .scheduler import Sequence
from .sizes import BLOCK_SIZE

KINDS = {
    "activation": "NaN in a live row entering the layer's first quantizer, which erases it",
    "residual": "NaN in a live row joining the residual stream, which every later layer reads",
    "stored": "NaN in a live row's key, which the KV writer stores",
    "cache": "NaN appearing in a live value of the KV cache, with no write",
    "padding": "Inf in a padding row entering a dynamic per-tensor quantizer",
}
LIVE_ROW = 2


class Fault:
    """Strikes once: on the first padded step from `step` on where LIVE_ROW has a past."""

    def __init__(self, kind: str | None = None, layer: int = 0, step: int = 0) -> None:
        self.kind, self.layer, self.step = kind, layer, step
        self.row = -1 if kind == "padding" else LIVE_ROW
        self.column = (7 + 3 * layer) % 128
        self.switch = torch.zeros((), dtype=torch.bool, device="cuda")
        self.planted: dict[str, int] | None = None

    def offer(self, kind: str, layer: int, x: Tensor) -> None:
        """Called by the model wherever a fault can strike. Only the chosen place gets a kernel."""
        if (kind, layer) == (self.kind, self.layer):
            x[self.row, self.column].masked_fill_(self.switch, inf if kind == "padding" else nan)

    def prepare(self, step: int, live: list[Sequence], rows: int, caches: list[Cache]) -> None:
        if self.planted:
            self.switch.fill_(False)
        elif self.kind and step >= self.step and LIVE_ROW < len(live) < rows:
            self.strike(step, live[LIVE_ROW], rows, caches[self.layer])

    def strike(self, step: int, sequence: Sequence, rows: int, cache: Cache) -> None:
        if sequence.length == 1:
            return
        slot = sequence.slot(0 if self.kind == "cache" else sequence.length - 1)
        if self.kind == "cache":
            cache.values[slot // BLOCK_SIZE, slot % BLOCK_SIZE, 0, self.column] = nan
        self.switch.fill_(True)
        self.planted = {"step": step, "row": self.row % rows, "column": self.column, "slot": slot}
