"""The vote among labels."""

import numpy as np
import pytest

import xkern as xk
from tests.resample import reference
from tests.resample.test_boxes import some_box
from tests.support.compare import assert_same_bits
from tests.support.data import random, threads

SIZES = [
    ((23,), (46,)),
    ((20, 30), (10, 15)),
    ((17, 30), (40, 83)),
    ((6, 8, 12), (3, 16, 24)),
    ((9, 40, 33), (14, 31, 70)),
]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64"])
def test_the_heaviest_label_wins(rng, dtype, device):
    for src_size, size in SIZES:
        x = rng.choice(random(rng, 4, dtype), (2, 2, *src_size))
        expected = reference.labels(x, size)
        assert_same_bits(xk.resample(x, size, interpolation="label", device=device), expected)
        layout = f"N{'DHW'[-len(size) :]}C"
        with threads(3):
            got = xk.resample(reference.pack(x, layout), size, interpolation="label", layout=layout, device=device)
        assert_same_bits(got, reference.pack(expected, layout))


def test_a_tie_goes_to_the_nearest_label_and_else_to_the_smallest(device):
    assert xk.resample(np.int8([1, 9]), 1, interpolation="label", device=device).tolist() == [9]
    corners = np.int8([[[5, 5], [5, -3]], [[-3, -3], [1, 2]]])
    assert xk.resample(corners, (1, 1, 1), interpolation="label", device=device).tolist() == [[[-3]]]


@pytest.mark.parametrize("border", ["constant", "wrap", "fill"])
@pytest.mark.parametrize("fill", [0, -1])
def test_with_boxes_borders_nearest_axes_and_another_type(rng, border, fill, device):
    x, size = rng.integers(0, 4, (5, 12, 20), "uint8"), (8, 16, 32)
    for names in "label", ("nearest", "label", "label"):
        options = {"interpolation": names, "box": some_box(rng, x.shape), "border": border}
        expected = reference.with_border(x, size, fill=fill, resize=reference.labels, **options)
        got = xk.resample(x, size, border_value=fill, out_dtype="int16" if fill else None, device=device, **options)
        assert got.tolist() == expected.tolist()


def test_many_label_maps(rng, device):
    maps = [rng.integers(0, 5, shape, "uint8") for shape in ((9, 14), (30, 21))]
    expected = [reference.labels(each, (16, 16)) for each in maps]
    assert_same_bits(xk.resample_many(maps, 16, interpolation="label", device=device), np.array(expected))


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (TypeError, "src must hold integers or bool", {"src": np.ones((4, 4))}),
        (ValueError, "antialias needs", {"antialias": True}),
        (ValueError, "antialias needs", {"antialias": True, "interpolation": ("nearest", "label")}),
        (ValueError, "only with 'nearest'", {"interpolation": ("label", "linear")}),
        (ValueError, "takes no nodata", {"nodata": 0}),
    ],
)
def test_refusals(error, message, options):
    with pytest.raises(error, match=f"^resample: .*{message}"):
        xk.resample(**{"src": np.ones((4, 4), "uint8"), "size": (2, 2), "interpolation": "label", **options})
    with pytest.raises(ValueError, match="^resample_backward: interpolation 'label' has no gradient"):
        xk.resample_backward(np.ones((4, 4)), (2, 2), interpolation="label")
