import itertools
import subprocess
import sys

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random
from xkern.compat import cv2 as ours
from xkern.compat import onnx

INTERPOLATIONS = ["INTER_NEAREST", "INTER_LINEAR", "INTER_CUBIC", "INTER_AREA", "INTER_LANCZOS4"]
EXACT = ["INTER_NEAREST_EXACT", "INTER_LINEAR_EXACT"]
BORDERS = [ours.BORDER_CONSTANT, ours.BORDER_REPLICATE, ours.BORDER_REFLECT, ours.BORDER_WRAP, ours.BORDER_DEFAULT]
TILT = np.array([[0.8313, 0.2137, -3.3071], [-0.1119, 0.7713, 2.2107], [0.0011, -0.0023, 1.01]])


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


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_an_image_that_has_its_size_already_is_copied(rng, dtype):
    whole = random(rng, (9, 40, 3), dtype)
    for image in whole, whole[::-1, ::2], whole[..., ::-1], whole.transpose(1, 0, 2), whole[..., 0]:
        for _ in range(3):  # a call that comes again may be replayed
            got = ours.resize(image, image.shape[1::-1], interpolation=ours.INTER_CUBIC)
            assert got.flags.c_contiguous and not np.shares_memory(got, whole)
            assert_same_bits(got, image)
    expected = whole[:8].copy()
    assert_same_bits(ours.resize(whole[:8], (40, 8), whole[1:]), expected)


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


def test_the_exact_flags_on_a_ramp():
    ramp = np.arange(0, 70, 10, dtype="u1")
    assert ours.resize(ramp, (3, 1), interpolation=ours.INTER_NEAREST_EXACT).tolist() == [[10, 30, 50]]
    assert ours.resize(ramp, (3, 1), interpolation=ours.INTER_LINEAR_EXACT).tolist() == [[7, 30, 53]]


