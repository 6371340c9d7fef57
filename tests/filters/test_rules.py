"""Known values, SciPy's weights, and refusals."""

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random

SCIPY_MODES = {
    "reflect": "reflect",
    "reflect_101": "mirror",
    "replicate": "nearest",
    "wrap": "wrap",
    "constant": "constant",
}


def test_known_values(device):
    x = np.float32([0, 4, 8, 20])
    assert xk.box_filter(x, 2, device=device).tolist() == [0, 2, 6, 14]
    assert xk.correlate(x, [[1, 10]], border="wrap", device=device).tolist() == [20, 40, 84, 208]
    assert xk.correlate(x, [[-1, 0, 1]], border="constant", border_value=1, device=device).tolist() == [3, 8, 16, -7]
    assert xk.correlate_backward(x, [[0, 0, 1]], border="replicate", device=device).tolist() == [0, 0, 4, 28]


@pytest.mark.parametrize("weights", [[3], [1, -2, 4], [1, 0, -1], [2, 1, 1, 3, -1, 1, 2]], ids=str)
@pytest.mark.parametrize("border, mode", [("reflect", "reflect"), ("constant", "constant")])
def test_rows_of_any_length_around_the_vectors(rng, weights, border, mode):
    """Whole numbers make every sum exact."""
    ndimage = pytest.importorskip("scipy.ndimage")
    for width in range(1, 70):
        x = rng.integers(0, 200, (12 + width % 4, width)).astype("f4")
        expected = ndimage.correlate1d(ndimage.correlate1d(x, weights, 0, mode=mode), weights, 1, mode=mode)
        assert (xk.correlate(x, [weights, weights], border=border) == expected).all()
        assert (xk.correlate(x.astype("u1"), [weights, weights], border=border, out_dtype="i2") == expected).all()


def test_an_axis_that_is_left_alone_keeps_its_bits_and_a_weight_of_zero_reads_nothing(rng, device):
    x = random(rng, (3, 4, 40))
    x[1, 2, 20], x[0, 0, 0] = np.nan, -0.0
    assert_same_bits(xk.gaussian(x, (0, 0, 0), order=1, device=device), x)
    assert_same_bits(xk.box_filter(x, (1, 1, 1), device=device), x)
    for axis, (before, after) in enumerate(
        [((0, 2, 20), (2, 2, 20)), ((1, 1, 20), (1, 3, 20)), ((1, 2, 19), (1, 2, 21))]
    ):
        got = xk.correlate(x, [[1, 0, 1] if each == axis else None for each in range(3)], device=device)
        assert np.argwhere(np.isnan(got)).tolist() == [[*before], [*after]]


@pytest.mark.parametrize(("border", "mode"), SCIPY_MODES.items())
def test_the_filters_are_scipys(rng, border, mode):
    ndimage, x = pytest.importorskip("scipy.ndimage"), random(rng, (14, 20, 33), "float64")
    for sigma, order, truncate in ((0.1, 1.7, 30), (0, 1, 2), 4), (2.5, 0, 1.3), ((0.6, 0, 1), (2, 1, 1), 6):
        got = xk.gaussian(x, sigma, order=order, truncate=truncate, border=border, layout="DHW")
        assert_close(got, ndimage.gaussian_filter(x, sigma, order, mode=mode, truncate=truncate), atol=1e-13)
    assert_close(
        xk.box_filter(x, (4, 1, 7), border=border), ndimage.uniform_filter(x, (4, 1, 7), mode=mode), atol=1e-14
    )


def test_new_sigmas_and_weights_are_planned_by_the_driver_and_compile_nothing(rng, only_directly, monkeypatch):
    x = random(rng, (30, 40, 3), "uint8")
    xk.gaussian(x, 1, layout="HWC")
    monkeypatch.setattr("xkern.cpu.runtime.bound_driver.BoundDriver._load", lambda *_: pytest.fail("it compiled"))
    with only_directly():
        results = [xk.gaussian(x, sigma, layout="HWC").std() for sigma in (0, 0.5, 2, 9)]
    assert results == sorted(results, reverse=True)


def test_kernels_that_change_in_place_are_read_again():
    x, kernel = np.float32([1, 2, 4]), np.float32([0, 1, 0])
    for gain in range(1, 4):
        kernel[1] = gain
        assert xk.correlate(x, [kernel]).tolist() == (gain * x).tolist()


def test_a_single_number_serves_ranks_1_and_2():
    x = np.ones((6, 8))
    assert xk.gaussian(x, 1).shape == xk.box_filter(x, 3).shape == (6, 8)
    assert xk.resample(x, 3).shape == (3, 3) and xk.resample(x, scale=0.5).shape == (3, 4)


def test_empty_arrays(device):
    for shape in (0, 5), (0, 3, 4, 4):
        assert xk.gaussian(np.ones(shape), (1, 1), device=device).shape == shape
        assert xk.gaussian_backward(np.ones(shape), (1, 1), device=device).shape == shape


IMAGE = np.ones((6, 7), "float32")


@pytest.mark.parametrize(
    ("name", "parameter", "options", "error", "message"),
    [
        ("gaussian", -1, {}, ValueError, "sigma must be at least 0"),
        ("gaussian", np.nan, {}, ValueError, "sigma must be finite"),
        ("gaussian", "1", {}, TypeError, "sigma must be a real number"),
        ("gaussian", (1, 2, 3, 4), {}, ValueError, "sigma must have 1, 2 or 3 entries"),
        ("gaussian", 1e300, {}, ValueError, "a kernel may have up to"),
        ("gaussian", 1, {"src": np.ones((6, 7, 3))}, ValueError, "a single number for sigma needs layout="),
        ("gaussian", (1, 1), {"src": np.ones((2, 32, 32, 3))}, ValueError, "ambiguous"),
        ("gaussian", 1, {"src": IMAGE > 0}, TypeError, "the dtype of src must be one of"),
        ("gaussian", 1, {"order": 3}, ValueError, "order must be 0, 1 or 2"),
        ("gaussian", (1, 1), {"order": (0, 1, 0)}, ValueError, "order must be one integer or 2"),
        ("gaussian", 1, {"truncate": -1}, ValueError, "truncate must be at least 0"),
        ("gaussian", 1, {"order": 1, "nodata": 0}, ValueError, "nodata needs order 0"),
        ("gaussian", 1, {"border": "fill"}, ValueError, "border must be one of"),
        ("box_filter", 0, {}, ValueError, "size must be at least 1"),
        ("box_filter", 2.5, {}, TypeError, "size must be an integer"),
        ("box_filter", 10**30, {}, ValueError, "a kernel may have up to"),
        ("correlate", [1, 2, 1], {}, TypeError, "weights must be a list or tuple with a 1-D kernel"),
        ("correlate", np.eye(2), {}, TypeError, "weights must be a list or tuple with a 1-D kernel"),
        ("correlate", [None, []], {}, ValueError, r"weights\[1\] must have at least one weight"),
        ("correlate", [None, [1.0, np.inf]], {}, ValueError, r"each entry of weights\[1\] must be finite"),
        ("correlate", [np.eye(2), None], {}, TypeError, r"each entry of weights\[0\] must be a real number"),
        ("correlate", [None, 3], {}, TypeError, r"weights\[1\] must be a 1-D kernel"),
    ],
)
def test_refusals_leave_out_untouched(name, parameter, options, error, message):
    options, out = {"src": IMAGE, **options}, np.full((6, 7), 5, "float32")
    with pytest.raises(error, match=f"^{name}: .*{message}"):
        getattr(xk, name)(options.pop("src"), parameter, out=out, **options)
    assert (out == 5).all()
