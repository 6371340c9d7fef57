"""The CPU samples many channels side by side, however they lie. That must give the bits of each plane by itself."""

import functools

import numpy as np
import pytest

import xkern as xk
from tests.support.guarded import guarded


def _channels_last(x, spare=0):
    """The same values in the same shape. Pixels are `spare` elements apart."""
    wide = np.zeros((len(x), *x.shape[2:], x.shape[1] + spare), x.dtype)
    view = np.moveaxis(wide[..., : x.shape[1]], -1, 1)
    view[...] = x
    return view


def _by_plane(function, x):
    return np.concatenate([function(x[:, [channel]]) for channel in range(x.shape[1])], 1)


@pytest.mark.parametrize("border", ["constant", "wrap"])
@pytest.mark.parametrize(
    ("shape", "count", "size"),
    [
        ((2, 37, 9, 7), 30, (5, 7)),
        ((3, 70, 61, 83), 4, (6, 3)),
        ((1, 16, 40, 50), 3, (17, 1)),
        ((3, 64, 50, 70), 1, (9, 4)),
    ],
    ids=["all of it", "pieces", "one image", "one matrix"],
)
def test_planes_under_small_results(rng, only_directly, shape, count, size, border):
    x, matrices = rng.random(shape, np.float32), rng.uniform(-1, 1, (count, 2, 3)) * [1, 1, shape[-1]]
    index = rng.integers(len(x), size=count) if count > 1 else None

    def warp(x, **options):
        return xk.warp(
            x, matrices, size, index=index, samples=3, border=border, border_value=2, layout="NCHW", **options
        )

    expected = _by_plane(warp, x)
    with only_directly():
        warp(x + 1)  # leaves other values in the pieces that the next call must copy
        assert np.array_equal(warp(x), expected)
        assert np.array_equal(warp(x, out_layout="NHWC"), np.moveaxis(expected, 1, -1))
        assert np.array_equal(warp(_channels_last(x, 5), out_layout="NCHW"), expected)


@pytest.mark.parametrize("interpolation", ["linear", "nearest"])
@pytest.mark.parametrize(("dtype", "channels"), [("float32", 8), ("float32", 35), ("uint8", 19)])
def test_pixels_with_gaps_to_planes(rng, dtype, channels, interpolation):
    remap = functools.partial(xk.remap, interpolation=interpolation, border="constant", border_value=3, layout="NCHW")
    x, points = (rng.random((2, channels, 12, 15)) * 255).astype(dtype), rng.uniform(-2, 16, (2, 11, 23, 2))
    means, points = rng.random(channels), points.astype(np.float32)
    expected = _by_plane(lambda x: remap(x, points), x)
    assert np.array_equal(remap(_channels_last(x, 3), points, out_layout="NCHW"), expected)
    options = {"out_layout": "NCHW", "out_dtype": "float32", "post_ops": [xk.post.normalize(means, 2)]}
    assert np.array_equal(remap(_channels_last(x), points, **options), remap(x, points, **options))


def test_gradients_of_pixels_with_gaps(rng, only_directly):
    x, grad = rng.random((2, 2, 20, 12, 15), np.float32)
    points, out = rng.uniform(-2, 16, (2, 12, 15, 2)).astype(np.float32), _channels_last(x, 4)
    with only_directly():
        for_map = xk.remap_backward_map(_channels_last(x, 4), points, _channels_last(grad))
        xk.remap_backward_data(points, _channels_last(grad, 9), x.shape, out=out)
    assert np.array_equal(for_map, xk.remap_backward_map(x, points, grad))
    assert np.array_equal(out, xk.remap_backward_data(points, grad, x.shape)) and not out.base[..., 20:].any()


@pytest.mark.parametrize(("channels", "size"), [(3, (12, 15)), (20, (12, 15)), (8, (1, 700)), (70, (37, 41))])
@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_the_positions_gradient_of_a_channels_last_source_under_planes(
    rng, only_directly, channels, size, interpolation
):
    """That is what a training step brings, since `grid_sample`'s result is planar for any input."""
    x, wide = rng.random((2, channels, 12, 15), np.float32), rng.random((2, channels, size[0], size[1] + 3), np.float32)
    points, matrices = rng.uniform(-2, 16, (2, *size, 2)).astype(np.float32), rng.uniform(0, 0.2, (2, 2, 3))
    for function, positions in (xk.remap_backward_map, points), (xk.warp_backward_matrix, matrices):
        for grad in wide[..., 3:], guarded(wide[..., 3:].copy(), at_end=True):
            with only_directly():
                found = function(_channels_last(x), positions, grad, interpolation=interpolation)
            assert np.array_equal(found, function(x, positions, grad, interpolation=interpolation))


@pytest.mark.parametrize("channels", [1, 3, 40])
def test_few_points_leave_the_rest_of_a_large_gradient_zero(rng, channels):
    shape, grad = (2, channels, 170, 131), rng.random((2, channels, 1, 30), np.float32)
    points = rng.integers((131, 170), size=(2, 1, 30, 2))
    expected, (x, y) = np.zeros(shape, np.float32), np.moveaxis(points[:, 0], -1, 0)
    np.add.at(expected, (np.arange(2)[:, None], slice(None), y, x), grad[:, :, 0].swapaxes(1, 2))
    stale = np.full(shape, 7, np.float32)
    for out in stale.copy(), _channels_last(stale), _channels_last(stale, 2), np.tile(stale, 2)[..., :131]:
        xk.remap_backward_data(points.astype(np.float32), grad, shape, out=out)
        assert np.array_equal(out, expected)


@pytest.mark.parametrize("shape", [(5, 65535), (5, 70000), (70000, 70)])
def test_the_far_end_of_a_long_side(rng, shape):
    x = rng.integers(256, size=shape, dtype=np.uint8)
    assert np.array_equal(xk.warp(x, [[1, 0, shape[1] - 70], [0, 1, shape[0] - 5]], (5, 70)), x[-5:, -70:])


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {"interpolation": "linear"}),
        ("uint8", {"interpolation": "nearest"}),
        ("uint8", {"interpolation": "cubic", "border": "reflect"}),
        ("uint8", {"nodata": 7, "out_dtype": "float32"}),
        ("uint16", {"interpolation": "nearest", "border": "replicate"}),
        ("float32", {"interpolation": "linear"}),
    ],
)
def test_three_colours_in_pixels_of_four(rng, only_directly, dtype, options):
    """The memory ends with the last colour, and so has no gap there."""
    memory = guarded(rng.integers(256, size=21 * 90 * 4 - 1).astype(dtype), at_end=True)
    rgb = np.lib.stride_tricks.as_strided(memory, (21, 90, 3), np.array([90 * 4, 4, 1]) * memory.itemsize)
    for view in rgb, rgb[..., ::-1]:
        for matrix in [[1, 0, 0], [0, 1, 0]], [[0.9, 0.05, 8.3], [-0.04, 1, 2.6]], [[0.6, 0.7, 20], [-0.7, 0.6, 25]]:
            with only_directly():
                got = xk.warp(view, matrix, layout="HWC", **options)
            assert np.array_equal(got, xk.warp(view.copy(), matrix, layout="HWC", **options))
