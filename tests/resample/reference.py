"""Resampling as one dense float64 matrix for each axis, built from exact fractions, and the post-ops in NumPy."""

import math
from fractions import Fraction

import numpy as np

HALF = Fraction(1, 2)


def position(o, source, size, coordinates):
    if coordinates == "half_pixel":
        return (o + HALF) * Fraction(source, size) - HALF
    if coordinates == "align_corners":
        return o * Fraction(source - 1, size - 1) if size > 1 else Fraction(0)
    return o * Fraction(source, size)


def cubic(x, a):
    x = abs(x)
    if x <= 1:
        return (a + 2) * x**3 - (a + 3) * x**2 + 1
    return a * (x**3 - 5 * x**2 + 8 * x - 4) if x < 2 else 0


def lanczos(x, lobes):
    return float(np.sinc(x) * np.sinc(x / lobes)) if abs(x) < lobes and (x == 0 or x != round(x)) else 0


def b_spline(x):
    return sum(sign * max(end - abs(x), 0) ** 3 for sign, end in ((1, 2), (-4, 1))) / 6


# Each with how far it reaches.
KERNELS = {
    "linear": (lambda x: max(1 - abs(x), 0), 1),
    "cubic": (lambda x: cubic(x, -0.75), 2),
    "catmull_rom": (lambda x: cubic(x, -0.5), 2),
    "lanczos": (lambda x: lanczos(x, 3), 3),
    "lanczos4": (lambda x: lanczos(x, 4), 4),
    "bspline": (b_spline, 2),
}
_SPLINE_PADDING = 40


def _spline_rows(source, positions):
    """The spline through the source with its edges repeated far enough, by solving for its coefficients."""
    knots = np.arange(-_SPLINE_PADDING, source + _SPLINE_PADDING)
    at_knots = (4 * np.eye(len(knots)) + np.eye(len(knots), k=1) + np.eye(len(knots), k=-1)) / 6
    at_knots[0, 0] = at_knots[-1, -1] = 5 / 6
    coefficients = np.linalg.solve(at_knots, np.eye(source)[knots.clip(0, source - 1)])
    within = [min(max(s, knots[2]), knots[-3]) for s in positions]
    return np.array([[b_spline(float(s - k)) for k in knots.tolist()] for s in within]) @ coefficients


def matrix(source, size, interpolation="linear", coordinates="half_pixel", antialias=False, edges=None):
    """`edges` are those of a box along this axis."""
    left, right = map(Fraction, edges or (0, source))
    weights, step, antialias = (
        np.zeros((size, source)),
        (right - left) / size,
        antialias and interpolation in KERNELS.keys() - {"bspline"},
    )
    positions = [
        left + (o + HALF) * step - HALF if edges else position(o, source, size, coordinates) for o in range(size)
    ]
    if interpolation == "spline":
        return _spline_rows(source, positions)
    for s, row in zip(positions, weights, strict=True):
        if interpolation == "area":
            low, high = s + HALF - abs(step) / 2, s + HALF + abs(step) / 2
            for i in range(max(math.floor(low), 0), min(math.ceil(high), source)):
                row[i] = min(i + 1, high) - max(i, low)
        elif interpolation != "nearest":
            kernel, reach = KERNELS["catmull_rom" if antialias and interpolation == "cubic" else interpolation]
            stretch = max(abs(step), 1) if antialias else 1
            is_lost = antialias and edges and reach > 1 and max(-HALF - s, s + HALF - source) >= stretch / 2
            for i in () if is_lost else range(math.floor(s - reach * stretch), math.ceil(s + reach * stretch) + 1):
                if 0 <= i < source or not antialias:
                    row[min(max(i, 0), source - 1)] += kernel(float((i - s) / stretch))
        if not row.any():
            row[min(max(math.floor(s if coordinates == "asymmetric" else s + HALF), 0), source - 1)] = 1
        row /= row.sum()
    return weights


def matrices(src_size, size, interpolation="linear", box=None, border=None, **rule):
    rank = len(size)
    names = [interpolation] * rank if isinstance(interpolation, str) else interpolation
    edges = [None if box is None else (box[rank - 1 - axis], box[2 * rank - 1 - axis]) for axis in range(rank)]
    if border:
        assert rule.pop("coordinates", "half_pixel") == "half_pixel"
        axes = zip(src_size, size, names, edges, strict=True)
        return [with_border(np.eye(i), (o,), border, 0, x, interpolation=name, **rule).T for i, o, name, x in axes]
    return [matrix(*each[:3], edges=each[3], **rule) for each in zip(src_size, size, names, edges, strict=True)]


def apply(x, matrices):
    """To the last axes of `x`."""
    x = np.asarray(x).astype(np.float64)
    for axis, weights in enumerate(matrices, x.ndim - len(matrices)):
        x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
    return x


def forward(x, size, **rule):
    return apply(x, matrices(x.shape[-len(size) :], size, **rule))


def backward(grad, src_size, **rule):
    return apply(grad, [each.T for each in matrices(src_size, grad.shape[-len(src_size) :], **rule)])


PAD_MODES = {"replicate": "edge", "reflect": "symmetric", "reflect_101": "reflect", "wrap": "wrap"}


