import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits

PADDINGS = {"reflect": "symmetric", "reflect_101": "reflect", "wrap": "wrap"}


@pytest.mark.parametrize("border", PADDINGS)
@pytest.mark.parametrize("shape", [(1,), (2,), (90,), (3, 70), (5, 2, 9)])
def test_the_b_spline_passes_through_the_samples(shape, border, rng):
    src = rng.random(shape)
    values = np.pad(xk.spline_coefficients(src, border=border, layout="DHW"[-len(shape) :]), 1, PADDINGS[border])
    for _ in shape:
        values = np.moveaxis((values[:-2] + 4 * values[1:-1] + values[2:]) / 6, 0, -1)
    assert_close(values, src, atol=1e-14)


@pytest.mark.parametrize("border", PADDINGS)
def test_bspline_on_them_is_spline_on_the_source(border, rng, device):
    src, map_xy = rng.integers(0, 256, (9, 14, 3), np.uint8), rng.uniform(-20, 30, (8, 8, 2)).astype(np.float32)
    common = {"border": border, "layout": "HWC"}
    coefficients = xk.spline_coefficients(src, device=device, **common)
    assert_same_bits(coefficients, xk.spline_coefficients(src, **common))
    for operator, argument in (xk.remap, map_xy), (xk.resample, (20, 11)):
        expected = operator(src, argument, interpolation="spline", out_dtype="float32", **common)
        assert_close(operator(coefficients, argument, interpolation="bspline", **common), expected, atol=255e-6)


@pytest.mark.parametrize(("dtype", "expected"), [("float16", "float32"), ("int16", "float32"), ("int32", "float64")])
def test_they_are_floats_that_hold_the_source(dtype, expected):
    assert xk.spline_coefficients(np.ones(4, dtype)).dtype == expected


@pytest.mark.parametrize("border", PADDINGS)
def test_chunks_give_the_bits_of_the_whole(border, rng):
    src = rng.random((70, 50), np.float32)
    chunked = pytest.importorskip("dask.array").from_array(src, (30, 8))
    assert_same_bits(xk.spline_coefficients(chunked, border=border), xk.spline_coefficients(src, border=border))


def test_errors():
    with pytest.raises(ValueError, match="spline_coefficients: layout must say which axes"):
        xk.spline_coefficients(np.ones((4, 5, 3)))
    with pytest.raises(ValueError, match="border must be one of 'reflect', 'reflect_101', 'wrap', got 'replicate'"):
        xk.spline_coefficients(np.ones(4), border="replicate")
    with pytest.raises(ValueError, match="alpha channel"):
        xk.spline_coefficients(pytest.importorskip("PIL.Image").new("RGBA", (4, 5)), layout="HWC")
