"""The right result of any valid call, from its arguments as a user wrote them. An invalid call makes these fail."""

import functools
import math
import operator
from fractions import Fraction

import numpy as np

from tests.elemwise import reference as elemwise
from tests.filters import reference as filters
from tests.group_local import reference as group_local
from tests.lrn import reference as lrn
from tests.remap import reference as remap
from tests.resample import reference as resample

_BLOCKED = {name.upper(): name for name in ("NHWCD4", "nChw8c", "nChw16c")}


def _bounded(number):
    """An integer beyond float64 acts as any other that is merely enormous."""
    return max(-(10**60), min(number, 10**60)) if isinstance(number, int) else number


def _array(x):
    assert not isinstance(x, np.ma.MaskedArray)
    x = np.asarray(x)
    assert x.dtype.kind in "biufV"
    return x


def _word(given):
    return {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}.get(given.lower(), given.lower())


def _whole(given, count):
    numbers = [given] * count if np.ndim(given) == 0 else given
    assert len(numbers) == count
    return tuple(map(operator.index, numbers))


def _letters(layout, rank, spatial):
    if layout is not None:
        assert len(layout) == rank
        return layout.upper()
    return {spatial: "", spatial + 2: "NC"}[rank] + "DHW"[3 - spatial :]


def _standard(x, letters):
    """With the axes N, C and then the spatial ones."""
    full = letters + "".join(letter for letter in "NC" if letter not in letters)
    x = x.reshape(x.shape + (1,) * (len(full) - len(letters)))
    return x.transpose([full.index(letter) for letter in "NCDHW" if letter in full])


def _as(x, letters):
    if letters in _BLOCKED:
        return resample.pack(x, _BLOCKED[letters])
    present = [letter for letter in "NCDHW" if letter in "NC" + letters]
    dropped = [letter for letter in "NC" if letter not in letters]
    x = x.transpose([present.index(letter) for letter in (*letters, *dropped)])
    return x.reshape(x.shape[: len(letters)])


def elemwise_(mode, a, b):
    a, b = (x if type(x) in (int, float, bool) else _array(x) for x in (a, b))
    a, b = (x.view(np.uint8) if getattr(x, "dtype", None) == np.bool_ else x for x in (a, b))
    dtype = np.result_type(a, b) if np.result_type(a, b) != np.bool_ else np.dtype(np.uint8)
    if dtype.kind == "f" or mode.lower() not in elemwise.INTEGERS:
        dtype = dtype if dtype.kind == "f" else np.float64
        return elemwise.on_floats(mode.lower(), np.asarray(a, dtype), np.asarray(b, dtype))
    a, b = np.broadcast_arrays(np.asarray(a, dtype), np.asarray(b, dtype))
    return elemwise.on_integers(mode.lower(), a.ravel(), b.ravel()).reshape(a.shape)


def reorder(x, layout, out_layout, channels=None):
    x = _standard(_array(x), _letters(layout, np.ndim(x), None))
    assert channels in (None, x.shape[1])
    return _as(x, out_layout.upper())


def _gated(x, gate, bias):
    """Each as it is computed with, and the formula's sigmoid."""
    x, gate, bias = (np.float64(float(v)) if type(v) in (int, float, bool) else _array(v) for v in (x, gate, bias))
    return x.astype(float), 1 / (1 + np.exp(-gate.astype(float))), bias.astype(float)


def fuse(x, gate, bias, out_dtype=None):
    x, opening, bias = _gated(x, gate, bias)
    return (x + bias) * opening


def fuse_backward(x, gate, bias, grad_out):
    x, opening, bias = _gated(x, gate, bias)
    terms = opening * _array(grad_out)
    assert terms.shape == np.broadcast_shapes(x.shape, opening.shape, bias.shape)
    padded = (1,) * (terms.ndim - bias.ndim) + bias.shape
    return terms.sum(tuple(axis for axis, length in enumerate(padded) if length == 1)).reshape(bias.shape)


