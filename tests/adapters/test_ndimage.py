"""`xkern.compat.ndimage` against SciPy, at the fractional positions and sizes that SciPy's own tests leave out."""

import inspect
import warnings

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits
from tests.support.process import python
from xkern.compat import ndimage

scipy = pytest.importorskip("scipy.ndimage")

MODES = ("constant", "nearest", "reflect", "mirror", "wrap", "grid-constant", "grid-wrap", "grid-mirror")
GEOMETRIC = ("map_coordinates", "affine_transform", "zoom", "shift", "rotate")
FILTERS = tuple(name for name in ndimage.__all__ if name not in GEOMETRIC)


def image(rng, shape, dtype):
    kind = np.dtype(dtype).kind
    if kind == "c":
        return (rng.random(shape) + 1j * rng.random(shape)).astype(dtype)
    low, high = {"f": (0, 1), "u": (0, 255), "i": (-120, 120), "b": (-1, 2)}[kind]
    return rng.uniform(low, high, shape).astype(int if kind == "b" else dtype).astype(dtype)


def geometric_call(rng, name, shape):
    """Numbers in tenths or halves put many positions on a tie or an edge, or a rounding away from one."""
    rank, steps = len(shape), rng.choice([2, 10, 1000])

    def numbers(low, high, size):
        return np.round(rng.uniform(low, high, size) * steps) / steps

    if name == "map_coordinates":
        return (numbers(-50, 70, (rank, *rng.integers(5, 12, rng.integers(1, 4)))),), {}
    if name == "zoom":
        return (numbers(0.4, 2.5, rank),), {"grid_mode": rng.random() < 0.5}
    if name == "shift":
        return (numbers(-25, 25, rank),), {}
    if name == "rotate":
        angle = rng.choice([30, 45, 90, -120, rng.uniform(-400, 400)])
        return (angle, rng.permutation(rank)[:2]), {"reshape": rng.random() < 0.5}
    matrix = numbers(0.5, 2, rank) if rng.random() < 0.2 else numbers(-1.5, 1.5, (rank, rank))
    return (matrix, numbers(-5, 15, rank), tuple(rng.integers(5, 25, rank))), {}


def filter_call(rng, name, rank):
    keywords = {"mode": rng.choice(MODES)}
    if name.endswith("1d") or name in ("sobel", "prewitt"):
        keywords["axis"], count = rng.integers(-rank, rank), rank
    elif not name.startswith("spline"):
        count = rng.integers(1, rank + 1)
        keywords["axes"] = rng.permutation(rank)[:count].tolist()
    if name.startswith("spline"):
        return (rng.integers(2, 6),), keywords
    keywords["cval"] = rng.choice([0, 0, 2.5])
    if not name.endswith("1d"):
        keywords["mode"] = rng.choice(MODES, count).tolist()
    if name.startswith("gaussian_filter"):
        keywords["order"] = rng.choice([0, 0, 0, 1, 2, 3])
    if name.startswith("gaussian"):
        return (rng.uniform(0.6, 4),), {**keywords, "truncate": rng.uniform(2, 5)}
    if name in ("sobel", "prewitt", "laplace"):
        return (), keywords
    size = rng.integers(1, 20)
    keywords["origin"] = rng.integers(-(size // 2), (size + 1) // 2)
    return (size if name.startswith("uniform") else rng.normal(0, 0.3, size),), keywords


def compare(name, x, *arguments, levels=1, padded=False, **keywords):
    """Floats agree to a share of the data's range, and integers in all but a few places."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ours, theirs = (getattr(each, name)(x, *arguments, **keywords) for each in (ndimage, scipy))
    assert (ours.dtype, ours.shape, ours.flags.c_contiguous) == (theirs.dtype, theirs.shape, True)
    call = f"{name} of {x.dtype}{x.shape} with {arguments} and {keywords}"
    if ours.dtype.kind in "iub":
        errors = abs(ours.astype(float) - theirs.astype(ours.dtype.kind == "b" and "u1" or float).astype(float))
        assert errors.max() <= levels and np.count_nonzero(errors) <= 1 + 0.02 * errors.size, call
        return
    share = 1e-4 if padded else 1e-9 if np.finfo(ours.dtype).bits == 64 else 1e-5
    assert abs(ours - theirs).max() <= share * max(abs(x.astype(complex)).max(), abs(theirs).max()), call
