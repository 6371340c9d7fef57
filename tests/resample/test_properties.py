"""Seeded cases on both sides of every vector width, tile and route. Each device is held to the CPU's bits."""

import numpy as np
import pytest

import xkern as xk
from tests.resample import reference
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import bfloat16, random, random_bits, threads
from tests.support.launches import resize_by_rule
from xkern.formulas import taps
from xkern.formulas.value import where

RULES = [
    *({"interpolation": "linear", "coordinates": each} for each in ("half_pixel", "align_corners", "asymmetric")),
    *({"interpolation": "nearest", "coordinates": each} for each in ("half_pixel", "align_corners", "asymmetric")),
    *({"interpolation": "cubic", "coordinates": each} for each in ("half_pixel", "align_corners", "asymmetric")),
    {"interpolation": "area"},
    {"interpolation": "linear", "antialias": True},
    {"interpolation": "cubic", "antialias": True},
    {"interpolation": "linear", "antialias": True, "coordinates": "align_corners"},
    {"interpolation": "cubic", "antialias": True, "coordinates": "asymmetric"},
]
WIDTHS = [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 97, 130]
HEIGHTS = [1, 2, 3, 5, 8, 9, 13, 17, 35]
CHANNELS = [1, 2, 3, 4, 5, 8, 9, 16, 17, 31, 32, 33, 67]
LAYOUTS = {1: ["NCW", "NWC"], 2: ["NCHW", "NHWC", *reference.BLOCKS], 3: ["NCDHW", "NDHWC"]}
TYPES = ["float32", "float64", "float16", bfloat16, "uint8", "int8", "uint16", "int16", "int32"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def some_size(rng, rank):
    return tuple(pick(rng, each) for each in (HEIGHTS[:5], HEIGHTS, WIDTHS)[-rank:])


def some_case(rng, rank=None, most=60_000):
    """The shape of an input whose axes are N, C and the spatial ones, and another spatial size."""
    rank = rank or pick(rng, [1, 2, 2, 2, 3])
    while True:
        shape, size = (pick(rng, [1, 1, 2, 3]), pick(rng, CHANNELS), *some_size(rng, rank)), some_size(rng, rank)
        size = tuple(old if rng.random() < 0.1 else new for old, new in zip(shape[2:], size, strict=True))
        if shape[0] * shape[1] * np.prod(np.maximum(shape[2:], size)) <= most:
            return shape, size


def assert_near(got, expected, scale):
    """Within the rounding of the sums, whose terms add up to about `scale`, and half a step of the result's type."""
    atol = scale * (1e-14 if got.dtype == np.float64 else 2e-6)
    if got.dtype.kind in "iu":
        assert_close(got, np.clip(expected, np.iinfo(got.dtype).min, np.iinfo(got.dtype).max), atol=0.5 + atol)
    else:
        assert_close(got, expected, atol=atol, rtol={"float16": 2**-11, "bfloat16": 2**-8}.get(got.dtype.name, 0))


def check_pass(x, size, rule, layout, backward, device):
    function, expected = (xk.resample_backward, reference.backward) if backward else (xk.resample, reference.forward)
    planar = function(x, size, layout=LAYOUTS[len(size)][0], **rule)
    gain = np.prod(np.maximum(np.divide(x.shape[2:], size), 1)) if backward else 1
    assert_near(planar, expected(x, size, **rule), gain * np.abs(x.astype(float)).max())
    with threads(3):
        got = function(reference.pack(x, layout, 7), size, layout=layout, channels=x.shape[1], device=device, **rule)
    assert_same_bits(got, reference.pack(planar, layout))


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: "-".join(map(str, rule.values())))
def test_rules_in_every_layout(rule, backward, device):
    rng = np.random.default_rng([RULES.index(rule), backward])
    for _ in range(10):
        shape, size = some_case(rng)
        check_pass(random(rng, shape), size, rule, pick(rng, LAYOUTS[len(size)]), backward, device)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_types(dtype, device):
    rng = np.random.default_rng(TYPES.index(dtype))
    for rule in (RULES[0], RULES[6], RULES[10]) * 4:
        shape, size = some_case(rng, most=30_000)
        check_pass(random(rng, shape, dtype), size, rule, pick(rng, LAYOUTS[len(size)]), False, device)


