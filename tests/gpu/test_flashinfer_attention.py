"""FlashInfer's decode over an FP8 cache, replayed and recomputed."""

import pytest

from harness.graphs import captured
from harness.shim import problems

pytestmark = pytest.mark.gpu

HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE = 4, 2, 128, 16
PAGES, LAST_LENGTHS = [1, 13, 400], [1, 16, 7]

# The built-in rule, but for a window that the kernel is not given.
WRONG_WINDOW = """
rule windowed_decode attention
  tvm-ffi batch_decode_with_kv_cache_* run
  args _ _ _:list q k v indptr indices last o _? _:int _:int _:bool _? _:float scale:float \\
       _:float _:float
  input q tokens=0
  cache k
  cache v
  output o tokens=0
  reads indptr indices indptr last
  attends q k v scale=scale window=64
"""


def decode_steps():
    import flashinfer
    import torch

    torch.manual_seed(0)
    shape, dtype = (sum(PAGES), PAGE_SIZE, KV_HEADS, HEAD_DIM), torch.float8_e4m3fn
    caches = tuple(torch.randn(shape, device="cuda").to(dtype) for _ in "kv")
    query = torch.randn(len(PAGES), HEADS, HEAD_DIM, device="cuda").bfloat16()
    lists = (
        torch.tensor([0, *PAGES]).cumsum(0),
        torch.randperm(sum(PAGES)),
        torch.tensor(LAST_LENGTHS),
    )
    workspace = torch.empty(128 << 20, dtype=torch.uint8, device="cuda")
    decode = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace)
    sizes, types = (HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE), {"q_data_type": torch.bfloat16}
    decode.plan(*(x.int().cuda() for x in lists), *sizes, kv_data_type=dtype, **types)
    replay = captured(lambda: decode.run(query, caches, k_scale=0.5))
    for _ in range(33):
        replay()
        query *= 1.1
    torch.cuda.synchronize()


@pytest.mark.parametrize("rules", [None, WRONG_WINDOW], ids=["built-in", "wrong window"])
def test_decode_agrees_with_its_rule_and_with_no_other(torch_shim, rules):
    result = torch_shim.run(decode_steps, rules, QUANTSAN_LEVEL="deep", QUANTSAN_ARM="now")
    assert result.planned_and_skipped("attention") == (1, 0)
    assert [x["kind"] for x in problems(result)] == ["attention-error"] * bool(rules)
