"""Missing data and alpha."""

import numpy as np
import pytest

import xkern as xk
from tests.resample import reference
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random

NAN = np.nan
# The shape, size and options, for each of the routes on both devices.
CASES = [
    ((1, 2, 9), (20,), {}),
    ((2, 4, 30, 40), (45, 52), {}),
    ((1, 3, 30, 41), (41, 67), {"interpolation": "lanczos"}),
    ((1, 4, 90, 112), (13, 17), {"antialias": True}),
    ((1, 2, 12, 20, 31), (5, 7, 9), {"interpolation": "area", "box": (1.5, 0, 12, 40, 19, 2)}),
]


def in_layouts(x, size, device, **options):
    """The planar result, after checking that an interleaved one has its bits."""
    planar, letters = xk.resample(x, size, **options), "DHW"[-len(size) :]
    assert_same_bits(xk.resample(x, size, device=device, **options), planar)
    interleaved = xk.resample(reference.pack(x, "C"), size, layout=f"N{letters}C", device=device, **options)
    assert_same_bits(interleaved, reference.pack(planar, "C"))
    return planar


@pytest.mark.parametrize(("dtype", "nodata"), [("float32", NAN), ("int16", -9999)])
@pytest.mark.parametrize(("shape", "size", "rule"), CASES, ids=str)
def test_nodata(rng, shape, size, rule, dtype, nodata, device):
    x = np.where(rng.random(shape) < 0.45, nodata, 100 * random(rng, shape)).astype(dtype)
    result = in_layouts(x, size, device, nodata=nodata, out_dtype="float32", **rule)
    expected, is_doubtful = reference.without_nodata(x, size, nodata, **rule)
    assert 0 < np.isclose(expected, nodata, equal_nan=True).mean() < 1
    assert_close(result[~is_doubtful], expected[~is_doubtful], atol=5e-4)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(("shape", "size", "rule"), CASES, ids=str)
def test_alpha(rng, shape, size, rule, dtype, device):
    x = random(rng, shape, "uint8").astype(dtype)
    x[:, -1] *= rng.random(x[:, -1].shape) < 0.5
    result, expected = (
        in_layouts(x, size, device, alpha=True, out_dtype="float32", **rule),
        reference.with_alpha(x, size, **rule),
    )
    alpha = expected[:, -1:]
    assert_close(result[:, -1:], alpha, atol=1e-4)
    assert_close(result[:, :-1] * result[:, -1:], expected[:, :-1] * alpha, atol=0.05)
    assert not (result[:, :-1] * (result[:, -1:] <= 0)).any()


def test_known_values(device):
    def area(x, size, **options):
        return xk.resample(x, size, interpolation="area", device=device, **options)

    assert area(np.float32([2, NAN, 6, 8]), 2, nodata=NAN).tolist() == [2, 7]
    assert_same_bits(area(np.float32([2, NAN, 6, 8]), 2, nodata=NAN, min_valid=0.51), np.float32([NAN, 7]))
    assert area(np.float32([1, 1, 1, -1, 0, 0, 0, 0]), 2, nodata=0, min_valid=0).tolist() == [0.5, 0]
    assert np.isnan(area(np.float32([2, NAN, 6, -1]), 2, nodata=-1)).tolist() == [True, False]
    pair = np.uint8([[200, 0, 0, 255], [0, 200, 0, 0]])
    assert area(pair, 1, layout="WC", alpha=True).tolist() == [[200, 0, 0, 128]]
    assert area(pair[1:], 1, layout="WC", alpha=True).tolist() == [[0, 0, 0, 0]]
    assert area(np.float32([[4, 1], [NAN, 0]]), 1, layout="WC", alpha=True).tolist() == [[4, 0.5]]


@pytest.mark.parametrize("count", [3, 7, 49, 500])
def test_rounding_never_loses_a_share_that_is_exactly_enough(count):
    x = np.float32([5] * count + [-1] * count)
    assert xk.resample(x, 1, interpolation="area", nodata=-1) == pytest.approx(5, rel=2e-5)  # two long chains
    assert xk.resample(x[:count], 2, antialias=True, nodata=-1, min_valid=1) == pytest.approx([5, 5])


