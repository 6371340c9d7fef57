"""A store is read, and a spline is prefiltered, only where a call samples."""

import numpy as np
import pytest

import xkern as xk
from tests.remap.support import BORDERS
from tests.support.compare import assert_same_bits
from tests.support.data import random
from tests.support.launches import forget_calls
from xkern.plans import spline


class Store:
    """Takes only plain slices, as h5py's datasets do, and counts the samples that are read."""

    def __init__(self, values):
        self._values, self.shape, self.dtype, self.read = values, values.shape, np.dtype("int16"), 0

    def __array__(self, dtype=None, copy=None):
        return self[(slice(None),)]

    def __getitem__(self, where):
        assert all(each.step is None and min(each.start or 0, each.stop or 0) >= 0 for each in where)
        self.read += self._values[where].size
        return self._values[where].copy()


def turn(x, y):
    return np.array([[0.8, -0.6, x], [0.6, 0.8, y]])


# Inside, across two corners, and far outside.
PLACES = [(300.3, 200.1), (-3.5, -9), (595, 490), (-900.2, 1700)]


def check_store(call, values, most):
    store = Store(values)
    assert_same_bits(call(store), call(values))
    assert 0 < store.read <= most


@pytest.mark.parametrize("border", [*BORDERS, "fill"])
@pytest.mark.parametrize("interpolation, side", [("nearest", 32), ("cubic", 36), ("spline", 95)])
def test_a_warp_reads_its_footprint(rng, border, interpolation, side):
    x, options = random(rng, (500, 600, 2)), {"interpolation": interpolation, "border": border, "layout": "HWC"}
    for place in PLACES:
        check_store(lambda src: xk.warp(src, turn(*place), (20, 20), border_value=7, **options), x, 2 * side**2)  # noqa: B023


@pytest.mark.parametrize("coordinates", ["pixel", "offset", "normalized", "normalized_align_corners"])
def test_so_do_a_map_and_the_gradients_for_positions(rng, coordinates):
    x, upstream, options = random(rng, (500, 600)), random(rng, (9, 11)), {"coordinates": coordinates, "border": "fill"}
    points = np.float32(rng.uniform(0.95, 1.02, (9, 11, 2)) * (1 if "normalized" in coordinates else (590, 250)))
    points[0, 0] = np.nan
    check_store(lambda src: xk.remap(src, points, **options), x, 2000)
    check_store(lambda src: xk.remap(src, (points[..., 0], points[..., 1]), **options), x, 2000)
    check_store(lambda src: xk.remap_backward_map(src, points, upstream, **options), x, 2000)
    check_store(lambda src: xk.warp_backward_matrix(src, turn(300, 200), upstream), x, 400)


def test_many_results_read_only_their_own_windows_and_images(rng, device):
    x, matrices = random(rng, (4, 2, 500, 600)), np.array([turn(*place) for place in PLACES])
    options = {"out_layout": "NHWC", "post_ops": [xk.post.normalize((1, 2), 3)], "nodata": np.nan, "device": device}
    check_store(lambda src: xk.warp(src, matrices, (20, 20), **options), x, 8000)
    check_store(lambda src: xk.warp(src, matrices, (20, 20), index=[3, 1, 3, 3], **options), x, 8000)
    check_store(lambda src: xk.warp(src, matrices, (20, 20), layout="CHW", device=device), x[0], 8000)
    gains, near = [xk.post.binary("mul", random(rng, (2, 1, 1, 1)))], [turn(300, 200), turn(301, 200)]
    check_store(lambda src: xk.warp(src, near, (20, 20), index=[3, 1], post_ops=gains, device=device), x, 4000)


def test_a_lazily_indexed_data_array_is_a_store(rng):
    xarray = pytest.importorskip("xarray")
    from xarray.core import indexing

    x = random(rng, (500, 600))

    class Backend(xarray.backends.BackendArray):
        shape, dtype, read = x.shape, x.dtype, 0

        def __getitem__(self, key):
            Backend.read += x[key.tuple].size
            return x[key.tuple]

    lazy = xarray.DataArray(xarray.Variable(("y", "x"), indexing.LazilyIndexedArray(Backend())))
    assert_same_bits(xk.warp(lazy, turn(300, 200), (20, 20)), xk.warp(x, turn(300, 200), (20, 20)))
    assert Backend.read < 1000


def test_a_store_is_checked_by_its_whole_shape():
    store = Store(np.zeros((8, 32, 32, 3), "float32"))
    with pytest.raises(ValueError, match="^warp: .*NHWC"):
        xk.warp(store, turn(1, 1), (2, 2))
    with pytest.raises(ValueError, match="^warp: index must be at least 0 and below 8"):
        xk.warp(store, [turn(1, 1)], index=[8], layout="NHWC")
    assert not store.read
    assert xk.warp(Store(np.zeros((1, 20, 30, 40))), turn(1, 1), (2, 2)).shape == (1, 20, 2, 2)


@pytest.mark.parametrize("border", [*BORDERS, "fill"])
def test_a_spline_prefilters_its_footprint_with_the_bits_of_the_whole(rng, border, monkeypatch):
    x, upstream, sizes = random(rng, (500, 600)), random(rng, (20, 20)), []
    options = {"interpolation": "spline", "border": border, "border_value": 7}

    def results(matrix):
        return xk.warp(x, matrix, (20, 20), **options), xk.warp_backward_matrix(x, matrix, upstream, **options)

    with monkeypatch.context() as patch:
        patch.setattr("xkern.ops.sampling._COST_OF_FOOTPRINT", np.inf)
        expected = [results(turn(*place)) for place in PLACES]
    forget_calls()
    prefilter = spline.prefilter
    monkeypatch.setattr(spline, "prefilter", lambda image, *more: sizes.append(image.size) or prefilter(image, *more))
    for place, wanted in zip(PLACES, expected, strict=True):
        for pair in zip(results(turn(*place)), wanted, strict=True):
            assert_same_bits(*pair)
    assert max(sizes[:2] if border in ("wrap", "reflect", "reflect_101") else sizes) <= 128**2


@pytest.mark.parametrize("border", [None, "constant", "fill", "reflect", "wrap"])
@pytest.mark.parametrize(
    "options",
    [{"interpolation": "nearest"}, {"interpolation": "spline"}, {"antialias": True, "nodata": -1, "out_layout": "CHW"}],
)
def test_resample_reads_what_its_box_reaches(rng, border, options):
    x, options = random(rng, (500, 600, 2)), {**options, "border": border, "border_value": (7, 8), "layout": "HWC"}
    most, across_corner = 2 * 90**2, (-3.5, 480, 20, 505)
    for box in (300.3, 200.1, 320, 230), (140, 90, 120, 70), across_corner:
        is_whole = box == across_corner and border in ("reflect", "wrap")
        check_store(lambda src: xk.resample(src, (9, 25), box=box, **options), x, x.size if is_whole else most)  # noqa: B023
    check_store(lambda src: xk.resample(src, scale=0.5, box=(50, 60, 70, 80), **options), x, most)


def test_a_box_of_a_store_is_not_mistaken_for_an_image_with_its_channels_last(rng):
    x = random(rng, (1, 16, 40, 50))
    check_store(lambda src: xk.resample(src, (20, 2), box=(7, 5, 9, 25)), x, 16 * 22 * 4)
