"""The right result of any valid call, from its arguments as a user wrote them. An invalid call makes these fail."""

import math
import operator

import numpy as np

from tests.elemwise import reference as elemwise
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


class _Warp:
    def __init__(self, map_xy, shape, dtype, layout=None, channels=None, border_value=0, **words):
        given = _array(map_xy)
        self.map_shape, self.letters = given.shape, _letters(layout, len(shape), given.shape[-1])
        self.map = given[None] if given.ndim == given.shape[-1] + 1 else given
        self.shape = _standard(np.empty(shape), self.letters).shape
        assert channels in (None, self.shape[1])
        fill = np.asarray(_bounded(border_value), np.float64)
        if dtype.kind in "iu":
            fill = np.clip(np.nan_to_num(fill), np.iinfo(dtype).min, np.iinfo(dtype).max)
        fill = fill.astype(dtype) if dtype.kind in "fb" else fill
        self.options = {name: _word(word) for name, word in words.items()} | {"border_value": fill}

    def standard(self, x):
        return _standard(_array(x), self.letters)


def remap_(src, map_xy, **options):
    warp = _Warp(map_xy, np.shape(src), _array(src).dtype, **options)
    return _as(remap.forward(warp.standard(src), warp.map, **warp.options), warp.letters)


def remap_backward_data(map_xy, grad_out, src_shape, **options):
    warp = _Warp(map_xy, tuple(src_shape), _array(grad_out).dtype, **options)
    return _as(remap.backward_data(warp.map, warp.standard(grad_out), warp.shape, **warp.options), warp.letters)


def remap_backward_map(src, map_xy, grad_out, **options):
    warp = _Warp(map_xy, np.shape(src), _array(src).dtype, **options)
    total = remap.backward_map(warp.standard(src), warp.map, warp.standard(grad_out), **warp.options)
    return (total if len(warp.map) == len(total) else total.sum(axis=0)).reshape(warp.map_shape)


def _resize(function, x, size, scale, layout=None, out_layout=None, channels=None, out_dtype=None, post_ops=(), **rule):
    x, given = _array(x), scale if size is None else size
    spatial = sum(map(layout.upper().count, "DHW")) if layout else np.size(given)
    letters = _letters(layout, x.ndim, spatial)
    x = _standard(x, letters)
    assert channels in (None, x.shape[1]) and (size is None) != (scale is None) and not post_ops
    if size is None:
        size = [
            max(1, math.floor(n * float(s))) for n, s in zip(x.shape[2:], np.broadcast_to(scale, spatial), strict=True)
        ]
    rule = {name: _word(value) if isinstance(value, str) else value for name, value in rule.items()}
    size = _whole(size, spatial)
    result = np.zeros((*x.shape[:2], *size))
    if x.size and all(size):  # the reference multiplies by whole matrices, whose zeros would spread a NaN
        finite = np.isfinite(x)
        result = np.where(function(~finite, size, **rule), np.nan, function(np.where(finite, x, 0), size, **rule))
    return _as(result, (out_layout or letters).upper())


def resample_(src, size=None, scale=None, **options):
    return _resize(resample.forward, src, size, scale, **options)


def resample_backward(grad_out, src_size, **options):
    return _resize(resample.backward, grad_out, src_size, None, **options)


def _normalise(function, arrays, size=5, layout=None, channels=None, **options):
    arrays = [_array(x) if layout is None else _standard(_array(x), _letters(layout, np.ndim(x), None)) for x in arrays]
    assert channels in (None, arrays[0].shape[1])
    options = {name: _word(x) if isinstance(x, str) else float(np.float32(x)) for name, x in options.items()}
    result = function(*arrays, _bounded(operator.index(size)), **options) if arrays[0].size else arrays[0]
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
        return (globals().get(f"{name}_") or globals()[name])(**arguments)
