"""`xkern.compat.ndimage` against SciPy, at the fractional positions and sizes that SciPy's own tests leave out."""

import inspect
import warnings

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits
from tests.support.process import python
from xkern.compat import ndimage

scipy = pytest.importorskip("scipy.ndimage")

MODES = ("constant", "nearest", "reflect", "mirror", "wrap", "grid-constant", "grid-wrap", "grid-mirror")
GEOMETRIC = ("map_coordinates", "affine_transform", "zoom", "shift", "rotate")
FILTERS = tuple(name for name in ndimage.__all__ if name not in GEOMETRIC)


def image(rng, shape, dtype):
    kind = np.dtype(dtype).kind
    if kind == "c":
        return (rng.random(shape) + 1j * rng.random(shape)).astype(dtype)
    low, high = {"f": (0, 1), "u": (0, 255), "i": (-120, 120), "b": (-1, 2)}[kind]
    return rng.uniform(low, high, shape).astype(int if kind == "b" else dtype).astype(dtype)


def geometric_call(rng, name, shape):
    """Numbers in tenths or halves put many positions on a tie or an edge, or a rounding away from one."""
    rank, steps = len(shape), rng.choice([2, 10, 1000])

    def numbers(low, high, size):
        return np.round(rng.uniform(low, high, size) * steps) / steps

    if name == "map_coordinates":
        return (numbers(-50, 70, (rank, *rng.integers(5, 12, rng.integers(1, 4)))),), {}
    if name == "zoom":
        return (numbers(0.4, 2.5, rank),), {"grid_mode": rng.random() < 0.5}
    if name == "shift":
        return (numbers(-25, 25, rank),), {}
    if name == "rotate":
        angle = rng.choice([30, 45, 90, -120, rng.uniform(-400, 400)])
        return (angle, rng.permutation(rank)[:2]), {"reshape": rng.random() < 0.5}
    matrix = numbers(0.5, 2, rank) if rng.random() < 0.2 else numbers(-1.5, 1.5, (rank, rank))
    return (matrix, numbers(-5, 15, rank), tuple(rng.integers(5, 25, rank))), {}


