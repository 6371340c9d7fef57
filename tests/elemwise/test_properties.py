"""Broadcasting, strides and layouts, on both sides of every vector width, tile and threshold."""

import itertools

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import random, threads, writable_disguises

DTYPES = ["uint8", "float16", "float32", "int64"]
LENGTHS = [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 64, 65, 191, 192, 257, 1023, 1025, 4097, 8193]


def strided(rng, shape, dtype):
    """An array of this shape with its axes in any order, each perhaps reversed, stepped or cropped."""
    plain = rng.random() < 0.4
    order = np.arange(len(shape)) if plain or rng.random() < 0.5 else rng.permutation(len(shape))
    steps = [1 if plain else int(rng.choice([1, 1, 1, -1, 2, -3])) for _ in shape]
    margin = 0 if plain else int(rng.integers(2))
    base = random(rng, [abs(steps[axis]) * shape[axis] + margin for axis in order], dtype).transpose(np.argsort(order))
    return base[tuple(slice(margin, None) for _ in shape)][tuple(slice(None, None, step) for step in steps)]


def _problems(rng, dtype, count, most):
    while count:
        shape = [int(rng.choice(LENGTHS[: rng.choice([4, 12, len(LENGTHS)])])) for _ in range(rng.integers(1, 6))]
        if np.prod(shape, dtype=float) <= most:
            count -= 1
            own = [[1 if rng.random() < chance else n for n in shape] for chance in rng.permutation([0, 0.4])]
            yield [strided(rng, each[rng.integers(len(each)) * (rng.random() < 0.2) :], dtype) for each in own]


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_shapes_and_strides(dtype, device, rng):
    count, most = (250, 150_000) if device == "cpu" else (100, 20_000)
    for a, b in _problems(rng, dtype, count, most):
        expected = a - b
        with threads(int(rng.choice([1, 2, 5]))):
            assert_same_bits(xk.binary.sub(a, b, device=device), expected)
            out = strided(rng, expected.shape, dtype)
            # On the device itself, so that its kernels meet the strides and not a dense copy.
            x, y, z = (as_it_lies(each, device) for each in (a, b, out))
            assert xk.binary.sub(x, y, out=z) is z
            assert_same_bits(xk.to_device(z, "cpu"), expected)


def as_it_lies(view, device):
    if device == "cpu":
        return view
    import cupy

    base = xk.to_device(view.base, device)
    return cupy.ndarray(view.shape, view.dtype, base.data + (view.ctypes.data - view.base.ctypes.data), view.strides)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "view"),
    [
        ((70001,), (70001,), None),
        ((70001,), (), None),
        ((130, 301, 3), (3,), None),
        ((130, 301, 3), (130, 301, 1), None),
        ((130, 301, 3), (130, 301, 3), lambda b: b[..., ::-1]),
        ((130, 301, 3), (3, 130, 301), lambda b: b.transpose(1, 2, 0)),
        ((5, 33, 7, 7), (33, 1, 1), None),
        ((3, 16, 32, 32), (1, 16, 1, 1), None),
        ((300, 1), (1, 304), None),
        ((2, 263, 1030), (2, 1030, 263), lambda b: b.transpose(0, 2, 1)),
        ((2100, 9), (9, 2100), np.transpose),
        ((2100, 3), (3, 2100), np.transpose),
        ((2101, 4), (4, 2101), np.transpose),
        ((2100, 7), (7, 2100), np.transpose),
        ((2, 3) * 5, (2, 1) * 5, None),
    ],
)
def test_common_patterns(a_shape, b_shape, view, dtype, device, rng):
    a, b = random(rng, a_shape, dtype), np.asarray(random(rng, b_shape, dtype))
    b = view(b) if view else b
    with threads(3):
        assert_same_bits(xk.binary.sub(a, b, device=device), a - b)
        assert_same_bits(xk.binary.sub(b, a, device=device), b - a)


def test_wide_indices(cuda, wide_indices, rng):
    for a, b in _problems(rng, "float32", 40, 20_000):
        assert_same_bits(xk.binary.sub(a, b, device=cuda), a - b)


@pytest.mark.parametrize("dtype", DTYPES)
def test_in_place(dtype, device, rng):
    a, b = random(rng, (37, 70, 3), dtype), random(rng, (70, 1), dtype)
    for view in writable_disguises(a).values():
        with threads(3):
            assert xk.binary.sub(view, b, out=view, device=device) is view
        assert_same_bits(view, a - b)


