"""A tap of weight 0 is not read, so a NaN or an infinity spreads only to the results that weigh it."""

import numpy as np
import pytest

import xkern as xk
from tests.remap import reference
from tests.remap.support import in_layout, on, planar
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random

NAN, INF = np.nan, np.inf


def spoiled(rng, shape, dtype="float32"):
    x = random(rng, shape, dtype)
    x.flat[rng.choice(x.size, x.size // 50 + 3, replace=False)] = np.resize([NAN, INF, -INF], x.size // 50 + 3)
    return x


@pytest.mark.parametrize(
    "interpolation, dtype, shape, layout",
    [
        ("linear", "float32", (40, 70), "HW"),
        ("linear", "float16", (9, 21, 9), "HWC"),
        ("cubic", "float64", (5, 6, 21), "DHW"),
        ("lanczos", "float32", (12, 37, 3), "HWC"),
        ("lanczos4", "float32", (12, 21, 16), "HWC"),
    ],
)
def test_the_identity_and_zero_flow_keep_every_value(rng, interpolation, dtype, shape, layout, device):
    x, size = spoiled(rng, shape, dtype), shape[: len(layout.rstrip("C"))]
    x.flat[7], rank = -0.0, len(size)
    options = {"interpolation": interpolation, "layout": layout, "device": device}
    assert_same_bits(xk.warp(x, np.eye(rank, rank + 1), border_value=NAN, **options), x)
    assert_same_bits(xk.remap(x, np.zeros((*size, rank), "float32"), coordinates="offset", **options), x)
    assert_close(xk.warp_backward_data(np.eye(rank, rank + 1), x, shape, **options), x)


@pytest.mark.parametrize(
    "interpolation, channels", [("linear", 2), ("linear", 9), ("cubic", 9), ("bspline", 1), ("lanczos", 1)]
)
def test_positions_that_are_whole_along_some_axes(rng, interpolation, channels, device):
    x, upstream = spoiled(rng, (1, channels, 14, 19)), random(rng, (1, channels, 9, 37))
    points = np.float32(rng.integers(-2, (40, 30), (1, 9, 37, 2)) / 2)
    options = {"interpolation": interpolation, "border": "constant", "border_value": NAN}
    src, laid = in_layout(x, "NHWC"), {**options, "layout": "NHWC"}
    got = on(device, xk.remap)(src, points, **laid)
    assert_close(planar(got, "NHWC", channels), reference.forward(x, points, **options), atol=1e-5)

    got, expected = (
        on(device, xk.remap_backward_map)(src, points, in_layout(upstream, "NHWC"), **laid),
        reference.backward_map(x, points, upstream, **options),
    )
    assert_close(*[np.where(np.isfinite(each), each, NAN) for each in (got, expected)], atol=1e-4)

    upstream = spoiled(rng, upstream.shape)
    got = on(device, xk.remap_backward_data)(points, in_layout(upstream, "NHWC"), src.shape, **laid)
    assert_close(
        planar(got, "NHWC", channels), reference.backward_data(points, upstream, x.shape, **options), atol=1e-5
    )


def test_a_pile_counts_only_terms_with_a_weight(rng, device):
    upstream = random(rng, (50, 100))
    points = np.float32(rng.integers(2, 4, (50, 100, 2)) / 2)
    upstream[tuple(np.argwhere((points == 1).all(axis=-1))[0])] = INF
    got = on(device, xk.remap_backward_data)(points, upstream, (4, 4))
    assert np.argwhere(~np.isfinite(got)).tolist() == [[1, 1]] and got[1, 1] == INF


def test_masking_reads_no_idle_tap_either(rng, device):
    x = spoiled(rng, (9, 21, 2))
    x[..., 1], options = 1, {"layout": "HWC", "device": device}
    assert_close(xk.warp(x, np.eye(2, 3), nodata=-9999, **options), x)
    assert_close(xk.warp(x, np.eye(2, 3), alpha=True, **options), x)


def test_the_adapters_spread_a_nan_as_their_peers_do():
    cv2, torch = pytest.importorskip("cv2"), pytest.importorskip("torch")
    import xkern.torch as xt
    from xkern.compat import cv2 as compat_cv2
    from xkern.compat import onnx

    x, (rows, columns) = np.ones((9, 9), "float32"), np.indices((9, 9), "float32")
    x[4, 4] = NAN
    got, expected = (each.remap(x, columns, rows, cv2.INTER_LINEAR, borderValue=NAN) for each in (compat_cv2, cv2))
    assert_close(got, expected)
    image, grid = torch.tensor(x[None, None]), torch.tensor(np.stack([columns, rows], axis=-1)[None] / 4 - 1)
    expected = torch.nn.functional.grid_sample(image, grid, align_corners=True)
    assert expected.isnan().sum() == 4
    assert_close(xt.grid_sample(image, grid, align_corners=True), expected)
    assert_close(onnx.grid_sample(image.numpy(), grid.numpy(), align_corners=1), expected)
