"""The rules of resample, one by one: coordinates, types, post-ops, arrays and errors."""

import math
from fractions import Fraction

import numpy as np
import pytest

import xkern as xk
from tests.resample import reference
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import bfloat16, disguises, random, writable_disguises
from tests.support.launches import resize_by_rule
from xkern import post
from xkern.formulas import taps

INF, NAN = math.inf, math.nan
NEAREST = {"interpolation": "nearest"}


def floats(*numbers):
    return np.array(numbers, np.float32)


@pytest.mark.parametrize(
    ("source", "size", "output", "reads"),
    [
        (3, 5, slice(None), [0, 0, 1, 2, 2]),
        (4, 2, slice(None), [1, 3]),
        (7, 3, slice(None), [1, 3, 5]),
        (26, 11, 5, 13),
        (2, 47, 23, 1),
        (2979, 2969, 2820, 2829),
    ],
)
def test_nearest_examples(source, size, output, reads, device):
    assert xk.resample(np.arange(source, dtype="int32"), size, **NEAREST, device=device)[output].tolist() == reads


@pytest.mark.parametrize(("source", "size"), [(48000, 44100), (4097, 4099), (26, 7), (28, 2), (22, 29), (2, 41)])
def test_nearest_is_exact_and_its_gradient_is_the_transpose(source, size, device):
    reads = (2 * np.arange(size) + 1) * source // (2 * size)
    assert np.array_equal(xk.resample(np.arange(source, dtype="int32"), size, **NEAREST, device=device), reads)
    grad = np.arange(size, dtype="float32") % 97 + 1
    got = xk.resample_backward(grad, source, **NEAREST, device=device)
    assert np.array_equal(got, np.bincount(reads, grad, source))


@pytest.mark.parametrize(("source", "size"), [(1920, 1080), (48000, 44100)])
def test_linear_weights_are_correctly_rounded_in_both_passes(source, size, device):
    low, rest = np.divmod((2 * np.arange(size) + 1) * source - size, 2 * size)
    fraction = (rest / (2 * size)).astype("float32")
    odd_samples = xk.resample(np.arange(source, dtype="float32") % 2, size, device=device)
    assert_same_bits(odd_samples, np.where(low % 2, 1 - fraction, fraction))
    chosen = np.arange(size) % 3 == 0  # no two of them share a sample
    expected = np.zeros(source, "float32")
    expected[low[chosen]], expected[low[chosen] + 1] = 1 - fraction[chosen], fraction[chosen]
    assert_same_bits(xk.resample_backward(chosen.astype("float32"), source, device=device), expected)


def test_linear_examples(device):
    assert_close(xk.resample(floats(0, 10, 20), 5, device=device), [0, 4, 10, 16, 20], rtol=2e-7)
    assert xk.resample(np.uint8([0, 3, 10]), 6, device=device).tolist() == [0, 1, 2, 5, 8, 10]
    assert xk.resample(np.uint8([0, 2, 4]), 6, device=device).tolist() == [0, 0, 2, 2, 4, 4]


@pytest.mark.parametrize("shape", [(8,), (8, 1), (1, 8), (8, 1, 1), (1, 8, 1), (1, 1, 8)])
def test_only_antialiasing_sees_a_lone_sample(shape, device):
    x, size = floats(0, 0, 0, 56, 0, 0, 0, 0).reshape(shape), [min(n, 2) for n in shape]
    assert xk.resample(x, size, device=device).ravel().tolist() == [0, 0]
    assert_close(xk.resample(x, size, antialias=True, device=device).ravel(), [10, 6], rtol=2e-7)


@pytest.mark.parametrize(
    "rule", [{}, {"interpolation": "cubic"}, {"interpolation": "area"}, {"interpolation": "cubic", "antialias": True}]
)
def test_the_same_size_changes_nothing(rule, device):
    x = floats(0, 1000, -0.0, INF, 1e-42, NAN, -3).reshape(1, 7) * np.ones((3, 1), "float32")
    assert_same_bits(xk.resample(x, (3, 7), **rule, device=device), x)