@pytest.mark.parametrize(
    ("shape", "size", "rule"),
    [
        ((1, 1, 70, 1100), (41, 2500), RULES[0]),
        ((1, 3, 21, 1500), (30, 1025), RULES[6]),
        ((1, 3, 150, 1400), (19, 171), RULES[10]),
        ((2, 40, 9, 70), (20, 131), RULES[0]),
        ((1, 1, 21, 40, 33), (30, 59, 40), RULES[0]),
        ((1, 2, 40, 45, 50), (9, 11, 13), RULES[11]),
        ((1, 1, 3000), (1,), RULES[9]),
        ((1, 1, 300, 5), (2, 600), RULES[9]),
        ((1, 3, 90, 700), (2, 3), RULES[10]),
        ((70, 5, 3, 4), (6, 9), RULES[0]),
        ((1, 3, 5, 4000), (3, 3001), RULES[3]),
    ],
)
def test_several_tiles(rng, shape, size, rule, device):
    for layout in LAYOUTS[len(size)][:2]:
        check_pass(random(rng, shape), size, rule, layout, False, device)
        check_pass(random(rng, (*shape[:2], *size)), shape[2:], rule, layout, True, device)


def test_long_signal_of_many_channels(rng):
    """Its shuffle program would outweigh the data, so pixels are blended instead."""
    x = random(rng, (1, 6, 9000))
    assert_same_bits(
        xk.resample(reference.pack(x, "NWC"), (11000,), layout="NWC", out_layout="NCW"), xk.resample(x, (11000,))
    )


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_nearest_moves_bits_between_layouts(rng, dtype, device):
    for _ in range(25):
        shape, size = some_case(rng, most=30_000)
        x = expected = random_bits(rng, shape, dtype)
        for axis, count in enumerate(size, 2):
            expected = expected.take(reference.matrix(shape[axis], count, "nearest").argmax(axis=1), axis)
        layout, out_layout = (pick(rng, LAYOUTS[len(size)]) for _ in range(2))
        options = {"layout": layout, "out_layout": out_layout, "channels": shape[1], "device": device}
        got = xk.resample(reference.pack(x, layout, 1), size, interpolation="nearest", **options)
        assert got.tobytes() == reference.pack(expected, out_layout).tobytes()


@pytest.mark.parametrize("out_layout", LAYOUTS[2])
@pytest.mark.parametrize("layout", LAYOUTS[2])
def test_out_layout(layout, out_layout, device):
    rng = np.random.default_rng([LAYOUTS[2].index(layout), LAYOUTS[2].index(out_layout)])
    for function in (xk.resample, xk.resample_backward) * 3:
        shape, size = some_case(rng, 2, 30_000)
        x, rule = random(rng, shape), pick(rng, RULES)
        options = {"layout": layout, "out_layout": out_layout, "channels": shape[1], "device": device}
        with threads(2):
            got = function(reference.pack(x, layout, np.nan), size, **options, **rule)
        assert_same_bits(got, reference.pack(function(x, size, layout="NCHW", **rule), out_layout))


def some_operand(rng, shape, layout):
    """An array that broadcasts to `shape`, and its values in that layout."""
    own = [count if rng.random() < 0.5 else 1 for count in shape]
    operand = random(rng, own)
    if own[1] == 1 and layout in reference.BLOCKS:
        return operand, reference.pack(operand, layout)[..., :1]
    packed = reference.pack(operand, layout, np.nan)
    return operand, np.asfortranarray(packed) if rng.random() < 0.3 else packed


@pytest.mark.parametrize("seed", range(8))
def test_post_op_operands_broadcast(seed, device):
    rng = np.random.default_rng(seed)
    for shape, size in [some_case(rng, most=30_000) for _ in range(8)] + [((2, 3, 11, 600), (19, 1100))]:
        layout, out_layout = (pick(rng, LAYOUTS[len(size)]) for _ in range(2))
        x, held, rule = random(rng, shape), random(rng, (*shape[:2], *size)), pick(rng, RULES)
        (a, packed_a), (b, packed_b), (c, packed_c) = (some_operand(rng, held.shape, out_layout) for _ in range(3))
        chain = [xk.post.binary("mul", packed_a), xk.post.binary("select", packed_b, np.maximum(packed_c, 0))]
        chain += [xk.post.sum(), xk.post.binary("sub", packed_b)] if seed % 2 else []
        out = reference.pack(held, out_layout, 5).copy()
        options = {"layout": layout, "out_layout": out_layout, "channels": shape[1], "device": device}
        with threads(2):
            xk.resample(reference.pack(x, layout), size, post_ops=chain, out=out, **options, **rule)
        expected = np.where(c > 0, xk.resample(x, size, layout=LAYOUTS[len(size)][0], **rule) * a, b)
        assert_same_bits(out, reference.pack(expected + held - b if seed % 2 else expected, out_layout))


