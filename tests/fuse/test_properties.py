"""Random formulas against a float64 reference, and N-ary calls on any strides."""

import numpy as np
import pytest

import xkern as xk
from tests.elemwise.test_properties import as_it_lies, strided
from tests.fuse import reference
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import bfloat16, random, threads

pytestmark = pytest.mark.more

# Each keeps values of a moderate size moderate, and within every function's domain.
STEPS = [
    lambda m, a, b, c: a + b * c,
    lambda m, a, b, c: 0.3 - a - (-b),
    lambda m, a, b, c: a / (1 + b**2),
    lambda m, a, b, c: (0.5 + abs(a)) ** m.tanh(b),
    lambda m, a, b, c: 2 ** m.sin(a) + m.cos(b) ** 3,
    lambda m, a, b, c: a % 0.7 + b // 0.9,
    lambda m, a, b, c: m.fmod(a, 1 + m.sigmoid(b)) + 3 % (abs(c) + 1),
    lambda m, a, b, c: m.where(a > b, m.sqrt(a - b), m.log(b - a + 1) * c),
    lambda m, a, b, c: m.where((a > 0.1) & ~(b < 0.2), m.log1p(a), c),
    lambda m, a, b, c: m.minimum(a, b * 0.9) + m.maximum(c, 0.25),
    lambda m, a, b, c: m.clip(a, -abs(b) - 0.1, 0.8),
    lambda m, a, b, c: m.fma(a, 0.1, c) * m.rsqrt(b * b + 0.5),
    lambda m, a, b, c: m.exp(-a * a) + m.expm1(m.erf(b)),
    lambda m, a, b, c: m.atan2(a, b + 0.1),
    lambda m, a, b, c: m.floor(a) + m.ceil(b) * m.round(c) + m.sign(a) * b,
    lambda m, a, b, c: m.tan(m.atan(a) * 0.9) + m.hypot(b, c),
    lambda m, a, b, c: m.asin(0.9 * m.sin(a)) * m.acos(0.9 * m.cos(b)),
    lambda m, a, b, c: m.sinh(m.log2(1 + abs(a))) + m.cosh(m.log10(2 + b * b)) * m.exp2(-abs(c)),
    lambda m, a, b, c: m.relu(a) + m.silu(b),
    lambda m, a, b, c: m.gelu(a) * m.softplus(c),
    lambda m, a, b, c: (a * a + 1) ** -0.5 + (b * b + 1) ** -2 + (c * c + 1) ** 0.3,
]
SEEDS = range(12)


def _random_formula(seed, count):
    """Between them, the seeds use every step twice."""
    rng = np.random.default_rng(seed)
    steps = np.array_split(np.random.default_rng(0).permutation(2 * len(STEPS)), len(SEEDS))[seed] % len(STEPS)
    picks = [rng.permutation([count + i - 1, *rng.choice(count + i - 1, 2, replace=False)]) for i in range(len(steps))]

    def formula(math, *values):
        values = list(values)
        for step, pick in zip(steps, picks, strict=True):
            values.append(STEPS[step](math, *[values[i] for i in pick]))
        return sum(values[count:])

    return formula


@pytest.mark.parametrize("seed", SEEDS)
def test_random_formulas(seed, cuda, rng):
    dtype = np.dtype(["float32", "float64", "float32", "float16", "float32", bfloat16][seed % 6])
    shapes = [(3, 5, 37), (5, 37), (3, 5, 37), (5, 1), (37,)][: 3 + seed % 3]
    arguments, upstream = [random(rng, shape, dtype) for shape in shapes], random(rng, shapes[0], dtype)
    formula = _random_formula(seed, len(shapes))
    fused = xk.fuse(lambda *values: formula(xk.math, *values))
    # No function is off by more than 8 units in the last place, and the result is rounded once more.
    epsilon, rounding = (
        16 * np.finfo("f8" if dtype == "f8" else "f4").eps,
        2.0 ** {"float16": -11, "bfloat16": -8}.get(dtype.name, -99),
    )
    expected = reference.evaluate(formula, arguments, epsilon, rng)
    got, gradients = fused(*arguments), fused.backward(*arguments, grad_out=upstream)
    assert got.dtype == dtype
    assert_close(got, expected.values, rounding + epsilon, 2 * expected.value_errors + 1e-7 * (dtype == "f2"))
    assert np.median(expected.value_errors) < 100 * epsilon  # so the check above is a strict one
    for x, gradient, slopes, errors in zip(arguments, gradients, expected.slopes, expected.slope_errors, strict=True):
        terms, weights = slopes * upstream.astype(float), np.abs(upstream.astype(float))
        bound = reference.sum_to(2 * errors * weights + epsilon * np.abs(terms), x.shape)
        assert gradient.dtype == dtype
        assert_close(gradient, reference.sum_to(terms, x.shape), rounding, bound + 1e-7 * (dtype == "f2"))
    on_gpu = fused(*arguments, device=cuda), *fused.backward(*arguments, grad_out=upstream, device=cuda)
    for theirs, ours in zip(on_gpu, (got, *gradients), strict=True):
        assert_same_bits(theirs, ours)