def rounded(exact):
    """The float32 nearest to a fraction."""
    near = np.float32(exact)
    return min((near, *np.nextafter(near, floats(-INF, INF))), key=lambda each: abs(Fraction(float(each)) - exact))


def chains(x, matrix):
    """Along the last axis, as the manual orders them."""
    result = np.zeros((len(x), len(matrix)), "float32")
    for (row, o), _ in np.ndenumerate(result):
        for i in np.flatnonzero(matrix[o]):
            product = Fraction(float(np.float32(matrix[o, i]))) * Fraction(float(x[row, i]))
            result[row, o] = rounded(product + Fraction(float(result[row, o])))
    return result


@pytest.mark.parametrize(("size", "rows_first"), [((16, 5), False), ((3, 13), True)])
def test_the_documented_order_of_summation(rng, size, rows_first, device):
    x = random(rng, (11, 9))
    down, across = (reference.matrix(*pair, "area") for pair in zip(x.shape, size, strict=True))
    expected = chains(chains(x.T, down).T, across) if rows_first else chains(chains(x, across).T, down).T
    assert_same_bits(xk.resample(x, size, interpolation="area", device=device), expected)


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic", "area"])
def test_the_gradient_is_the_adjoint(rng, interpolation, device):
    x, y = random(rng, (2, 3, 7, 19, 23), "float64"), random(rng, (2, 3, 11, 8, 40), "float64")
    options = {"interpolation": interpolation, "device": device}
    forward, backward = xk.resample(x, y.shape[2:], **options), xk.resample_backward(y, x.shape[2:], **options)
    assert np.vdot(forward, y) == pytest.approx(np.vdot(x, backward), rel=1e-12)


def test_a_source_that_nothing_reads_gets_plus_zero(device):
    grad = np.full((2, 3), -INF, "float32")
    read = reference.backward(np.ones((2, 3)), (9, 40)) > 0
    assert_same_bits(xk.resample_backward(grad, (9, 40), device=device), np.where(read, grad[0, 0], 0))


@pytest.mark.parametrize(
    "labels",
    [np.int64([2**53 + 1, 16777217]), np.int32([123456789, -(2**31)]), np.uint64([2**64 - 1, 1]),
     np.int16([-32768, 32767]), np.uint16([65535, 0]), np.array([True, False])],
    ids=lambda labels: labels.dtype.name,
)  # fmt: skip
def test_labels_survive_nearest(labels, device):
    assert_same_bits(xk.resample(labels, 4, **NEAREST, device=device), labels.repeat(2))
    volume = np.tile(labels, (2, 2, 1))
    assert_same_bits(xk.resample(volume, (3, 1, 4), **NEAREST, device=device), np.tile(labels.repeat(2), (3, 1, 1)))


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("uint8", [NAN, -INF, INF, -3e9, 3e9, 2.5, 3.5, 255.5, -0.5], [0, 0, 255, 0, 255, 2, 4, 255, 0]),
        ("int8", [NAN, -INF, INF, -2.5, 127.5], [0, -128, 127, -2, 127]),
        ("int16", [NAN, -4e4, 4e4, 0.5], [0, -32768, 32767, 0]),
        ("uint16", [NAN, -1, 7e4, 1.5], [0, 0, 65535, 2]),
        ("int32", [NAN, -3e9, 3e9, 2.5], [0, -(2**31), 2147483520, 2]),
        ("uint32", [NAN, -1, 5e9, 2**31, 2.5], [0, 0, 2**32 - 1, 2**31, 2]),
        ("int64", [NAN, -1e19, 1e19, 2**40, -3.5], [0, -(2**63), 2**63 - 1, 2**40, -4]),
        ("uint64", [NAN, -1, 2e19, 2**63, 0.5], np.uint64([0, 0, 2**64 - 1, 2**63, 0])),
        ("float16", [NAN, 65519, 65520, -1e9, 6e-8, 2049, 2051], [NAN, 65504, INF, -INF, 2**-24, 2048, 2052]),
        (bfloat16, [NAN, -NAN, 257, 259, 3.4e38, -INF, 2**-133, -0.0], [NAN, NAN, 256, 260, INF, -INF, 2**-133, -0.0]),
    ],
)
def test_the_one_conversion(dtype, given, expected, device):
    for repeats in (1, 40):
        x, wanted = np.tile(floats(*given), (2, repeats)), np.tile(np.array(expected).astype(dtype), (2, repeats))
        assert_same_bits(xk.resample(x, x.shape, out_dtype=dtype, device=device), wanted)


