"""Admits and retires sequences, and hands out their cache blocks."""

import random
from dataclasses import dataclass, field

from .sizes import BLOCK_SIZE, VOCABULARY, Sizes


@dataclass
class Sequence:
    final_length: int
    length: int = 0
    token: int = 0
    blocks: list[int] = field(default_factory=list)

    def slot(self, position: int) -> int:
        block, offset = divmod(position, BLOCK_SIZE)
        return self.blocks[block] * BLOCK_SIZE + offset


class Scheduler:
    """Seeded, so that every run sees the same requests."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.random = random.Random(0)
        self.free_blocks = list(range(1, sizes.blocks))
        self.running: list[Sequence] = []
        self.demand = 5

    def step(self) -> list[Sequence]:
        """The running sequences, each one token longer."""
        for sequence in self.running:
            if sequence.length == sequence.final_length:
                self.free_blocks += sequence.blocks
        self.running = [s for s in self.running if s.length < s.final_length]

        if self.random.random() < 0.01:
            self.demand = self.random.randint(1, self.random.choice(self.sizes.graph_rows))
        while len(self.running) < self.demand:
            self.running.append(Sequence(self.random.randint(2, self.sizes.max_length)))

        for sequence in self.running:
            self.extend(sequence)
        return self.running

    def extend(self, sequence: Sequence) -> None:
        if sequence.length % BLOCK_SIZE == 0:
            sequence.blocks.append(self.free_blocks.pop())
        sequence.length += 1
        sequence.token = self.random.randrange(VOCABULARY)
