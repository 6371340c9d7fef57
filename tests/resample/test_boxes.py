"""`box=`, and windows of a call."""

import itertools

import numpy as np
import pytest

import xkern as xk
from tests.resample import reference
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random
from xkern.ops.apply import apply
from xkern.ops.binding import types_of
from xkern.ops.resample import Options, Resample
from xkern.plans.resample_boxes import Window

RULES = [
    *({"interpolation": name} for name in ("nearest", "linear", "area", "lanczos", "spline")),
    *({"interpolation": name, "antialias": True} for name in ("linear", "cubic")),
]


def some_box(rng, src_size):
    """In sixteenths of a pixel, in either direction, and often reaching well beyond the source."""
    sides = []
    for length in src_size[::-1]:
        inside, beyond = rng.integers(1, 16 * length), rng.integers(1, 16 * length * rng.choice([1, 3]) + 1, 2) // 2 + 1
        sides.append(rng.permutation([inside - beyond[0], inside + beyond[1]]) / 16)
    return tuple(np.transpose(sides).ravel().tolist())


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_any_box(rng, rule, device):
    cases = [((23,), (9,)), ((1, 5), (7, 3)), ((17, 30), (40, 9)), ((6, 9, 11), (4, 13, 5))]
    for src_size, size in [*cases, *cases, ((60, 80), (51, 97)), ((99, 120), (12, 17))]:
        x, grad, options = random(rng, src_size), random(rng, size), {"box": some_box(rng, src_size), **rule}
        forward = xk.resample(x, size, device=device, **options)
        backward = xk.resample_backward(grad, src_size, device=device, **options)
        expected = reference.backward(grad, src_size, **options)
        assert_close(forward, reference.forward(x, size, **options), atol=1e-5)
        assert_close(backward, expected, atol=1e-5 * max(1, abs(expected).max()))
        assert_same_bits(forward, xk.resample(x, size, **options))
        assert_same_bits(backward, xk.resample_backward(grad, src_size, **options))


@pytest.mark.parametrize(
    ("size", "src_size", "box"),
    [
        ((40, 300), (5, 20), (-30, 0, 50, 5)),  # one tile holds the whole width
        ((40, 300), (5, 20), (90, 5, -40, 0)),
        ((3, 3000), (1, 2000), (0, -3, 2000, 4)),  # one row has every tap
        ((76, 5), (177, 2), (0, 605.5, 2, -6.25)),  # a tall source, whose last row has the most taps
        ((238, 6), (286, 3), (0, -2.75, 3, 321.75)),
    ],
    ids=str,
)
def test_the_gradient_of_a_box_that_reaches_far_beyond_both_edges(rng, size, src_size, box, device):
    grad = random(rng, size)
    got = xk.resample_backward(grad, src_size, box=box, device=device)
    assert_close(got, reference.backward(grad, src_size, box=box), atol=1e-4)


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_whole_edges_give_the_same_bits_anywhere_and_reversed_ones_flip(rng, rule):
    options = {"layout": "HWC", "out_dtype": "float32", **rule}
    further = random(rng, (40, 1059, 3), "uint8")
    x = further[:, -100:]
    for size in (7, 11), (26, 47), (61, 64):
        expected = xk.resample(x, size, box=(58, 3, 100, 29), **options)
        assert_same_bits(xk.resample(further, size, box=(1017, 3, 1059, 29), **options), expected)
        assert_same_bits(xk.resample(x, size, box=np.float32([100, 3, 58, 29]), **options), expected[:, ::-1])
        assert_same_bits(xk.resample(x, size, box=np.uint8([58, 29, 100, 3]), **options), expected[::-1])


def test_known_values(device):
    x = np.float32([10, 20, 30, 40])
    assert xk.resample(x, 2, box=(0.5, 2.5), device=device).tolist() == [15, 25]
    assert xk.resample(x, 2, box=(0.5, 3.5), interpolation="area", device=device).tolist() == pytest.approx(
        [50 / 3, 100 / 3]
    )
    for rule in {"interpolation": "area"}, {"antialias": True}, {"interpolation": "lanczos", "antialias": True}:
        outside = xk.resample(x, 12, box=(-16, 20), device=device, **rule)
        assert outside[:4].tolist() == [10] * 4 and outside[-4:].tolist() == [40] * 4


def test_scale_multiplies_the_boxs_size():
    assert xk.resample(np.ones((30, 40)), scale=(2, 0.5), box=(35.5, -2, 10, 8.25)).shape == (20, 12)


@pytest.mark.parametrize("box", [(0.25, 0.5, 69.5, 59.75), (20, 10, 50, 45), (30.5, 20.25, 33, 24.5)], ids=str)
def test_a_box_is_pillows(rng, box):
    pillow, x = pytest.importorskip("PIL.Image"), random(rng, (60, 70))
    theirs = pillow.fromarray(x).resize((20, 25), pillow.Resampling.LANCZOS, box)
    assert_close(xk.resample(x, (25, 20), box=box, interpolation="lanczos", antialias=True), theirs, atol=3e-6)


