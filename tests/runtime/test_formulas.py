"""The error of each mathematical function, and the conversions.

`python -m tests.runtime.test_formulas [NAME ...]` measures the errors that docs/fuse.md gives.
"""

import math
import sys

import ml_dtypes
import numpy as np
import pytest

import xkern as xk
from tests.support.compare import as_float64, assert_same_bits
from tests.support.data import bfloat16, random_bits
from tests.support.formulas import evaluate


def _by_mpmath(name, x):
    mpmath = pytest.importorskip("mpmath")
    with mpmath.workdps(25):
        return np.array([np.longdouble(str(getattr(mpmath, name)(float(each)))) for each in np.clip(x, -50, 50)])


def _erf(x):
    return pytest.importorskip("scipy.special").erf(x) if x.dtype == np.float64 else _by_mpmath("erf", x)


def _gelu(x):
    x = np.maximum(x, -50)  # which gives the limit
    if x.dtype == np.float64:
        return x * pytest.importorskip("scipy.special").ndtr(x)
    return x * _by_mpmath("ncdf", x)


# The exact function, and the most ULP by which ours may miss it in float32.
FUNCTIONS = {
    "exp": (np.exp, 2),
    "expm1": (np.expm1, 2),
    "log": (np.log, 2),
    "tanh": (np.tanh, 2),
    "erf": (_erf, 2),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "atan2": (np.arctan2, 2),
    "pow": (np.power, 4),
    "log1p": (np.log1p, 2),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "tan": (np.tan, 4),
    "asin": (np.arcsin, 3),
    "acos": (np.arccos, 2),
    "atan": (np.arctan, 2),
    "sinh": (np.sinh, 2),
    "cosh": (np.cosh, 3),
    "log2": (np.log2, 2),
    "log10": (np.log10, 2),
    "exp2": (np.exp2, 2),
    "hypot": (np.hypot, 2),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "softplus": (lambda x: np.logaddexp(x, 0), 3),
    "silu": (lambda x: np.maximum(x, -1e4) / (1 + np.exp(-x)), 4),
    "gelu": (_gelu, 8),
}
BINARY = ("atan2", "pow", "hypot")
SLOW_IN_FLOAT64 = ("erf", "gelu")  # their references are


def worst_ulp(name, *inputs):
    dtype = inputs[0].dtype
    wide = np.float64 if dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        got, exact = getattr(xk.math, name)(*inputs), FUNCTIONS[name][0](*(x.astype(wide) for x in inputs))
        rounded = exact.astype(dtype)
        assert np.array_equal(np.isnan(got), np.isnan(rounded))
        # Infinity counts as the number after the largest.
        top = wide(2) ** np.finfo(dtype).maxexp
        spacing = np.spacing(np.minimum(np.abs(rounded), np.nextafter(np.finfo(dtype).max, 0)))
        return float(
            np.nanmax(np.abs(np.clip(got.astype(wide), -top, top) - np.clip(exact, -top, top)) / spacing, initial=0)
        )


def samples(name, rng, count, dtype=np.float32):
    """Half random bits, and half where the function is hardest."""
    if name == "pow":  # bases near 1, with results that span the whole range
        a = np.exp(rng.uniform(-1, 1, count) * rng.choice([1e-3, 0.35, 0.7, 50], count))
        lowest, highest = (-104, 89) if dtype == np.float32 else (-746, 710)
        hard = [a, rng.uniform(lowest, highest, count) / np.log(a)]
    elif name in ("sin", "cos", "tan"):  # nearest to multiples of π/2, where the reduction cancels, and between them
        hard = [np.rint(2 ** rng.uniform(0, 40, count)) * (np.pi / 2) + rng.choice([0, 1], count) * rng.random(count)]
    elif name in ("asin", "acos"):
        hard = [np.sin(rng.uniform(-2, 2, count))]
    elif name in ("log2", "log10"):
        hard = [np.exp(rng.standard_normal(count) * rng.choice([0.01, 0.3, 1], count))]
    else:
        scales = [0.3, 1, 4, 40] if dtype == np.float32 else [0.3, 1, 4, 40, 700]
        hard = [rng.standard_normal(count) * rng.choice(scales, count) for _ in range(1 + (name in BINARY))]
    return [np.concatenate([x.astype(dtype), random_bits(rng, count, dtype)]) for x in hard]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_error(name, rng):
    assert worst_ulp(name, *samples(name, rng, 500_000)) <= FUNCTIONS[name][1]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="needs a type wider than float64")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64_error(name, rng):
    count = 1000 if name in SLOW_IN_FLOAT64 else 50_000
    assert worst_ulp(name, *samples(name, rng, count, np.float64)) <= max(FUNCTIONS[name][1], 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [name for name, (exact, _) in FUNCTIONS.items() if isinstance(exact, np.ufunc)])
