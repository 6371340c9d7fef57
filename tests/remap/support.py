"""Seeded remap problems, held as (N, C, *spatial) and run in any layout."""

from dataclasses import dataclass

import numpy as np

import xkern as xk
from tests.remap import reference
from tests.support.compare import as_float64, assert_close, assert_same_bits
from tests.support.data import random

BORDERS = ["replicate", "constant", "reflect", "reflect_101", "wrap"]
SCIPY_MODES = dict(zip(BORDERS, ["nearest", "grid-constant", "reflect", "mirror", "grid-wrap"], strict=True))
BLOCKS = {"NHWCD4": 4, "nChw8c": 8, "nChw16c": 16}


def on(device, function):
    """`function` on `device`. On a GPU it must also give the bits that it does on the CPU."""

    def call(*arguments, **options):
        result = function(*arguments, **options, device=device)
        if device != "cpu":
            assert_same_bits(result, function(*arguments, **options))
        return result

    return call


def matrices(rng, count, size, output_size, projective=False):
    """Each turns and scales the output about its centre onto the source's, so that some of it falls outside."""
    rank, lengths, output_lengths = len(size), np.array(size[::-1]), np.array(output_size[::-1])
    linear = (np.eye(rank) + rng.uniform(-0.4, 0.4, (count, rank, rank))) * lengths[:, None] / output_lengths
    shift = (lengths - 1) / 2 + rng.uniform(-1, 1, (count, rank)) - linear @ ((output_lengths - 1) / 2)
    affine = np.concatenate([linear, shift[..., None]], axis=-1)
    last = np.concatenate([rng.uniform(-0.1, 0.1, (count, 1, rank)) / output_lengths, np.ones((count, 1, 1))], axis=-1)
    return np.concatenate([affine, last], axis=1) * rng.uniform(-3, 3, (count, 1, 1)) if projective else affine


def in_layout(x, layout):
    """Padding lanes hold NaN, or the largest integer."""
    if layout not in BLOCKS:
        return np.ascontiguousarray(np.moveaxis(x, 1, -1)) if layout.endswith("C") else x
    (n, c, h, w), size = x.shape, BLOCKS[layout]
    junk = np.full((n, -c % size, h, w), np.iinfo(x.dtype).max if x.dtype.kind in "iu" else np.nan, x.dtype)
    blocks = np.concatenate([x, junk], axis=1).reshape(n, -1, size, h, w)
    return np.ascontiguousarray(blocks.transpose((0, 3, 1, 4, 2) if size == 4 else (0, 1, 3, 4, 2)))


def planar(x, layout, channels):
    """The inverse of `in_layout`, for a result: its padding lanes must be zero."""
    if layout not in BLOCKS:
        return np.moveaxis(x, -1, 1) if layout.endswith("C") else x
    blocks = x.transpose((0, 2, 4, 1, 3) if BLOCKS[layout] == 4 else (0, 1, 4, 2, 3))
    padded = blocks.reshape(len(x), -1, *blocks.shape[3:])
    assert not padded[:, channels:].view(f"u{x.itemsize}").any()
    return padded[:, :channels]


def pixel_map(rng, images, size, output_size):
    """Starts well inside, then drifts out of the source, with some far-flung and some invalid entries at the end."""
    lengths, count = np.array(size[::-1]), int(np.prod(output_size))
    spread = np.maximum(0.3, np.linspace(-1, 2, count))[:, None]
    points = (lengths - 1) / 2 + spread * lengths * rng.uniform(-0.5, 0.5, (images, count, len(size)))
    if count >= 32:
        points[:, -12:-5] *= 7
        points[:, -4:, 0] = np.nan, np.inf, -3e38, 1.5
        points[:, -1, -1] = np.nan
    return points.reshape(images, *output_size, len(size))


def in_coordinates(points, size, coordinates):
    """Pixel positions as a map, on a grid so coarse that no type or arithmetic moves one across a pixel's edge."""
    lengths = np.array(size[::-1])
    if coordinates == "offset":
        points = points - np.moveaxis(np.indices(points.shape[1:-1])[::-1], 0, -1)
    if coordinates in ("pixel", "offset"):
        return np.round(points * 16) / 16
    return np.round(((2 * points + 1) / lengths - 1) * 256) / 256