def test_nearest_exact_picks_opencvs_pixels(rng, opencv):
    small = itertools.product(range(1, 65), repeat=2)
    with_ties = (rng.integers(1, 40, (600, 2)) * [2, 1] * rng.integers(1, 250, (600, 1))).tolist()
    differs_from_exact = 0
    for source, size in *small, *with_ties, (2, 4096), (2, 4095), (6, 4097), (600_000, 500_005), (2, 1_000_001):
        row = np.arange(source, dtype="f4")[None]
        picked = ours.resize(row, (size, 1), interpolation=ours.INTER_NEAREST_EXACT)
        assert np.array_equal(picked, opencv.resize(row, (size, 1), interpolation=ours.INTER_NEAREST_EXACT))
        differs_from_exact += (picked[0] != (2 * np.arange(size) + 1) * source // (2 * size)).any()
    assert differs_from_exact > 500


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 2), ("u1", 3), ("u1", 5), ("u2", 1), ("i2", 4)])
def test_the_exact_flags_match_exactly(rng, opencv, name, dtype, channels):
    flag = getattr(ours, name)
    for _ in range(25):
        image = random(rng, (*rng.integers(2, 40, 2), channels), dtype).squeeze()
        even = image[: image.shape[0] & -2, : image.shape[1] & -2]
        for arguments in (
            (image, tuple(rng.integers(1, 70, 2).tolist())),
            (image, None, None, 0.7, 1.3),
            (image, None, None, 2, 2),
            (image, None, None, 0.5, 0.5),
            (even, (even.shape[1] // 2, even.shape[0] // 2)),
        ):
            assert_same_bits(ours.resize(*arguments, interpolation=flag), opencv.resize(*arguments, interpolation=flag))


def test_linear_exact_on_other_types(rng, opencv):
    for dtype, tolerance in ("i1", 0), ("i4", 1), ("f4", 1e-5):
        arguments = random(rng, (13, 17), dtype), (29, 7), None, 0, 0, ours.INTER_LINEAR_EXACT
        assert_close(ours.resize(*arguments), opencv.resize(*arguments), atol=tolerance)


def test_rotation_matrices(rng, opencv):
    for centre, angle, scale in ((1.1, 2.2), 30, 1), ([63.5, 40], -100.25, 0.7), (None, None, None), ((3, 4), 90, 2):
        assert_close(*(m.getRotationMatrix2D(centre, angle, scale) for m in (ours, opencv)), atol=1e-13)
    with pytest.raises(TypeError, match=r"^cv2.getRotationMatrix2D: center must be \(x, y\)"):
        ours.getRotationMatrix2D(3, 30, 1)


@pytest.mark.parametrize("name", INTERPOLATIONS)
@pytest.mark.parametrize(("dtype", "channels"), [("u1", (3,)), ("u1", (2,)), ("i2", ()), ("f8", ())], ids=str)
def test_warps_match_opencv(rng, opencv, name, dtype, channels):
    image = rng.integers(0, 256, (24, 30, *channels)).astype(dtype)
    for function, matrix in ("warpAffine", TILT[:2]), ("warpPerspective", TILT):
        for flags, border in zip([0, ours.WARP_INVERSE_MAP] * 3, BORDERS, strict=False):
            flag, given = getattr(ours, name), matrix.astype("f4" if border % 2 else "f8")
            arguments = image, given, (33, 21), None, flag | flags, border, (200, 50)
            got, expected = getattr(ours, function)(*arguments), getattr(opencv, function)(*arguments)
            square = np.vstack([given, [0, 0, 1]])[:3].astype("f8")
            found = np.dstack([*np.indices((21, 33))[::-1], np.ones((21, 33))])
            found = found @ (square if flags else np.linalg.inv(square)).T
            # OpenCV's builds differ among themselves within a thousandth of a pixel of a tie.
            is_clear = (abs(found[..., :2] / found[..., 2:] % 1 - 0.5) > 1e-3).all(axis=2) | (name != "INTER_NEAREST")
            assert is_clear.mean() > 0.98
            _assert_matches(got[is_clear], expected[is_clear], flag)


def test_an_affine_warp_sends_nearests_ties_up():
    for row in np.uint8([[1, 2, 3]]), np.int32([[1, 2, 3]]):
        doubled = ours.warpAffine(row, np.float32([[2, 0, 0], [0, 1, 0]]), (6, 1), flags=ours.INTER_NEAREST)
        assert doubled.tolist() == [[1, 2, 2, 3, 3, 0]]


def test_nearests_ties_are_opencvs_away_from_the_edge(rng, opencv):
    arguments = rng.integers(0, 256, (40, 40), np.uint8), np.float32([[2, 0, 0], [0, 2, 0]]), (80, 80)
    got, expected = (each.warpAffine(*arguments, flags=ours.INTER_NEAREST)[4:-4, 4:-4] for each in (ours, opencv))
    assert np.array_equal(got, expected)


@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_remap_rounds_its_map_for_the_types_that_opencv_does(rng, opencv, dtype):
    arguments = rng.integers(0, 999, (12, 20)).astype(dtype), _map(rng), None, ours.INTER_LINEAR
    _assert_matches(ours.remap(*arguments), opencv.remap(*arguments), ours.INTER_LINEAR)


ROW, X, SHIFT = np.arange(0, 70, 10, dtype="u1"), np.float32([0, 1.25, 2.5]), np.float32([[1, 0, 0.5], [0, 1, 0]])
GREY = np.arange(0, 200, 10, dtype="u1").reshape(4, 5)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.resize(ROW, (3, 2)),
        lambda m: m.resize(ROW, (3, 20)),
        lambda m: m.resize(ROW, (3, 1), np.zeros(3, "u1")),
        lambda m: m.resize(ROW, None, fx=2, fy=1),
        lambda m: m.resize(np.array(3, "u1"), (3, 2)),
        lambda m: m.resize(GREY, (3, 2), None, None, None, None),
        lambda m: m.resize(GREY, (3, 2), m.INTER_AREA),
        lambda m: m.resize(GREY, (-1, -1), fx=2, fy=2),
        lambda m: m.resize(GREY, (5, -1), fx=2, fy=2),
        lambda m: m.resize(GREY, (None, None), fx=2, fy=2),
        lambda m: m.resize(GREY, np.uint8([200, 100])),
        lambda m: m.resize(GREY, range(2, 4)),
        lambda m: m.remap(GREY, X, X / 2, m.INTER_LINEAR),
        lambda m: m.remap(GREY, X, X[None] / 2, m.INTER_LINEAR),
        lambda m: m.remap(ROW, X, X * 0, m.INTER_LINEAR),
        lambda m: m.remap(GREY, X[None], X[None] / 3, None, None, None, None, None),
        lambda m: m.remap(GREY, np.ones((2, 3, 2), "f4"), (), m.INTER_LINEAR),
        lambda m: m.remap(GREY, X[None] - 9, X[None], m.INTER_LINEAR, borderValue=()),
        lambda m: m.warpAffine(GREY, SHIFT, None),
        lambda m: m.warpAffine(GREY, SHIFT, (0, 3)),
        lambda m: m.warpAffine(GREY, SHIFT[..., None], (-1, -1)),
        lambda m: m.warpAffine(ROW, SHIFT, [3, 1], None, None, None, None, None),
        lambda m: m.warpAffine(GREY, SHIFT, (3, 2), m.INTER_NEAREST),
        lambda m: m.warpAffine(GREY, SHIFT, (3, 2), flags=m.INTER_LINEAR + m.WARP_FILL_OUTLIERS),
        lambda m: m.warpAffine(GREY + 5, SHIFT * 0, (3, 2)),
        lambda m: m.warpAffine(GREY + 5, SHIFT * np.nan, (3, 2)),
        lambda m: m.warpPerspective(GREY + 5, TILT * 0, (3, 2)),
    ],
)
def test_what_opencv_takes_is_taken(call, opencv):
    _assert_matches(call(ours), call(opencv), ours.INTER_LINEAR)


