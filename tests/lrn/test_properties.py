"""Seeded calls that reach every path of the CPU kernels, against the float64 reference."""

import numpy as np
import pytest

import xkern as xk
from tests.lrn import reference
from tests.lrn.support import OPTIONS, both_passes, layouts_for
from tests.support.compare import as_float64, assert_close, assert_same_bits
from tests.support.data import FLOATS, random, threads
from tests.support.guarded import guarded
from xkern.cpu.lrn import schedule as lrn_schedule
from xkern.cpu.lrn import slides, strips
from xkern.cpu.simd import streaming
from xkern.plans import lrn_passes

# One rounding to the stored type, or some twenty in the arithmetic's: those of a sum, then those of the power.
TOLERANCE = {"float16": 2**-11 + 2e-6, "bfloat16": 2**-8 + 2e-6, "float32": 20 * 2**-24, "float64": 20 * 2**-53}


def check(rng, shape, dtype="float32", **options):
    """Both passes are right, and the same in every layout, on several threads, and in place."""
    options = {**OPTIONS, **options}
    x, g = random(rng, shape, dtype), random(rng, shape, dtype)
    y, dx = both_passes(x, g, None, **options)
    tolerance, subnormal = TOLERANCE[x.dtype.name], 2**-25 if x.dtype == "float16" else 0
    assert_close(y, reference.forward(x, **options), rtol=tolerance, atol=subnormal)
    expected, magnitude = reference.backward(x, g, **options)
    assert_close(dx, expected, atol=tolerance * magnitude + subnormal)
    for i, layout in enumerate(layouts_for(shape)):
        with threads(1 + 2 * (i % 2)):
            results = both_passes(x, g, layout, in_place=rng.random() < 0.5, **options)
        for got, planar in zip(results, (y, dx), strict=True):
            assert_same_bits(got, reference.to_layout(planar, layout))


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 96, 127, 129, 300])
@pytest.mark.parametrize("pixels", [(1, 1), (3, 3), (15, 17), (16, 16)])
def test_across_any_number_of_channels(rng, channels, pixels):
    check(rng, (2, channels, *pixels))


@pytest.mark.parametrize("length", [1, 2, 7, 31, 32, 33, 255, 257, 1023, 1025, 4097, 20011])
@pytest.mark.parametrize("mode", ["across", "within"])
def test_any_length_of_row(rng, mode, length):
    check(rng, (2, 5, length), mode=mode)


@pytest.mark.parametrize("length", [5, 96, 4097, 20011])
def test_without_spatial_axes(rng, length):
    check(rng, (3, length))


@pytest.mark.parametrize(
    "shape",
    [
        *((2, 3, 1, 1), (2, 3, 1, 9), (2, 3, 9, 1), (30, 5, 2, 3), (2, 9, 7, 7), (1, 3, 55, 55), (1, 2, 300, 255)),
        *((1, 1, 200, 256), (1, 1, 7, 9001), (1, 300, 5, 40), (2, 3, 1, 4, 1), (2, 3, 5, 6, 7), (1, 2, 9, 17, 18)),
        *((1, 1, 140, 3, 90), (1, 1, 6, 900, 40), (1, 40, 4, 5, 30)),
    ],
    ids=str,
)
def test_within_any_shape(rng, shape):
    check(rng, shape, mode="within")


@pytest.mark.parametrize("even_window", ["shrink", "before", "after"])
@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize(("mode", "shape"), [("across", (2, 19, 16, 17)), ("within", (1, 3, 20, 9000))])
def test_even_windows(rng, mode, shape, size, even_window):
    check(rng, shape, mode=mode, size=size, even_window=even_window)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((2, 19, 43, 41), "float32", {"size": 8, "even_window": "after", "beta": 0.6}),
        ((1, 2, 33333), "float16", {}),
        ((1, 6, 11111), "float64", {"size": 2, "even_window": "before"}),
    ],
)
def test_large_arrays_whose_steps_sum_their_own_windows(rng, shape, dtype, options):
    assert np.prod(shape) >= lrn_schedule.LEAST_FUSED
    check(rng, shape, dtype, **options)


