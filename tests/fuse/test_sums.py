"""`f.sum` and `f.mean`, against NumPy's terms added in the documented order."""

import numpy as np
import pytest

import xkern as xk
from tests.elemwise.test_properties import as_it_lies, strided
from tests.fuse import reference
from tests.fuse.test_properties import _broadcast_from, _shapes
from tests.support.compare import assert_same_bits
from tests.support.data import bfloat16, random, threads, writable_disguises

weighted = xk.fuse(lambda x, y, w: (x - y) * w)
same = xk.fuse(lambda x: x)


def _expected(terms, axes, keepdims=False):
    kept = [1 if axis in axes else length for axis, length in enumerate(terms.shape)]
    sums = reference.sum_to(terms, kept)
    return sums if keepdims else sums.squeeze(axes)


def _check(x, y, w, axes, device, keepdims=False):
    work = "f8" if x.dtype == "f8" else "f4"
    terms = np.asarray((x.astype(work) - y.astype(work)) * w.astype(work))
    sums, arrays = _expected(terms, axes, keepdims), [as_it_lies(each, device) for each in (x, y, w)]
    for method, wanted in (weighted.sum, sums), (weighted.mean, sums / (terms.size // sums.size)):
        got = method(*arrays, axis=axes, keepdims=keepdims)
        assert_same_bits(xk.to_device(got, "cpu"), np.asarray(wanted).astype(x.dtype))


@pytest.mark.parametrize("lay_out", [strided, random])
def test_any_axes_have_one_order(lay_out, device, rng):
    for shape in _shapes(rng, *((300, 150_000) if device == "cpu" else (4, 6000))):
        arrays = [lay_out(rng, each, "f4")[...] for each in (shape, *[_broadcast_from(rng, shape, 0.4) for _ in "yw"])]
        share = rng.choice([0.5, 0.8])
        axes = tuple(axis for axis in range(len(shape)) if rng.random() < share)
        with threads(int(rng.choice([1, 2, 5]))):
            _check(*arrays, axes, device, keepdims=bool(rng.integers(2)))


@pytest.mark.parametrize(
    ("shape", "weights", "axes", "dtype"),
    [
        ((70001,), (), (0,), "float32"),
        ((50, 41, 3), (3,), (0, 1, 2), "float32"),
        ((50, 40, 3), (50, 40, 1), (0, 1, 2), "float32"),
        ((3, 6, 40, 40), (6, 1, 1), (1, 2, 3), bfloat16),
        ((3, 6, 21, 36), (3, 1, 21, 36), (0, 1, 2, 3), "float64"),
        ((3, 6, 20, 20), (6, 1, 1), (0, 2, 3), "float32"),
        ((300, 70), (300, 1), (0,), "float16"),
    ],
)
def test_common_losses(shape, weights, axes, dtype, device, rng):
    with threads(3):
        _check(*[np.array(random(rng, each, dtype))[...] for each in (shape, shape, weights)], axes, device)


@pytest.mark.parametrize("side", [8, 10, 7, 48, 50, 47])  # the CPU gathers small ones, and takes large ones in passes
def test_channels_last_arrays_are_summed_in_the_same_order(side, device, rng):
    x, y = (random(rng, (3, side, side, 5)).transpose(0, 3, 1, 2) for _ in "xy")
    for axes in (0, 1, 2, 3), (0, 2, 3):
        _check(x, y, random(rng, (side, 1))[...], axes, device)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (1, 2, 3), (1, 2), (0,), (2,), (3,)])
def test_small_sums_in_any_memory_order_are_planned_by_the_driver(axes, only_directly, rng):
    x, y = random(rng, (3, 6, 7, 5)).transpose(0, 3, 1, 2), random(rng, (7, 12, 5, 3)).T[:, :, ::-2]
    with only_directly():
        _check(x, y, random(rng, (5, 1, 1))[...], axes, "cpu")


