"""Remap in float64 NumPy, tap by tap. Images are (N, C, *spatial) and maps (N or 1, *spatial, rank)."""

import itertools

import numpy as np


def keys(distance, derivative=False):
    d, a = np.abs(distance), -0.75
    if derivative:
        inner, outer = 3 * (a + 2) * d**2 - 2 * (a + 3) * d, 3 * a * d**2 - 10 * a * d + 8 * a
        return np.sign(distance) * np.where(d <= 1, inner, outer)
    return np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * d**3 - 5 * a * d**2 + 8 * a * d - 4 * a)


def folded(p, length, border):
    if border in ("replicate", "constant") or length == 1:
        return np.clip(p, 0, length - 1)
    if border == "wrap":
        return p % length
    if border == "reflect":
        return np.minimum(p % (2 * length), (-1 - p) % (2 * length))
    return np.minimum(p % (2 * length - 2), -p % (2 * length - 2))


def axis_taps(map_xy, entry, length, interpolation, coordinates):
    """(index, weight, derivative) of each tap along the axis that the map's `entry` is for."""
    x, scale = np.clip(np.nan_to_num(map_xy[..., entry]), -(2.0**30), 2.0**30), 1.0
    if coordinates == "offset":
        x = x + np.indices(x.shape)[-1 - entry]
    elif coordinates != "pixel":
        scale = length / 2 if coordinates == "normalized" else (length - 1) / 2
        x = np.clip((x + 1) * scale - (0.5 if coordinates == "normalized" else 0), -(2.0**30), 2.0**30)
    if interpolation == "nearest":
        return [(np.rint(x).astype(np.int64), np.ones_like(x), np.zeros_like(x))]
    q = np.floor(x).astype(np.int64)
    if interpolation == "linear":
        return [(q, 1 - (x - q), np.full_like(x, -scale)), (q + 1, x - q, np.full_like(x, scale))]
    return [(q + i, keys(x - q - i), scale * keys(x - q - i, derivative=True)) for i in (-1, 0, 1, 2)]


def taps(map_xy, shape, interpolation="linear", border="replicate", coordinates="pixel"):
    """For each tap: its index into (N, *spatial), whether it reads a pixel, its weight, and the weight's gradient."""
    map_xy = np.broadcast_to(np.asarray(map_xy).astype(np.float64), (shape[0], *map_xy.shape[1:]))
    lengths, images = shape[:1:-1], np.indices(map_xy.shape[:-1])[0]
    axes = [axis_taps(map_xy, i, length, interpolation, coordinates) for i, length in enumerate(lengths)]
    for tap in itertools.product(*axes):
        indices, weights, slopes = zip(*tap, strict=True)
        reads = ~np.isnan(map_xy).any(axis=-1)
        if border == "constant":
            reads &= np.all([(p >= 0) & (p < length) for p, length in zip(indices, lengths, strict=True)], axis=0)
        index = (images, *[folded(p, length, border) for p, length in zip(indices, lengths, strict=True)][::-1])
        gradient = [np.prod([*weights[:i], slopes[i], *weights[i + 1 :]], axis=0) for i in range(len(lengths))]
        yield index, reads[..., None], np.prod(weights, axis=0)[..., None], np.stack(gradient, axis=-1)


def channels_last(x):
    return np.moveaxis(np.asarray(x).astype(np.float64), 1, -1)


def forward(src, map_xy, border_value=0, **options):
    pixels, found = channels_last(src), taps(map_xy, src.shape, **options)
    return np.moveaxis(sum(w * np.where(reads, pixels[at], border_value) for at, reads, w, _ in found), -1, 1)


def backward_data(map_xy, grad_out, shape, border_value=0, **options):
    total, upstream = channels_last(np.zeros(shape)), channels_last(grad_out)
    for at, reads, weight, _ in taps(map_xy, shape, **options):
        np.add.at(total, at, np.where(reads, weight * upstream, 0))
    return np.moveaxis(total, -1, 1)


def backward_map(src, map_xy, grad_out, border_value=0, **options):
    pixels, upstream = channels_last(src), channels_last(grad_out)
    total = sum(
        gradient * (upstream * np.where(reads, pixels[at], border_value)).sum(axis=-1, keepdims=True)
        for at, reads, _, gradient in taps(map_xy, src.shape, **options)
    )
    total = np.where(np.isnan(map_xy.astype(np.float64)).any(axis=-1, keepdims=True), 0, total)
    return total.sum(axis=0, keepdims=True) if len(map_xy) == 1 else total
