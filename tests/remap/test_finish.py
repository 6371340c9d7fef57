"""What happens around the blend: sources as they lie, types and layouts of results, post-ops, nodata and alpha."""

import tracemalloc

import numpy as np
import pytest

import xkern as xk
from tests.remap import reference
from tests.remap.support import in_layout, matrices, on, planar
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import bfloat16, random, threads, writable_disguises

NAN, INF = np.nan, np.inf
IDENTITY, HALF_A_PIXEL = np.eye(2, 3), [[1, 0, 0.5], [0, 1, 0]]


def scattered(rng, size=(7, 21), source=(9, 11)):
    """A map that is mostly inside the source."""
    points = rng.uniform(-2, np.array(source[::-1]) + 1, (*size, 2))
    points[0] = rng.uniform(1, np.array(source[::-1]) - 4, points[0].shape)
    return points.astype("float32")


@pytest.mark.parametrize("interpolation, dtype", [("linear", "int16"), ("nearest", "int64")])
@pytest.mark.parametrize("channels", [1, 3, 9])
def test_sources_are_read_as_they_lie(rng, interpolation, dtype, channels, device):
    x, points = random(rng, (9, 11, channels), dtype), scattered(rng)
    options = {
        "interpolation": interpolation,
        "border": "constant",
        "border_value": range(1, channels + 1),
        "layout": "HWC",
    }
    swapped = x.astype(x.dtype.newbyteorder(">"))
    odd = [np.asfortranarray(x), swapped, np.asfortranarray(swapped), x[..., ::-1].copy()[..., ::-1]]
    for each in (*odd, np.concatenate([x, x], axis=-1)[..., :channels], x[:, ::-1].copy()[:, ::-1]):
        assert_same_bits(xk.remap(each, points, **options, device=device), xk.remap(x, points, **options))


@pytest.mark.parametrize("dtype, order", [(">f4", "C"), ("float32", "F"), (">f4", "F")])
def test_a_cutout_does_not_copy_the_source(rng, dtype, order):
    x, points = np.zeros((1000, 1000), dtype, order), scattered(rng)

    def cut_out():
        for channels in (None, 1):  # the second is described in full
            xk.remap(x, points, channels=channels)
            xk.warp(x, IDENTITY, (7, 21), channels=channels, interpolation="nearest")

    cut_out()  # which compiles
    tracemalloc.start()
    cut_out()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


@pytest.mark.parametrize("interpolation", ["linear", "nearest"])
@pytest.mark.parametrize("channels", [3, 9])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "NHWCD4", "nChw8c"])
def test_any_layout_to_any_other(rng, interpolation, channels, layout, device):
    x, points = random(rng, (2, channels, 9, 11)), scattered(rng)
    options = {
        "interpolation": interpolation,
        "border": "constant",
        "border_value": range(channels),
        "channels": channels,
    }
    expected = xk.remap(x, points, **options)
    for out_layout in ("NCHW", "NHWC", "NHWCD4", "nChw16c"):
        got = xk.remap(in_layout(x, layout), points, layout=layout, out_layout=out_layout, **options, device=device)
        assert_same_bits(planar(got, out_layout, channels), expected)


@pytest.mark.parametrize(
    "dtype, out_dtype",
    [("uint8", "float32"), ("uint8", "float64"), ("float32", "int8"), ("float32", "int32"), ("uint8", bfloat16)],
)
def test_the_result_is_rounded_once_to_its_type(rng, dtype, out_dtype, device):
    x, points = (
        (random(rng, (9, 11, 3), "int16") / 200 % 300 - 40).clip(0 if dtype == "uint8" else None),
        scattered(rng),
    )
    x, work = x.clip(None, 255).astype(dtype), "float64" if out_dtype == "float64" else "float32"
    options = {"border": "constant", "layout": "HWC"}
    exact = xk.remap(x.astype(work), points, border_value=6.5, **options)
    if np.dtype(out_dtype).kind == "i":
        exact = np.trunc(exact.astype(float) + np.copysign(0.5, exact)).clip(
            np.iinfo(out_dtype).min, np.iinfo(out_dtype).max
        )
    assert_same_bits(
        xk.remap(x, points, border_value=6.5, out_dtype=out_dtype, device=device, **options), exact.astype(out_dtype)
    )
    for out in writable_disguises(np.zeros(exact.shape, out_dtype)).values():
        assert_same_bits(
            xk.remap(x, points, border_value=6.5, out=out, device=device, **options), exact.astype(out_dtype)
        )


