"""Pillow itself is the reference. One before 13 is made to take the passes in 13's order, and PA as 13.1 does."""

import numpy as np
import PIL
from PIL import Image, ImageDraw

BYTE_MODES = "1", "L", "P", "PA", "LA", "La", "RGB", "RGBA", "RGBa", "RGBX", "CMYK", "YCbCr", "LAB", "HSV"
_IS_13 = int(PIL.__version__.split(".")[0]) >= 13
_PREMULTIPLIED = {"LA": "La", "RGBA": "RGBa"}


def resized(image, size, resample=None, box=None):
    (width, height), edges = image.size, box or (0, 0, *image.size)
    resample = 0 if image.mode == "PA" else resample
    if _IS_13 or resample == 0 or image.mode in ("1", "P") or (size == image.size and edges == (0, 0, *size)):
        return image.resize(size, resample, box)
    if image.mode in _PREMULTIPLIED:
        return resized(image.convert(_PREMULTIPLIED[image.mode]), size, resample, box).convert(image.mode)
    if height > size[1] and height - size[1] > 2 * (width - size[0]):
        shorter = image.resize((width, size[1]), resample, (0, edges[1], width, edges[3]))
        return shorter.resize(size, resample, (edges[0], 0, edges[2], size[1]))
    narrower = image.resize((size[0], height), resample, (edges[0], 0, edges[2], height))
    return narrower.resize(size, resample, (0, edges[1], size[0], edges[3]))


def noise(rng, mode, width, height):
    """Half of the images have only the extreme values, which overshoot."""
    count = len(Image.new(mode, (width, height)).tobytes()) if mode != "La" else 2 * width * height
    data = rng.integers(0, 256, count, np.uint8)
    return Image.frombytes(mode, (width, height), (data if rng.random() < 0.5 else (data >> 7) * 255).tobytes())


def text(width, height):
    page = Image.new("RGB", (width, height), "white")
    for top in range(0, height, 11):
        ImageDraw.Draw(page).text((top % 7, top), "Sphinx of black quartz, judge my vow. " * 4, (top % 256, 0, 90))
    return page


def side(rng, longest):
    return int(np.exp(rng.uniform(0, np.log(longest))))


def box_in(rng, width, height):
    """None, or one with whole or fractional edges, which may be empty."""
    (left, right), (top, bottom) = (np.sort(rng.uniform(0, length, 2)).tolist() for length in (width, height))
    edges = left, top, right, bottom
    return [None, None, edges, tuple(map(round, edges))][rng.integers(4)]


def preprocessed(image, size, fit, shorter, resample, fill):
    """Returns the pixels, (H, W, 3), by the steps of torchvision's transforms."""
    image, (height, width) = image.convert("RGB"), size
    if fit == "stretch":
        return np.asarray(resized(image, (width, height), resample), float)
    if fit == "pad":
        ratio = min(height / image.height, width / image.width)
        inner = resized(image, tuple(max(round(each * ratio), 1) for each in image.size), resample)
        pixels = np.full((height, width, 3), fill, float)
        top, left = (height - inner.height) // 2, (width - inner.width) // 2
        pixels[top : top + inner.height, left : left + inner.width] = np.asarray(inner)
        return pixels

    def scaled(short):
        long = int(short * max(image.size) / min(image.size))
        return (short, long) if image.width <= image.height else (long, short)

    shorter = shorter or next(each for each in range(1, 10_000) if np.all(np.greater_equal(scaled(each), size[::-1])))
    larger = resized(image, scaled(shorter), resample)
    top, left = int(round((larger.height - height) / 2)), int(round((larger.width - width) / 2))
    return np.asarray(larger, float)[top : top + height, left : left + width]
