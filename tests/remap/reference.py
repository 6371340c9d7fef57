"""Remap in float64 NumPy, tap by tap. Images are (N, C, *spatial) and maps (N or 1, *spatial, rank)."""

import itertools

import numpy as np


def keys(distance, a, derivative=False):
    d = np.abs(distance)
    if derivative:
        inner, outer = 3 * (a + 2) * d**2 - 2 * (a + 3) * d, 3 * a * d**2 - 10 * a * d + 8 * a
        return np.sign(distance) * np.where(d <= 1, inner, outer)
    return np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * d**3 - 5 * a * d**2 + 8 * a * d - 4 * a)


def b_spline(distance, derivative=False):
    d = np.abs(distance)
    if derivative:
        return np.sign(distance) * np.where(d <= 1, 1.5 * d**2 - 2 * d, -((2 - d) ** 2) / 2)
    return np.where(d <= 1, 2 / 3 - d**2 + d**3 / 2, (2 - d) ** 3 / 6)


def lanczos(fraction, lobes):
    """Each tap's weight and derivative. The latter comes from a step along the imaginary axis, and so is exact."""
    step = 1e-20
    distances = [fraction + 1j * step - i for i in range(1 - lobes, 1 + lobes)]
    raw = [np.where(abs(d) < 1e-9, 1, np.sinc(d) * np.sinc(d / lobes)) for d in distances]
    return [((each / sum(raw)).real, (each / sum(raw)).imag / step) for each in raw]


def folded(p, length, border):
    if border in ("replicate", "constant", "fill") or length == 1:
        return np.clip(p, 0, length - 1)
    if border == "wrap":
        return p % length
    if border == "reflect":
        return np.minimum(p % (2 * length), (-1 - p) % (2 * length))
    return np.minimum(p % (2 * length - 2), -p % (2 * length - 2))


def in_pixels(map_xy, entry, length, coordinates):
    """The positions along the axis that the map's `entry` is for, and their derivative by it."""
    x, scale = np.clip(np.nan_to_num(map_xy[..., entry]), -(2.0**30), 2.0**30), 1.0
    if coordinates == "offset":
        x = x + np.indices(x.shape)[-1 - entry]
    elif coordinates != "pixel":
        scale = length / 2 if coordinates == "normalized" else (length - 1) / 2
        x = np.clip((x + 1) * scale - (0.5 if coordinates == "normalized" else 0), -(2.0**30), 2.0**30)
    return x, scale


def has_position(map_xy, shape, border="replicate", coordinates="pixel", interpolation=None):
    map_xy = np.asarray(map_xy).astype(np.float64)
    found = ~np.isnan(map_xy).any(axis=-1)
    for entry, length in enumerate(shape[:1:-1] if border == "fill" else ()):
        x, _ = in_pixels(map_xy, entry, length, coordinates)
        found &= (x >= -0.5) & (x < length - 0.5)
    return found


def axis_taps(map_xy, entry, length, interpolation, coordinates):
    """(index, weight, derivative) of each tap along the axis that the map's `entry` is for."""
    x, scale = in_pixels(map_xy, entry, length, coordinates)
    if interpolation.startswith("nearest"):
        whole = np.rint(x) if interpolation == "nearest" else np.floor(x + 0.5)
        return [(whole.astype(np.int64), np.ones_like(x), np.zeros_like(x))]
    q = np.floor(x).astype(np.int64)
    if interpolation == "bspline":
        return [(q + i, b_spline(x - q - i), scale * b_spline(x - q - i, derivative=True)) for i in (-1, 0, 1, 2)]
    if interpolation == "linear":
        return [(q, 1 - (x - q), np.full_like(x, -scale)), (q + 1, x - q, np.full_like(x, scale))]
    if interpolation.startswith("lanczos"):
        lobes = 4 if interpolation == "lanczos4" else 3
        return [(q + i, w, scale * slope) for i, (w, slope) in enumerate(lanczos(x - q, lobes), 1 - lobes)]
    a = {"cubic": -0.75, "catmull_rom": -0.5}[interpolation]
    return [(q + i, keys(x - q - i, a), scale * keys(x - q - i, a, derivative=True)) for i in (-1, 0, 1, 2)]


def taps(map_xy, shape, interpolation="linear", border="replicate", coordinates="pixel"):
    """For each tap: its index into (N, *spatial), whether it reads a pixel, its weight, and the weight's gradient."""
    map_xy = np.broadcast_to(np.asarray(map_xy).astype(np.float64), (shape[0], *map_xy.shape[1:]))
    lengths, images = shape[:1:-1], np.indices(map_xy.shape[:-1])[0]
    axes = [axis_taps(map_xy, i, length, interpolation, coordinates) for i, length in enumerate(lengths)]
    for tap in itertools.product(*axes):
        indices, weights, slopes = zip(*tap, strict=True)
        reads = has_position(map_xy, shape, border, coordinates)
        if border == "constant":
            reads &= np.all([(p >= 0) & (p < length) for p, length in zip(indices, lengths, strict=True)], axis=0)
        index = (images, *[folded(p, length, border) for p, length in zip(indices, lengths, strict=True)][::-1])
        gradient = [np.prod([*weights[:i], slopes[i], *weights[i + 1 :]], axis=0) for i in range(len(lengths))]
        yield index, reads[..., None], np.prod(weights, axis=0)[..., None], np.stack(gradient, axis=-1)


