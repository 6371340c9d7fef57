"""Seeded arrays, and the odd forms in which users hold them."""

import contextlib

import ml_dtypes
import numpy as np

import xkern as xk
from xkern.cpu.runtime import launch

bfloat16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("float32"), np.dtype("float16"), bfloat16, np.dtype("float64")]
INTEGERS = [np.dtype(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u")]


def random(rng, shape, dtype="float32"):
    """Normal floats, or integers over their whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.random(shape) < 0.5 if dtype.kind == "b" else rng.standard_normal(shape).astype(dtype)


def random_bits(rng, shape, dtype):
    """Every bit pattern is as likely: subnormals, huge values and NaNs too."""
    return random(rng, shape, f"u{np.dtype(dtype).itemsize}").view(dtype)


def writable_disguises(x):
    """Writable arrays equal to `x`, by name, that lie in memory in other ways."""

    def holding(view):
        view[...] = x
        return view

    backwards = (slice(None, None, -1),) * x.ndim
    rolled = np.roll(np.arange(x.ndim), -1)
    return {
        "strided": holding(np.zeros((*x.shape, 2), x.dtype)[..., 0]),
        "cropped": holding(np.zeros([n + 2 for n in x.shape], x.dtype)[(slice(1, -1),) * x.ndim]),
        "reversed": holding(np.zeros_like(x, order="C")[backwards]),
        "fortran": np.array(x, order="F"),
        "transposed": np.array(x.transpose(rolled), order="C").transpose(np.argsort(rolled)),
        "unaligned": holding(np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)),
    }


def disguises(x):
    read_only = x.copy()
    read_only.flags.writeable = False
    swapped = {} if x.dtype == bfloat16 else {"big-endian": x.astype(x.dtype.newbyteorder(">"))}
    return {**writable_disguises(x), "read-only": read_only, **swapped}


@contextlib.contextmanager
def threads(count):
    """Splits even tiny calls among `count` threads, one task at a time."""
    before = xk.get_num_threads(), *launch.PACE
    xk.set_num_threads(count)
    launch.PACE[:] = 1e-6, 0
    try:
        yield
    finally:
        xk.set_num_threads(before[0])
        launch.PACE[:] = before[1:]