@pytest.fixture
def special_kernels(monkeypatch):
    """The (kernel, backward) that calls ask for. Operators remember theirs, so each test needs an alpha of its own."""
    asked = []

    def watch(module, name):
        kernel = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *variant: asked.append((name, variant[1])) or kernel(*variant))

    watch(strips, "descend")
    watch(slides, "slide")
    return asked


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((7, 93, 11, 11), "float32", {"alpha": 0.51}),
        ((2, 69, 65, 67), "float32", {"alpha": 0.52, "size": 9, "beta": 0.6}),
        ((1, 1203, 61), "float16", {"alpha": 0.53, "size": 4, "even_window": "after"}),
        ((3, 600, 93), "bfloat16", {"alpha": 0.54, "size": 3}),
        ((1, 150, 441), "float64", {"alpha": 0.55, "size": 2, "even_window": "before"}),
        ((33, 41, 63), "float32", {"alpha": 0.56, "size": 2, "even_window": "after"}),
    ],
    ids=["short rows", "long rows", "a long axis", "long axes", "nothing after", "nothing before"],
)
def test_strips(rng, special_kernels, shape, dtype, options):
    check(rng, shape, dtype, **options)
    assert {("descend", False), ("descend", True)} <= set(special_kernels)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        *(((70001 // channels, channels), "float32", {"alpha": 0.61 + channels}) for channels in (2, 3, 61, 96, 2048)),
        ((3001, 23), "float16", {"alpha": 0.62, "size": 9, "beta": 0.6}),
        ((701, 131), "bfloat16", {"alpha": 0.63, "size": 2, "even_window": "after"}),
        ((9001, 8), "float64", {"alpha": 0.64, "size": 8, "even_window": "before"}),
    ],
    ids=str,
)
def test_slides(rng, special_kernels, shape, dtype, options):
    check(rng, shape, dtype, **options)
    assert {("slide", False), ("slide", True)} <= set(special_kernels)


@pytest.mark.parametrize("at_end", [False, True])
def test_streamed_slides_stay_within_their_arrays(rng, at_end):
    x, g = (guarded(random(rng, (43691, 97)), at_end) for _ in range(2))
    assert 2 * x.nbytes >= streaming.CACHED_BYTES
    for function, inputs in ((xk.lrn, [x]), (xk.lrn_backward, [x, g])):
        parts = [function(*(each[i : i + 600] for each in inputs), alpha=0.65) for i in range(0, len(x), 600)]
        got = function(*inputs, alpha=0.65, out=guarded(np.empty_like(x), at_end))
        assert got.tobytes() == np.concatenate(parts).tobytes()


@pytest.mark.parametrize(("layout", "kernel"), [("NCHW", "descend"), ("nChw8c", "descend"), ("NHWC", "slide")])
def test_special_values_stay_within_their_windows(rng, special_kernels, layout, kernel):
    """With k = 0, the gaps between images have no finite power. One image alone goes through the general loop."""
    x, g = (random(rng, (4, 189, 11, 11), "float32") for _ in range(2))
    for special in (np.nan, np.inf, 1e30, 0):
        x[np.unravel_index(rng.choice(x.size, 300), x.shape)] = special
    x[2, :7] = x[3, -7:] = 0
    images = [both_passes(x[i : i + 1], g[i : i + 1], "NHWC", alpha=0.57, k=0) for i in range(len(x))]
    assert not special_kernels
    for got, *expected in zip(both_passes(x, g, layout, alpha=0.57, k=0), *images, strict=True):
        assert_same_bits(got, reference.to_layout(np.concatenate(expected).transpose(0, 3, 1, 2), layout))
    assert special_kernels == [(kernel, False), (kernel, True)]


@pytest.mark.parametrize("size", [1, 19, 63, 65, 66, 131, 10**30])
def test_across_windows_on_both_sides_of_the_tree(rng, size):
    check(rng, (2, 70, 16, 16), size=size, alpha=0.3 * size, even_window="before")


@pytest.mark.parametrize(
    ("shape", "size"), [((2, 2, 1500), 1111), ((1, 3, 70, 80), 67), ((1, 2, 3, 200), 150), ((1, 2, 66, 2, 3), 999)]
)
def test_wide_windows_within(rng, monkeypatch, shape, size):
    monkeypatch.setitem(lrn_passes.SLAB, "cpu", 2000)
    check(rng, shape, mode="within", size=size, alpha=0.01 * size ** (len(shape) - 2), even_window="after")


@pytest.mark.parametrize("beta", [0.75, 0.6])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_types(rng, dtype, beta):
    check(rng, (2, 13, 17, 17), dtype, beta=beta)
    check(rng, (1, 3, 9, 11), dtype, beta=beta, mode="within")
    check(rng, (1, 70, 5), dtype, beta=beta, size=99)


@pytest.mark.parametrize("mode", ["across", "within"])
@pytest.mark.parametrize("even_window", ["shrink", "before", "after"])
def test_gradient_matches_finite_differences(rng, mode, even_window):
    x, g, direction = (random(rng, (2, 6, 5, 7), "float64") for _ in range(3))
    options = {**OPTIONS, "size": 4, "beta": 0.6, "mode": mode, "even_window": even_window}
    slope = (xk.lrn(x + 1e-6 * direction, **options) - xk.lrn(x - 1e-6 * direction, **options)) / 2e-6
    assert np.vdot(xk.lrn_backward(x, g, **options), direction) == pytest.approx(np.vdot(g, slope), rel=1e-7)


@pytest.mark.parametrize(
    ("beta", "ulps"), [(0.75, 3.5), (0, 0), (0.1, 2), (0.5, 2), (0.6, 2), (1, 2.5), (-1, 2.5), (2, 4), (10, 15)]
)
def test_error_of_the_power(rng, beta, ulps):
    """With these parameters ω is x², rounded. The bound includes the product with x."""
    x = np.exp2(rng.uniform(-63, 63, (1, 1, 1 << 20)) / max(1, abs(beta))).astype(np.float32)
    expected = as_float64(x) * as_float64(x * x) ** -float(np.float32(beta))
    ordinary = (abs(np.log2(as_float64(x * x)) * beta) < 125) & (abs(np.log2(expected)) < 125)
    error = abs(xk.lrn(x, 1, alpha=1, beta=beta, k=0)[ordinary] / expected[ordinary] - 1)
    assert error.max() <= ulps * 2**-23