def test_nodata_is_compared_in_the_sources_type_and_skips_the_post_ops(device):
    top, chain = 2**31 - 1, [xk.post.eltwise("linear", 0, 9)]
    x = np.int32([top, top, top - 1, top - 1])
    for name in "area", "nearest":
        assert xk.resample(x, 2, interpolation=name, nodata=top, post_ops=chain, device=device).tolist() == [top, 9]
    rounded = np.float32([-3.4e38, 3])
    assert xk.resample(rounded, 1, nodata=-3.4e38, out_dtype="float64", device=device).tolist() == [3]


def test_a_raster_with_few_holes_keeps_its_pixels(rng):
    raster = np.where(rng.random((200, 200)) < 0.01, NAN, 1).astype("float32")
    assert np.isnan(xk.resample(raster, (20, 20), interpolation="area")).mean() > 0.5
    assert_close(xk.resample(raster, (20, 20), interpolation="area", nodata=NAN), np.ones((20, 20)), atol=1e-6)


def test_padding_lanes_are_not_alpha(rng, device):
    x = abs(random(rng, (1, 11, 20, 30)))
    blocked = xk.resample(
        reference.pack(x, "nChw8c", NAN), (9, 40), layout="nChw8c", channels=11, alpha=True, device=device
    )
    assert_same_bits(blocked, reference.pack(xk.resample(x, (9, 40), alpha=True), "nChw8c"))


def test_pillow_images_imply_alpha(rng):
    pillow, pixels = pytest.importorskip("PIL.Image"), random(rng, (6, 8, 4), "uint8")
    image = pillow.fromarray(pixels)
    for given in image, image.convert("LA"):
        assert_same_bits(
            xk.resample(given, 3, layout="HWC"), xk.resample(np.asarray(given), 3, layout="HWC", alpha=True)
        )
    for options in (
        {"alpha": False},
        {"interpolation": "spline", "alpha": False},
        {"interpolation": "nearest", "alpha": True},
    ):
        plain = xk.resample(pixels, 3, layout="HWC", **{**options, "alpha": False})
        assert_same_bits(xk.resample(image, 3, layout="HWC", **options), plain)
    cmyk = pillow.frombytes("CMYK", (8, 6), pixels.tobytes())
    assert_same_bits(xk.resample(cmyk, 3, layout="HWC"), xk.resample(pixels, 3, layout="HWC"))
    opaque = np.maximum(pixels, np.uint8([0, 0, 0, 200]))  # Pillow rounds the weighed colours to 8 bits
    theirs = pillow.fromarray(opaque).resize((3, 3), pillow.Resampling.BILINEAR)
    assert_close(xk.resample(opaque, 3, layout="HWC", antialias=True, alpha=True), theirs, atol=2)


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "nodata must fit the source's dtype uint8, got -1", {"nodata": -1}),
        (ValueError, "nodata must fit the source's dtype uint8, got nan", {"nodata": NAN}),
        (ValueError, "nodata must fit the source's dtype uint8, got 0.5", {"nodata": 0.5, "interpolation": "nearest"}),
        (ValueError, "nodata must fit the result's dtype int8", {"nodata": 255, "out_dtype": "int8"}),
        (ValueError, "the result's dtype float16", {"src": np.ones((2, 4), "f4"), "nodata": 1e9, "out_dtype": "f2"}),
        (ValueError, "the source's dtype float32", {"src": np.ones((2, 4), "f4"), "nodata": 1e-60}),
        (TypeError, "nodata must be a real number", {"nodata": "nan"}),
        (ValueError, "min_valid must be from 0 to 1", {"nodata": 0, "min_valid": 50}),
        (ValueError, "'spline' takes no nodata", {"nodata": 0, "interpolation": "spline"}),
        (ValueError, "'spline' takes no alpha", {"alpha": True, "interpolation": "spline"}),
        (ValueError, "alpha and nodata cannot be combined", {"alpha": True, "nodata": 0}),
        (ValueError, "alpha needs at least 2 channels", {"alpha": True, "layout": "NW"}),
        (TypeError, "alpha must be True or False", {"alpha": 0.5}),
    ],
)
def test_refusals(error, message, options):
    with pytest.raises(error, match=f"^resample: .*{message}"):
        xk.resample(**{"src": np.ones((2, 4), "uint8"), "size": 3, "layout": "CW", **options})