def test_every_nan_stays_one_in_bfloat16(device):
    x = np.tile(np.uint32([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0xFF808000]).view("float32"), 16)
    assert np.isnan(xk.resample(x, 64, out_dtype="bfloat16", device=device).astype("float32")).all()


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_long_integers_keep_their_digits(rng, dtype, device):
    x = random(rng, (2, 3, 21, 70), dtype) >> (np.dtype(dtype).itemsize - 4) * 6
    assert_same_bits(xk.resample(x, (21, 70), interpolation="cubic", device=device), x)
    for size in (33, 101), (5, 9):
        expected = reference.forward(x, size)
        assert_close(xk.resample(x, size, device=device), expected, atol=0.501)
        assert_close(xk.resample(x, size, out_dtype="float32", device=device), expected, atol=3e-7 * x.max())
    greatest = np.full(5, np.iinfo(dtype).max, dtype)
    assert_same_bits(xk.resample(greatest, 5, device=device), greatest)


def test_the_type_of_the_arithmetic(device):
    big = np.int32([16777217, 16777217])
    assert xk.resample(big, 2, device=device).tolist() == [16777217] * 2
    assert xk.resample(big, 2, out_dtype="float32", device=device).tolist() == [16777216] * 2
    assert xk.resample(big, 2, out_dtype="float64", device=device).tolist() == [16777217] * 2
    chain = [post.eltwise("linear", 0.1), post.binary("add", 1e-12)]
    assert xk.resample(np.ones(1), 1, post_ops=chain, device=device).tolist() == [0.1 + 1e-12]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_narrow_integers_may_give_a_large_size(layout):
    x, size = np.ones((2, 2, 2), "float32"), (np.int16(2100), np.int16(2000))
    for given in (x, x.transpose(1, 2, 0)):
        assert xk.resample(given, size, layout=layout).size == 8_400_000
        assert xk.resample_backward(given, size, layout=layout).size == 8_400_000
        assert xk.resample_many([given], size, layout=layout).size == 8_400_000
        assert xk.warp(given, np.eye(2, 3), size, layout=layout).size == 8_400_000


def test_out_gives_the_default_type(device):
    out = np.empty(4, "float16")
    assert xk.resample(np.uint8([0, 1]), 4, out=out, device=device) is out
    assert out.tolist() == [0, 0.25, 0.75, 1]


SPECIAL = floats(NAN, INF, -INF, 0, -0.0, 1e-40, -100, 100, -2.5, 2.5, -1, 0.3, 20, -20, 1e-3)


@pytest.mark.parametrize("name", reference.ELTWISE)
def test_eltwise(name, device):
    op = post.eltwise(name, 0.5, 3)
    got = xk.resample(SPECIAL, len(SPECIAL), post_ops=[op], device=device)
    with np.errstate(all="ignore"):
        expected = reference.ELTWISE[name](SPECIAL.astype(float), 0.5, 3).astype("float32")
    assert_close(got, expected, rtol=1e-6, atol=1e-7)
    assert_same_bits(got, xk.resample(SPECIAL, len(SPECIAL), post_ops=[op]))


