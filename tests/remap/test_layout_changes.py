"""The CPU samples many channels side by side, however they lie. That must give the bits of each plane by itself."""

import numpy as np
import pytest

import xkern as xk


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


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 8), ("float32", 35), ("uint8", 19)])
def test_pixels_with_gaps_to_planes(rng, dtype, channels):
    x, points = (rng.random((2, channels, 12, 15)) * 255).astype(dtype), rng.uniform(-2, 16, (2, 11, 23, 2))
    means, points = rng.random(channels), points.astype(np.float32)
    expected = _by_plane(lambda x: xk.remap(x, points, layout="NCHW"), x)
    assert np.array_equal(xk.remap(_channels_last(x, 3), points, out_layout="NCHW"), expected)
    options = {"out_layout": "NCHW", "out_dtype": "float32", "post_ops": [xk.post.normalize(means, 2)]}
    assert np.array_equal(xk.remap(_channels_last(x), points, **options), xk.remap(x, points, **options))


def test_gradients_of_pixels_with_gaps(rng, only_directly):
    x, grad = rng.random((2, 2, 20, 12, 15), np.float32)
    points, out = rng.uniform(-2, 16, (2, 12, 15, 2)).astype(np.float32), _channels_last(x, 4)
    with only_directly():
        for_map = xk.remap_backward_map(_channels_last(x, 4), points, _channels_last(grad))
        xk.remap_backward_data(points, _channels_last(grad, 9), x.shape, out=out)
    assert np.array_equal(for_map, xk.remap_backward_map(x, points, grad))
    assert np.array_equal(out, xk.remap_backward_data(points, grad, x.shape)) and not out.base[..., 20:].any()