def test_special_values(name, dtype):
    info = np.finfo(dtype)
    values = np.array([0, 1, 2, 3, 0.5, np.inf, np.nan, info.max, info.smallest_normal, info.smallest_subnormal], dtype)
    inputs = np.meshgrid(*[np.concatenate([values, -values])] * (1 + (name in BINARY)))
    assert worst_ulp(name, *inputs) <= FUNCTIONS[name][1]
    with np.errstate(all="ignore"):
        got, exact = getattr(xk.math, name)(*inputs), FUNCTIONS[name][0](*map(np.longdouble, inputs)).astype(dtype)
    is_limit = (exact == 0) | np.isinf(exact)
    assert_same_bits(got[is_limit], exact[is_limit])


def test_whole_powers_and_their_logarithms_are_exact():
    pairs = [(a, b) for a in range(2, 2000) for b in range(54) if a**b < 2**53]
    assert xk.math.pow(*np.float64(pairs).T).tolist() == [a**b for a, b in pairs]
    for dtype, tens in [(np.float32, range(11)), (np.float64, range(23))]:
        info = np.finfo(dtype)
        twos = np.arange(info.minexp - info.nmant, info.maxexp)
        assert_same_bits(xk.math.exp2(dtype(twos)), np.ldexp(dtype(1), twos))
        assert_same_bits(xk.math.log2(np.ldexp(dtype(1), twos)), dtype(twos))
        assert_same_bits(xk.math.log10(dtype([float(10**n) for n in tens])), dtype(tens))


def test_the_angles_nearest_to_a_quarter_turn():
    """Of all floats, these lose most to cancellation."""
    assert worst_ulp("cos", np.float32([16367173 * 2.0**72])) <= 1
    assert xk.math.cos(6381956970095103 * 2.0**797) == pytest.approx(-4.687165924254628e-19, rel=3e-16, abs=0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_devices_agree(name, cuda, rng):
    inputs = samples(name, rng, 20_000)
    function = xk.fuse(getattr(xk.math, name))
    for given in (inputs, samples(name, rng, 2000, np.float64)):
        assert_same_bits(function(*given, device=cuda), function(*given))


@pytest.mark.parametrize("dtype", [np.dtype("float16"), bfloat16], ids=str)
def test_16_bit_floats_round_once_to_even(dtype, device):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    assert_same_bits(evaluate("convert", every, dtype="float32", device=device), every.astype("float32"))
    infinity = int(np.array(np.inf, dtype).view(np.uint16))
    bits = np.arange(infinity, dtype=np.uint16)
    low = as_float64(bits.view(dtype))
    ties = (low + np.append(low[1:], 2.0 ** ml_dtypes.finfo(dtype).maxexp)) / 2
    for wide in (np.float32, np.float64):
        middle = ties.astype(wide)
        given = np.concatenate(
            [np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf), -middle, [np.nan, np.inf]]
        )
        even = bits + bits % 2
        expected = np.concatenate([bits, even, bits + 1, even | 0x8000, [0x7FFF, infinity]]).astype(np.uint16)
        assert_same_bits(evaluate("convert", given.astype(wide), dtype=dtype, device=device), expected.view(dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32"])
def test_integers_saturate(dtype, device):
    limits = np.iinfo(dtype)
    given = np.array(
        [0.49999997, 0.5, 1.5, 2.5, -2.5, -0.5, 126.5, 127.5, 254.5, 1e5, -1e5, 3e9, -np.inf, np.inf], "f4"
    )
    bounded = np.clip(as_float64(given), limits.min, min(limits.max, 2147483520))
    given = np.append(given, np.float32(np.nan))
    for name, rounded in [
        ("convert", map(round, bounded)),
        ("convert_ties_away", (math.copysign(int(abs(x) + 0.5), x) for x in bounded)),
    ]:
        assert evaluate(name, given, dtype=dtype, device=device).tolist() == [*rounded, 0]


if __name__ == "__main__":
    for name in sys.argv[1:] or FUNCTIONS:
        drawn = samples(name, np.random.default_rng(0), 2**15 if name in SLOW_IN_FLOAT64 else 2**20, np.float64)
        print(f"{name} in float64: {worst_ulp(name, *drawn):.2f} ULP", flush=True)
        if name in BINARY:
            batches = (samples(name, np.random.default_rng(seed), 2**20) for seed in range(128))
        else:
            batches = ([(np.arange(2**20, dtype=np.uint32) + (i << 20)).view(np.float32)] for i in range(2**12))
        print(f"{name}: {max(worst_ulp(name, *batch) for batch in batches):.2f} ULP", flush=True)
