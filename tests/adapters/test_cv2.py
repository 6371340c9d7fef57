import subprocess
import sys

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random
from xkern.compat import cv2 as ours

INTERPOLATIONS = ["INTER_NEAREST", "INTER_LINEAR", "INTER_CUBIC", "INTER_AREA"]
BORDERS = [ours.BORDER_CONSTANT, ours.BORDER_REPLICATE, ours.BORDER_REFLECT, ours.BORDER_WRAP, ours.BORDER_DEFAULT]


@pytest.fixture
def opencv():
    return pytest.importorskip("cv2")


def _assert_matches(got, expected, flag):
    assert got.dtype == expected.dtype
    assert_close(got, expected, atol=0 if flag & ~ours.WARP_RELATIVE_MAP == ours.INTER_NEAREST else 1)


def _map(rng):
    """Up to 12 pixels outside an image of 12 to 20, with some coordinates whole or halfway."""
    positions = rng.uniform(-12, 24, (9, 21, 2)).astype("f4")
    positions[:3] = np.round(positions[:3] * 2) / 2
    return positions


def test_constants_are_opencvs(opencv):
    names = [name for name in vars(ours) if name.isupper() and not name.startswith("_")]
    assert len(names) > 15 and [getattr(ours, name) for name in names] == [getattr(opencv, name) for name in names]


def test_the_other_libraries_are_not_imported():
    script = (
        "import sys; from xkern.compat import cv2, onnx; sys.exit(bool({'cv2', 'onnx', 'cupy'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", INTERPOLATIONS)
@pytest.mark.parametrize("channels", [(), (1,), (3,)], ids=str)
def test_resize_matches_opencv(rng, opencv, name, channels):
    flag, factors = getattr(ours, name), [0.25, 1 / 3, 0.5, 0.7, 1, 1.01, 1.3, 2, 3]
    for _ in range(60):
        image = random(rng, (*rng.integers(3, 50, 2), *channels), "u1")
        fx, fy = rng.choice(factors, 2).tolist()
        for arguments in [tuple(rng.integers(1, 70, 2).tolist())], [None, None, fx, fy], [(0, 0), None, fx, fx]:
            expected = opencv.resize(image, *arguments, interpolation=flag)
            _assert_matches(ours.resize(image, *arguments, interpolation=flag), expected, flag)


def test_nearest_picks_opencvs_pixels_at_every_pair_of_sizes(opencv):
    differs_from_exact = 0
    for source in range(1, 50):
        row = np.arange(source, dtype="u1")[None]
        for size in range(1, 70):
            picked = ours.resize(row, (size, 1), interpolation=ours.INTER_NEAREST)
            assert picked.tolist() == opencv.resize(row, (size, 1), interpolation=ours.INTER_NEAREST).tolist()
            differs_from_exact += (picked[0] != np.arange(size) * source // size).any()
    assert differs_from_exact  # so it is OpenCV's rounding that was matched


@pytest.mark.parametrize("name", INTERPOLATIONS)
def test_float_images_match_closely(rng, opencv, name):
    image, flag, positions = rng.random((14, 19), "f4"), getattr(ours, name), _map(rng)
    for size in (7, 5), (45, 33), (30, 6):
        expected = opencv.resize(image, size, interpolation=flag)
        assert_close(ours.resize(image, size, interpolation=flag), expected, atol=1e-5)
    assert_close(ours.remap(image, positions, None, flag), opencv.remap(image, positions, None, flag), atol=1e-5)


@pytest.mark.parametrize("name", INTERPOLATIONS)
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,)], ids=str)
def test_remap_matches_opencv(rng, opencv, name, channels):
    image, positions, flag = random(rng, (12, 20, *channels), "u1"), _map(rng), getattr(ours, name)
    fixed = opencv.convertMaps(positions, None, opencv.CV_16SC2)
    forms = [(positions, None), (positions[..., 0].copy(), positions[..., 1:].copy()), fixed]
    if flag == ours.INTER_NEAREST:
        forms.append((fixed[0], np.empty((0, 0), "u2")))
    for maps in forms:
        for border in BORDERS:
            for value in 200, (1, 50), (300, 6.5, -4, 7):
                arguments = image, *maps, flag, None, border, value
                _assert_matches(ours.remap(*arguments), opencv.remap(*arguments), flag)


@pytest.mark.parametrize("name", INTERPOLATIONS[:3])
def test_relative_maps(rng, opencv, name):
    image, flow, flag = random(rng, (12, 20, 3), "u1"), _map(rng) / 2, getattr(ours, name) | ours.WARP_RELATIVE_MAP
    for maps in (flow, None), opencv.convertMaps(flow, None, opencv.CV_16SC2):
        _assert_matches(ours.remap(image, *maps, flag), opencv.remap(image, *maps, flag), flag)


def test_a_border_value_repeats_every_four_channels():
    outside = np.full((1, 1, 2), -5, "f4")
    result = ours.remap(np.ones((2, 2, 6), "u1"), outside, None, ours.INTER_NEAREST, borderValue=(2.5, 8))
    assert result.ravel().tolist() == [2, 8, 0, 0, 2, 8]