def _masked(blend, x, fill, picks, nodata=None, min_valid=0.5, alpha=None, out_dtype=None, post_ops=()):
    """`blend` takes standard images and a fill for each channel, and is linear in both."""
    assert not post_ops and 0 <= min_valid <= 1 and alpha in (None, 0, 1)
    fill = np.broadcast_to(fill, x.shape[1]).astype(float)
    if alpha and not picks:
        weights = blend(x[:, -1:], fill[-1:])
        colours = blend(x[:, :-1].astype(float) * x[:, -1:], fill[:-1] * fill[-1])
        return np.concatenate([np.where(weights <= 0, 0, colours / weights), weights], axis=1)
    if nodata is None:
        return blend(x, fill)
    nodata = float(np.array(float(nodata)).astype(x.dtype))
    is_valid, fill_is_valid = ((each == each) if math.isnan(nodata) else each != nodata for each in (x, fill))
    total, share = blend(np.where(is_valid, x, 0), np.where(fill_is_valid, fill, 0)), blend(is_valid, fill_is_valid)
    return np.where((share > 0) & (share >= min_valid - 1e-9), total / share, nodata)


class _Sampling:
    """`positions` is a map or a matrix of `rank` spatial axes, and has `axes` axes without its K."""

    def __init__(self, positions, rank, axes, shape, dtype, index, layout, channels, border_value, **words):
        self.letters, has_batch = _letters(layout, len(shape), rank), positions.ndim > axes
        self.result_letters = "N" + self.letters if has_batch and "N" not in self.letters else self.letters
        self.shape = _standard(np.empty(shape), self.letters).shape
        positions = positions if has_batch else positions[None]
        assert channels in (None, self.shape[1]) and positions.ndim == axes + 1
        if index is None:
            count = np.broadcast_shapes(self.shape[:1], positions.shape[:1])
            index = np.broadcast_to(np.arange(self.shape[0]), count)
        else:
            assert has_batch and len(index) == len(positions) and all(0 <= each < self.shape[0] for each in index)
        self.index = np.array([operator.index(each) for each in index], int)
        self.positions = np.broadcast_to(positions, (len(index), *positions.shape[1:]))
        fill = self.given_fill = np.asarray(_bounded(0 if border_value is None else border_value), np.float64)
        if dtype.kind in "iu":
            fill = np.clip(np.nan_to_num(fill), np.iinfo(dtype).min, np.iinfo(dtype).max)
            fill = np.trunc(fill + np.copysign(0.5, fill))
        self.fill = fill.astype(dtype) if dtype.kind in "fb" else fill
        self.options = {name: _word(x) if isinstance(x, str) else operator.index(x) for name, x in words.items()}

    def forward(self, function, src, out_layout=None, **finish):
        def blend(x, fill):
            return function(x[self.index], self.positions, border_value=fill, **self.options)

        picks = self.options["interpolation"].startswith("nearest")
        converts = finish["out_dtype"] is not None and np.dtype(finish["out_dtype"]) != _array(src).dtype
        fill = self.given_fill if converts else self.fill
        result = _masked(blend, _standard(_array(src), self.letters), fill, picks, **finish)
        return _as(result, (out_layout or self.result_letters).upper())

    def backward_data(self, function, grad_out):
        upstream, total = _standard(_array(grad_out), self.result_letters), np.zeros(self.shape)
        np.add.at(
            total, self.index, function(self.positions, upstream, (len(self.index), *self.shape[1:]), **self.options)
        )
        return _as(total, self.letters)

    def backward_positions(self, function, src, grad_out, shape):
        images, upstream = _standard(_array(src), self.letters), _standard(_array(grad_out), self.result_letters)
        total = function(images[self.index], self.positions, upstream, border_value=self.fill, **self.options)
        return (total if total.size == math.prod(shape) else total.sum(axis=0)).reshape(shape)


def _by_map(map_xy, shape, dtype, **options):
    given = _array(map_xy)
    return _Sampling(given, given.shape[-1], given.shape[-1] + 1, tuple(shape), dtype, **options)


def _by_matrix(matrix, shape, dtype, **options):
    given = _array(matrix)
    return _Sampling(given, given.shape[-1] - 1, 2, tuple(shape), dtype, **options)


def _finish(options):
    return {name: options.pop(name) for name in ("out_layout", "out_dtype", "post_ops", "nodata", "min_valid", "alpha")}


def remap_(src, map_xy, **options):
    finish = _finish(options)
    return _by_map(map_xy, np.shape(src), _array(src).dtype, **options).forward(remap.forward, src, **finish)


def remap_backward_data(map_xy, grad_out, src_shape, **options):
    return _by_map(map_xy, src_shape, _array(grad_out).dtype, **options).backward_data(remap.backward_data, grad_out)


def remap_backward_map(src, map_xy, grad_out, **options):
    call = _by_map(map_xy, np.shape(src), _array(src).dtype, **options)
    return call.backward_positions(remap.backward_map, src, grad_out, np.shape(map_xy))