@dataclass
class Problem:
    src: np.ndarray
    map_xy: np.ndarray
    grad_out: np.ndarray
    options: dict
    as_tuple: bool = False

    def _call(self, layout, device):
        given = tuple(np.moveaxis(self.map_xy, -1, 0).copy()) if self.as_tuple else self.map_xy
        # Naming the channels has a call described in full, so both ways to the CPU's kernels are taken.
        channels = self.src.shape[1] if layout in BLOCKS or self.map_xy.shape[-2] % 2 == 0 else None
        options = {**self.options, "layout": layout, "channels": channels, "device": device}
        return in_layout(self.src, layout), given, in_layout(self.grad_out, layout), options

    def forward(self, layout, device="cpu"):
        src, given, _, options = self._call(layout, device)
        return planar(xk.remap(src, given, **options), layout, self.src.shape[1])

    def backward_data(self, layout, device="cpu"):
        src, given, grad_out, options = self._call(layout, device)
        return planar(xk.remap_backward_data(given, grad_out, src.shape, **options), layout, self.src.shape[1])

    def backward_map(self, layout, device="cpu"):
        *arrays, options = self._call(layout, device)
        gradient = xk.remap_backward_map(*arrays, **options)
        return np.stack(gradient, axis=-1) if self.as_tuple else gradient

    def check_forward(self, got):
        expected, dtype = reference.forward(self.src, self.map_xy, **self.options), self.src.dtype
        assert got.dtype == dtype
        if self.options["interpolation"].startswith("nearest"):
            assert_close(got, expected)
        elif dtype.kind in "iu":
            limits = np.iinfo(dtype)
            assert_close(got, np.clip(expected, limits.min, limits.max), atol=0.5 + self._noise(limits.max))
        else:
            assert_close(got, expected, rtol=_half_ulp(dtype), atol=self._noise(8))

    def check_backward_data(self, got):
        expected = reference.backward_data(self.map_xy, self.grad_out, self.src.shape, **self.options)
        options = {**self.options, "interpolation": "nearest", "border": "replicate"}
        busiest = reference.backward_data(self.map_xy, abs(as_float64(self.grad_out)), self.src.shape, **options).max()
        assert got.dtype == self.grad_out.dtype
        assert_close(got, expected, rtol=_half_ulp(got.dtype), atol=self._noise(busiest))

    def check_backward_map(self, got):
        expected = reference.backward_map(self.src, self.map_xy, self.grad_out, **self.options)
        terms = self.src.shape[1] * len(self.src) // len(self.map_xy)
        scale = max(self.src.shape[2:]) if self.options["coordinates"].startswith("normalized") else 1
        assert got.dtype == (np.float64 if self.map_xy.dtype == np.float64 else np.float32)
        assert_close(got, expected, rtol=_half_ulp(got.dtype), atol=self._noise(16 * scale * terms**0.5))

    def check_pass(self, name, layout, device):
        """Against the reference on the CPU; on a GPU, against the CPU's bits."""
        got = getattr(self, name)(layout, device)
        if device == "cpu":
            getattr(self, f"check_{name}")(got)
        else:
            assert_same_bits(got, getattr(self, name)(layout))

    def _noise(self, largest):
        """A few roundings of terms up to `largest`, in the type in which pixels are blended."""
        is_wide = self.src.dtype == np.float64 or (self.src.dtype.kind in "iu" and self.src.itemsize >= 4)
        return 4.0 * largest * np.finfo(np.float64 if is_wide else np.float32).eps


def _half_ulp(dtype):
    return {"float16": 2.0**-11, "bfloat16": 2.0**-8, "float32": 2.0**-24, "float64": 2.0**-53}[dtype.name]


def problem(
    rng,
    shape,
    output_size,
    dtype="float32",
    *,
    interpolation="linear",
    border="constant",
    coordinates="pixel",
    map_type="float32",
    shared=False,
    as_tuple=False,
):
    points = pixel_map(rng, 1 if shared else shape[0], shape[2:], output_size)
    given = in_coordinates(points, shape[2:], coordinates)
    with np.errstate(over="ignore"):
        given = np.clip(np.nan_to_num(given), -100, 100) if np.dtype(map_type).kind == "i" else given
        given = given.astype(map_type)
    fill = rng.integers(0, 2 if dtype == "bool" else 4, shape[1])
    options = {"interpolation": interpolation, "border": border, "border_value": fill, "coordinates": coordinates}
    return Problem(random(rng, shape, dtype), given, random(rng, (*shape[:2], *output_size), dtype), options, as_tuple)
