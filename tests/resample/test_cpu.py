"""The CPU's driver: calls that it plans alone, tables that come in pieces and parts, and the edges of memory."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xkern as xk
from tests.resample import reference
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random, threads
from tests.support.guarded import guarded
from xkern.cpu.resample import driver, recipes

LINEAR, NEAREST, AREA = ({"interpolation": name} for name in ("linear", "nearest", "area"))
CUBIC, SMOOTH = {"interpolation": "cubic"}, {"antialias": True}
NORMALISE = {"out_layout": "CHW", "out_dtype": "float32", "post_ops": [xk.post.normalize([1, 2, 3], 4)]}


def described(x):
    """The same values, which only the full description of a call accepts."""
    return x.astype(x.dtype.newbyteorder()) if x.itemsize > 1 else np.asfortranarray(x)


@pytest.mark.parametrize(
    "options",
    [
        LINEAR,
        NEAREST,
        AREA,
        {**CUBIC, "out_layout": "NHWC"},
        {**SMOOTH, **NORMALISE},
        {"interpolation": ("nearest", "linear"), "box": (1.5, 9, 30, 2.25)},
        {"nodata": 7, "min_valid": 0.9},
        {"alpha": True},
        {"post_ops": [xk.post.binary("mul", np.float32([1, 2, 0.5])), xk.post.eltwise("linear", 0.5, 3)]},
    ],
    ids=lambda options: "-".join(options),
)
def test_new_shapes_are_planned_by_the_driver(rng, options, only_directly):
    photograph = random(rng, (90, 120, 3), "uint8") >> 2
    for height, width, *size in rng.integers(10, 90, (6, 4)):
        crop = photograph[:height, 5 : 5 + width]
        expected = xk.resample(described(crop), size, layout="HWC", **options)
        with only_directly():
            assert_same_bits(xk.resample(crop, size, layout="HWC", **options), expected)
            out = np.zeros_like(expected)
            assert xk.resample(crop, size, layout="HWC", out=out, **options) is out
        assert_same_bits(out, expected)


def test_other_forms_of_call_are_planned_by_the_driver(rng, only_directly):
    x, images = random(rng, (2, 3, 9, 14)), [random(rng, (n, 40 - n, 3), "uint8") for n in (7, 30, 19)]
    channels_last, boxes = reference.pack(x, "NHWC").transpose(0, 3, 1, 2), [(0, 0, 5, 5), (8.5, 1, 2, 6.5)]
    with only_directly():
        assert_close(xk.resample(x, scale=1.5, layout="NCHW"), reference.forward(x, (13, 21)), atol=1e-5)
        assert_close(xk.resample(x[0, 0, 0], 5), reference.forward(x[0, 0, 0], (5,)), atol=1e-5)
        assert_close(xk.resample_backward(x, (5, 20)), reference.backward(x, (5, 20)), atol=1e-5)
        assert xk.resample(channels_last, (4, 5)).transpose(0, 2, 3, 1).flags.c_contiguous
        batch = xk.resample_many(images, 8, boxes=boxes, index=[2, 0], layout="HWC")
        for got, image, box in zip(batch, (images[2], images[0]), boxes, strict=True):
            assert_same_bits(got, xk.resample(image, 8, box=box, layout="HWC"))


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((30_000,), (1,)),
        ((20_000,), (3,)),
        ((2,), (20_000,)),
        ((9000, 3), (1, 5)),
        ((3, 9000, 2), (2, 1, 2)),
        ((9000, 2, 3), (1, 3, 3)),
        ((40, 9000), (2, 1)),
    ],
    ids=str,
)
def test_chains_too_long_for_a_table_are_summed_in_parts(rng, shape, size):
    x, grad = random(rng, (1, 3, *shape)), random(rng, (1, 3, *size))
    interleaved = "N" + "DHW"[-len(size) :] + "C"
    matrices = [reference.matrix(*pair, "area") for pair in zip(shape, size, strict=True)]
    for function, given, wanted, applied in [
        (xk.resample, x, size, matrices),
        (xk.resample_backward, grad, shape, [each.T for each in matrices]),
    ]:
        got, options = function(given, wanted, layout="NC" + interleaved[1:-1], **AREA), {"layout": interleaved, **AREA}
        scale = reference.apply(np.abs(given), applied).max()
        assert_close(got, reference.apply(given, applied), atol=2e-6 * scale)
        with threads(3):
            assert_same_bits(
                function(reference.pack(given, interleaved), wanted, **options), reference.pack(got, interleaved)
            )


@pytest.mark.parametrize("count", [2, 3, 7])
@pytest.mark.parametrize("shape, size", [((1, 150, 900, 3), (411, 1701)), ((3, 5, 40, 700, 3), (7, 53, 1500))], ids=str)
def test_threads_share_out_the_rows_of_a_wide_result(rng, shape, size, count):
    x, layout = random(rng, shape), "N" + "DHW"[-len(size) :] + "C"
    with threads(1):
        alone = xk.resample(x, size, layout=layout)
    with threads(count):
        assert_same_bits(xk.resample(x, size, layout=layout, out=np.full_like(alone, np.nan)), alone)


def test_long_windows_are_scaled_by_their_whole_sum(rng):
    x, grad, weights = random(rng, (12_000,)), random(rng, (3,)), reference.matrix(12_000, 3, antialias=True)
    assert_close(xk.resample(x, 3, **SMOOTH), weights @ x, atol=1e-7)
    assert_close(xk.resample_backward(grad, 12_000, **SMOOTH), grad @ weights, atol=1e-9)
    x[::3] = np.nan
    present = ~np.isnan(x)
    assert_close(
        xk.resample(x, 3, nodata=np.nan, **SMOOTH), weights @ np.nan_to_num(x) / (weights @ present), atol=1e-7
    )


def test_a_long_signal_is_made_a_piece_at_a_time(rng):
    x, grad = random(rng, (300_001,)), random(rng, (211_111,))
    positions = (np.arange(len(grad)) + 0.5) * len(x) / len(grad) - 0.5
    low, fraction = positions.astype(int), positions % 1
    assert_close(xk.resample(x, len(grad)), np.interp(positions, np.arange(len(x)), x), atol=2e-6)
    expected = np.bincount(low, grad * (1 - fraction), len(x)) + np.bincount(low + 1, grad * fraction, len(x))
    assert_close(xk.resample_backward(grad, len(x)), expected, atol=2e-6)
    assert_close(xk.resample_backward(grad[::-1].copy(), len(x), box=(len(x), 0)), expected, atol=2e-6)


@pytest.mark.parametrize(("source", "size", "rule"), [(2_000_000, 1, AREA), (1_500_000, 500_000, SMOOTH)])
def test_scratch_does_not_grow_with_an_axis(source, size, rule):
    x, grad = np.ones(source, "float32"), np.ones(size, "float32")
    for function, given, out in [(xk.resample, x, grad.copy()), (xk.resample_backward, grad, x.copy())]:
        with threads(2), ThreadPoolExecutor(1) as newcomer:  # which has kept no scratch yet
            function(given, len(out), out=out, **rule)
            tracemalloc.start()
            newcomer.submit(function, given, len(out), out=out, **rule).result()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert 0 < peak < 8 << 20


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("at_end", [False, True])
def test_nothing_is_touched_beyond_the_arrays(rng, dtype, at_end):
    for rule in (LINEAR, NEAREST, CUBIC, SMOOTH) * 12:
        channels, (height, width, *size) = rng.choice([1, 3, 5, 16, 40]), 2 ** rng.uniform(0, 7, 4) // 1
        x, size = random(rng, (int(height), int(width), channels), dtype), [int(n) for n in size]
        expected = xk.resample(x, size, layout="HWC", **rule)
        out = guarded(np.zeros_like(expected), at_end)
        assert_same_bits(xk.resample(guarded(x, at_end), size, layout="HWC", out=out, **rule), expected)


@pytest.mark.parametrize("rule", [LINEAR, NEAREST, CUBIC], ids=str)
def test_streamed_results_have_the_same_bits(rng, rule):
    """Streaming stores fault unless they are aligned, which only one of these results is. Each plane alone is small."""
    x, size = random(rng, (2, 90, 50)), (2000, 1600)
    expected = np.stack([xk.resample(plane, size, **rule) for plane in x])
    for offset in (0, 1):
        out = np.empty(expected.size + 1, "float32")[offset:][: expected.size].reshape(expected.shape)
        assert xk.resample(x, size, layout="CHW", out=out, **rule).tobytes() == expected.tobytes()


@pytest.mark.parametrize("rule", [LINEAR, NEAREST], ids=str)
def test_streamed_wide_pixels_have_the_same_bits(rng, rule):
    """Each image alone is too small for that."""
    x, size = random(rng, (2, 101, 90, 64)), (233, 217)
    expected = np.stack([xk.resample(image, size, layout="HWC", **rule) for image in x])
    assert expected.nbytes >= driver.STREAMED_BYTES
    assert_same_bits(xk.resample(x, size, layout="NHWC", **rule), expected)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7, 8, 12, 16, 31, 32, 33, 64, 100, 200])
@pytest.mark.parametrize("out_layout", ["DHWC", "CDHW"])
def test_nearest_copies_pixels_of_any_size(rng, channels, out_layout):
    """Few rows and sparse columns are not worth a program. No position here is near a tie."""
    x = guarded(random(rng, (3, 10, 495, channels), "uint8"), at_end=True)
    for depth, height, step in (1, 2, 99), (3, 30, 33), (9, 10, 1):
        slices, rows = ((np.arange(n) * 2 + 1) * old // (2 * n) for n, old in ((depth, 3), (height, 10)))
        expected = x[slices][:, rows, step // 2 :: step]
        got = xk.resample(x, expected.shape[:3], layout="DHWC", out_layout=out_layout, **NEAREST)
        assert_same_bits(got, expected if out_layout == "DHWC" else np.moveaxis(expected, -1, 0))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
@pytest.mark.parametrize("channels", [3, 4])
def test_strong_shrinks_of_narrow_pixels_have_the_bits_of_planes(rng, dtype, channels):
    """Aligned corners read the last sample, and nothing beyond it. An odd factor has single taps."""
    x = random(rng, (90, 930, channels), dtype)
    for size, options in (((11, 23), {}), ((7, 29), {"coordinates": "align_corners"}), ((10, 30), {}), ((1, 1), {})):
        planes = xk.resample(np.ascontiguousarray(x.transpose(2, 0, 1)), size, layout="CHW", **options)
        out = guarded(np.zeros((*size, channels), dtype), True)
        assert_same_bits(
            xk.resample(guarded(x, True), size, layout="HWC", out=out, **options), planes.transpose(1, 2, 0)
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("channels", [3, 4, 5])
@pytest.mark.parametrize("border", [None, "wrap"])
def test_linear_resizing_of_float_pixels_has_the_bits_of_planes(rng, dtype, channels, border):
    """An enlargement reads the last sample often, and with a wrap its first pixel does. A NaN stays in its lane."""
    for shape, size in [((21, 17), (20, 70)), ((9, 40), (19, 31)), ((40, 30), (13, 10)), ((7, 1), (6, 5))]:
        x = random(rng, (*shape, channels), dtype)
        x[3, -1, 0] = np.nan
        planes = xk.resample(np.ascontiguousarray(x.transpose(2, 0, 1)), size, layout="CHW", border=border)
        frame = np.full((size[0], size[1] + 1, channels), 7, dtype)
        xk.resample(guarded(x, True), size, layout="HWC", border=border, out=frame[:, :-1])
        assert_same_bits(frame[:, :-1], planes.transpose(1, 2, 0))
        assert (frame[:, -1] == 7).all()


@pytest.mark.parametrize(("shape", "size"), [((150, 61, 67), (90, 101)), ((3, 300, 700), (80, 90))])
@pytest.mark.parametrize("rule", [LINEAR, SMOOTH], ids=str)
def test_a_source_that_is_prefetched_gives_the_same_bits(rng, shape, size, rule):
    """Each plane alone is too small for that."""
    x = guarded(random(rng, shape), True)
    for function in (xk.resample, xk.resample_backward):
        expected = np.stack([function(plane, size, **rule) for plane in x])
        assert_same_bits(function(x, size, layout="CHW", **rule), expected)


@pytest.mark.parametrize(
    ("dtype", "channels", "factor"),
    [("uint8", 1, 2), ("uint8", 3, 2), ("uint8", 4, 4), ("uint8", 3, 4), ("uint16", 2, 2), ("uint16", 1, 4)],
)
def test_halving_and_quartering_round_ties_to_even(rng, dtype, channels, factor):
    for height, width in [*[(3, width) for width in (15, 16, 21, 22, 32)], (1, 64), (37, 101), (6, 1500)]:
        x = random(rng, (2, factor * height, factor * width, channels), dtype)
        x[0, :factor] = np.iinfo(dtype).max
        expected = np.rint(x.reshape(2, height, factor, width, factor, channels).mean((2, 4))).astype(dtype)
        options = {"layout": "NHWC", "out": guarded(np.zeros_like(expected), True), **AREA}
        assert_same_bits(xk.resample(guarded(x, True), (height, width), **options), expected)
        # The same sizes with other taps
        flipped = (0, factor * height, factor * width, 0), expected[:, ::-1]
        mirrored = (factor * width, 0, 0, factor * height), expected[:, :, ::-1]
        for box, wanted in (flipped, mirrored):
            assert_same_bits(xk.resample(x, (height, width), box=box, **options), wanted)
        shifted = {"layout": "NHWC", "box": (0.25, 0, factor * width, factor * height), **AREA}
        means = xk.resample(x, (height, width), out_dtype="float32", **shifted)
        assert_same_bits(xk.resample(x, (height, width), **shifted), np.rint(means).astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [("float32", 1), ("float32", 2), ("float32", 3), ("float32", 4), ("float64", 3), ("float16", 1), ("float16", 3)],
)
def test_floats_are_halved_along_w_and_then_h(rng, dtype, channels):
    for height, width in [(2, 3), (2, 4), (2, 5), (2, 6), (1, 8), (2, 11), (3, 16), (5, 32), (37, 101), (6, 1500)]:
        x = rng.standard_normal((2, 2 * height, 2 * width, channels)).astype(dtype)
        wide = x.astype(np.promote_types(dtype, np.float32))
        across = wide[:, :, ::2] / 2 + wide[:, :, 1::2] / 2
        expected = (across[:, ::2] / 2 + across[:, 1::2] / 2).astype(dtype)
        options = {"layout": "NHWC", "out": guarded(np.zeros_like(expected), True)}
        assert_same_bits(xk.resample(guarded(x, True), (height, width), **options), expected)
        # A conversion keeps the call to the stages.
        staged = xk.resample(x, (height, width), layout="NHWC", out_layout="NCHW")
        assert_same_bits(np.moveaxis(staged, 1, -1), expected)


@pytest.fixture
def routines(monkeypatch):
    """The keys of the routines that the driver asks for."""
    asked, supply = [], recipes._routine

    def noted(recipe, code, first, second, third):
        asked.append((code, first, second, third))
        return supply(recipe, code, first, second, third)

    monkeypatch.setattr(recipes, "_routine", noted)
    monkeypatch.setattr(recipes, "bind", recipes.bind.__wrapped__)
    return asked


@pytest.mark.parametrize(
    ("key", "shape", "size", "rule"),
    [
        ((driver.TRANSPOSED, 1), (61, 203, 1), (13, 21), SMOOTH),
        ((driver.TRANSPOSED, 3), (61, 203, 3), (13, 45), SMOOTH),
        ((driver.TRANSPOSED, 2), (40, 9000, 2), (9, 1), SMOOTH),  # in parts
        ((driver.DOWN, driver.FROM_SOURCE, True), (75, 101, 3), (19, 33), SMOOTH),
        ((driver.DOWN, driver.FROM_SOURCE, True), (95, 70, 5), (11, 70), AREA),
        ((driver.SHORT_PIXELS,), (20, 400, 3), (17, 21), LINEAR),
        ((driver.SHORT_PIXELS,), (2, 400, 3), (1, 9), LINEAR),
        ((driver.BILINEAR,), (9, 14, 19), (20, 23), LINEAR),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_special_routes_have_the_values_of_the_reference_and_the_bits_of_cuda(
    rng, key, shape, size, rule, dtype, routines, cuda
):
    x, (height, width, _) = random(rng, shape, dtype), shape
    for box in ((0, 0, width, height), (width, height, 0, 0), (-1.5, height - 0.25, width - 0.5, 0.75)):
        expected, options = reference.forward(x.transpose(2, 0, 1), size, box=box, **rule), {"box": box, **rule}
        got = xk.resample(guarded(x, True), size, layout="HWC", channels=shape[2], **options)
        if dtype == "uint8":
            assert_close(got.transpose(2, 0, 1), expected.clip(0, 255), atol=0.501)
        else:
            assert_close(got.transpose(2, 0, 1), expected, atol=2e-6)
        assert_same_bits(xk.resample(x, size, layout="HWC", device=cuda, **options), got)
    assert key in [each[: len(key)] for each in routines]


@pytest.mark.parametrize("size, rule", [((13, 45), SMOOTH), ((50, 11), LINEAR)], ids=str)
def test_special_routes_keep_a_nan_to_its_own_rows_and_channel(rng, size, rule):
    x = random(rng, (61, 203, 3))
    x.flat[rng.integers(x.size, size=150)] = np.nan
    planes, matrices = x.transpose(2, 0, 1), reference.matrices((61, 203), size, **rule)
    is_reached = reference.apply(np.isnan(planes), [each != 0 for each in matrices]) > 0
    expected = np.where(is_reached, np.nan, reference.apply(np.nan_to_num(planes), matrices))
    assert 0 < is_reached.mean() < 0.9
    assert_close(xk.resample(x, size, layout="HWC", **rule).transpose(2, 0, 1), expected, atol=2e-6)


@pytest.mark.parametrize("box", [None, (0, 305, 61, 0)])
def test_the_order_of_a_tall_gradient_is_that_of_cuda(rng, box, cuda):
    """Its taps are counted in several tables."""
    grad = random(rng, (302, 3))
    got = xk.resample_backward(grad, (305, 61), box=box)
    assert_close(got, reference.backward(grad, (305, 61), box=box), atol=1e-6)
    assert_same_bits(got, xk.resample_backward(grad, (305, 61), box=box, device=cuda))


@pytest.mark.parametrize("options", [{}, {"interpolation": "nearest"}, {"alpha": True, "out_dtype": "float16"}])
@pytest.mark.parametrize("layouts", [("NHWC", "NCHW"), ("NCHW", "NHWC"), ("NHWC", "nChw8c"), ("nChw16c", "NHWC")])
def test_a_few_pixels_of_many_channels_change_their_layout_before_they_are_resized(layouts, options, rng, monkeypatch):
    """A tile would hold all the channels, for many more pixels than there are."""
    planes, (given, wanted), copied = rng.random((2, 5003, 2, 3), "float32"), layouts, []
    regrouped = recipes.regrouped
    monkeypatch.setattr(recipes, "regrouped", lambda *views: copied.append(views) or regrouped(*views))
    x, channels = xk.reorder(planes, "NCHW", given), 5003 if given == "nChw16c" else None
    got = xk.resample(x, (3, 4), layout=given, out_layout=wanted, channels=channels, **options)
    assert_same_bits(got, xk.reorder(xk.resample(planes, (3, 4), **options), "NCHW", wanted))
    assert len(copied) == 1