def test_transcendental_post_ops_in_float64(device):
    x = np.linspace(-3, 3, 13)
    for name in ("mish", "gelu_erf", "elu"):
        got = xk.resample(x, 13, post_ops=[post.eltwise(name, 0.1)], device=device)
        assert_close(got, reference.ELTWISE[name](x, 0.1, 0), rtol=1e-13)


@pytest.mark.parametrize("name", reference.BINARY)
def test_binary(name, device):
    x = np.tile(SPECIAL, (len(SPECIAL), 1))
    with np.errstate(all="ignore"):
        expected = reference.BINARY[name](x, SPECIAL[:, None])
    assert_close(xk.resample(x, x.shape, post_ops=[post.binary(name, SPECIAL[:, None])], device=device), expected)


def test_post_op_corners(device):
    def through(x, *chain, **options):
        return xk.resample(x, len(x), post_ops=chain, device=device, **options).tolist()

    assert through(floats(-INF, -2, 3), post.eltwise("relu")) == [0, 0, 3]
    assert through(floats(NAN, 0), post.eltwise("pow", 2, 0)) == [2, 2]
    assert through(floats(1, 2, 3), post.binary("select", 9, np.int8([-1, 0, 2]))) == [1, 9, 3]
    assert through(floats(1, 2), post.binary("select", [7, 8], np.array([False, True]))) == [7, 2]
    assert through(floats(-10, 10), post.prelu(0.5), out_dtype="int8") == [-5, 10]
    assert through(np.uint8([200]), post.binary("mul", 4), post.binary("div", 8)) == [100]
    assert through(floats(1, 2), post.sum(2, 100), post.sum(), out=np.uint8([110, 90])) == [131, 72]
    assert through(floats(0), *[post.binary("add", np.int64([2]))] * 32) == [64]


def test_replayed_calls_see_new_operands(device):
    x = floats(1, 2)
    for turn in range(4):
        chain = [post.binary("add", floats(turn, 0)), post.binary("mul", [2, 3]), post.sum()]
        got = xk.resample(x, 2, post_ops=chain, out=floats(0, turn), device=device)
        assert got.tolist() == [2 + 2 * turn, 6 + turn]


@pytest.mark.parametrize("layout", reference.BLOCKS)
def test_padding_lanes_are_zero_whatever_the_post_ops(rng, layout, device):
    x = random(rng, (2, 3, 4, 5))
    chain = [post.binary("add", 1)]
    got = xk.resample(reference.pack(x, layout, NAN), (6, 7), layout=layout, channels=3, post_ops=chain, device=device)
    assert_same_bits(got, reference.pack(xk.resample(x, (6, 7)) + 1, layout))


def test_layouts_without_batch_or_channels(rng, device):
    x = random(rng, (3, 5, 7))
    expected = xk.resample(x[None], (8, 4))[0]
    for layout in ("CHW", "nhw"):
        assert_same_bits(xk.resample(x, (8, 4), layout=layout, device=device), expected)
    assert_same_bits(xk.resample(x[0], (8, 4), out_layout="NHWC", device=device), expected[:1, ..., None])
    got = xk.resample(x.transpose(1, 2, 0).copy(), (8, 4), layout="HWC", out_layout="NCHW", device=device)
    assert_same_bits(got, expected[None])


def test_scale_and_single_numbers(rng):
    x = random(rng, (5, 7, 3))
    assert_same_bits(xk.resample(x, scale=1.5, layout="HWC"), xk.resample(x, (7, 10), layout="HWC"))
    assert xk.resample(x, scale=(0.01, 2), layout="HWC").shape == (1, 14, 3)
    assert xk.resample(x, 4, layout="CHW").shape == (5, 4, 4)
    assert_same_bits(xk.resample(x, np.array([2, 3, 4]), interpolation="TriLinear"), xk.resample(x, [2, 3, 4]))