def warp(src, matrix, size, **options):
    finish = _finish(options)
    call = _by_matrix(matrix, np.shape(src), _array(src).dtype, **options)
    size = call.shape[2:] if size is None else _whole(size, len(call.shape) - 2)
    return call.forward(functools.partial(remap.warp, size=size), src, **finish)


def warp_backward_data(matrix, grad_out, src_shape, **options):
    call = _by_matrix(matrix, src_shape, _array(grad_out).dtype, **options)
    return call.backward_data(remap.warp_backward_data, grad_out)


def warp_backward_matrix(src, matrix, grad_out, **options):
    call = _by_matrix(matrix, np.shape(src), _array(src).dtype, **options)
    return call.backward_positions(remap.warp_backward_matrix, src, grad_out, np.shape(matrix))


def _separably(x, letters, matrices, total, reads_fill, picks, transposed, channels=None, border_value=None, **options):
    """Applies a matrix to each spatial axis. The weights that they lack of the `total` go to the fill.

    Where those may cancel, `reads_fill` says which outputs have any.
    """
    assert channels in (None, x.shape[1])
    fill = np.array(options.get("nodata") or 0 if border_value is None else border_value, object)
    fill = np.broadcast_to(np.vectorize(_bounded, "O")(fill).astype(float), x.shape[1])
    if x.dtype.kind in "iu" and options.get("out_dtype") is None:
        fill = np.nan_to_num(np.trunc(fill + np.copysign(0.5, fill))).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    elif options.get("out_dtype") is None:
        fill = fill.astype(x.dtype)
    matrices = [each.T for each in matrices] if transposed else matrices

    def blend(x, fill):
        finite = np.isfinite(x)  # the reference multiplies by whole matrices, whose zeros would spread a NaN
        spoiled = resample.apply(~finite, [abs(each) for each in matrices])
        lacking = 0 if transposed else total - resample.apply(np.ones(x.shape[2:]), matrices)
        filled = np.where(
            abs(lacking) > 1e-12 if reads_fill is None else reads_fill,
            lacking * fill.reshape(-1, *[1] * len(matrices)),
            0,
        )
        return np.where(spoiled, np.nan, resample.apply(np.where(finite, x, 0), matrices)) + filled

    return _masked(blend, x, fill, picks, **options), letters


def _images(x, per_axis, layout):
    """The standard images, and the letters of their layout."""
    x = _array(x)
    spatial = sum(map(layout.upper().count, "DHW")) if layout else len(per_axis) if np.iterable(per_axis) else x.ndim
    letters = _letters(layout, x.ndim, spatial)
    return _standard(x, letters), letters


def _resize(x, size, scale, layout, transposed=False, box=None, border=None, **options):
    """The standard result, and the letters of the source's layout."""
    assert (size is None) != (scale is None)
    x, letters = _images(x, scale if size is None else size, layout)
    spatial, box = x.ndim - 2, None if box is None else [float(each) for each in box]
    if size is None:
        lengths = x.shape[2:] if box is None else abs(np.subtract(box[spatial:], box[:spatial]))[::-1]
        factors = np.broadcast_to(np.array(scale, object), spatial)
        size = [max(1, math.floor(round(n * float(factor), 5))) for n, factor in zip(lengths, factors, strict=True)]
    rule = {name: options.pop(name) for name in ("interpolation", "coordinates", "antialias") if name in options}
    rule = {name: _word(value) if isinstance(value, str) else value for name, value in rule.items()}
    size = _whole(size, spatial)
    if not (x.size and all(size)):
        return np.zeros((*x.shape[:2], *size)), letters
    sizes = (size, x.shape[2:]) if transposed else (x.shape[2:], size)
    matrices = resample.matrices(*sizes, box=box, border=border and _word(border), **rule)
    return _separably(x, letters, matrices, 1, None, rule.get("interpolation") == "nearest", transposed, **options)


def resample_(src, size=None, scale=None, out_layout=None, **options):
    result, letters = _resize(src, size, scale, **options)
    return _as(result, (out_layout or letters).upper())


def resample_backward(grad_out, src_size, out_layout, **options):
    result, letters = _resize(grad_out, src_size, None, transposed=True, **options)
    return _as(result, (out_layout or letters).upper())


