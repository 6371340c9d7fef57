"""The table of filters, the filters that came with it, and one filter for each axis."""

import runpy

import numpy as np
import pytest
from scipy import ndimage

import xkern as xk
from tests.resample import reference
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random
from tests.support.process import ROOT
from xkern.formulas import on_arrays
from xkern.formulas.filters import FILTERS
from xkern.formulas.graph import record

RULES = [
    *({"interpolation": name} for name in ("catmull_rom", "lanczos", "lanczos4", "spline")),
    *({"interpolation": name, "antialias": True} for name in ("catmull_rom", "lanczos", "lanczos4")),
    {"interpolation": "lanczos", "coordinates": "align_corners"},
    {"interpolation": "spline", "coordinates": "asymmetric"},
    {"interpolation": ("nearest", "lanczos"), "antialias": True},
    {"interpolation": ["area", "spline"], "antialias": True},
]


def some_sizes(rng, count, rank=2, least=1):
    return ((tuple(each) for each in rng.integers(least, 40, (2, rank)).tolist()) for _ in range(count))


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_values_and_gradients(rng, rule, device):
    for src_size, size in [*some_sizes(rng, 4), ((30, 70), (61, 100)), ((90, 120), (9, 21))]:
        x, grad = random(rng, (1, 2, *src_size)), random(rng, (1, 2, *size))
        forward, backward = (
            xk.resample(x, size, device=device, **rule),
            xk.resample_backward(grad, src_size, device=device, **rule),
        )
        expected = reference.backward(grad, src_size, **rule)
        assert_close(forward, reference.forward(x, size, **rule), atol=3e-6)
        assert_close(backward, expected, atol=2e-6 * max(1, abs(expected).max()))
        assert_same_bits(forward, xk.resample(x, size, **rule))
        assert_same_bits(backward, xk.resample_backward(grad, src_size, **rule))


@pytest.mark.parametrize("rule", RULES[:6], ids=str)
def test_in_float64_the_gradient_is_the_adjoint(rng, rule):
    for src_size, size in some_sizes(rng, 4):
        x, grad = random(rng, src_size, "float64"), random(rng, size, "float64")
        forward = xk.resample(x, size, **rule)
        assert_close(forward, reference.forward(x, size, **rule), atol=1e-13)
        assert_close((forward * grad).sum(), (x * xk.resample_backward(grad, src_size, **rule)).sum(), atol=1e-11)


def test_three_filters_in_a_volume(rng, device):
    rule = {"interpolation": ("nearest", "spline", "linear"), "antialias": True}
    for src_size, size in [((5, 9, 70), (8, 30, 31)), ((9, 30, 20), (4, 11, 50))]:
        x = random(rng, src_size)
        result = xk.resample(x, size, device=device, **rule)
        assert_close(result, reference.forward(x, size, **rule), atol=3e-6)
        assert_same_bits(result, xk.resample(x, size, **rule))


@pytest.mark.parametrize("rule", RULES[:7], ids=str)
def test_an_axis_that_keeps_its_size_is_unchanged(rule):
    x = np.float32([0, 1000, np.nan, -0.0, np.inf, 7])
    assert_same_bits(xk.resample(x, 6, **rule), x)


def test_catmull_rom_reproduces_a_ramp_and_cubic_does_not():
    ramp, exact = np.arange(20.0), (np.arange(70) + 0.5) * 20 / 70 - 0.5
    errors = [abs(xk.resample(ramp, 70, interpolation=name) - exact)[7:-7].max() for name in ("catmull_rom", "cubic")]
    assert errors[0] < 1e-13 and errors[1] > 0.04


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_spline_is_scipys(rng, rank):
    for src_size, size in some_sizes(rng, 3, rank, least=2):
        x, factors = random(rng, src_size), np.divide(size, src_size)
        for coordinates, grid_mode in ("half_pixel", True), ("align_corners", False):
            theirs = ndimage.zoom(x, factors, order=3, mode="nearest", grid_mode=grid_mode)
            assert_close(xk.resample(x, size, interpolation="spline", coordinates=coordinates), theirs, atol=1e-5)