@pytest.mark.parametrize("number", [np.int8, np.uint8, np.int16, np.uint64, np.float16, np.float32])
def test_no_size_is_computed_in_an_arguments_own_type(number):
    row = np.zeros((1, 2049), "u1")
    assert ours.resize(row, None, fx=number(2), fy=number(100)).shape == (100, 4098)
    assert onnx.resize(row, scales=np.array([100, 2], number)).shape == (100, 4098)
    if issubclass(number, np.integer):
        size = number(127), number(126)
        assert ours.resize(row, size).shape == ours.warpAffine(row, SHIFT, size).shape == (126, 127)
        fitted = onnx.resize(
            GREY, sizes=np.array(size), axes=np.array([0, 1], number), keep_aspect_ratio_policy="not_smaller"
        )
        assert fitted.shape == (127, 159)
    matrix = ours.getRotationMatrix2D((number(100), number(100)), number(90), number(3))
    assert_close(matrix, [[0, 3, -200], [-3, 0, 400]], atol=1e-12)


def test_ordinary_calls_are_planned_by_the_driver(rng, only_directly):
    image, positions = random(rng, (12, 20, 3), "u1"), _map(rng)
    calls = [
        *(lambda x, flag=flag: ours.resize(x, (7, 30), interpolation=flag) for flag in range(7)),
        lambda x: ours.resize(x, None, fx=0.7, fy=1.3, interpolation=ours.INTER_AREA),
        lambda x: ours.remap(x, positions, None, ours.INTER_LINEAR, borderValue=[1, 2]),
        lambda x: ours.remap(x, positions[..., 0].copy(), positions[..., 1].copy(), ours.INTER_NEAREST),
        lambda x: ours.warpAffine(x, SHIFT, (9, 8), flags=ours.INTER_NEAREST),
        lambda x: ours.warpPerspective(x, TILT, None),
        lambda x: ours.warpPerspective(x, TILT, None, flags=ours.INTER_LANCZOS4),
        lambda x: ours.remap(x, positions, None, ours.INTER_LANCZOS4),
    ]
    expected = [call(memoryview(image)) for call in calls]
    with only_directly():
        for call, each in zip(calls, expected, strict=True):
            assert_same_bits(call(image), each)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"M": TILT}, ValueError, r"M must be numbers of shape \(2, 3\), got float64 of shape \(3, 3\)"),
        ({"M": None}, TypeError, "M must be an array"),
        ({"M": SHIFT + 0j}, TypeError, "M must hold"),
        ({"flags": ours.INTER_NEAREST_EXACT}, ValueError, "the interpolation in flags must be one of"),
        ({"borderMode": ours.BORDER_TRANSPARENT}, ValueError, "borderMode must be one of"),
        ({"dsize": (2.0, 2)}, TypeError, "dsize must be an integer"),
        ({"dsize": (10**12, 10**12), "flags": ours.INTER_LANCZOS4}, ValueError, "too big"),
        ({"src": GREY.astype("i8")}, TypeError, "the dtype of src"),
    ],
)
def test_warp_refuses(changes, error, message):
    with pytest.raises(error, match=f"^cv2.warpAffine: .*{message}"):
        ours.warpAffine(**{"src": GREY, "M": SHIFT, "dsize": (2, 2), **changes})


def test_a_border_value_repeats_every_four_channels():
    outside = np.full((1, 1, 2), -5, "f4")
    result = ours.remap(np.ones((2, 2, 6), "u1"), outside, None, ours.INTER_NEAREST, borderValue=(2.5, 8))
    assert result.ravel().tolist() == [2, 8, 0, 0, 2, 8]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_warp_follows_its_matrix_when_its_arrays_need_copies(rng, dtype):
    image = random(rng, (20, 24, 3), np.float32)
    for scale in 1, 1.25:
        for warp, rows in (ours.warpAffine, 2), (ours.warpPerspective, 3):
            matrix = (TILT * [scale, 1, 1]).astype(dtype)[:rows]
            expected, own, canvas = warp(image, matrix, None), image.copy(), np.hstack([image, image])
            unaligned = np.ndarray(matrix.shape, dtype, np.empty(matrix.nbytes + 1, np.uint8), 1)
            unaligned[...] = matrix
            assert_same_bits(warp(own, matrix, None, own), expected)
            assert_same_bits(warp(canvas[:, :24], matrix, None, canvas[:, 24:]), expected)
            assert_same_bits(warp(image, unaligned, None), expected)