def _filter(per_axis, kernel_of, layout, out_layout, border, src=None, grad_out=None, **options):
    x, letters = _images(grad_out if src is None else src, per_axis, layout)
    kernels = [kernel_of(axis) for axis in range(x.ndim - 2)]
    matrices = [filters.matrix(*pair, _word(border)) for pair in zip(x.shape[2:], kernels, strict=True)]
    counts = [
        filters.matrix(n, np.not_equal(each, 0), _word(border)) for n, each in zip(x.shape[2:], kernels, strict=True)
    ]
    reads_fill = src is not None and resample.apply(np.ones(x.shape[2:]), counts) < math.prod(
        map(np.count_nonzero, kernels)
    )
    result, _ = _separably(
        x, letters, matrices, math.prod(map(np.sum, kernels)), reads_fill, False, src is None, **options
    )
    return _as(result, (out_layout or letters).upper())


def _entry(given, axis):
    return given[axis] if np.iterable(given) else given


def gaussian(sigma, order, truncate, **options):
    def kernel_of(axis):
        own = float(_entry(sigma, axis))
        return filters.gaussian_kernel(own, int(_entry(order, axis)), float(truncate)) if own > 1e-15 else [1]

    return _filter(sigma if np.iterable(sigma) else order, kernel_of, **options)


def box_filter(size, **options):
    return _filter(size, lambda axis: np.full(_entry(size, axis), 1 / int(_entry(size, axis))), **options)


def correlate(weights, **options):
    return _filter(weights, lambda axis: np.array([1] if weights[axis] is None else weights[axis], float), **options)


def spline_coefficients(src, border, layout):
    x, letters = _images(src, None, layout)
    inverses = [np.linalg.inv(filters.matrix(length, np.array([1, 4, 1]) / 6, _word(border))) for length in x.shape[2:]]
    return _as(_separably(x, letters, inverses, 1, None, False, False)[0], letters)


gaussian_backward, box_filter_backward, correlate_backward = gaussian, box_filter, correlate


def resample_many(images, size, boxes, index, out_layout, **options):
    if index is None:
        index = range(len(images)) if boxes is None or len(images) > 1 else [0] * len(boxes)
    pairs = zip(index, [None] * len(index) if boxes is None else boxes, strict=True)
    results, letters = zip(*(_resize(images[i], size, None, box=x, **options) for i, x in pairs), strict=True)
    return _as(np.concatenate(results), (out_layout or "N" + letters[0]).upper())


def _normalise(function, arrays, size=5, layout=None, channels=None, **options):
    arrays = [_array(x) if layout is None else _standard(_array(x), _letters(layout, np.ndim(x), None)) for x in arrays]
    assert channels in (None, arrays[0].shape[1])
    size, axes = operator.index(size), 1 if _word(options["mode"]) == "across" else arrays[0].ndim - 2
    options["alpha"] = float(Fraction(float(options["alpha"])) * Fraction(_bounded(size), size) ** axes)
    options = {name: _word(x) if isinstance(x, str) else float(np.float32(x)) for name, x in options.items()}
    result = function(*arrays, _bounded(size), **options) if arrays[0].size else arrays[0]
    return result if layout is None else _as(result, layout.upper())


def lrn_(src, **options):
    return _normalise(lrn.forward, [src], **options)


def lrn_backward(src, grad_out, **options):
    return _normalise(lambda *given, **more: lrn.backward(*given, **more)[0], [src, grad_out], **options)


def _steps(rank, options):
    return {name: _whole(given, rank - 2) for name, given in options.items()}


def group_local_(src, weight, bias=None, **options):
    return group_local.forward(_array(src), _array(weight), bias, **_steps(np.ndim(src), options))


def group_local_backward_data(weight, grad_out, src_shape, **options):
    return group_local.backward_data(
        _array(weight), _array(grad_out), tuple(src_shape), **_steps(len(src_shape), options)
    )


def group_local_backward_weight(src, grad_out, weight_shape, **options):
    return group_local.backward_weight(
        _array(src), _array(grad_out), tuple(weight_shape), **_steps(np.ndim(src), options)
    )


def group_local_weight_shape(src_shape, out_channels, kernel_size, groups=1, stride=1, padding=0, dilation=1):
    _, channels, *sides = map(operator.index, src_shape)
    assert channels % groups == out_channels % groups == 0
    taps, *steps = (_whole(each, len(sides)) for each in (kernel_size, stride, padding, dilation))
    positions = [(n + 2 * p - d * (f - 1) - 1) // s + 1 for n, f, s, p, d in zip(sides, taps, *steps, strict=True)]
    assert min(positions) > 0
    return (groups, *positions, channels // groups, *taps, out_channels // groups)


def expected(name, arguments):
    with np.errstate(all="ignore"):
        return (globals().get(f"{name}_") or globals()[name.replace(".", "_")])(**arguments)
