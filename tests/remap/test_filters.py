"""The wide filters and the spline, and what a fill tap of weight 0 does in every filter."""

import numpy as np
import pytest

import xkern as xk
from tests.remap.support import BORDERS, SCIPY_MODES, on, problem
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random
from xkern.ops.apply import apply
from xkern.ops.remap import Remap
from xkern.ops.sampling import Options

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("name", ["forward", "backward_data", "backward_map"])
@pytest.mark.parametrize(
    "interpolation, size, output_size, channels",
    [
        ("catmull_rom", (17, 19), (9, 13), 3),
        ("lanczos", (37, 39), (9, 23), 9),
        ("lanczos4", (47, 49), (9, 23), 1),
        ("lanczos", (2, 3, 21), (2, 3, 9), 1),
    ],
)
def test_wide_filters(rng, name, interpolation, size, output_size, channels, device):
    axes = "DHW"[-len(size) :]
    for border in ("constant", "reflect_101"):
        case = problem(rng, (2, channels, *size), output_size, interpolation=interpolation, border=border)
        case.check_pass(name, f"NC{axes}", device)
        assert_same_bits(getattr(case, name)(f"N{axes}C", device), getattr(case, name)(f"NC{axes}"))


def test_catmull_rom_reproduces_a_ramp_and_cubic_does_not(rng):
    ramp, points = np.tile(np.arange(9, dtype="float32"), (9, 1)), rng.uniform(2, 6, (5, 9, 2)).astype("float32")
    assert_close(xk.remap(ramp, points, interpolation="catmull_rom"), points[..., 0], atol=2e-6)
    assert abs(xk.remap(ramp, points, interpolation="cubic") - points[..., 0]).max() > 0.04


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("size", [(23, 31), (1, 3), (5, 6, 7)])
def test_the_spline_is_scipys(rng, size, border, device):
    """SciPy sees the source extended, since its own boundary conditions are approximate for a short axis."""
    ndimage, reach = pytest.importorskip("scipy.ndimage"), 40
    x, lengths = random(rng, size), np.array(size[::-1])
    points = rng.uniform(-20, lengths + 20, (*[3] * (len(size) - 1), 40, len(size))).astype("float32")
    points[0] = rng.uniform(-1, lengths, points[0].shape)
    grid = np.indices([length + 2 * reach for length in size]) - reach
    extended = ndimage.map_coordinates(x.astype(float), grid, order=0, mode=SCIPY_MODES[border], cval=1.5)
    expected = ndimage.map_coordinates(extended, np.moveaxis(points, -1, 0)[::-1].astype(float) + reach, order=3)
    assert_close(
        on(device, xk.remap)(x, points, interpolation="spline", border=border, border_value=1.5), expected, atol=1e-5
    )


def test_the_spline_of_integers_with_a_fill_for_each_channel(rng, device):
    x, points = random(rng, (9, 11, 3), "uint8"), rng.uniform(-5, 15, (6, 20, 2)).astype("float32")
    options = {"interpolation": "spline", "border": "constant", "coordinates": "offset"}
    got = on(device, xk.remap)(x, points, border_value=(0, 99.5, 300), layout="HWC", **options)
    for channel, fill in enumerate((0, 100, 255)):
        exact = xk.remap(x[..., channel].astype("float32"), points, border_value=fill, **options)
        assert_same_bits(got[..., channel], np.floor(exact.astype(float).clip(0, 255) + 0.5).astype("uint8"))


@pytest.mark.parametrize("border", BORDERS)
def test_the_splines_gradients_by_adjoint_and_finite_differences(rng, border, device):
    x, upstream = random(rng, (2, 1, 6, 7), "float64"), random(rng, (2, 1, 5, 4), "float64")
    points, step = rng.uniform(-1.5, 1.5, (5, 4, 2)), 1e-6 * random(rng, (5, 4, 2), "float64")
    options = {"interpolation": "spline", "border": border, "coordinates": "normalized"}

    def loss(at):
        return (xk.remap(x, at, **options) * upstream).sum()

    assert_close(
        (on(device, xk.remap_backward_data)(points, upstream, x.shape, **options) * x).sum(), loss(points), atol=1e-12
    )
    change = (on(device, xk.remap_backward_map)(x, points, upstream, **options) * step).sum()
    assert_close(change, (loss(points + step) - loss(points - step)) / 2, atol=1e-13)


def test_the_splines_gradients_in_16_bits(rng, device):
    x, points = random(rng, (6, 7), "float16"), rng.uniform(-2, 8, (6, 7, 2)).astype("float32")
    wide, options = x.astype("float32"), {"interpolation": "spline", "device": device}
    expected = xk.remap_backward_data(points, wide, x.shape, **options).astype("float16")
    assert_same_bits(xk.remap_backward_data(points, x, x.shape, **options), expected)
    assert_same_bits(
        xk.remap_backward_map(x, points, x, **options), xk.remap_backward_map(wide, points, wide, **options)
    )


@pytest.mark.parametrize("fill", [NAN, INF])
@pytest.mark.parametrize(
    "interpolation, size, channels",
    [("linear", (1, 1), 1), ("linear", (5, 20), 9), ("linear", (2, 3, 4), 1), ("cubic", (5, 20), 3)]
    + [("lanczos", (5, 20), 9), ("lanczos4", (5, 20), 1)],
)
def test_a_fill_tap_of_weight_zero_is_not_read(rng, interpolation, size, channels, fill, device):
    x, identity = random(rng, (*size, channels)), np.moveaxis(np.indices(size, "float32")[::-1], 0, -1).copy()
    options = {"interpolation": interpolation, "border": "constant", "border_value": fill, "device": device}
    assert_same_bits(xk.remap(x, identity, layout="DHWC"[-x.ndim :], **options), x)


def test_a_fill_tap_with_weight_is_read_beside_one_without(device):
    x, points = np.float32([[1, 3]]), np.float32([[[0.5, 0], [1.5, 0], [1, 0.5]]])
    assert xk.remap(x, points, border="constant", border_value=-INF, device=device).tolist() == [[2, -INF, -INF]]


@pytest.mark.parametrize("interpolation, channels", [("linear", 1), ("linear", 9), ("cubic", 3)])
@pytest.mark.parametrize("border", ["constant", "reflect"])
def test_adapters_can_have_a_nan_position_give_nan(rng, interpolation, channels, border, device):
    x, points = random(rng, (5, 6, channels)), rng.uniform(0, 4, (3, 40, 2)).astype("float32")
    points[0, 3, 0], points[1, 5, 1], points[2] = NAN, NAN, NAN
    given = Options(interpolation, border, layout="HWC", as_torch=True)
    expected = xk.remap(x, points, interpolation=interpolation, border=border, layout="HWC")
    expected[np.isnan(points).any(axis=-1)] = NAN
    assert_same_bits(apply(Remap, given, (x, points, None, None, None), (0, None, None), device=device), expected)