def channels_last(x):
    return np.moveaxis(np.asarray(x).astype(np.float64), 1, -1)


def weighed(weight, x):
    """A tap of weight 0 is not read. That allows for the rounding of Lanczos' sines."""
    return weight * np.where(abs(weight) < 1e-14, 0, x)


@np.errstate(invalid="ignore")
def forward(src, map_xy, border_value=0, **options):
    pixels, found = channels_last(src), taps(map_xy, src.shape, **options)
    return np.moveaxis(sum(weighed(w, np.where(reads, pixels[at], border_value)) for at, reads, w, _ in found), -1, 1)


@np.errstate(invalid="ignore")
def backward_data(map_xy, grad_out, shape, border_value=0, **options):
    total, upstream = channels_last(np.zeros(shape)), channels_last(grad_out)
    for at, reads, weight, _ in taps(map_xy, shape, **options):
        np.add.at(total, at, np.where(reads, weighed(weight, upstream), 0))
    return np.moveaxis(total, -1, 1)


@np.errstate(invalid="ignore")
def backward_map(src, map_xy, grad_out, border_value=0, **options):
    pixels, upstream = channels_last(src), channels_last(grad_out)
    total = sum(
        weighed(gradient, (upstream * np.where(reads, pixels[at], border_value)).sum(axis=-1, keepdims=True))
        for at, reads, _, gradient in taps(map_xy, src.shape, **options)
    )
    total = np.where(has_position(map_xy, src.shape, **options)[..., None], total, 0)
    return total.sum(axis=0, keepdims=True) if len(map_xy) == 1 else total


def labels(src, map_xy, border_value=0, **options):
    """Blends a plane of ones and zeros for each label. The weights must be exact, so that ties are."""
    names = sorted({*src.ravel().tolist(), border_value})
    shares = np.array([forward(src == name, map_xy, name == border_value, **options) for name in names])
    ranks = np.searchsorted(np.array(names, src.dtype), src)
    nearest = forward(ranks, map_xy, names.index(border_value), interpolation="nearest_up", **options).astype(int)
    nearest_wins = np.take_along_axis(shares, nearest[None], axis=0)[0] == shares.max(axis=0)
    return np.array(names, src.dtype)[np.where(nearest_wins, nearest, shares.argmax(axis=0))]


def as_in_warp(options):
    return {**options, "interpolation": "nearest_up"} if options.get("interpolation") == "nearest" else options


def maps_of(matrices, size, samples=1):
    """For matrices of shape (K, rows, columns): each sample's map, its homogeneous points, and the divisors."""
    rank = len(size)
    for offset in itertools.product((np.arange(samples) + 0.5) / samples - 0.5, repeat=rank):
        points = np.moveaxis(np.indices(size)[::-1], 0, -1) + offset
        points = np.concatenate([points, np.ones((*size, 1))], axis=-1)
        mapped = np.einsum("kij,...j->k...i", np.asarray(matrices, np.float64), points)
        divisor = mapped[..., rank:] if mapped.shape[-1] > rank else np.ones_like(mapped[..., :1])
        yield mapped[..., :rank] / np.where(divisor == 0, np.nan, divisor), points, divisor


def warp(src, matrices, size, samples=1, **options):
    return np.mean([forward(src, at, **as_in_warp(options)) for at, *_ in maps_of(matrices, size, samples)], axis=0)


def warp_backward_data(matrices, grad_out, shape, samples=1, **options):
    maps = maps_of(matrices, grad_out.shape[2:], samples)
    return np.mean([backward_data(at, grad_out, shape, **as_in_warp(options)) for at, *_ in maps], axis=0)


def warp_backward_matrix(src, matrices, grad_out, samples=1, **options):
    found = []
    for at, points, divisor in maps_of(matrices, grad_out.shape[2:], samples):
        slopes = backward_map(src, at, grad_out, **options) / divisor
        slopes = np.concatenate([slopes, -(slopes * at).sum(axis=-1, keepdims=True)], axis=-1)
        terms = slopes[..., : matrices.shape[1], None] * points[..., None, :]
        found.append(terms.reshape(len(matrices), -1, *matrices.shape[1:]).sum(axis=1))
    return np.mean(found, axis=0)
