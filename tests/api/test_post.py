"""`normalize`, and the warnings about parameters that were left out."""

import warnings

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import random

MEAN, STD = np.float32([0.5, -1, 2]), np.float32([0.3, 7, -2])


@pytest.mark.parametrize("out_layout", ["NCHW", "NHWC", "NHWCD4", "nChw8c"])
def test_normalize_finds_the_channels_in_any_layout(rng, out_layout, device):
    x = random(rng, (2, 3, 3, 3))  # every axis could be mistaken for the channels
    expected = xk.reorder((x - MEAN[:, None, None]) / STD[:, None, None], "NCHW", out_layout)
    options = {"out_layout": out_layout, "post_ops": [xk.post.normalize(MEAN, list(STD))], "device": device}
    assert_same_bits(xk.resample(x, (3, 3), **options), expected)


def test_normalize_takes_single_numbers():
    assert xk.resample(np.uint8([5, 9]), 2, out_dtype="float32", post_ops=[xk.post.normalize(1, [2])]).tolist() == [
        2,
        4,
    ]


@pytest.mark.parametrize(
    "mean, std, dtype, error, message",
    [
        (MEAN, STD, "uint8", ValueError, "needs a float result, got uint8"),
        (MEAN[:2], 1, "float32", ValueError, "one for each of 3 channels, got 2"),
        (0, [1, 0, 1], "float32", ValueError, "std must not be 0"),
        (np.nan, 1, "float32", ValueError, "mean must be one finite number"),
        (np.ones((3, 2)), 1, "float32", ValueError, "mean must be one finite number"),
        ([], 1, "float32", ValueError, "mean must be one finite number"),
        (0, "wide", "float32", TypeError, "std must be a real number"),
        (0, {1}, "float32", TypeError, "std must be a number or a sequence"),
    ],
)
def test_what_normalize_refuses(mean, std, dtype, error, message):
    with pytest.raises(error, match=message):
        xk.resample(np.ones((1, 3, 2, 2), dtype), (2, 2), post_ops=[xk.post.normalize(mean, std)])


@pytest.mark.parametrize("name", ["hardswish", "hardsigmoid", "clip", "clip_v2", "linear", "pow", "swish"])
def test_useless_defaults_warn_once(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            xk.post.eltwise(name)
        xk.post.eltwise(name, 0, 0)
        xk.post.eltwise("relu"), xk.post.eltwise("clip", beta=6)
    assert [each.filename for each in caught] == [__file__]
    assert "default alpha=0" in str(caught[0].message) and "; pass " in str(caught[0].message)