@pytest.mark.parametrize(("weights", "axis"), [((), None), ((6, 1, 1), None), ((9,), (1, 2, 3)), ((6, 1, 1), (0, 2))])
def test_ordinary_sums_and_gradients_are_planned_by_the_driver(weights, axis, only_directly, rng):
    x, w = random(rng, (2, 6, 7, 9)), np.array(random(rng, weights))
    with only_directly():
        np.testing.assert_allclose(weighted.mean(x, 0.5, w, axis=axis), ((x - 0.5) * w).mean(axis), atol=1e-6)
        assert weighted.backward(x, x, w, grad_out=x)[2].shape == weights


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64"])
def test_integers_are_summed_as_in_numpy(dtype, device, rng):
    x, square = random(rng, (37, 300), dtype), xk.fuse(lambda x: x * x)
    for axis in (None, 0) if device == "cpu" or dtype == "uint8" else ():
        assert_same_bits(square.sum(x, axis=axis, device=device), np.asarray((x * x).sum(axis)))
    np.testing.assert_allclose(square.mean(x, device=device), (x * x).mean(), rtol=1e-12, strict=True)


def test_a_tuple_has_a_type_for_each_sum(device, rng):
    x, dice = random(rng, (5, 90)), xk.fuse(lambda x: (x * x, x > 0, abs(x), 1))
    wanted = _expected(x * x, (1,)), (x > 0).sum(1), _expected(abs(x), (1,)), np.full(5, 90, "f4")
    outs = tuple(map(np.empty_like, wanted))
    assert dice.sum(x, axis=-1, out=outs, device=device) is outs
    for got, written, expected in zip(dice.sum(x, axis=-1, device=device), outs, wanted, strict=True):
        assert_same_bits(got, expected)
        assert_same_bits(written, expected)
    assert xk.fuse(lambda x: (x,)).sum(np.ones(3)) == (3,)


def test_a_sum_is_rounded_once():
    halves, error = np.full(5000, 0.4, "f2"), xk.fuse(lambda a, b: (a - b) ** 2)
    assert same.sum(halves) == np.float16(5000 * float(halves[0])) and same.mean(halves * 1e4) == 4000
    assert same.sum(halves, out_dtype="int16") == 2000 and same.sum(halves, out_dtype="uint8") == 255
    assert same.sum(np.float64([1e9, 1, -1e9]), out_dtype="float32") == 1
    assert same.sum(np.float32([1e9, 1, -1e9]), out=np.empty(())) == 1
    assert error.mean(np.uint8([0, 0]), np.uint8([200, 100]), out_dtype="float32") == 25000


def test_sums_of_nothing_and_of_one_term(device):
    assert_same_bits(same.sum(np.ones((0, 2), "f4"), axis=0, device=device), np.zeros(2, "f4"))
    assert np.isnan(same.mean(np.ones((0, 2), "f4"), device=device))
    assert same.mean(np.ones((0, 2), "f4"), axis=1, device=device).shape == (0,)
    assert_same_bits(same.sum(np.uint8([3, 4]), axis=(), device=device), np.uint64([3, 4]))
    assert weighted.mean(5, 1, 0.5) == 2


def test_out_may_lie_anyhow_and_overlap(rng):
    x = random(rng, (6, 5, 40))
    wanted = _expected(x, (1,))
    for out in writable_disguises(np.zeros_like(wanted)).values():
        assert_same_bits(same.sum(x, axis=1, out=out), wanted)
    assert_same_bits(same.sum(x, axis=1, out=x.reshape(30, 40)[3:9]), wanted)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"axis": 2}, ValueError, "axis must be from -2 to 1 for 2 axes, got 2"),
        ({"axis": (1, -1)}, ValueError, "axis must not repeat"),
        ({"axis": 1.0}, TypeError, "axis must be an integer"),
        ({"keepdims": "yes"}, TypeError, "keepdims must be True or False"),
        ({"out": np.empty(2)}, ValueError, r"out must have the result's shape \(\)"),
        ({"out": np.empty((), int)}, TypeError, "out must have the result's dtype float64"),
    ],
)
def test_refusals(settings, error, message):
    with pytest.raises(error, match=f"^fuse.mean: {message}"):
        same.mean(np.ones((2, 3)), **settings)


def test_a_sum_is_refused_within_a_formula_and_on_dask():
    with pytest.raises(TypeError, match="cannot hold a sum"):
        xk.fuse(lambda x: same.sum(x))(np.ones(2))
    with pytest.raises(TypeError, match="^fuse.sum: .*Dask"):
        same.sum(pytest.importorskip("dask.array").ones(4))
