"""The interpolation "label", against a blend of one plane for each label."""

import numpy as np
import pytest

import xkern as xk
from tests.remap import reference
from tests.remap.support import in_layout, planar
from tests.support.compare import assert_same_bits
from tests.support.data import random

IDENTITY = np.eye(2, 3)


def few_labels(rng, shape, dtype):
    """Two of them are neighbours, which a float would not tell apart if they are long."""
    names = random(rng, 5, dtype)
    names[1] = names[0] ^ True
    return rng.choice(names, shape), names[2].item()


@pytest.mark.parametrize(
    "dtype, channels, layout, out_layout, border",
    [
        ("uint8", 1, "NCHW", "NCHW", "constant"),
        ("int8", 3, "NHWC", "NHWC", "fill"),
        ("bool", 2, "NHWC", "NCHW", "wrap"),
        ("int16", 9, "NHWC", "NHWC", "constant"),
        ("int32", 3, "nChw8c", "NHWCD4", "reflect"),
        ("uint64", 2, "NCDHW", "NDHWC", "constant"),
        ("int64", 1, "NCDHW", "NCDHW", "replicate"),
    ],
)
def test_the_label_with_most_weight_wins(rng, dtype, channels, layout, out_layout, border, device):
    size = (5, 9, 70)[-2 - ("D" in layout) :]
    x, fill = few_labels(rng, (2, channels, *size), dtype)
    points = rng.integers(-6, 4 * np.array(size[::-1]) + 2, (2, *[3] * (len(size) - 1), 53, len(size))) / 4
    points[0, 0, ..., 0], points[0, 0, ..., 1:] = np.arange(53) / 2 + 1, 1.5  # a smooth stretch inside, full of ties
    points[1, -1, ..., -1, 0] = np.nan
    options = {"border": border, "border_value": fill}
    laid = {"layout": layout, "out_layout": out_layout, "channels": channels, "device": device}
    got = xk.remap(in_layout(x, layout), np.float32(points), interpolation="label", **options, **laid)
    assert_same_bits(planar(got, out_layout, channels), reference.labels(x, points, **options))


@pytest.mark.parametrize("projective", [False, True])
def test_warp_votes_too(rng, projective, device):
    (x, fill), matrix = few_labels(rng, (1, 1, 40, 150), "uint16"), np.array([[[0.75, 0.25, -3], [-0.125, 0.5, 9]]])
    expected = reference.labels(x, next(reference.maps_of(matrix, (70, 200)))[0], fill, border="constant")
    matrix = 3 * np.vstack([matrix[0], (0, 0, 1)]) if projective else matrix
    for src in (x, x.astype(">u2"), np.asfortranarray(x)):
        got = xk.warp(src, matrix, (70, 200), interpolation="label", border_value=fill, device=device)
        assert_same_bits(got, expected)


def test_ties(device):
    def winner(labels, position):
        return xk.remap(np.int8(labels), np.float32([[position]]), interpolation="label", device=device).item()

    assert winner([[1, 2], [3, 4]], (0.5, 0.5)) == 4
    assert winner([[5, 5], [5, 1]], (0.6, 0.6)) == 5
    assert winner([[9, 1], [1, 9]], (0.3, 0.5)) == 1
    assert winner([[[3, 3], [3, -2]], [[-2, -2], [7, 8]]], [(0.5, 0.5, 0.5)]) == -2


def test_a_vote_may_be_converted(rng, device):
    x, options = rng.integers(0, 4, (9, 21), "uint8"), {"interpolation": "label", "device": device}
    matrix = [[0.5, 0.25, -2], [0, 0.75, 0]]
    labels = xk.warp(x, matrix, border_value=9, **options)
    post_ops = [xk.post.eltwise("linear", 2, 1)]
    got = xk.warp(x, matrix, border_value=np.nan, out_dtype="float32", post_ops=post_ops, **options)
    assert_same_bits(got, np.float32(np.where(labels == 9, np.nan, 2 * labels + 1)))


def test_a_palette_image_holds_labels():
    image = pytest.importorskip("PIL.Image").new("P", (2, 1), 3)
    assert xk.warp(image, IDENTITY, interpolation="label").tolist() == [[3, 3]]


def test_what_labels_refuse():
    x, floats, label = np.ones((3, 3), "uint8"), np.ones((3, 3), "float32"), {"interpolation": "label"}
    with pytest.raises(TypeError, match="warp: src must hold integers or bool for interpolation 'label', got float32"):
        xk.warp(floats, IDENTITY, **label)
    with pytest.raises(ValueError, match="samples must be 1 for interpolation 'label'"):
        xk.warp(x, IDENTITY, samples=2, **label)
    with pytest.raises(ValueError, match="'label' has no gradient"):
        xk.warp_backward_data(IDENTITY, floats, x.shape, **label)
    with pytest.raises(ValueError, match="'label' has no gradient"):
        xk.remap_backward_map(floats, np.ones((3, 3, 2)), floats, **label)