@pytest.mark.parametrize("function", [xk.resample, xk.resample_backward])
def test_any_array_gives_the_result_of_its_clean_copy(rng, function, device):
    x = random(rng, (2, 3, 6, 9))
    expected = function(x, (11, 5))
    for name, disguised in {**disguises(x), "channels-last": reference.pack(x, "NHWC").transpose(0, 3, 1, 2)}.items():
        assert_same_bits(function(disguised, (11, 5), device=device), expected)
        assert np.array_equal(disguised, x), name
    repeated = np.broadcast_to(x[:1, :, :1], x.shape)
    assert_same_bits(function(repeated, (11, 5), device=device), function(repeated.copy(), (11, 5)))
    assert_same_bits(function(x.tolist(), (11, 5), device=device), function(x.astype(float), (11, 5)))


def test_short_rows_at_the_very_end_of_their_memory(rng):
    x = random(rng, (2, 5, 3), "uint8")
    for view in (x, x[::-1], x[:, ::-1], x[:, :, 1:]):
        assert_close(xk.resample(view, (9, 20), layout="CHW"), reference.forward(view, (9, 20)), atol=0.5001)


def test_channels_last_stays_so(rng):
    x = random(rng, (2, 6, 9, 3)).transpose(0, 3, 1, 2)
    assert xk.resample(x, (4, 5)).transpose(0, 2, 3, 1).flags.c_contiguous


def test_any_out_and_any_operand(rng, device):
    x, held = random(rng, (2, 3, 6, 9)), random(rng, (2, 3, 11, 5))
    expected = xk.resample(x, (11, 5)) + held
    channels_last = reference.pack(held, "NHWC").transpose(0, 3, 1, 2)
    for operand in (*disguises(held).values(), channels_last):
        assert_same_bits(xk.resample(x, (11, 5), post_ops=[post.binary("add", operand)], device=device), expected)
    for out in (*writable_disguises(held).values(), channels_last):
        assert xk.resample(x, (11, 5), post_ops=[post.sum()], out=out, device=device) is out
        assert_same_bits(out, expected)


def test_out_may_overlap_the_inputs(rng, device):
    memory = random(rng, (40, 50))
    before = memory.copy()
    chain = [post.sum(), post.binary("mul", memory[::-1])]
    xk.resample(memory[5:20, 7:30], (40, 50), post_ops=chain, out=memory, device=device)
    assert_same_bits(memory, (xk.resample(before[5:20, 7:30], (40, 50)) + before) * before[::-1])


def test_empty_arrays(device):
    for shape, size in [((0, 3, 4), (10**12,)), ((2, 0, 4), (5,)), ((2, 3, 4), (0,)), ((2, 3, 0), (0,))]:
        assert xk.resample(np.ones(shape), size, device=device).shape == (*shape[:2], *size)
    assert_same_bits(xk.resample_backward(np.ones((0, 4), "int8"), (3, 2), device=device), np.zeros((3, 2), "int8"))


def test_a_huge_broadcast_axis_costs_only_its_taps():
    x = np.broadcast_to(floats(1, 2, 3), (2**59, 3))
    assert xk.resample(x, (50, 3)).round(5).tolist() == [[1, 2, 3]] * 50
    with pytest.raises(MemoryError, match="^resample: "):
        xk.resample(x, (50, 3), antialias=True)


