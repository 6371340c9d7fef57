"""One ordinary float32 call of each operator, for the tests that every operator must pass."""

import xkern as xk
from tests.support.data import random

_IMAGE, _WARPED, _WEIGHT, _FILTERED = (2, 4, 9, 10), (2, 4, 7, 11), (2, 7, 8, 2, 3, 3, 3), (2, 6, 7, 8)


def _sample(operator, shapes, *arguments, **options):
    def make(rng):
        arrays = [random(rng, shape) * (5 if shape[-1] == 2 else 1) for shape in shapes]  # maps spread out
        return lambda *given, **more: operator(*given, *arguments, **options, **more), arrays

    return make


def _resample_two(first, second, *arguments, **options):
    return xk.resample_many([first, second], *arguments, **options)


def _warp_backward_data(grad_out, matrix, *arguments, **options):
    """The first array of a sample is the one that decides its result's kind."""
    return xk.warp_backward_data(matrix, grad_out, *arguments, **options)


SAMPLES = {
    "elemwise": _sample(xk.binary.sub, [_IMAGE, (4, 1, 10)]),
    "fuse": _sample(xk.fuse(lambda x, gate, bias: xk.math.silu(x + bias) * gate), [_IMAGE, _IMAGE, (4, 1, 10)]),
    "reorder": _sample(xk.reorder, [_IMAGE], "NCHW", "NHWC"),
    "remap": _sample(xk.remap, [_IMAGE, (2, 7, 11, 2)]),
    "remap_backward_data": _sample(xk.remap_backward_data, [(2, 7, 11, 2), _WARPED], _IMAGE),
    "remap_backward_map": _sample(xk.remap_backward_map, [_IMAGE, (2, 7, 11, 2), _WARPED]),
    "resample": _sample(xk.resample, [_IMAGE], (7, 11)),
    "resample_backward": _sample(xk.resample_backward, [_WARPED], (9, 10)),
    "resample_many": _sample(_resample_two, [_IMAGE[1:], (4, 6, 13)], (7, 11), layout="CHW"),
    "gaussian": _sample(xk.gaussian, [_IMAGE], (0.7, 1.2)),
    "gaussian_backward": _sample(xk.gaussian_backward, [_IMAGE], (0.7, 1.2), order=1),
    "box_filter": _sample(xk.box_filter, [_IMAGE], (3, 4)),
    "box_filter_backward": _sample(xk.box_filter_backward, [_IMAGE], (3, 5)),
    "correlate": _sample(xk.correlate, [_IMAGE], [[1, 2], [-1, 0, 1]], border="wrap"),
    "correlate_backward": _sample(xk.correlate_backward, [_IMAGE], [[1, 2], None], border="replicate"),
    "spline_coefficients": _sample(xk.spline_coefficients, [_IMAGE], layout="NCHW"),
    "warp": _sample(xk.warp, [_IMAGE, (2, 2, 3)], (7, 11)),
    "warp_backward_data": _sample(_warp_backward_data, [_WARPED, (2, 2, 3)], _IMAGE),
    "warp_backward_matrix": _sample(xk.warp_backward_matrix, [_IMAGE, (2, 2, 3), _WARPED]),
    "lrn": _sample(xk.lrn, [_IMAGE], alpha=1),
    "lrn_backward": _sample(xk.lrn_backward, [_IMAGE, _IMAGE], alpha=1),
    "group_local": _sample(xk.group_local, [_IMAGE, _WEIGHT]),
    "group_local_backward_data": _sample(xk.group_local_backward_data, [_WEIGHT, _FILTERED], _IMAGE),
    "group_local_backward_weight": _sample(xk.group_local_backward_weight, [_IMAGE, _FILTERED], _WEIGHT),
}
