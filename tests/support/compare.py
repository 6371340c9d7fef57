import numpy as np


def as_float64(x):
    with np.errstate(invalid="ignore"):
        return np.asarray(x).astype(np.float64)


def assert_close(got, expected, rtol=0.0, atol=0.0):
    """|got - expected| ≤ atol + rtol·|expected|, with NaNs and infinities in the same places."""
    got, expected = as_float64(got), as_float64(expected)
    assert got.shape == expected.shape
    with np.errstate(invalid="ignore", over="ignore"):
        near = np.isfinite(expected) & (np.abs(got - expected) <= atol + rtol * np.abs(expected))
    _report(~(near | (got == expected) | (np.isnan(got) & np.isnan(expected))), got, expected)


def assert_same_bits(got, expected):
    """Equal shapes, types and bits; any NaN equals any other."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    bits = f"u{got.itemsize}"
    both_nan = np.isnan(as_float64(got)) & np.isnan(as_float64(expected))
    _report((got.view(bits) != expected.view(bits)) & ~both_nan, got, expected)


def _report(wrong, got, expected):
    if wrong.any():
        first = tuple(map(int, np.argwhere(wrong)[0]))
        raise AssertionError(f"{wrong.sum()} of {wrong.size} differ; at {first}, {got[first]!r} != {expected[first]!r}")
