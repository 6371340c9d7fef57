"""No kernel writes beyond a row, for any pair of types. A failure may corrupt the heap, so it is a subprocess."""

import itertools

import numpy as np
import pytest

import xkern as xk
from tests.support.data import bfloat16
from tests.support.process import python

TYPES = ["int8", "uint8", "int16", "uint16", "int32", "float16", bfloat16, "float32", "float64"]
_CANARY, _GAP = 0x5A, 72
_copy = xk.fuse(lambda x: x + 0)


def _check(call, rows, width, dtype):
    """`call(out)` must fill `out` with nines, and leave the bytes between its rows alone."""
    memory = np.full((rows + 2, (width + _GAP) * np.dtype(dtype).itemsize), _CANARY, "uint8").view(dtype)
    before, out = memory.tobytes(), memory[1:-1, :width]
    call(out)
    assert np.allclose(out.astype("float64"), 9)
    out.view("uint8")[...] = _CANARY
    assert memory.tobytes() == before, f"{dtype} rows of {width}"


def _calls(family, dtype):
    large, small = np.full((40, 40), 9, dtype), np.full((2, 2), 9, dtype)
    if family == "resample":
        yield lambda out: xk.resample(large, out.shape, out=out)
        yield lambda out: xk.resample(large, out.shape, interpolation="area", out=out)
        yield lambda out: xk.resample(small, out.shape, out=out)
    elif family == "fuse":
        yield lambda out: _copy(large[:3, : out.shape[1]], out_dtype=out.dtype, out=out)
    elif dtype != "int32":
        yield lambda out: xk.warp(large, np.eye(2, 3), out.shape, out=out)


def check(family):
    for given, wanted, width in itertools.product(TYPES, TYPES, (1, 2, 3, 5, 7, 9, 15, 17, 31, 33)):
        for call in _calls(family, given):
            _check(call, 3, width, wanted)
    print("intact")


@pytest.mark.parametrize("family", ["resample", "warp", "fuse"])
def test_the_bytes_after_each_row_are_left_alone(family):
    assert python(f"from {__name__} import check; check({family!r})") == "intact"