IMAGE = np.ones((1, 3, 4, 5), "float32")
BLOCKED = np.ones((1, 2, 4, 5, 8), "float32")


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "exactly one of size and scale.*neither", {"size": None}),
        (ValueError, "exactly one of size and scale.*both", {"scale": 2}),
        (ValueError, "size must be at least 0, got -1", {"size": (2, -1)}),
        (TypeError, "size must be an integer, got 2.5", {"size": (2, 2.5)}),
        (TypeError, "size must be an integer, got 'big'", {"size": "big"}),
        (ValueError, "size must have 1, 2 or 3 entries", {"size": (1, 2, 3, 4)}),
        (ValueError, "size must have 1, 2 or 3 entries", {"size": ()}),
        (ValueError, "a single number for size needs layout", {"size": 2}),
        (ValueError, "scale must be above 0", {"size": None, "scale": (1, 0)}),
        (ValueError, "scale must be finite", {"size": None, "scale": (1, NAN)}),
        (ValueError, "ambiguous; pass layout='HWC', 'CHW' or 'NHW'", {"src": IMAGE[0]}),
        (ValueError, "layout must have the call's 2 spatial axes", {"layout": "NDHW"}),
        (ValueError, "layout must have a spatial axis", {"size": 2, "layout": "NC"}),
        (ValueError, "out_layout must have a C for 3 channels", {"out_layout": "NHW"}),
        (ValueError, "channels must be from 9 to 16", {"src": BLOCKED, "layout": "nChw8c", "channels": 8}),
        (ValueError, "length 0 must stay empty", {"src": IMAGE[..., :0]}),
        (ValueError, "interpolation must be one of 'nearest', 'linear', 'cubic', 'area'", {"interpolation": "sinc"}),
        (ValueError, "coordinates must be one of 'half_pixel'", {"coordinates": "pixel"}),
        (ValueError, "antialias needs interpolation 'linear', 'cubic', ", {**NEAREST, "antialias": True}),
        (ValueError, "'area' needs coordinates 'half_pixel'", {"interpolation": "area", "coordinates": "asymmetric"}),
        (TypeError, "antialias must be True or False", {"antialias": "yes"}),
        (TypeError, "the dtype of src must be one of .* got bool", {"src": IMAGE.astype("bool")}),
        (TypeError, "out_dtype must be one of .* got bool", {"out_dtype": bool, **NEAREST}),
        (TypeError, "src must hold bools, integers or floats", {"src": IMAGE.astype(complex)}),
        (TypeError, "masked array", {"src": np.ma.array(IMAGE)}),
        (TypeError, "out must have the result's dtype float16", {"out_dtype": "float16"}),
        (ValueError, "out must have the result's shape", {"size": (2, 4)}),
        (TypeError, "out must be an array, got list", {"out": [0]}),
        (ValueError, "holds a sum.*pass out=", {"post_ops": [post.sum()], "out": None}),
        (ValueError, "at most 32 post-ops, got 33", {"post_ops": [post.sum()] * 33}),
        (TypeError, "post_ops must be a list or tuple", {"post_ops": post.sum()}),
        (TypeError, r"post_ops\[0\] must come from a function of xkern.post", {"post_ops": ["relu"]}),
        (ValueError, r"operand of post_ops\[0\] must broadcast", {"post_ops": [post.prelu([1, 2])]}),
        (ValueError, "condition of post_ops.* must broadcast", {"post_ops": [post.binary("select", 0, BLOCKED)]}),
        (
            ValueError,
            "both channel axes of layout 'nChw8c' full or both 1",
            {"src": BLOCKED, "layout": "nChw8c", "post_ops": [post.prelu(np.ones(8))]},
        ),
        (MemoryError, "too big", {"size": (10**7, 10**7), "out": None}),
        (ValueError, "too big", {"size": (10**30, 1), "out": None}),
        (ValueError, "too big", {"size": None, "scale": (1e308, 1), "out": None}),
    ],
)
def test_refusals_leave_out_untouched(error, message, arguments, device):
    out = np.full((1, 3, 2, 3), 7, "float32")
    with pytest.raises(error, match=f"^resample: .*{message}"):
        xk.resample(**{"src": IMAGE, "size": (2, 3), "out": out, "device": device, **arguments})
    assert (out == 7).all()


def test_refusals_of_the_gradient():
    with pytest.raises(ValueError, match="^resample_backward: a source axis of length 0"):
        xk.resample_backward(IMAGE, (0, 3))
    with pytest.raises(TypeError, match="^resample_backward: the dtype of grad_out"):
        xk.resample_backward(IMAGE.astype("bool"), (2, 3), **NEAREST)
    with pytest.raises(MemoryError, match="^resample_backward: "):
        xk.resample_backward(IMAGE, (10**7, 10**7))