@pytest.mark.parametrize(
    "channels, layout, out_layout",
    [(3, "NHWC", "NCHW"), (3, "NHWC", "NHWC"), (11, "NHWC", "NHWC"), (2, "NCHW", "NHWC")],
)
def test_post_ops_with_operands_along_any_axes(rng, channels, layout, out_layout, device):
    x, matrix = in_layout(random(rng, (2, channels, 9, 11)), layout), matrices(rng, 2, (9, 11), (7, 21))
    options, points = {"layout": layout, "out_layout": out_layout}, scattered(rng)
    for function, arguments, more in [(xk.warp, (matrix, (7, 21)), {"samples": 2}), (xk.remap, (points,), {})]:
        plain = function(x, *arguments, **options, **more)
        for kept in ([0, 1, 2, 3], [0], [1], [2], [3], [1, 2], []):
            shape = [length if axis in kept else 1 for axis, length in enumerate(plain.shape)]
            scale, mask, held = random(rng, shape, "float16"), random(rng, shape, "bool"), random(rng, plain.shape)
            post_ops = [
                xk.post.binary("mul", scale),
                xk.post.binary("select", -1, mask),
                xk.post.eltwise("abs"),
                xk.post.sum(),
            ]
            expected = abs(np.where(mask, plain * scale, np.float32(-1))) + held
            with threads(1 + len(kept)):
                got = function(x, *arguments, **options, **more, post_ops=post_ops, out=held, device=device)
            assert_same_bits(got, expected)


def test_the_fill_passes_through_the_post_ops(device):
    options = {
        "post_ops": [xk.post.normalize((1, 2), (2, 4))],
        "out_dtype": "float32",
        "out_layout": "CHW",
        "layout": "HWC",
    }
    for interpolation in ("linear", "nearest"):
        x, matrix = np.full((1, 1, 2), 10, "uint8"), [[5, 0, 0], [0, 1, 0]]
        got = xk.warp(x, matrix, (1, 2), border_value=300, interpolation=interpolation, device=device, **options)
        assert got.tolist() == [[[4.5, 149.5]], [[2, 74.5]]]


@pytest.mark.parametrize(
    "dtype, out_dtype, fill, interpolation, channels",
    [
        ("uint16", "float32", NAN, "linear", 1),
        ("uint16", "float32", NAN, "cubic", 9),
        ("uint8", "int16", -1, "linear", 3),
        ("uint8", "int16", -1, "nearest", 1),
        ("uint8", "int16", -1, "label", 1),
        ("uint8", "float32", -1.5, "spline", 2),
        ("uint8", "int32", 2**31 - 1, "linear", 1),
        ("float16", "float32", 1e6, "linear", 9),
        ("float32", "float64", 0.1, "linear", 1),
    ],
)
def test_the_fill_does_not_pass_through_the_sources_type(dtype, out_dtype, fill, interpolation, channels, device):
    x, points = np.full((3, 4, channels), 101, dtype), np.float32([[[3, 1], [-60, 1], [NAN, 0], [3.5, 1]]])
    options = {"interpolation": interpolation, "border": "constant", "border_value": fill, "layout": "HWC"}
    got = on(device, xk.remap)(x, points, out_dtype=out_dtype, **options)[0, :, -1]
    assert_same_bits(got[1:3], np.array([fill, fill], out_dtype))
    halfway = {"nearest": fill, "label": fill}.get(interpolation, (101 + fill) / 2)
    assert_close(got[[0, 3]], [101, halfway], rtol=0.1 if interpolation == "spline" else 1e-7)