def test_a_box_within_one_pixel_follows_a_ramp(device):
    ramp = np.arange(0, 80, 10, "float32")
    assert_close(xk.resample(ramp, 3, box=(3.2, 3.8), device=device), [28, 30, 32], atol=1e-5)
    assert_close(xk.resample_many([ramp], 3, boxes=[(3.2, 3.8)], device=device)[0], [28, 30, 32], atol=1e-5)


@pytest.mark.parametrize("rule", RULES[1:], ids=str)
def test_tiles_have_no_seams_and_an_edge_moves_without_a_jump(rng, rule):
    x = random(rng, (96,))
    for size in 10, 48, 120:
        tiles = [xk.resample(x, size, box=(left, left + 32), **rule) for left in (0, 32, 64)]
        assert_close(np.concatenate(tiles), xk.resample(x, 3 * size, **rule), atol=1e-6)
        assert_close(xk.resample(x, size, box=(31.9999999, 64.0000001), **rule), tiles[1], atol=1e-5)


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_extreme_boxes_stay_within_the_sources_values(rule, device):
    x = np.full((5, 6), 3, "float32")
    for box in (-(2.0**48), -1e14, 2.0**48, 3), (2, 2, 2 + 1e-15, 2 + 1e-12), (0, 5 - 1e-9, 5e-324, 1e9):
        assert_close(xk.resample(x, (3, 50), box=box, device=device, **rule), np.full((3, 50), 3), atol=1e-5)
        grad = xk.resample_backward(np.ones((3, 50), "float32"), (5, 6), box=box, device=device, **rule)
        assert grad.sum() == pytest.approx(150, rel=1e-4)


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "box must not be empty", {"box": (1, 0, 1, 4)}),
        (ValueError, r"box must overlap the source, .* is \(0, 0, 5, 4\)", {"box": (5, 0, 9, 4)}),
        (ValueError, "box must overlap the source", {"box": (0, -3, 5, 0)}),
        (ValueError, r"box must be \(left, top, right, bottom\)", {"box": (0, 4)}),
        (ValueError, "box must be", {"box": np.zeros((1, 4))}),
        (TypeError, "box must be", {"box": 4}),
        (TypeError, "each entry of box must be a real number", {"box": (0, 0, "4", 4)}),
        (ValueError, "each entry of box must be finite", {"box": (0, 0, np.nan, 4)}),
        (ValueError, r"within 2\*\*48", {"box": (0, 0, 1e300, 4)}),
        (ValueError, "a box needs coordinates 'half_pixel'", {"box": (0, 0, 5, 4), "coordinates": "align_corners"}),
    ],
)
def test_refusals(error, message, options):
    with pytest.raises(error, match=f"^resample: .*{message}"):
        xk.resample(np.ones((4, 5)), (2, 2), **options)
    with pytest.raises(error, match=f"^resample_backward: .*{message}"):
        xk.resample_backward(np.ones((2, 2)), (4, 5), **options)


@pytest.mark.parametrize("rule", [*RULES, {"interpolation": "cubic", "coordinates": "align_corners"}], ids=str)
def test_windows_have_the_bits_of_the_whole(rng, rule, device):
    for src_size, size in ((70, 90), (31, 140)), ((50, 2100), (60, 2)):
        x, box = random(rng, src_size), None if "coordinates" in rule or size[1] == 2 else some_box(rng, src_size)
        given, numbers, whole = Options(**rule), (size, None, box, None, None), xk.resample(x, size, box=box, **rule)
        primitive = Resample(given, types_of([x], [x], numbers, Resample.form([x], numbers), None))
        parts = []
        for axis, edges in enumerate([(0, 1, 20, size[0]), (0, size[1] // 2, size[1])]):
            parts.append(
                zip(itertools.pairwise(edges), primitive.reach(src_size, size, numbers, axis, edges), strict=True)
            )
        for (rows, read_rows), (columns, read_columns) in itertools.product(*parts):
            expected = whole[slice(*rows), slice(*columns)]
            window = Window(src_size, (read_rows[0], read_columns[0]), (rows[0], columns[0]), expected.shape)
            part = x[slice(*read_rows), slice(*read_columns)]
            assert_same_bits(apply(Resample, given, (part,), (size, None, box, None, window), device=device), expected)


@pytest.mark.parametrize("real", [np.float64, np.float32])
@pytest.mark.parametrize(("scale", "size"), [(0.1, 10), (0.29, 29), (1, 100), (3, 300)])
def test_a_scale_allows_for_the_rounding_of_the_edges(real, scale, size):
    row = np.zeros(2100, np.float32)
    for left in np.arange(10, 20_000, 373) / 10:
        assert len(xk.resample(row, scale=scale, box=real([left, left + 100]))) == size
        assert len(xk.resample(row, scale=scale, box=real([left, left + 100 - 0.1 / scale]))) == size - 1