@pytest.mark.parametrize("channels", [(), (1,), (3,)], ids=str)
def test_dst_is_written_if_it_fits_and_else_passed_over(rng, channels):
    image, positions = random(rng, (12, 20, *channels), "u1"), _map(rng)
    for call in (
        lambda dst: ours.resize(image, (21, 9), dst),
        lambda dst: ours.remap(image, positions, None, 1, dst),
        lambda dst: ours.warpAffine(image, TILT[:2], (21, 9), dst),
    ):
        expected, fitting = call(None), np.zeros((9, 21, *channels), "u1")
        assert call(fitting) is fitting
        assert_same_bits(fitting.reshape(expected.shape), expected)
        reversed_ = np.zeros_like(fitting)[::-1]
        assert call(reversed_) is reversed_ and np.array_equal(reversed_, fitting)
        for other in np.zeros((21, 9, *channels), "u1"), np.zeros(fitting.shape, "f4"):
            assert_same_bits(call(other), expected)
            assert not other.any()


@pytest.mark.parametrize("periods", [0, 2**18])
@pytest.mark.parametrize("name", ["warpAffine", "warpPerspective"])
def test_coarse_positions_are_whole_thirty_seconds_however_far(name, periods, only_directly):
    ramp = np.tile(32 * np.arange(8.0), (3, 1))
    matrix = np.array([[1, 0, 8 * periods + 3.2 / 32], [0, 1, 0], [0, 0, 1]])[: 2 + (name == "warpPerspective")]
    with only_directly():
        got = getattr(ours, name)(
            ramp, matrix, (7, 3), None, ours.INTER_LINEAR | ours.WARP_INVERSE_MAP, ours.BORDER_WRAP
        )
    assert_same_bits(got, ramp[:, :7] + 3)


@pytest.mark.parametrize("name", ["INTER_NEAREST", "INTER_LINEAR", "INTER_LANCZOS4"])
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
        (ours.resize, random(rng, (11, 19, 3), "u1"), None, None, 0.5, 0.5, ours.INTER_LINEAR_EXACT),
        (ours.resize, random(rng, (12, 20, 3), "u1"), (9, 7), None, 0, 0, ours.INTER_NEAREST_EXACT),
        (ours.warpAffine, random(rng, (12, 20, 3), "u1"), TILT[:2], (9, 7), None, flag),
        (ours.warpAffine, random(rng, (12, 20, 2), "u1"), TILT[:2], (9, 7), None, flag),
        (ours.warpPerspective, random(rng, (12, 20, 2), "u1"), TILT, (9, 7), None, flag),
    ]
    for function, *arguments in calls:
        result = function(*(xk.to_device(each, cuda) if isinstance(each, np.ndarray) else each for each in arguments))
        assert isinstance(result, cupy.ndarray)
        assert_same_bits(xk.to_device(result, "cpu"), function(*arguments))


IMAGE, PLANE = np.zeros((4, 5, 3), "u1"), np.zeros((2, 3), "f4")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"interpolation": 7}, ValueError, "INTER_NEAREST, INTER_LINEAR, INTER_CUBIC, INTER_AREA, INTER_LANCZOS4"),
        ({"interpolation": 1.0}, TypeError, "interpolation must be an integer"),
        ({"interpolation": ours.WARP_RELATIVE_MAP}, ValueError, "interpolation must be one of"),
        ({"interpolation": "linear"}, TypeError, "interpolation must be an integer"),
        ({"src": IMAGE[None]}, ValueError, r"src must be \(H, W\) or \(H, W, C\)"),
        ({"src": IMAGE[:0]}, ValueError, "not empty"),
        ({"src": None}, TypeError, "src must be an array"),
        ({"src": IMAGE.astype("i8")}, TypeError, "the dtype of src"),
        ({"dsize": 7}, TypeError, r"dsize must be \(width, height\)"),
        ({"dsize": (7.5, 2)}, TypeError, "dsize must be an integer"),
        ({"dsize": (-7, 2)}, ValueError, "at least one pixel"),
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
        ({"interpolation": ours.INTER_LINEAR_EXACT}, ValueError, "interpolation must be one of"),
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
    for call in (
        lambda x: ours.resize(x, (8, 8)),
        lambda x: ours.remap(x, where, None, ours.INTER_LINEAR),
        lambda x: ours.warpAffine(x, TILT[:2], (8, 8)),
    ):
        assert call(planar).flags.c_contiguous and np.array_equal(call(planar), call(planar.copy()))