@pytest.mark.parametrize(
    ("error", "message", "make"),
    [
        (ValueError, "post.eltwise: name must be one of 'relu'", lambda: post.eltwise("sine")),
        (ValueError, "needs alpha <= beta", lambda: post.eltwise("clip_v2", 1, 0)),
        (ValueError, "needs an alpha that is not 0", lambda: post.eltwise("soft_relu", 0)),
        (ValueError, "alpha must be a number, got NaN", lambda: post.eltwise("elu", NAN)),
        (TypeError, "beta must be a real number", lambda: post.eltwise("linear", 1, "2")),
        (TypeError, "zero_point must be an integer", lambda: post.sum(1, 0.5)),
        (ValueError, "'select' needs a condition", lambda: post.binary("select", 1)),
        (ValueError, "condition goes only with 'select'", lambda: post.binary("add", 1, 1)),
        (TypeError, "post.prelu: operand must be a real number", lambda: post.prelu(None)),
        (TypeError, "post.binary: operand must hold", lambda: post.binary("add", [1j])),
    ],
)
def test_bad_post_ops(error, message, make):
    with pytest.raises(error, match=message):
        make()


def _reversed_but_one(output, axis):
    return taps.pick(axis.size - 1 - output)._replace(is_outside=output == 2)


def test_an_adapters_rule_is_clamped_filled_and_transposed():
    rule = taps.Rule(_reversed_but_one, picks=True)
    with pytest.raises(MemoryError, match="^adapter: "):
        resize_by_rule(floats(1, 2, 3), (10**15,), rule, "W", fill=-1)
    for labels, fill in [(np.int64([2**60 + 1, 5, 7]), -1), (np.uint8([1, 2, 3]), 0)]:
        assert resize_by_rule(labels, (4,), rule, "W", fill=-1).tolist() == [labels[2], labels[2], fill, labels[0]]
    assert resize_by_rule(floats(1, 2, NAN, 8), (3,), rule, "W", fill=-1, transposed=True).tolist() == [
        8,
        0,
        3,
    ]


def test_a_product_within_rounding_of_a_whole_number_is_that_number():
    def length(n, scale):
        return len(xk.resample(np.zeros(n, "uint8"), scale=scale, interpolation="nearest"))

    assert {length(n, kind(224 / n)) for n in range(1, 700) for kind in (float, np.float32)} == {224}
    assert [length(100, k / 100) for k in range(1, 300)] == list(range(1, 300))
    assert (length(100, 0.28999999), length(7, 0.5), length(2**24 + 1, 0.5)) == (28, 3, 2**23)


@pytest.mark.parametrize(
    ("length", "scale", "size"),
    [(200, np.uint8(2), 400), (2049, np.float16(2), 4098), (10, np.float32(0.7), 7), (100, np.int8([3]), 300)],
)
def test_no_size_is_computed_in_an_arguments_own_type(length, scale, size):
    x = np.zeros(length, "float32")
    assert xk.resample(x, scale=scale).shape == (size,)
    assert xk.resample(np.zeros(200), scale=np.uint8(2), box=np.int8([100, -100])).shape == (400,)
    assert xk.resample(np.zeros((3, 3)), np.uint8([200, 200])).shape == (200, 200)
    assert xk.resample_many([x], np.uint8(200), index=np.int8([0, 0])).shape == (2, 200)


@pytest.mark.parametrize("size", [(2, 1), (1, 3), (1, 1)])
def test_a_planar_view_is_resized_to_a_single_column_or_row(rng, size, device):
    x = random(rng, (4, 2, 7)).transpose(1, 2, 0)
    assert_same_bits(xk.resample(x, size, layout="HWC", device=device), xk.resample(x.copy(), size, layout="HWC"))