def extended(x, margins, border, fill=0):
    """`x` as float64, with so many more samples on each side of its last axes. `fill` broadcasts against it."""
    x, widths = np.asarray(x).astype(float), [(0, 0)] * (np.ndim(x) - len(margins)) + [(n, n) for n in margins]
    if border != "constant":
        return np.pad(x, widths, PAD_MODES[border])
    return np.where(np.pad(np.ones(x.shape, bool), widths), np.pad(x, widths), fill)


def with_border(x, size, border, fill=0, box=None, resize=forward, **rule):
    """`resize`, of a source that is extended further than any tap reaches."""
    rank, src_size = len(size), x.shape[-len(size) :]
    edges = np.reshape(np.array(box or (*[0] * rank, *src_size[::-1]), float), (2, rank))[:, ::-1]
    steps = (edges[1] - edges[0]) / size
    if border == "fill":
        centres = np.meshgrid(
            *[e + (np.arange(n) + 0.5) * s for e, n, s in zip(edges[0], size, steps, strict=True)], indexing="ij"
        )
        is_inside = np.all(
            [(each.round(9) >= 0) & (each.round(9) < n) for each, n in zip(centres, src_size, strict=True)], axis=0
        )
        return np.where(is_inside, resize(x.astype(float), size, box=box, **rule), fill)
    reach = 30 if "spline" in rule.get("interpolation", ()) else 4 * np.maximum(abs(steps), 1) + 1
    margins = np.ceil(np.maximum(np.maximum(-edges, edges - src_size).max(axis=0), 0) + reach).astype(int)
    return resize(extended(x, margins, border, fill), size, box=tuple((edges + margins)[:, ::-1].ravel()), **rule)


def labels(x, size, interpolation="label", **rule):
    """By one plane for each label."""
    names = [interpolation] * len(size) if isinstance(interpolation, str) else interpolation
    present, names = np.unique(x), [each.replace("label", "linear") for each in names]
    shares = np.array([forward(x == each, size, interpolation=names, **rule) for each in present])
    wins = shares > shares.max(axis=0) - 1e-9
    nearest = forward(np.searchsorted(present, x), size, interpolation="nearest", **rule).astype(int)
    return present[np.where(np.take_along_axis(wins, nearest[None], 0)[0], nearest, wins.argmax(axis=0))]


def without_nodata(x, size, nodata, min_valid=0.5, **rule):
    """The result, and where the share of valid weight is too near `min_valid` to tell."""
    is_valid = ~np.isnan(x.astype(float)) if math.isnan(nodata) else x != nodata
    total, share = forward(np.where(is_valid, x, 0), size, **rule), forward(is_valid, size, **rule)
    is_kept = (share > 0) & (share >= min_valid)
    return np.where(is_kept, total / np.where(is_kept, share, 1), nodata), abs(share - min_valid) < 1e-4


def with_alpha(x, size, **rule):
    """Axis 1 holds the channels."""
    alpha = forward(x[:, -1:], size, **rule)
    colours = forward(x[:, :-1].astype(float) * x[:, -1:], size, **rule)
    return np.concatenate([np.where(alpha > 0, colours / np.where(alpha > 0, alpha, 1), 0), alpha], axis=1)


BLOCKS = {"NHWCD4": 4, "nChw8c": 8, "nChw16c": 16}


def pack(x, layout, padding=0):
    """An array whose axes are N, C and the spatial ones, in a layout that has them all."""
    if layout not in BLOCKS:
        return np.ascontiguousarray(np.moveaxis(x, 1, -1) if layout.endswith("C") else x)
    block, (n, c, h, w) = BLOCKS[layout], x.shape
    padded = np.full((n, c + -c % block, h, w), padding).astype(x.dtype)
    padded[:, :c] = x
    order = (0, 3, 1, 4, 2) if layout == "NHWCD4" else (0, 1, 3, 4, 2)
    return np.ascontiguousarray(padded.reshape(n, -1, block, h, w).transpose(order))


def softplus(v):
    return np.logaddexp(0, v)


def sigmoid(v):
    return 1 / (1 + np.exp(-v))


ELTWISE = {
    "relu": lambda v, a, b: np.where(v <= 0, a * v if a else 0, v),
    "elu": lambda v, a, b: np.where(v > 0, v, a * np.expm1(v)),
    "linear": lambda v, a, b: a * v + b,
    "clip": lambda v, a, b: np.clip(v, a, b),
    "clip_v2": lambda v, a, b: np.clip(v, a, b),
    "hardsigmoid": lambda v, a, b: np.clip(a * v + b, 0, 1),
    "hardswish": lambda v, a, b: v * np.clip(a * v + b, 0, 1),
    "pow": lambda v, a, b: a * v**b,
    "abs": lambda v, a, b: np.abs(v),
    "square": lambda v, a, b: v * v,
    "sqrt": lambda v, a, b: np.sqrt(v),
    "logistic": lambda v, a, b: sigmoid(v),
    "swish": lambda v, a, b: v * sigmoid(a * v),
    "soft_relu": lambda v, a, b: softplus(a * v) / a,
    "mish": lambda v, a, b: v * np.tanh(softplus(v)),
    "gelu_erf": lambda v, a, b: v / 2 * (1 + np.vectorize(math.erf)(v / math.sqrt(2))),
    "gelu_tanh": lambda v, a, b: v / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))),
    "round": lambda v, a, b: np.rint(v),
    "exp": lambda v, a, b: np.exp(v),
    "log": lambda v, a, b: np.log(v),
    "tanh": lambda v, a, b: np.tanh(v),
}

BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
}
