"""Each array of a call, and its `out`, may lie in memory in any way, whatever `layout` calls its axes."""

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import random

SIZE, RESULT_SIZE = (9, 21), (6, 19)
_GATE = xk.fuse(lambda x, gate: x * xk.math.relu(gate))


def scattered(x, rng):
    """An equal array whose axes are in another order in memory, some of them reversed or with gaps."""
    usual = [np.arange(x.ndim), np.roll(np.arange(x.ndim), 1), np.roll(np.arange(x.ndim), -1)]
    usual += [np.r_[0, np.roll(np.arange(1, x.ndim), step)] for step in (1, -1)]
    order = usual[rng.integers(len(usual))] if rng.random() < 0.8 else rng.permutation(x.ndim)
    steps = rng.choice([1, 2, -1], x.ndim, p=[0.86, 0.07, 0.07])
    lengths = np.array(x.shape)[order]
    memory = np.full(lengths * abs(steps) + (rng.random(x.ndim) < 0.15), 99, x.dtype)
    view = memory[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, lengths))]
    view = view.transpose(np.argsort(order))
    view[...] = x
    return view


def calls(rng, layout, channels, dtype):
    def image(size):
        return random(rng, (2, channels, *size) if layout == "NCHW" else (2, *size, channels), dtype)

    src, other, grad, named = image(SIZE), image(SIZE), image(RESULT_SIZE), {"layout": layout}
    where = rng.uniform(-1, SIZE[::-1], (2, *RESULT_SIZE, 2)).astype("float32")
    matrix = np.eye(2, 3) + rng.uniform(-0.2, 0.2, (2, 2, 3))
    finish = {"out_layout": "NHWC" if layout == "NCHW" else "NCHW", "out_dtype": "float32", **named}
    return {
        "remap": (xk.remap, [src, where], named),
        "remap, finished": (xk.remap, [src, where], finish),
        "remap_backward_data": (xk.remap_backward_data, [where, grad], {"src_shape": src.shape, **named}),
        "remap_backward_map": (xk.remap_backward_map, [src, where, grad], named),
        "warp": (xk.warp, [src, matrix], {"interpolation": "nearest", **named}),
        "warp_backward_data": (xk.warp_backward_data, [matrix, grad], {"src_shape": src.shape, **named}),
        "warp_backward_matrix": (xk.warp_backward_matrix, [src, matrix, grad], named),
        "resample": (xk.resample, [src], {"size": RESULT_SIZE, **named}),
        "resample, finished": (xk.resample, [src], {"size": RESULT_SIZE, **finish}),
        "resample_backward": (xk.resample_backward, [grad], {"src_size": SIZE, **named}),
        "lrn": (xk.lrn, [src], {"alpha": 1, **named}),
        "lrn_backward": (xk.lrn_backward, [src, other], {"alpha": 1, "mode": "within", **named}),
        "fuse": (_GATE, [src, other[:1, :, :1]], {}),
        "fuse's gradient": (_gate_gradient, [src, other[:1, :, :1], other], {}),
    }


def _gate_gradient(x, gate, grad_out, out=None, device=None):
    out = None if out is None else (None, out)
    return _GATE.backward(x, gate, grad_out=grad_out, wrt=(1,), out=out, device=device)[1]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", calls(np.random.default_rng(0), "NCHW", 1, "float32"))
def test_any_strides_give_the_bits_of_dense_arrays(name, layout, rng, device):
    for channels in (1, 3, 8, 20) if device == "cpu" else (3, 8):
        function, arrays, options = calls(rng, layout, channels, "float32")[name]
        expected = function(*arrays, **options)
        for _ in range(60 if device == "cpu" else 4):
            given = [scattered(each, rng) for each in arrays]
            out = scattered(np.zeros_like(expected), rng) if rng.random() < 0.5 else None
            assert_same_bits(function(*given, **options, out=out, device=device), expected)
