"""Group-local convolution in float64, one output position and one tap at a time."""

import itertools

import numpy as np


def _inside_taps(src_shape, weight_shape, stride=1, padding=0, dilation=1):
    """For each tap that is inside: its index in a grouped source, in the weight, and in a grouped output."""
    rank = len(src_shape) - 2
    parameters = [each if isinstance(each, tuple | list) else [each] * rank for each in (stride, padding, dilation)]
    axes = [
        [(j * s - p + v * d, j, v) for j in range(outputs) for v in range(taps) if 0 <= j * s - p + v * d < size]
        for size, outputs, taps, s, p, d in zip(
            src_shape[2:], weight_shape[1 : rank + 1], weight_shape[rank + 2 : -1], *parameters, strict=True
        )
    ]
    for combination in itertools.product(*axes):
        pixel, position, tap = zip(*combination, strict=True)
        yield (..., *pixel), (slice(None), *position, slice(None), *tap), (..., *position)


def _grouped(x, groups):
    return np.asarray(x, np.float64).reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])


def _ungrouped(x):
    return x.reshape(x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:])


def forward(src, weight, bias=None, **options):
    x, w = _grouped(src, weight.shape[0]), np.asarray(weight, np.float64)
    out = np.zeros((*x.shape[:2], w.shape[-1], *w.shape[1 : src.ndim - 1]))
    for pixel, tap, position in _inside_taps(src.shape, w.shape, **options):
        out[position] += np.einsum("ngc,gck->ngk", x[pixel], w[tap])
    return _ungrouped(out) + (0 if bias is None else np.asarray(bias, np.float64))


def backward_data(weight, grad_out, src_shape, **options):
    w, dy = np.asarray(weight, np.float64), _grouped(grad_out, weight.shape[0])
    out = _grouped(np.zeros(src_shape), w.shape[0])
    for pixel, tap, position in _inside_taps(src_shape, w.shape, **options):
        out[pixel] += np.einsum("ngk,gck->ngc", dy[position], w[tap])
    return _ungrouped(out)


def backward_weight(src, grad_out, weight_shape, **options):
    x, dy = _grouped(src, weight_shape[0]), _grouped(grad_out, weight_shape[0])
    out = np.zeros(weight_shape)
    for pixel, tap, position in _inside_taps(src.shape, weight_shape, **options):
        out[tap] = np.einsum("ngc,ngk->gck", x[pixel], dy[position])
    return out
