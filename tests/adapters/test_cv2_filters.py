"""The blurs of `xkern.compat.cv2` against OpenCV's own."""

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random
from xkern.compat import cv2 as ours

cv2 = pytest.importorskip("cv2")

BORDERS = [cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT, cv2.BORDER_DEFAULT | cv2.BORDER_ISOLATED]
TYPES = ["uint8", "uint16", "int16", "float32", "float64"]


def images(rng, dtype, count=40):
    """Noise, and black and white blocks, on which a kernel's rounding shows most."""
    for number in range(count):
        x = random(rng, (*rng.integers(1, 70, 2), *[(), (1,), (3,), (4,)][rng.integers(4)]), dtype)
        blocks = np.where(x[::4, ::4] > x.mean(), x.max(), x.min()).repeat(4, 0).repeat(4, 1)
        yield blocks if number % 2 else x, int(rng.choice(BORDERS))


def check(name, *arguments, **options):
    got, expected = (getattr(module, name)(*arguments, **options) for module in (ours, cv2))
    assert got.dtype == expected.dtype
    scale = max(1, abs(expected.astype(float)).max(), abs(arguments[0].astype(float)).max())
    assert_close(got, expected, atol=1 if got.dtype.kind in "iu" else {4: 2e-6, 8: 1e-13}[got.itemsize] * scale)


@pytest.mark.parametrize("dtype", TYPES)
def test_gaussian_blur(rng, dtype):
    for x, border in images(rng, dtype):
        ksize, (across, down) = (2 * rng.integers(0, 9, 2) + 1).tolist(), rng.uniform(0.1, 9, 2).tolist()
        check("GaussianBlur", x, ksize, 0, borderType=border)
        check("GaussianBlur", x, (0, 0), across, borderType=border)
        check("GaussianBlur", x, (ksize[0], 0), across, sigmaY=down, borderType=border)


@pytest.mark.parametrize("dtype", TYPES)
def test_boxes(rng, dtype):
    for x, border in images(rng, dtype):
        ksize = rng.integers(1, 24, 2)
        anchor, depth = rng.integers(0, ksize).tolist(), cv2.CV_64F if dtype == "float64" else cv2.CV_32F
        check("blur", x, ksize.tolist(), anchor=anchor, borderType=border)
        check("boxFilter", x, depth, ksize.tolist(), anchor=anchor, normalize=False, borderType=border)
        if dtype in ("uint8", "uint16"):
            check("boxFilter", x, cv2.CV_32S, ksize.tolist(), normalize=False, borderType=border)


@pytest.mark.parametrize("dtype", TYPES)
def test_sep_filter(rng, dtype):
    for x, border in images(rng, dtype):
        across, down = (rng.standard_normal(n) / n for n in rng.integers(1, 12, 2))
        anchor, bell = (
            rng.integers(-1, [len(across), len(down)]).tolist(),
            cv2.getGaussianKernel(7, rng.uniform(0.5, 3)),
        )
        check("sepFilter2D", x, -1, across, down[:, None], anchor=anchor, delta=3.25, borderType=border)
        check("sepFilter2D", x, -1, bell, bell, borderType=border)
        check("sepFilter2D", x, cv2.CV_64F, np.float32([-1, 0, 1]), np.float32([1, 2, 1]), borderType=border)


def test_dst_and_devices(rng, cuda):
    x = random(rng, (40, 90, 3), "uint8")
    expected, dst = ours.GaussianBlur(x, (5, 9), 0), x.copy()
    assert ours.GaussianBlur(dst, (5, 9), 0, dst) is dst
    assert_same_bits(dst, expected)
    assert_same_bits(xk.to_device(ours.GaussianBlur(xk.to_device(x, cuda), (5, 9), 0), "cpu"), expected)


GREY = np.ones((5, 6), "uint8")


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("GaussianBlur", (GREY, (4, 3), 1), ValueError, "ksize must be odd"),
        ("GaussianBlur", (GREY, (0, 0), 0), ValueError, "ksize must be odd, or 0 with a sigma"),
        ("GaussianBlur", (GREY, (0, 0), 1e200), ValueError, "a kernel must have from 1 to"),
        ("GaussianBlur", (GREY, 3, 1), TypeError, "ksize must be a pair"),
        ("GaussianBlur", (GREY.astype("int64"), (3, 3), 1), TypeError, "the dtype of src"),
        ("blur", (GREY, (0, 3)), ValueError, "a kernel must have from 1 to"),
        ("blur", (GREY, (3, 3), None, (3, 0)), ValueError, "anchor must be -1 or lie within"),
        ("blur", (GREY, (3, 3), None, None, ours.BORDER_TRANSPARENT), ValueError, "borderType must be one of"),
        ("boxFilter", (GREY, 99, (3, 3)), ValueError, "ddepth must be"),
        ("sepFilter2D", (GREY, -1, np.eye(2), [1]), ValueError, "kernelX must be one row or one column"),
        ("sepFilter2D", (GREY, -1, [1], [np.nan]), ValueError, "kernelY must be finite"),
        ("sepFilter2D", (GREY, -1, None, [1]), TypeError, "kernelX must hold real numbers"),
    ],
)
def test_refusals(name, arguments, error, message):
    with pytest.raises(error, match=f"^cv2.{name}: .*{message}"):
        getattr(ours, name)(*arguments)
