"""Arrays in files, whose slices may have another dtype than they declare, and Dask's graphs over them."""

import dask.array as da
import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import random
from tests.support.process import python
from xkern.compat import cv2, onnx


class Scaled:
    """As a scaled NIfTI's `dataobj` or a packed netCDF variable: it declares the stored type, and gives floats."""

    dtype = np.dtype("int16")

    def __init__(self, values):
        self._values, self.shape, self.ndim = values, values.shape, values.ndim

    def __array__(self, dtype=None, copy=None):
        return self._values.copy()

    def __getitem__(self, where):
        return self._values[where].copy()


_TURN = [[0.8, -0.6, -9], [0.6, 0.8, 4]]
LAZY_CALLS = {
    "resample": lambda x: xk.resample(x, (9, 31)),
    "box": lambda x: xk.resample(x, (9, 31), box=(2, 1, 17.5, 20)),
    "nearest": lambda x: xk.resample(x, (9, 31), box=(2, 1, 17, 20), interpolation="nearest"),
    "warp": lambda x: xk.warp(x, _TURN, (40, 40), border_value=0.5),
    "spline": lambda x: xk.warp(x, _TURN, interpolation="spline"),
    "elemwise": lambda x: xk.binary.add(x, 1),
    "reorder": lambda x: xk.reorder(x, "HW", "NHW"),
}
CALLS = LAZY_CALLS | {
    "many": lambda x: xk.resample_many([x], (4, 5), boxes=[(2, 1, 17, 20)]),
    "operand": lambda x: xk.resample(np.ones((3, 3)), x.shape, post_ops=[xk.post.binary("mul", x)]),
    "cv2": lambda x: cv2.resize(x, (5, 4)),
    "onnx": lambda x: onnx.resize(x, sizes=[5, 4], mode="linear"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_scaled_store_gives_the_result_of_its_values(name, rng):
    values = 40 + random(rng, (60, 24), "float64")
    for _ in range(2):
        assert_same_bits(CALLS[name](Scaled(values)), CALLS[name](values))


@pytest.mark.parametrize("chunks", [-1, 6])
@pytest.mark.parametrize("name", LAZY_CALLS)
def test_so_does_a_dask_array_over_it(name, chunks, rng):
    values = 40 + random(rng, (60, 24), "float64")
    lazy = da.from_array(Scaled(values), -1 if name == "reorder" else chunks)
    assert_same_bits(CALLS[name](lazy).compute(), CALLS[name](values))


@pytest.mark.parametrize("chunks", [-1, (1, 1, 4, 4)])
@pytest.mark.parametrize(
    ("call", "option"),
    [
        (lambda x, box: xk.resample(x, (5, 5), box=box), [1.0, 1, 6, 7]),
        (lambda x, size: xk.resample(x, size), [5, 6]),
        (lambda x, fill: xk.warp(x, _TURN, border_value=fill), [1.0, 2, 3]),
        (lambda x, fill: xk.warp(x, _TURN, border_value=fill), 4.0),
        (lambda x, matrix: xk.warp(x, matrix), _TURN),
        (lambda x, index: xk.warp(x, [_TURN], index=index), [0]),
        (lambda x, nodata: xk.resample(x.round(), (5, 5), nodata=nodata), 0.0),
        (lambda x, number: xk.binary.mul(x, number), 2.0),
        (lambda x, row: xk.binary.mul(x, row), list(range(8))),
        (lambda x, gain: xk.resample(x, (5, 5), post_ops=[xk.post.binary("mul", gain)]), [1.0, 2, 3, 4, 5]),
        (lambda x, alpha: xk.lrn(x.rechunk(-1) if hasattr(x, "dask") else x, alpha=alpha), 1.0),
    ],
)
def test_a_graph_does_not_see_later_changes(call, option, chunks, rng):
    x, option = random(rng, (2, 3, 8, 8)), np.array(option)
    lazy, expected = call(da.from_array(x, chunks), option), call(x, option)
    option += 1
    assert_same_bits(lazy.compute(), expected)


def test_query_planning_is_refused_by_name():
    with pytest.raises(AssertionError, match="TypeError: lrn: Dask's array.query-planning is not supported"):
        python("import dask.array as da, xkern; xkern.lrn(da.ones((2, 3)))", DASK_ARRAY__QUERY_PLANNING="True")
