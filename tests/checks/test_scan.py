"""Both executors against NumPy and ml_dtypes: which codes are bad, how many, and which is first."""

import numpy as np
import pytest

from harness.modules import load
from harness.tensors import FLOATS, Scales, Tensor, fp4

# As a weight, every tensor is a site of its own, and no finding folds under another.
WEIGHT_RULES = "rule scan other\n tvm-ffi kernels op\n args w\n weight w\n"
SCALE_RULES = "rule scan other\n tvm-ffi kernels op\n args w scales case:int\n weight w e2m1\n"
SCALE_CASES = [
    (dtype, block, layout)
    for dtype, block in (("e8m0", 32), ("e4m3", 16), ("fp32", 128))
    for layout in ("linear", "128x4", "8x4", "transposed")
]
for number, (dtype, block, layout) in enumerate(SCALE_CASES):
    SCALE_RULES += f"weight_scale scales {dtype} of=w block={block} layout={layout} batched"
    SCALE_RULES += f" if case={number}\n"


def reference(site, values, kinds=("nan", "inf")):
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64)
    return [
        (site, kind, int(bad.sum()), np.argwhere(bad)[0].tolist())
        for kind, bad in zip(kinds, (np.isnan(wide), np.isinf(wide)), strict=True)
        if bad.any()
    ]


def reported(result):
    assert result.summary["unchecked"] == result.summary["dropped"] == 0
    return [(f["site"], f["kind"], f["count"], f["first"]) for f in result.findings]


def scan_all(machine, tensors):
    op, expected = load(machine).op, []
    for site, tensor in enumerate(tensors, 1):
        op(tensor)
        expected += reference(site, tensor.values)
    return expected


def codes_by_class(name):
    """Every code of the format, or for FP32 every high half: the finite, the NaN, the infinite."""
    size = np.dtype(FLOATS[name]).itemsize
    codes = np.arange(256 ** min(size, 2)).astype(f"u{size}")
    if size == 4:
        codes = np.concatenate([codes << 16, codes << 16 | 1, codes << 16 | 0xFFFF])
    with np.errstate(invalid="ignore"):
        wide = codes.view(FLOATS[name]).astype(np.float64)
    return [codes[test(wide)] for test in (np.isfinite, np.isnan, np.isinf)]


def test_every_code_is_classified_as_ml_dtypes_does(shim):
    """Each class is a tensor of its own, so an exact count leaves no code room to be wrong."""

    def program(machine):
        groups = [
            codes.view(FLOATS[name])
            for name in FLOATS
            for codes in codes_by_class(name)
            if len(codes)
        ]
        return scan_all(machine, [Tensor(machine, g.view(np.uint8), g) for g in groups])

    result = shim.run(program, WEIGHT_RULES)
    assert reported(result) == result.value
    counts = [(f["format"], f["kind"], f["count"]) for f in result.findings]
    assert counts[:4] == [
        ("e4m3", "nan", 2),
        ("e5m2", "nan", 6),
        ("e5m2", "inf", 2),
        ("e8m0", "nan", 1),
    ]


def random_view(machine, random, pools):
    """Sliced, stepped, reversed, permuted and broadcast, in memory that is otherwise all NaN."""
    name = random.choice(list(FLOATS))
    dtype = np.dtype(FLOATS[name])
    rank = random.integers(1, 6)
    elements = random.choice([30, 3000, 60_000, 1_500_000], p=[0.3, 0.4, 0.27, 0.03])
    shape = np.maximum(elements ** random.dirichlet(np.full(rank, 0.6)), 1).astype(int)
    steps = random.choice([1, 1, 1, 1, 1, 2, -1], rank)
    spare = random.choice([0, 0, 0, 1, 3, 16], rank) * (shape > 4)
    whole = shape * abs(steps) + spare
    lead = random.choice([0, 0, random.integers(16)]) * dtype.itemsize

    storage = np.full(lead + int(whole.prod()) * dtype.itemsize + 16, 0xFF, np.uint8)
    codes = storage[lead:-16].view(f"u{dtype.itemsize}").reshape(whole)
    codes = codes[tuple(slice(gap // 2, None) for gap in spare)]
    codes = codes[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
    finite, nans, infs = pools[name]
    codes[...] = random.choice(finite, codes.shape)
    for _ in range(random.choice([0, 1, 1, 2, 40])):
        corner = random.random() < 0.3
        index = [random.choice([0, n - 1]) if corner else random.integers(n) for n in codes.shape]
        codes[tuple(index)] = random.choice(infs if len(infs) and random.random() < 0.5 else nans)

    if random.random() < 0.5:
        codes = codes.transpose(random.permutation(rank))
    if rank < 5 and random.random() < 0.15:
        axis = random.integers(rank + 1)
        codes = np.broadcast_to(
            np.expand_dims(codes, axis), (*codes.shape[:axis], 3, *codes.shape[axis:])
        )
    return Tensor(machine, storage, codes.view(dtype))


@pytest.mark.parametrize("seed", [1, 2])
def test_any_view_gives_the_count_and_first_index_of_numpy(shim, seed):
    def program(machine):
        random = np.random.default_rng(seed)
        pools = {name: codes_by_class(name) for name in FLOATS}
        return scan_all(machine, [random_view(machine, random, pools) for _ in range(250)])

    result = shim.run(program, WEIGHT_RULES)
    assert 150 < len({site for site, *_ in result.value}) < 240, "some views are bad, some healthy"
    assert reported(result) == result.value


def test_scales_are_counted_by_logical_index_and_their_padding_is_not(shim):
    def program(machine):
        random = np.random.default_rng(3)
        op, expected = load(machine).op, []
        for site in range(1, 241):
            case = site % len(SCALE_CASES)
            dtype, block, layout = SCALE_CASES[case]
            batch = () if layout == "transposed" or site % 5 < 3 else (random.integers(1, 4),)
            rows = random.choice([1, 7, 8, 33, 127, 128, 129, 300])
            shape = (*batch, rows, random.integers(1, 40))
            logical = np.ones(shape)
            logical[random.random(shape) < random.choice([0, 0.001, 0.05, 1])] = np.nan
            if dtype == "fp32" and site % 7 < 3:
                logical[..., -1, -1] = np.inf
            scales = Scales(machine, dtype, shape, layout, "uint8")
            scales[...] = logical
            op(fp4(machine, (*shape[:-1], shape[-1] * block - 2 * (site % 2))), scales, case)
            expected += reference(site, logical, ("scale-nan", "scale-invalid"))
        return expected

    result = shim.run(program, SCALE_RULES)
    assert 100 < len({site for site, *_ in result.value}) < 220, "some are bad, some healthy"
    assert reported(result) == result.value