def _lay_out(nchw, layout):
    if layout in ("NCHW", "NHWC"):
        return nchw.transpose(["NCHW".index(letter) for letter in layout]).copy()
    block = {"NHWCD4": 4, "nChw8c": 8, "nChw16c": 16}[layout]
    n, c, h, w = nchw.shape
    padded = np.pad(nchw, [(0, 0), (0, -c % block), (0, 0), (0, 0)]).reshape(n, -1, block, h, w)
    return padded.transpose((0, 3, 1, 4, 2) if block == 4 else (0, 1, 3, 4, 2)).copy()


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("channels", [1, 3, 4, 13, 16, 47])
def test_reorder_between_all_layouts(channels, dtype, device, rng):
    x = random(rng, (2, channels, 5, 9), dtype)
    for layout, out_layout in itertools.product(["NCHW", "NHWC", "NHWCD4", "nChw8c", "nChw16c"], repeat=2):
        dirty = np.where(_lay_out(np.ones_like(x), layout) == 1, _lay_out(x, layout), 77)
        assert_same_bits(
            xk.reorder(dirty, layout, out_layout, channels=channels, device=device), _lay_out(x, out_layout)
        )


def test_reorder_adds_and_drops_axes(device, rng):
    x = random(rng, (4, 5, 6, 3), "bool")
    assert_same_bits(xk.reorder(x, "dhwc", "NCDHW", device=device), x.transpose(3, 0, 1, 2)[None])
    assert_same_bits(xk.reorder(x[:1, ..., :1], "NHWC", "HW", device=device), x[0, ..., 0])
    for out_layout, complaint in [("CHW", "an N"), ("NHW", "a C"), ("NCW", "2 spatial"), ("NHCW", "must spell")]:
        with pytest.raises(ValueError, match=f"reorder: out_layout .*{complaint}"):
            xk.reorder(x, "NHWC", out_layout, device=device)
    with pytest.raises(ValueError, match="channels must be from 9 to 16"):
        xk.reorder(np.zeros((1, 2, 3, 3, 8)), "nChw8c", "NCHW", channels=8, device=device)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("layout", "lanes"), [("nChw8c", 8), ("nChw16c", 16)])
def test_padding_lanes_are_cleared_in_results_of_any_size(rng, dtype, layout, lanes):
    for channels, side in itertools.product((1, 3, lanes - 1, lanes + 2), (3, 37)):
        x, blocks = random(rng, (2, channels, side, side), dtype), -(-channels // lanes)
        padded = np.pad(x, ((0, 0), (0, blocks * lanes - channels), (0, 0), (0, 0)))
        expected = np.moveaxis(padded.reshape(2, blocks, lanes, side, side), 2, -1)
        for out in (np.ones(expected.shape, dtype), strided(rng, expected.shape, dtype)):
            assert_same_bits(xk.reorder(x, "NCHW", layout, out=out), expected)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_long_integers_divide_exactly_on_both_sides_of_53_bits(dtype, rng):
    for bits in (30, 52, 53, 54, 62):
        b = (random(rng, 999, dtype) >> rng.integers(64 - bits, 62, 999).astype(dtype)) | 1
        a = (random(rng, 999, dtype) >> 64 - bits) // b * b - rng.integers(2, size=999).astype(dtype)  # near multiples
        assert_same_bits(xk.binary.floor_div(a, b), a // b)
        assert_same_bits(xk.binary.mod(a, b), a % b)


def test_long_integers_and_doubles_convert_exactly_in_both_halves(rng):
    edges = [sign * 2**bit + step for bit in range(63) for sign in (1, -1) for step in (-1, 0, 1)]
    ties = [2**53 + 1, 2**53 + 3, 2**62 + 2**9, 2**62 + 2**9 + 1, -(2**63), 2**63 - 513]
    longs = np.concatenate([edges, ties, random(rng, 999, "int64") >> rng.integers(1, 62, 999)])
    same = xk.fuse(lambda x: x)
    assert_same_bits(same(longs, out_dtype="float64"), longs.astype(np.float64))
    doubles = np.concatenate([longs + fraction for fraction in (0.0, 0.5, -0.25)])
    assert_same_bits(same(doubles, out_dtype="int64"), np.rint(doubles).astype(np.int64))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_long_row_in_place_from_any_address(dtype, rng):
    for start in range(66):
        whole, other = random(rng, 1200, dtype), random(rng, 1001, dtype)
        row, expected = whole[start : start + 1001], whole.copy()
        expected[start : start + 1001] -= other
        xk.binary.sub(row, other, out=row)
        assert_same_bits(whole, expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_rows_of_any_length_with_an_operand_that_is_constant_along_them(dtype, rng):
    for length in [*range(1, 200), 255, 256, 257, 1000]:
        x, column = random(rng, (3, length), dtype), random(rng, (3, 1), dtype)
        expected = np.maximum(x, column) - column
        assert_same_bits(xk.elemwise("max", column, x), np.maximum(x, column))
        xk.elemwise("sub", xk.elemwise("max", x, column, out=x), column, out=x)
        assert_same_bits(x, expected)
