"""One small paged cache, for the tables of writers and of attention.

Two sequences hold 6 and 3 tokens, in pages [3, 1] and [4]. A third is empty: it pads the batch.
"""

import numpy as np

from ffi_rules.operands import Integers, maker

PAGES, PAGE_SIZE, HEADS = 6, 4, 2
LAYOUTS = "NHD", "HND"  # in the order of FlashInfer's enum
INDICES, INDPTR, LAST_LENGTHS = Integers([3, 1, 4]), Integers([0, 2, 3, 3]), Integers([2, 3, 0])
TABLE, LENGTHS = Integers([[3, 1], [4, 0], [0, 0]]), Integers([6, 3, 0])
HELD = [12, 13, 14, 15, 4, 5, 16, 17, 18]  # their slots

# A step appends the last token of each, and has a row of padding.
BATCH, POSITIONS, WRITTEN = Integers([0, 1, -1]), Integers([5, 2, 0]), [5, 18]
ROWS, LIVE = 3, np.s_[:2]


def cache(format, slots, layout, *width, scales=False, **settings):
    """Defined only at the given slots. A layout of None has no axis of heads."""
    used = np.isin(np.arange(PAGES * PAGE_SIZE), slots).reshape(PAGES, PAGE_SIZE)
    if layout:
        used = used[..., None].repeat(HEADS, -1)
    if layout == "HND":
        used = used.swapaxes(1, 2)
    cache = maker(f"{'output' if slots == WRITTEN else 'input'}{'_scale' * scales} cache")
    return cache(format, *used.shape, *width, live=used, **settings)