def test_a_fill_of_nodata_is_missing_though_the_source_rounds_it(device):
    x = np.float32([[500, 500, -9999.9, 500]])
    got = xk.warp(x, [[1, 0, 0.25], [0, 1, 0]], (1, 5), nodata=-9999.9, out_dtype="float64", device=device)
    assert got.tolist() == [[500, 500, -9999.9, 500, -9999.9]]


@pytest.mark.parametrize("out_dtype, work", [("int64", "float64"), ("uint32", "float32")])
def test_long_integer_results_in_another_layout(rng, out_dtype, work, device):
    x, points = random(rng, (3, 9, 11), "uint16"), scattered(rng)
    options = {"layout": "CHW", "out_layout": "HWC", "device": device}
    expected = np.floor(xk.remap(x, points, out_dtype=work, **options).astype(float) + 0.5)
    assert_same_bits(xk.remap(x, points, out_dtype=out_dtype, **options), expected.astype(out_dtype))


def test_an_undershoot_makes_no_hole(device):
    x, options = np.uint16([[5, 5, 5, 5, 3000, 3000]]), {"interpolation": "catmull_rom", "device": device}
    assert xk.warp(x, HALF_A_PIXEL, (1, 4), nodata=0, **options).tolist() == [[5, 5, 1, 1503]]
    assert xk.warp(65535 - x, HALF_A_PIXEL, (1, 4), nodata=65535, **options).tolist() == [[65530, 65530, 65534, 64033]]


@pytest.mark.parametrize(
    "values, nodata, out_dtype, expected",
    [
        ([6.6, 7.4, 7, 5], 7, "uint8", [6, 8, 8, 5]),
        ([-1e9, NAN], -128, "int8", [-127, 0]),
        ([-1e30], -(2**31), "int32", [-(2**31) + 1]),
        ([-9999.0, 3], -9999, "float32", [np.nextafter(np.float32(-9999), 0), 3]),
        ([0.0, -0.0], 0, "float32", [1e-45, 1e-45]),
        ([1024.1, 1024.4, 1023.8], 1024, "float16", [1023.5, 1025, 1023.5]),
        ([1e6, INF], INF, "float16", [65504, 65504]),
        ([256.6, 255.9], 256, bfloat16, [258, 255]),
    ],
)
def test_a_valid_result_takes_the_nearest_value_that_is_not_nodata(values, nodata, out_dtype, expected, device):
    """The post-op makes these values of valid samples. The last output is beyond the source."""
    x, post_ops = np.ones((1, len(values)), "float32"), [xk.post.binary("mul", [*values, 1])]
    got = xk.warp(x, IDENTITY, (1, x.size + 1), nodata=nodata, out_dtype=out_dtype, post_ops=post_ops, device=device)
    assert_same_bits(got[0], np.array([*expected, nodata], out_dtype))


def weighed(x, weights, fill_term, fill_weight, matrix, size, **options):
    """The reference's sums of the weighed samples, and of their weights."""
    terms = np.where(weights != 0, x, 0) * weights
    return [
        reference.warp(each, matrix, size, border="constant", border_value=fill, **options)
        for each, fill in [(terms, fill_term), (weights, fill_weight)]
    ]


@pytest.mark.parametrize(
    "layout, channels, nodata, fill, options",
    [
        ("NCHW", 2, NAN, NAN, {}),
        ("NHWC", 3, -9999, 2, {"samples": 2}),
        ("NHWC", 9, NAN, 0, {"interpolation": "catmull_rom"}),
    ],
)
def test_nodata_is_left_out(rng, layout, channels, nodata, fill, options, device):
    x, matrix = random(rng, (2, channels, 19, 31)), matrices(rng, 2, (19, 31), (17, 35))
    present = rng.random(x.shape) < 0.7
    x[~present], counts = nodata, not np.isnan(fill)
    total, weight = weighed(x, present * 1.0, fill if counts else 0, counts, matrix, (17, 35), **options)
    more = {"nodata": nodata, "min_valid": 0.6, "border_value": fill, "post_ops": [xk.post.eltwise("linear", 2, 1)]}
    got = planar(
        on(device, xk.warp)(in_layout(x, layout), matrix, (17, 35), layout=layout, **more, **options), layout, channels
    )
    expected, is_clear = (
        np.where(weight < 0.6, nodata, 2 * total / np.maximum(weight, 0.1) + 1),
        abs(weight - 0.6) > 1e-4,
    )
    assert 0.1 < (weight < 0.6).mean() < 0.9
    assert_close(got[is_clear], expected[is_clear], atol=3e-5)