@xk.fuse
def _mixed(a, b, mask, count, factor):
    return xk.math.where(mask, a - b, count) * factor, a < b, count & 3


def _shapes(rng, count, most, lengths=(1, 2, 3, 7, 8, 16, 33, 48, 64, 65, 130, 1025, 4100)):
    while count:
        shape = [int(rng.choice(lengths[: rng.choice([4, 9, len(lengths)])])) for _ in range(rng.integers(1, 5))]
        if np.prod(shape) <= most:
            count -= 1
            yield tuple(shape)


def _broadcast_from(rng, shape, chance):
    return tuple([1 if rng.random() < chance else n for n in shape])[
        rng.integers(len(shape)) * (rng.random() < chance) :
    ]


def test_many_arrays_with_any_strides(device, rng):
    for shape in _shapes(rng, *((150, 100_000) if device == "cpu" else (12, 8000))):
        a = strided(rng, shape, "float32")
        b, mask, count = (strided(rng, _broadcast_from(rng, shape, 0.3), x) for x in ("float16", "bool", "int64"))
        expected = np.where(mask, a - b, count) * 0.1, a < b, count & 3
        outs = [as_it_lies(strided(rng, shape, each.dtype), device) for each in expected]
        arrays = [as_it_lies(each, device) for each in (a, b, mask, count)]
        with threads(int(rng.choice([1, 2, 5]))):
            results = _mixed(*arrays, 0.1, out=tuple(outs) if rng.random() < 0.5 else None)
        for got, wanted in zip(results, expected, strict=True):
            assert_same_bits(xk.to_device(got, "cpu"), np.broadcast_to(wanted, shape))


@pytest.mark.parametrize(("width", "margin", "offset"), [(2048, 0, 0), (2053, 0, 0), (2053, 27, 0), (2048, 0, 1)])
def test_results_that_are_streamed(width, margin, offset, rng):
    """Over 32 MB of traffic. Streaming stores fault unless they are aligned, as only some of these rows are."""
    fused = xk.fuse(lambda x, bias: (x * bias, x - bias, x > bias))
    x, bias = random(rng, (1400, width)), random(rng, (width,))
    expected = x * bias, x - bias, x > bias
    memory = [np.zeros(len(x) * (width + margin) + offset, each.dtype) for each in expected]
    outs = tuple([each[offset:].reshape(len(x), -1)[:, :width] for each in memory])
    fused(x, bias, out=outs)
    for got, wanted, whole in zip(outs, expected, memory, strict=True):
        assert_same_bits(got, wanted)
        assert np.count_nonzero(whole) == np.count_nonzero(wanted)
    fused(x, bias, out=(x, *outs[1:]))
    assert_same_bits(x, expected[0])


@xk.fuse
def _product(x, a, b):
    return x * a + b


def _check_sums(x, a, b, upstream, device):
    work = np.promote_types(x.dtype if x.dtype != bfloat16 else "f2", "f4")
    g = upstream.astype(work)
    expected = [reference.sum_to(g * y.astype(work), z.shape) for y, z in ((a, x), (x, a), (np.ones(()), b))]
    x, a, b, upstream = (as_it_lies(each, device) for each in (x, a, b, upstream))
    for got, wanted in zip(_product.backward(x, a, b, grad_out=upstream), expected, strict=True):
        assert_same_bits(xk.to_device(got, "cpu"), wanted.astype(x.dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_have_one_order_on_any_strides(dtype, device, rng):
    for shape in _shapes(rng, *((200, 150_000) if device == "cpu" else (12, 8000))):
        shapes = shape, _broadcast_from(rng, shape, 0.5), _broadcast_from(rng, shape, 0.6), shape
        with threads(int(rng.choice([1, 2, 5]))):
            _check_sums(*[strided(rng, each, dtype) for each in shapes], device)


@pytest.mark.parametrize(
    ("shape", "summed", "dtype"),
    [
        ((70001,), (), "float32"),
        ((5, 20000), (5, 1), "float32"),
        ((20001, 3), (3,), "float32"),
        ((20001, 3), (20001, 1), "float32"),
        ((1100, 64), (64,), "float16"),
        ((35, 2100), (2100,), "float32"),
        ((3, 6, 40, 40), (6, 1, 1), bfloat16),
        ((9, 33, 7, 7), (33, 1, 1), "float32"),
        ((900, 5, 3), (900, 1, 3), "float32"),
    ],
)
def test_common_sums(shape, summed, dtype, device, rng):
    arrays = [np.array(random(rng, each, dtype))[...] for each in (shape, summed, summed, shape)]
    with threads(3):
        _check_sums(*arrays, device)


def test_sums_with_wide_indices(cuda, wide_indices, rng):
    for summed in ((6, 1), (70,)):
        _check_sums(*[random(rng, each)[...] for each in ((5, 6, 70), summed, summed, (5, 6, 70))], cuda)
