"""For each built-in torch-op rule, the ways in which its ops are called."""

from torch_rules import cache, gemm, humming, quantize, sglang

TABLES = {
    table.__name__.rpartition(".")[2]: table.MODES
    for table in (quantize, gemm, cache, humming, sglang)
}
