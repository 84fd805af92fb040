"""Puts values that a right kernel would leave into a mode of either library's tables."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from harness.tensors import FLOATS

PACKED_VALUE = -6  # of both halves of 0xFF, in E2M1


def holding(mode, **values):
    """An argument that is a number is replaced by its value."""
    return mode | {
        name: replace(mode[name], values=x) if hasattr(mode.get(name), "values") else x
        for name, x in values.items()
    }


def live_shape(operand):
    return np.zeros(operand.shape)[operand.live].shape


def drawn(name, operand):
    """Exact in every format."""
    if not hasattr(operand, "role"):
        return np.full((*operand.shape[:-1], 2 * operand.shape[-1]), PACKED_VALUE)
    random, shape = np.random.default_rng(list(name.encode())), live_shape(operand)
    return (
        2.0 ** random.integers(-2, 3, shape)
        if "scale" in operand.role
        else random.integers(-7, 8, shape)
    )


def scaled(codes, scales):
    scales = scales.reshape(*scales.shape, *[1] * (codes.ndim - scales.ndim))
    for axis, (size, count) in enumerate(zip(codes.shape, scales.shape, strict=True)):
        scales = scales.repeat(-(-size // count), axis).take(range(size), axis)
    return codes * scales


def in_rows(operand, values, is_transposed):
    """With K last, and the bytes of packed scales in one axis."""
    if getattr(operand, "format", None) == "e8m0" and operand.shape[-1] == 4 < values.shape[-2] * 4:
        values = values.reshape(*values.shape[:-2], -1)
    return values.swapaxes(-1, -2) if is_transposed else values


def multiplied(mode, x, x_scale, w, w_scale, out, alpha=None, bias=None, transposed="", experts=()):
    """The mode with the right product, and with its last row doubled.

    `transposed` names the arguments whose K is not their last axis, and `experts` has the expert of
    each live row of a grouped GEMM.
    """
    names = [name for name in (x, x_scale, w, w_scale, alpha, bias) if mode.get(name)]
    values = {name: drawn(name, mode[name]) for name in names}
    rows = {k: in_rows(mode[k], v, k in transposed.split()) for k, v in values.items()}
    inputs, weights = (
        scaled(rows[a], rows.get(b, np.ones(1))) for a, b in [(x, x_scale), (w, w_scale)]
    )
    product = inputs @ weights.swapaxes(-1, -2)
    if experts:
        product = product[experts, range(len(experts))]
    product = product * values.get(alpha, 1) + 100 * values.get(bias, 0)
    values |= {bias: 100 * values[bias]} if bias in values else {}
    mode = holding(mode, **{k: v for k, v in values.items() if hasattr(mode[k], "role")})
    wrong = product.copy()
    wrong[..., -1, :] *= 2
    return holding(mode, **{out: product}), holding(mode, **{out: wrong})


def quantized(mode, source, result, scale, factor, inverse=False):
    """`result` holds `source` over `factor`, saturated. A cache's live part is in row order."""
    x = drawn(source, mode[source]) / 4
    largest = float(ml_dtypes.finfo(FLOATS[mode[result].format]).max)
    codes = np.clip(x / factor, -largest, largest).reshape(live_shape(mode[result]))
    return holding(mode, **{source: x, result: codes, scale: 1 / factor if inverse else factor})
