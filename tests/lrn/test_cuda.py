"""The CUDA kernels of lrn give the CPU's bits in every kind of box, and use memory well."""

import numpy as np
import pytest

import xkern as xk
from tests.emulator import count_traffic
from tests.lrn.reference import to_layout
from tests.lrn.support import OPTIONS, both_passes
from tests.support.compare import assert_same_bits
from tests.support.data import bfloat16, random, random_bits
from xkern.plans import lrn_passes

EVEN = {"size": 4, "even_window": "before"}
WITHIN = {"mode": "within", **EVEN}


def check(rng, shape, layout, dtype="float32", **options):
    x, g = random(rng, shape, dtype), random(rng, shape, dtype)
    g[rng.random(shape) < 0.5] = -0.0
    options = {**OPTIONS, **options}
    results = both_passes(x, g, layout, device="cuda", **options)
    for got, expected in zip(results, both_passes(x, g, layout, **options), strict=True):
        assert_same_bits(got, expected)


@pytest.mark.parametrize(
    ("layout", "shapes", "options"),
    [
        ("NCHW", [(2, 37, 17, 17), (7, 5, 5, 11), (1, 40, 34, 32), (90, 7, 3, 3), (9, 300, 1, 2)], EVEN),
        ("NHWC", [(2, 96, 9, 9), (1, 3, 50, 50), (1, 777, 2, 2), (1, 2400, 1, 3)], EVEN),
        ("nChw8c", [(2, 21, 5, 5), (2, 96, 16, 17), (1, 1101, 1, 2)], EVEN),
        ("nChw16c", [(2, 35, 3, 5)], EVEN),
        ("NHWCD4", [(2, 10, 3, 5)], EVEN),
        ("NCW", [(2, 3, 700), (3, 50, 7), (1, 1, 2500)], WITHIN),
        ("NWC", [(2, 3, 700), (1, 64, 50), (2, 8, 300)], WITHIN),
        ("NCHW", [(2, 3, 55, 55), (1, 1, 20, 601), (1, 2, 19, 1100), (3, 9, 7, 7), (1, 2, 90, 20)], WITHIN),
        ("NHWC", [(2, 3, 19, 101), (1, 96, 5, 40)], WITHIN),
        ("nChw8c", [(2, 11, 6, 7)], WITHIN),
        ("NHWCD4", [(2, 11, 6, 7)], WITHIN),
        ("NCDHW", [(1, 2, 18, 5, 7), (1, 1, 4, 41, 45)], WITHIN),
        ("NDHWC", [(1, 16, 3, 19, 21)], WITHIN),
        ("NCHW", [(1, 70, 6, 6)], {"size": 16, "even_window": "after"}),
        ("NHWC", [(1, 1100, 2, 2)], {"size": 9}),
        ("nChw8c", [(2, 37, 2, 3), (2, 75, 2, 3)], {"size": 70, "even_window": "before"}),
        ("NCHW", [(2, 3, 70, 25), (2, 3, 21, 25)], {"size": 131, "mode": "within"}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_same_bits_as_the_cpu(rng, cuda, monkeypatch, layout, shapes, options):
    monkeypatch.setitem(lrn_passes.SLAB, "cuda", 4000)
    for shape in shapes:
        check(rng, shape, layout, **options)


@pytest.mark.parametrize(("dtype", "layout"), [("float16", "NHWC"), (bfloat16, "NHWCD4"), ("float64", "NCHW")], ids=str)
def test_types(rng, cuda, dtype, layout):
    check(rng, (2, 24, 6, 6), layout, dtype, beta=0.6)


@pytest.mark.parametrize("beta", [0.75, 0.6, 2])
@pytest.mark.parametrize("k", [0, -1])
def test_any_bit_pattern(rng, cuda, beta, k):
    x, g = (random_bits(rng, (1, 3, 9001), "float32") for _ in range(2))
    results = both_passes(x, g, None, beta=beta, k=k, device=cuda)
    for got, expected in zip(results, both_passes(x, g, None, beta=beta, k=k), strict=True):
        assert_same_bits(got, expected)


@pytest.mark.parametrize(("layout", "options"), [("nChw8c", EVEN), ("NCHW", WITHIN), ("NHWC", {"size": 99})])
def test_wide_indices(rng, cuda, wide_indices, layout, options):
    check(rng, (1, 70, 5, 33), layout, **options)


@pytest.mark.parametrize(("shape", "start"), [((2, 7, 64), 0), ((1, 90, 64), 0), ((1, 7, 64), 1), ((2, 777, 1), 0)])
def test_in_place_and_unaligned(rng, cuda, shape, start):
    """With and without halos between blocks."""
    pytest.importorskip("cupy")
    memory = random(rng, start + np.prod(shape))
    x = xk.to_device(memory, cuda)[start:].reshape(shape)
    xk.lrn(x, out=x, layout="NCW", **OPTIONS)
    assert_same_bits(xk.to_device(x, "cpu"), xk.lrn(memory[start:].reshape(shape), layout="NCW", **OPTIONS))


@pytest.mark.parametrize(
    ("layout", "backward", "options"),
    [
        ("NCHW", False, {}),
        ("NHWC", False, {}),
        ("nChw8c", False, {}),
        ("NCHW", False, {"size": 7, "beta": 0.6}),
        ("NCHW", False, {"size": 3, "mode": "within"}),
        ("NCHW", True, {}),
        ("nChw8c", True, {}),
    ],
)
def test_traffic_of_the_benchmark(layout, backward, options):
    x = to_layout(np.ones((1, 96 if layout != "NCHW" else 8, 15 if layout != "NCHW" else 55, 55), np.float32), layout)
    function = xk.lrn_backward if backward else xk.lrn
    traffic = count_traffic(lambda: function(*[x] * (1 + backward), layout=layout, device="cuda", **options))
    assert traffic.sector_ratio <= 1.25
    assert traffic.bank_conflicts == 0
    assert traffic.wide_share == (layout != "NCHW")  # rows of 55 cannot be aligned
