"""The dimensions of the model, its cache and its graphs."""

from dataclasses import dataclass

HEAD_DIM = 128
BLOCK_SIZE = 16
VOCABULARY = 1024


@dataclass(frozen=True)
class Sizes:
    hidden: int
    kv_heads: int
    inner: int
    graph_rows: tuple[int, ...]
    max_length: int

    @property
    def heads(self) -> int:
        return self.hidden // HEAD_DIM

    @property
    def kv_width(self) -> int:
        return self.kv_heads * HEAD_DIM

    @property
    def max_rows(self) -> int:
        return self.graph_rows[-1]

    @property
    def blocks(self) -> int:
        """The null block, and room for a full batch of the longest sequences."""
        return 1 + self.max_rows * self.max_length // BLOCK_SIZE


SIZES = {
    "tiny": Sizes(512, 2, 1024, graph_rows=(4, 8, 16, 48), max_length=160),
    "llama-8b": Sizes(4096, 8, 14336, graph_rows=(16, 128), max_length=512),
}