def test_lanczos4_is_opencvs(rng):
    cv2 = pytest.importorskip("cv2")
    for src_size, size in some_sizes(rng, 8):
        x = random(rng, src_size)
        theirs = cv2.resize(x, size[::-1], interpolation=cv2.INTER_LANCZOS4)
        assert_close(xk.resample(x, size, interpolation="lanczos4"), theirs, atol=5e-5)  # its positions are float32


@pytest.mark.parametrize(("name", "theirs"), [("lanczos", "LANCZOS"), ("catmull_rom", "BICUBIC")])
def test_with_antialias_they_are_pillows(rng, name, theirs):
    pillow = pytest.importorskip("PIL.Image")
    for src_size, size in some_sizes(rng, 8):
        x = random(rng, src_size)
        expected = pillow.fromarray(x).resize(size[::-1], pillow.Resampling[theirs])
        assert_close(xk.resample(x, size, interpolation=name, antialias=True), expected, atol=3e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["catmull_rom", "lanczos", "lanczos4", "spline"])
def test_remaps_weights_and_slopes(name, dtype, monkeypatch):
    monkeypatch.setitem(on_arrays._FUNCTIONS, "fma", lambda a, b, c: a * b + c)

    def evaluated(formula, fractions):
        return np.array(on_arrays.evaluate(record(formula, fractions.dtype), fractions))

    def exact(fractions):
        kernel = reference.b_spline if name == "spline" else reference.KERNELS[name][0]
        half = FILTERS[name].support // 2
        raw = np.array([[kernel(t - offset) for t in fractions.tolist()] for offset in range(1 - half, 1 + half)])
        return raw / raw.sum(axis=0)

    fractions, step = np.linspace(0, 1, 257).astype(dtype), 1e-5
    weights, slopes = (evaluated(each, fractions) for each in (FILTERS[name].weights, FILTERS[name].slopes))
    assert_close(weights, exact(fractions), atol=12 * np.finfo(dtype).eps)
    assert name == "spline" or (weights[:, [0, -1]] == exact(fractions)[:, [0, -1]]).all()
    inner = fractions[1:-1].astype(float)
    differences = (exact(inner + step) - exact(inner - step)) / (2 * step)
    assert_close(slopes[:, 1:-1], differences, atol=1e-6 if dtype == "float32" else 1e-9)


@pytest.mark.parametrize("name", ["bspline2", "bspline", "bspline4", "bspline5"])
def test_b_splines_of_each_order(name, monkeypatch):
    monkeypatch.setitem(on_arrays._FUNCTIONS, "fma", lambda a, b, c: a * b + c)
    support, kernel, weights, slopes, *_ = FILTERS[name]
    basis = pytest.importorskip("scipy.interpolate").BSpline.basis_element(np.arange(support + 1) - support / 2)
    fractions = np.linspace(0, 1, 65) - support % 2 / 2
    distances = fractions - (np.arange(support) - (support - 1) // 2)[:, None]
    for formula, given, expected in (
        (weights, fractions, basis(distances)),
        (slopes, fractions, basis(distances, nu=1)),
        (kernel, abs(distances), basis(distances)[None]),
    ):
        assert_close(np.array(on_arrays.evaluate(record(formula, given.dtype), given)), expected, atol=2e-15)


def test_the_manuals_errors_are_the_measured_ones():
    table = runpy.run_path(ROOT / "docs" / "figures" / "filters.py")["table"]()
    assert table in (ROOT / "docs" / "resample.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "antialias needs interpolation .* got 'spline'", {"interpolation": "spline", "antialias": True}),
        (ValueError, "one for each of the 2 spatial axes", {"interpolation": ("linear",) * 3}),
        (ValueError, "interpolation must be one of .* got 'sinc'", {"interpolation": ("linear", "sinc")}),
        (TypeError, "interpolation must be one of .* got 3", {"interpolation": ("linear", 3)}),
        (ValueError, "'area' needs coordinates", {"interpolation": ("linear", "area"), "coordinates": "asymmetric"}),
    ],
)
def test_refusals(error, message, options):
    with pytest.raises(error, match=f"^resample: .*{message}"):
        xk.resample(np.ones((4, 4)), (2, 2), **options)
