"""`normalize`, and the warnings about parameters that were left out."""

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


@pytest.mark.parametrize(
    ("name", "parameters", "function"),
    [
        ("hardswish", {}, lambda v: v * np.clip(v + 3, 0, 6) / 6),
        ("hardsigmoid", {}, lambda v: np.clip(v + 3, 0, 6) / 6),
        ("hardsigmoid", {"alpha": 0.2}, lambda v: np.clip(0.2 * v + 0.5, 0, 1)),
        ("swish", {}, lambda v: v / (1 + np.exp(-v))),
        ("elu", {}, lambda v: np.where(v > 0, v, np.expm1(v))),
        ("soft_relu", {}, lambda v: np.log1p(np.exp(v))),
        ("relu", {}, lambda v: np.maximum(v, 0)),
        ("linear", {"beta": 2}, lambda v: v + 2),
        ("linear", {"alpha": 0}, lambda v: 0 * v),
        ("pow", {"beta": 2}, lambda v: v * v),
        ("clip", {"beta": 2}, lambda v: np.clip(v, 0, 2)),
    ],
)
def test_a_parameter_that_is_left_out_has_its_usual_value(name, parameters, function, device):
    x = np.linspace(-4, 4, 17)
    got = xk.resample(x, 17, post_ops=[xk.post.eltwise(name, **parameters)], device=device)
    np.testing.assert_allclose(got, function(x), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", ["pow", "clip", "clip_v2"])
@pytest.mark.parametrize("parameters", [(), (-1,)])
def test_a_parameter_with_no_usual_value_is_needed(name, parameters):
    with pytest.raises(ValueError, match="^post.eltwise: .* needs beta"):
        xk.post.eltwise(name, *parameters)
