"""What one CUDA graph reads from device memory at each replay: tokens, slots and page tables."""

from itertools import accumulate, chain

import flashinfer  # type: ignore[import-not-found, unused-ignore]
import torch
from torch import Tensor

from .cache import K_SCALE, V_SCALE, Cache
from .ops import FP8
from .scheduler import Sequence
from .sizes import BLOCK_SIZE, HEAD_DIM, VOCABULARY, Sizes

PADDING_TOKEN = VOCABULARY


class Batch:
    def __init__(self, rows: int, sizes: Sizes, cache: type[Cache], workspace: Tensor) -> None:
        self.rows, self.sizes, self.cache = rows, sizes, cache
        self.tokens = torch.empty(rows, dtype=torch.int64, device="cuda")
        self.slots = torch.empty_like(self.tokens)
        self.attention = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            workspace,
            use_cuda_graph=True,
            paged_kv_indptr_buffer=self.tokens.new_empty(rows + 1, dtype=torch.int32),
            paged_kv_indices_buffer=self.tokens.new_empty(sizes.blocks, dtype=torch.int32),
            paged_kv_last_page_len_buffer=self.tokens.new_empty(rows, dtype=torch.int32),
        )
        self.load([])

    def load(self, live: list[Sequence]) -> None:
        """Puts `live` in the first rows and pads the rest. The GPU must be idle."""
        padding = self.rows - len(live)
        tokens = [s.token for s in live] + [PADDING_TOKEN] * padding
        slots = [s.slot(s.length - 1) for s in live] + [self.cache.padding_slot] * padding
        blocks = [s.blocks for s in live] + [list(self.cache.padding_blocks)] * padding
        last_lengths = [(s.length - 1) % BLOCK_SIZE + 1 for s in live] + [1] * padding
        page_table = (0, *accumulate(map(len, blocks))), list(chain(*blocks)), last_lengths

        self.tokens.copy_(torch.tensor(tokens), non_blocking=True)
        self.slots.copy_(torch.tensor(slots), non_blocking=True)
        self.attention.plan(
            *(torch.tensor(column, dtype=torch.int32) for column in page_table),
            self.sizes.heads,
            self.sizes.kv_heads,
            HEAD_DIM,
            BLOCK_SIZE,
            q_data_type=torch.bfloat16,
            kv_data_type=FP8,
        )

    def attend(self, query: Tensor, cache: Cache) -> Tensor:
        pages = cache.keys, cache.values
        return self.attention.run(query, pages, k_scale=K_SCALE, v_scale=V_SCALE).flatten(1)