@pytest.mark.parametrize("channels", [(), (1,), (3,)], ids=str)
def test_dst_is_written_if_it_fits_and_else_passed_over(rng, channels):
    image, positions = random(rng, (12, 20, *channels), "u1"), _map(rng)
    for call in lambda dst: ours.resize(image, (21, 9), dst), lambda dst: ours.remap(image, positions, None, 1, dst):
        expected, fitting = call(None), np.zeros((9, 21, *channels), "u1")
        assert call(fitting) is fitting
        assert_same_bits(fitting.reshape(expected.shape), expected)
        for other in np.zeros((21, 9, *channels), "u1"), np.zeros(fitting.shape, "f4"):
            assert_same_bits(call(other), expected)
            assert not other.any()


@pytest.mark.parametrize("name", INTERPOLATIONS)
def test_cupy_arrays_give_the_same_bits(rng, name, cuda):
    cupy = pytest.importorskip("cupy")
    flag, positions = getattr(ours, name), _map(rng)
    fixed = np.floor(positions).astype("i2"), rng.integers(0, 1024, positions.shape[:2], "u2")
    calls = [
        (ours.resize, random(rng, (12, 20, 3), "u1"), (9, 7), None, 0, 0, flag),
        (ours.resize, random(rng, (12, 20, 1), "u1"), None, None, 1.7, 0.5, flag),
        (ours.resize, random(rng, (12, 20, 1), "u1"), (9, 7), np.zeros((7, 9, 1), "u1"), 0, 0, flag),
        (ours.remap, random(rng, (12, 20, 3), "u1"), *fixed, flag, None, ours.BORDER_CONSTANT, (1, 2, 3)),
        (ours.remap, random(rng, (12, 20, 2), "u1"), positions, None, flag),
    ]
    for function, *arguments in calls:
        result = function(*(xk.to_device(each, cuda) if isinstance(each, np.ndarray) else each for each in arguments))
        assert isinstance(result, cupy.ndarray)
        assert_same_bits(xk.to_device(result, "cpu"), function(*arguments))


IMAGE, PLANE = np.zeros((4, 5, 3), "u1"), np.zeros((2, 3), "f4")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"interpolation": ours.INTER_LANCZOS4}, ValueError, "INTER_NEAREST, INTER_LINEAR, INTER_CUBIC, INTER_AREA"),
        ({"interpolation": ours.INTER_LINEAR_EXACT}, ValueError, "interpolation must be one of"),
        ({"interpolation": ours.WARP_RELATIVE_MAP}, ValueError, "interpolation must be one of"),
        ({"interpolation": "linear"}, TypeError, "interpolation must be an integer"),
        ({"src": IMAGE[None]}, ValueError, r"src must be \(H, W\) or \(H, W, C\)"),
        ({"src": IMAGE[:0]}, ValueError, "not empty"),
        ({"src": None}, TypeError, "src must be an array"),
        ({"src": IMAGE.astype("i8")}, TypeError, "the dtype of src"),
        ({"dsize": 7}, TypeError, r"dsize must be \(width, height\)"),
        ({"dsize": (7.5, 2)}, TypeError, "dsize must be an integer"),
        ({"dsize": (-7, 2)}, ValueError, "dsize must be at least 0"),
        ({"dsize": (10**400, 2)}, ValueError, "too big"),
        ({"dsize": None}, ValueError, "at least one pixel"),
        ({"dsize": None, "fx": -1, "fy": 1}, ValueError, "at least one pixel"),
        ({"dsize": None, "fx": np.nan, "fy": 1}, ValueError, "fx must be finite"),
        ({"dsize": None, "fx": 1e308, "fy": 1}, ValueError, "too big"),
    ],
)
def test_resize_refuses(changes, error, message):
    with pytest.raises(error, match=f"^cv2.resize: .*{message}"):
        ours.resize(**{"src": IMAGE, "dsize": (2, 2), **changes})


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"interpolation": ours.INTER_LANCZOS4}, ValueError, "interpolation must be one of"),
        ({"borderMode": ours.BORDER_TRANSPARENT}, ValueError, "BORDER_CONSTANT, .* BORDER_REFLECT_101, got 5"),
        ({"borderValue": (1, 2, 3, 4, 5)}, ValueError, "borderValue must be one number or up to 4"),
        ({"borderValue": range(10**30)}, ValueError, "borderValue must be one number or up to 4"),
        ({"borderValue": "white"}, TypeError, "borderValue must be a real number"),
        ({"hint": 9}, ValueError, "hint must be one of"),
        ({"map2": None}, ValueError, r"map1 and map2 must be .* got float32 \(2, 3\) and None"),
        ({"map2": PLANE.T}, ValueError, "map1 and map2 must be"),
        ({"map1": np.zeros((2, 3, 2), "i2")}, ValueError, "map1 and map2 must be"),
        ({"map1": np.zeros((2, 3, 2), "f4")}, ValueError, "map1 and map2 must be"),
    ],
)
def test_remap_refuses(changes, error, message):
    with pytest.raises(error, match=f"^cv2.remap: .*{message}"):
        ours.remap(**{"src": IMAGE, "map1": PLANE, "map2": PLANE, "interpolation": 1, **changes})


def test_results_are_in_c_order_whatever_the_source():
    planar = np.arange(3 * 9 * 11, dtype=np.float32).reshape(3, 9, 11).transpose(1, 2, 0)
    where = np.full((4, 5, 2), 1.5, np.float32)
    for call in (lambda x: ours.resize(x, (8, 8)), lambda x: ours.remap(x, where, None, ours.INTER_LINEAR)):
        assert call(planar).flags.c_contiguous and np.array_equal(call(planar), call(planar.copy()))