def filter_call(rng, name, rank):
    keywords = {"mode": rng.choice(MODES)}
    if name.endswith("1d") or name in ("sobel", "prewitt"):
        keywords["axis"], count = rng.integers(-rank, rank), rank
    elif not name.startswith("spline"):
        count = rng.integers(1, rank + 1)
        keywords["axes"] = rng.permutation(rank)[:count].tolist()
    if name.startswith("spline"):
        return (rng.integers(2, 6),), keywords
    keywords["cval"] = rng.choice([0, 0, 2.5])
    if not name.endswith("1d"):
        keywords["mode"] = rng.choice(MODES, count).tolist()
    if name.startswith("gaussian_filter"):
        keywords["order"] = rng.choice([0, 0, 0, 1, 2, 3])
    if name.startswith("gaussian"):
        return (rng.uniform(0.6, 4),), {**keywords, "truncate": rng.uniform(2, 5)}
    if name in ("sobel", "prewitt", "laplace"):
        return (), keywords
    size = rng.integers(1, 20)
    keywords["origin"] = rng.integers(-(size // 2), (size + 1) // 2)
    return (size if name.startswith("uniform") else rng.normal(0, 0.3, size),), keywords


def compare(name, x, *arguments, levels=1, padded=False, **keywords):
    """Floats agree to a share of the data's range, and integers in all but a few places."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ours, theirs = (getattr(each, name)(x, *arguments, **keywords) for each in (ndimage, scipy))
    assert (ours.dtype, ours.shape, ours.flags.c_contiguous) == (theirs.dtype, theirs.shape, True)
    call = f"{name} of {x.dtype}{x.shape} with {arguments} and {keywords}"
    if ours.dtype.kind in "iub":
        errors = abs(ours.astype(float) - theirs.astype(ours.dtype.kind == "b" and "u1" or float).astype(float))
        assert errors.max() <= levels and np.count_nonzero(errors) <= 1 + 0.02 * errors.size, call
        return
    share = 1e-4 if padded else 1e-9 if np.finfo(ours.dtype).bits == 64 else 1e-5
    assert abs(ours - theirs).max() <= share * max(abs(x.astype(complex)).max(), abs(theirs).max()), call


def check_geometric(rng, name, order, mode, dtype, rank):
    x = image(rng, rng.integers(18, 26, rank), dtype)
    arguments, keywords = geometric_call(rng, name, x.shape)
    keywords.update(order=order, mode=mode, cval=rng.choice([0, 0.5, -3]), prefilter=rng.random() < 0.8)
    if x.dtype.kind == "c":
        keywords.pop("grid_mode", None)  # which SciPy drops for complex numbers
    padded = order > 1 and keywords["prefilter"] and mode in ("nearest", "grid-constant")
    compare(name, x, *arguments, levels=min(order, 1), padded=padded, **keywords)


@pytest.mark.parametrize("order", range(6))
@pytest.mark.parametrize("name", GEOMETRIC)
def test_every_order_in_every_mode(name, order, rng):
    for mode in MODES * (1 if order else 4):
        check_geometric(rng, name, order, mode, "float64", 2)


@pytest.mark.parametrize(
    ("order", "mode", "dtype", "rank"),
    [
        (0, "mirror", "int64", 3),
        (0, "constant", "bool", 2),
        (1, "constant", "uint8", 2),
        (1, "grid-constant", "int16", 3),
        (3, "constant", "uint8", 3),
        (3, "nearest", "float32", 2),
        (3, "grid-constant", "complex128", 1),
        (5, "wrap", "float32", 3),
    ],
)
def test_other_types_and_ranks(order, mode, dtype, rank, rng):
    for name in GEOMETRIC[: 4 if rank == 1 else 5] * 2:
        check_geometric(rng, name, order, mode, dtype, rank)


@pytest.mark.parametrize("mode", MODES)
def test_order_0_a_rounding_away_from_a_tie_or_an_edge(mode):
    halves = np.arange(-60, 60) / 2
    points = np.concatenate([halves, np.nextafter(halves, -99), np.nextafter(halves, 99)])
    for length in (1, 2, 7, 16):
        compare("map_coordinates", np.arange(float(length)), [points], order=0, mode=mode, cval=-1)


@pytest.mark.parametrize("order", [1, 2])
def test_ties_between_levels_go_away_from_zero(order):
    x = np.array([0, 1, 4, -1, 0, -5], "int16")
    assert_same_bits(*(each.shift(x, 0.5, order=order, prefilter=False) for each in (ndimage, scipy)))


def check_filter(rng, name, dtype, rank):
    shortest = 18 if name.startswith("spline") else 1  # SciPy's prefilter is inexact on short axes
    x = image(rng, rng.integers(shortest, shortest + (40, 40, 14, 6)[rank - 1], rank), dtype)
    arguments, keywords = filter_call(rng, name, rank)
    compare(name, x, *arguments, levels=rank, **keywords)


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8", "int16", "complex128"])
@pytest.mark.parametrize("name", FILTERS)
def test_filters(name, dtype, rng):
    for rank in (1, 2, 2, 2, 3, 3, 4) * 2:
        check_filter(rng, name, dtype, rank)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
def test_a_flat_image_of_integers_loses_no_level(dtype, rng):
    for level in (1, 100, 127, 255):
        flat = np.full((9, 40), level, dtype)
        assert (ndimage.gaussian_filter(flat, rng.uniform(0.5, 20)) == level).all()
        assert (ndimage.uniform_filter(flat, rng.integers(2, 60)) == level).all()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "bool"])
def test_filters_of_whole_numbers_truncate_and_wrap_exactly(dtype, rng):
    x = image(rng, (11, 12, 13), dtype)
    for name, *arguments in [("sobel",), ("prewitt", 0), ("laplace",), ("uniform_filter", 3), ("uniform_filter", 7)]:
        theirs = getattr(scipy, name)(x, *arguments)
        assert_same_bits(getattr(ndimage, name)(x, *arguments), theirs.view("u1") != 0 if dtype == "bool" else theirs)


def test_a_float32_factor_gives_scipys_shape(rng):
    compare("zoom", image(rng, (25, 35), "float64"), np.array([0.1, 0.3], "float32"))


def test_axes_that_do_not_move_may_be_many(rng):
    x = image(rng, (3, 9, 2, 10, 3), "float64")
    matrix = np.eye(5)
    matrix[1, 3] = matrix[3, 3] = 0.7
    compare("zoom", x, (1, 1.5, 1, 0.8, 1), order=1)
    compare("shift", x, (0, 0, 0.3, 1.5, 0))
    compare("affine_transform", x, matrix, order=1)
    compare("rotate", x, 20, (2, 3))
    for name, argument in ("zoom", 2), ("affine_transform", np.ones((5, 5))), ("map_coordinates", np.ones((5, 2))):
        with pytest.raises(NotImplementedError, match="at most 3 axes"):
            getattr(ndimage, name)(x, argument)


@pytest.mark.parametrize(("rank", "result_rank"), [(3, 2), (2, 3), (1, 3), (3, 1)])
def test_a_matrix_may_change_the_rank(rank, result_rank, rng):
    matrix = rng.uniform(0, 0.6, (rank, result_rank))
    x, shape = image(rng, (9, 10, 11)[:rank], "float64"), (7, 8, 6)[:result_rank]
    if result_rank == rank + 1:  # SciPy would take the last column for the offset
        for module in (ndimage, scipy):
            with pytest.raises(RuntimeError):
                module.affine_transform(x, matrix, output_shape=shape)
    else:
        compare("affine_transform", x, matrix, -0.7, shape, mode="grid-constant", cval=2, prefilter=False)


CALLS = {
    "gaussian": lambda x, **given: ndimage.gaussian_filter(x, 1.5, **given),
    "laplace": lambda x, **given: ndimage.laplace(x, mode="constant", **given),
    "sobel": lambda x, **given: ndimage.sobel(x, mode="constant", cval=3, **given),
    "magnitude": lambda x, **given: ndimage.gaussian_gradient_magnitude(x, 1, **given),
    "spline": lambda x, output=None: ndimage.spline_filter(x, output=x.dtype if output is None else output),
    "shift": lambda x, **given: ndimage.shift(x, 1.3, mode="nearest", **given),
    "zoom": lambda x, **given: ndimage.zoom(x, 1.01, order=1, mode="wrap", prefilter=False, **given),
    "rotate": lambda x, **given: ndimage.rotate(x, 20, (0, -1), reshape=False, cval=7, **given),
    "map": lambda x, **given: ndimage.map_coordinates(x, np.indices(x.shape) * 0.9, order=1, **given),
}


@pytest.mark.parametrize("dtype", ["float64", "uint8", "complex128"])
@pytest.mark.parametrize("name", CALLS)
def test_arrays_as_users_hold_them(name, dtype, rng):
    call, x = CALLS[name], image(rng, (12, 14), dtype)
    expected, swapped = call(x), x.dtype.newbyteorder()
    for given in (np.asfortranarray(x), x.repeat(2, 1)[:, ::2], x[::-1].copy()[::-1], x.astype(swapped)):
        assert_same_bits(call(given).view("u1"), expected.view("u1"))
    for out in (np.zeros_like(x), np.zeros_like(x, order="F"), np.zeros_like(x, swapped), x):
        assert call(x, output=out) is out
        assert (out == expected).all()


@pytest.mark.parametrize(("shape", "dtype"), [((12, 14), "uint8"), ((5, 6, 7), "float32")])
@pytest.mark.parametrize("name", CALLS)
def test_cupy_arrays_give_the_same_bits(name, shape, dtype, rng, cuda):
    cupy = pytest.importorskip("cupy")
    call, x = CALLS[name], image(rng, shape, dtype)
    on_gpu = xk.to_device(x, cuda)
    result = call(on_gpu)
    assert isinstance(result, cupy.ndarray)
    assert_same_bits(xk.to_device(result, "cpu"), call(x))
    assert call(on_gpu, output=on_gpu) is on_gpu
    assert_same_bits(xk.to_device(on_gpu, "cpu"), call(x))


@pytest.mark.parametrize("name", sorted(CALLS.keys() - {"sobel"}))  # which pads a copy with its fill
def test_new_shapes_are_planned_by_the_drivers(name, rng, only_directly):
    with only_directly():
        assert CALLS[name](image(rng, (12, 14), "float64")).shape == (12, 14)


def test_a_fill_need_not_fit_the_input(rng):
    x = image(rng, (8, 9), "uint8")
    for mode in ("constant", "grid-constant"):
        for cval in (np.nan, -0.25):
            keywords = {"output": np.float64, "order": 1, "mode": mode, "cval": cval}
            for name, argument in ("shift", 1.5), ("rotate", 20):
                ours, theirs = (getattr(each, name)(x, argument, **keywords) for each in (ndimage, scipy))
                assert_close(ours, theirs, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("zoom", (2,), {"order": 6}),
        ("zoom", (2,), {"order": 1.0}),
        ("zoom", (-1,), {}),
        ("zoom", ((1, 2, 3),), {}),
        ("shift", (1,), {"mode": "edge"}),
        ("shift", (1,), {"cval": 1j}),
        ("shift", (1,), {"output": np.zeros(3)}),
        ("rotate", (5, (0, 2)), {}),
        ("affine_transform", (np.ones((3, 3)),), {}),
        ("affine_transform", (np.ones((3, 2)),), {}),
        ("map_coordinates", (np.ones((3, 4)),), {}),
        ("map_coordinates", (np.ones((2, 4), complex),), {}),
        ("spline_filter", (1,), {}),
        ("gaussian_filter", (1,), {"order": -1}),
        ("gaussian_filter", (1,), {"axes": (0, 0)}),
        ("gaussian_filter", (1,), {"radius": 1.5}),
        ("gaussian_filter", (np.inf,), {}),
        ("gaussian_filter1d", (0,), {}),
        ("gaussian_laplace", (1,), {"order": 1}),
        ("uniform_filter", (3,), {"origin": (0, 2)}),
        ("uniform_filter1d", (0,), {}),
        ("correlate1d", ([],), {}),
        ("sobel", (2,), {}),
    ],
)
def test_errors_are_of_scipys_types_and_come_before_any_writing(name, arguments, keywords):
    x = np.ones((4, 5))
    with pytest.raises(Exception) as theirs:
        getattr(scipy, name)(x, *arguments, **keywords)
    with pytest.raises(theirs.type):
        getattr(ndimage, name)(x, *arguments, **{"output": None if name in GEOMETRIC else x, **keywords})
    assert (x == 1).all()


@pytest.mark.parametrize("name", ndimage.__all__)
def test_signatures_are_scipys(name):
    ours, theirs = (inspect.signature(getattr(each, name)).parameters.values() for each in (ndimage, scipy))
    assert [(each.name, each.kind, each.default) for each in ours] == [(x.name, x.kind, x.default) for x in theirs]


def test_scipy_is_not_imported():
    script = "from xkern.compat import ndimage; import sys; print('scipy' in sys.modules)"
    assert python(script) == "False"


def test_convolve1d_names_the_origin_that_it_was_given():
    with pytest.raises(ValueError, match="from -2 to 1 for 4 taps, got 2$"):
        ndimage.convolve1d(np.ones(9), [1, 2, 3, 4], origin=2)


@pytest.mark.parametrize("grid_mode", [False, True])
def test_an_axis_that_is_not_zoomed_does_not_count_among_the_three(grid_mode, rng):
    series, factors = rng.random((5, 6, 7, 3)), (1.4, 0.7, 2, 1)
    keywords = {"order": 1, "mode": "mirror", "grid_mode": grid_mode}
    expected = scipy.zoom(series, factors, **keywords)
    np.testing.assert_allclose(ndimage.zoom(series, factors, **keywords), expected, 1e-12)