def _odd_taps(output, axis):
    """A line at any slope, with windows of changing length, gaps of weight 0, and outputs that are outside."""
    start, slope, longest, hole = axis.numbers
    first = taps.below(start + slope * taps.real(output))
    end = first + (longest.astype(output.dtype) - (output & 1))

    def weight(index):
        return where((index + output) & 3 == 0, 0, taps.real((5 * index + output) & 7) / 4 - 0.875)

    return taps.Taps(first, end, weight, taps.real(output & 7) == hole)


def some_rule(rng, source, size):
    """The numbers of `_odd_taps`, its matrix, and which outputs are outside."""
    start, stop = rng.uniform(-2, source + 2, 2)
    numbers = float(start), float(stop - start) / size, pick(rng, [1.0, 2.0, 5.0]), pick(rng, [-1.0, 3.0])
    matrix, outside = np.zeros((size, source)), np.arange(size) % 8 == numbers[3]
    for output in np.flatnonzero(~outside):
        first = int(np.floor(start + numbers[1] * output))
        for index in range(first, first + int(numbers[2]) - output % 2):
            weight = (5 * index + output) % 8 / 4 - 0.875 if (index + output) % 4 else 0
            matrix[output, min(max(index, 0), source - 1)] += weight
    return numbers, matrix, outside


@pytest.mark.parametrize("seed", range(6))
def test_arbitrary_rules(seed, device):
    rng = np.random.default_rng(seed)
    for _ in range(8):
        shape, size = some_case(rng, most=20_000)
        numbers, matrices, masks = zip(
            *(some_rule(rng, *pair) for pair in zip(shape[2:], size, strict=True)), strict=True
        )
        x, grad, layout = random(rng, shape), random(rng, (*shape[:2], *size)), pick(rng, LAYOUTS[len(size)][:2])
        outside = np.zeros(size, bool)
        for axis, mask in enumerate(masks):
            np.moveaxis(outside, axis, 0)[mask] = True
        for given, wanted, applied in [(x, size, matrices), (grad, shape[2:], [each.T for each in matrices])]:
            rule, how = taps.Rule(_odd_taps), {"numbers": numbers, "fill": 2.5, "transposed": given is grad}
            planar = resize_by_rule(given, wanted, rule, "NC" + "DHW"[-len(wanted) :], **how)
            expected = reference.apply(given, applied)
            scale = 5 * reference.apply(np.abs(given), [np.abs(each) for each in applied]).max() + np.abs(given).max()
            assert_near(planar, expected if given is grad else np.where(outside, 2.5, expected), scale)
            got = resize_by_rule(reference.pack(given, layout), wanted, rule, layout, device=device, **how)
            assert_same_bits(got, reference.pack(planar, layout))


@pytest.mark.parametrize("rule", [RULES[0], RULES[6], RULES[9], RULES[11]], ids=str)
def test_nan_reaches_only_the_outputs_that_weigh_it(rng, rule, device):
    for _ in range(6):
        shape, size = some_case(rng, most=20_000)
        layout, poisoned = pick(rng, LAYOUTS[len(size)][:2]), rng.random(shape) < 0.01
        x = np.where(poisoned, np.nan, -0.0).astype("float32")
        supports = [np.abs(reference.matrix(*pair, **rule)) > 1e-13 for pair in zip(shape[2:], size, strict=True)]
        got = xk.resample(reference.pack(x, layout), size, layout=layout, device=device, **rule)
        assert np.array_equal(np.isnan(got), reference.pack(reference.apply(poisoned, supports) > 0, layout))
        assert_same_bits(got, reference.pack(xk.resample(x, size, **rule), layout))  # the signs of the zeros too


@pytest.mark.parametrize("rule", [{"interpolation": "area"}, {"antialias": True}])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize(("shape", "size"), [((300_000,), (1,)), ((500, 600, 2), (1, 1, 3)), ((5000, 9), (2, 4))])
def test_the_mean_of_very_many_samples_is_accurate(shape, size, dtype, rule, device):
    result = xk.resample(np.full(shape, 201, dtype), size, device=device, **rule)
    assert result.dtype == dtype and (result == 201).all()