def test_the_limits_of_min_valid(rng, device):
    x, options = np.float32([[2, NAN, NAN, 6, 8]]), {"nodata": NAN, "border": "replicate", "device": device}
    for min_valid, expected in [(0.5, [2, NAN, 6, 7, 8]), (0, [2, NAN, 6, 7, 8]), (0.51, [NAN, NAN, NAN, 7, 8])]:
        assert_close(xk.warp(x, HALF_A_PIXEL, min_valid=min_valid, **options), [expected])
    whole = xk.remap(random(rng, (9, 11)), scattered(rng), interpolation="catmull_rom", min_valid=1, **options)
    assert not np.isnan(whole).any()


def test_nodata_keeps_all_its_digits(device):
    nodata, options = 2**31 - 1, {"interpolation": "nearest", "post_ops": [xk.post.binary("min", 9)], "device": device}
    assert xk.warp(np.int32([[nodata, nodata - 1, 3]]), IDENTITY, nodata=nodata, **options).tolist() == [[nodata, 9, 3]]
    x = np.uint8([[0, 0, 9]])
    for zero in (0.0, -0.0):
        got = xk.warp(x, HALF_A_PIXEL, nodata=zero, out_dtype="float32", device=device)
        assert_same_bits(got, np.float32([[zero, 9, 9]]))


@pytest.mark.parametrize(
    "layout, channels, samples", [("NHWC", 4, 1), ("NCHW", 4, 2), ("NHWC", 9, 1), ("NHWCD4", 3, 1)]
)
def test_alpha_weighs_the_colours(rng, layout, channels, samples, device):
    x, matrix = random(rng, (2, channels, 19, 31)), matrices(rng, 2, (19, 31), (17, 35))
    x[:, -1] = np.where(rng.random((2, 19, 31)) < 0.6, 0, 1 + rng.random((2, 19, 31)))
    x[:, 0][x[:, -1] == 0] = NAN
    fill = np.arange(channels) / 4
    total, alpha = weighed(x[:, :-1], x[:, -1:], fill[:-1] * fill[-1], fill[-1], matrix, (17, 35), samples=samples)
    options = {"alpha": True, "border_value": fill, "layout": layout, "channels": channels, "samples": samples}
    got = planar(on(device, xk.warp)(in_layout(x, layout), matrix, (17, 35), **options), layout, channels)
    assert_close(got[:, -1:], alpha, atol=2e-6)
    assert_close(got[:, :-1] * alpha, total, atol=1e-5)
    assert not (got[:, :-1] * (alpha == 0)).any()


def test_pillow_images_bring_their_alpha_and_their_labels(device):
    pillow, pixels = pytest.importorskip("PIL.Image"), np.uint8([[[200, 0, 0, 255], [0, 255, 0, 0]]])
    options = {"size": (1, 1), "layout": "HWC", "device": device}
    assert xk.warp(pillow.fromarray(pixels), HALF_A_PIXEL, **options).tolist() == [[[200, 0, 0, 128]]]
    assert xk.warp(pillow.fromarray(pixels), HALF_A_PIXEL, alpha=False, **options).tolist() == [[[100, 128, 0, 128]]]
    assert xk.warp(pixels, HALF_A_PIXEL, **options).tolist() == [[[100, 128, 0, 128]]]
    assert_same_bits(
        xk.warp(pixels, IDENTITY, alpha=True, interpolation="nearest", layout="HWC", device=device), pixels
    )
    labels = pillow.new("P", (2, 1), 3)
    assert xk.warp(labels, IDENTITY, interpolation="nearest", device=device).tolist() == [[3, 3]]
    with pytest.raises((TypeError, ValueError), match="mode"):
        xk.warp(labels, IDENTITY, device=device)
