"""Local response normalization in float64, on arrays of shape (N, C, ...), straight from its definition."""

import numpy as np

BLOCKS = {"nChw8c": 8, "nChw16c": 16, "NHWCD4": 4}


def window(size, even_window):
    if size % 2:
        return size // 2, size // 2
    return size // 2 - (even_window != "before"), size // 2 - (even_window != "after")


def window_sum(terms, axes, before, after):
    for axis in axes:
        rows = np.moveaxis(terms, axis, 0)
        sums = [rows[max(p - before, 0) : p + after + 1].sum(axis=0) for p in range(len(rows))]
        terms = np.moveaxis(np.array(sums), 0, axis)
    return terms


def _omega(x, size, alpha, k, mode, even_window):
    axes = (1,) if mode == "across" else range(2, x.ndim)
    scale = alpha / size ** len(axes)
    return k + scale * window_sum(x * x, axes, *window(size, even_window)), axes, scale


@np.errstate(all="ignore")
def forward(x, size=5, alpha=1e-4, beta=0.75, k=1.0, mode="across", even_window="shrink"):
    x = x.astype(np.float64)
    return x * _omega(x, size, alpha, k, mode, even_window)[0] ** -beta


@np.errstate(all="ignore")
def backward(x, g, size=5, alpha=1e-4, beta=0.75, k=1.0, mode="across", even_window="shrink"):
    """The gradient, and the sum of its terms' magnitudes, to which rounding errors are proportional."""
    x, g = x.astype(np.float64), g.astype(np.float64)
    omega, axes, scale = _omega(x, size, alpha, k, mode, even_window)
    own = g * omega**-beta
    shared, factor, mirrored = own * x / omega, 2 * scale * beta * x, window(size, even_window)[::-1]
    gradient = own - factor * window_sum(shared, axes, *mirrored)
    return gradient, abs(own) + abs(factor) * window_sum(abs(shared), axes, *mirrored)


def to_layout(x, layout, padding=0):
    """An (N, C, ...) array as a dense one in `layout`, with `padding` in the spare lanes."""
    if layout in BLOCKS:
        n, channels, height, width = x.shape
        padded = np.full((n, channels + -channels % BLOCKS[layout], height, width), padding, x.dtype)
        padded[:, :channels] = x
        blocks = padded.reshape(n, -1, BLOCKS[layout], height, width)
        return blocks.transpose((0, 3, 1, 4, 2) if layout == "NHWCD4" else (0, 1, 3, 4, 2)).copy()
    x = np.moveaxis(x, 1, -1) if layout.endswith("C") else x
    return (x if layout.startswith("N") else x[0]).copy()
