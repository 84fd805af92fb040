"""The checks' decoder, held to ml_dtypes for every code of 16 bits or fewer."""

import ctypes

import ml_dtypes
import numpy as np
import pytest

from harness import BUILD
from harness.tables import rows
from harness.tensors import FLOATS

FORMATS = {
    row[1]: (number, int(row[2])) for number, row in enumerate(rows("device/format/formats.def"))
}
DTYPES = FLOATS | {"e2m1": ml_dtypes.float4_e2m1fn, "int4": ml_dtypes.int4, "i8": np.int8}


@pytest.mark.parametrize("name", FORMATS)
def test_a_code_has_the_value_that_ml_dtypes_gives_it(name):
    (number, bits), dtype = FORMATS[name], np.dtype(DTYPES[name])
    codes = np.arange(1 << min(bits, 16), dtype=np.uint32) * (0x10001 if bits == 32 else 1)
    values = np.empty(codes.size, np.float32)
    decode = ctypes.CDLL(str(BUILD / "tests/libdecode.so")).decode
    decode(number, codes.ctypes, values.ctypes, codes.size)

    expected = codes.astype(f"u{dtype.itemsize}").view(dtype).astype(np.float32)
    is_nan = np.isnan(expected)
    assert np.array_equal(np.isnan(values), is_nan)
    assert values[~is_nan].tobytes() == expected[~is_nan].tobytes()
