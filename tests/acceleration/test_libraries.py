"""A call has the same outcome with and without `accelerate`: the same kind of result, or the very same error."""

import warnings

import numpy as np
import pytest

import xkern as xk
from benchmarks.thresholds.calls import LIBRARIES
from xkern.acceleration.routing import INEXACT

cv2, ndimage, Image = map(pytest.importorskip, ("cv2", "scipy.ndimage", "PIL.Image"))
pytestmark = pytest.mark.usefixtures("at_any_size")

FLOATS = np.random.default_rng(0).random((30, 40), np.float32)
BYTES = np.random.default_rng(1).integers(0, 256, (30, 40, 3), np.uint8)
TURN, ROWS, COLUMNS = np.array([[0.9, 0.2, 1], [-0.2, 0.9, 3]]), *np.indices((30, 40), np.float32) * np.float32(0.9)
HOLED = np.where(FLOATS < 0.1, np.nan, COLUMNS)
KERNEL = np.array([0.25, 0.5, 0.25])


def outcome(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return call(), [str(each.message) for each in caught]
        except Exception as error:
            return None, [type(error), str(error)]


def check(call, levels=1):
    """Returns the report. `call` must look its function up each time."""
    expected, remarks = outcome(call)
    with xk.accelerate() as report:
        got, own_remarks = outcome(call)
    assert own_remarks == remarks and type(got) is type(expected)
    if isinstance(got, Image.Image):
        assert (got.mode, got.info, got.getpalette(), got.readonly) == (
            expected.mode,
            expected.info,
            expected.getpalette(),
            0,
        )
        got, expected, levels = np.asarray(got), np.asarray(expected), 0
    if got is not None:
        assert (got.dtype, got.shape, got.strides) == (expected.dtype, expected.shape, expected.strides)
        gap = 1e-4 * np.abs(np.nan_to_num(expected)).max(initial=0) if got.dtype.kind == "f" else levels
        np.testing.assert_allclose(got.astype(complex), expected.astype(complex), rtol=0, atol=gap)
    return report


@pytest.mark.parametrize(("library", "step"), [("cv2", 41), ("scipy", 17), ("pillow", 7)])
def test_calls_of_the_kinds_that_are_measured(library, step):
    for number, draw in enumerate(list(LIBRARIES[library].draws())[::step]):
        call = draw(np.random.default_rng(number), 3000)
        report = check(lambda call=call: call.bound()())
        assert report.taken == 1 or INEXACT in str(report), call.path


def photo(mode="RGB", size=(120, 90)):
    image = Image.fromarray(np.resize(BYTES, (*size[::-1], 3))).convert(mode)
    image.info["note"] = 1
    return image


def thumbnail(image, size):
    image.thumbnail(size)
    return image


TAKEN = [
    "cv2.resize(BYTES, None, fx=1.5, fy=np.float32(2))",
    "cv2.resize(src=BYTES[::-1, :, ::-1], dsize=[np.int64(50), 20])",
    "cv2.resize(BYTES[..., :1], (50, 20))",
    "cv2.resize(BYTES, (50, 20), np.empty((3, 3), np.uint8))",
    "cv2.warpAffine(BYTES, TURN, (50, 20), borderValue=(300, -4.5))",
    "cv2.warpAffine(BYTES, TURN * 0, (50, 20))",
    "cv2.warpAffine(BYTES, TURN.astype('f4'), (50, 20), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)",
    "cv2.remap(BYTES, np.dstack([COLUMNS, ROWS]), None, cv2.INTER_LINEAR)",
    "cv2.GaussianBlur(BYTES, (0, 0), 1.5)",
    "cv2.blur(BYTES, (4, 3), borderType=cv2.BORDER_REFLECT)",
    "cv2.sepFilter2D(FLOATS, cv2.CV_32F, KERNEL[:, None], KERNEL)",
    "ndimage.zoom(input=FLOATS.T, zoom=(2, 1.5), order=np.int64(1))",
    "ndimage.map_coordinates(FLOATS, [ROWS, COLUMNS], order=1)",
    "cv2.remap(BYTES, COLUMNS, ROWS, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)",
    "ndimage.map_coordinates(FLOATS, [ROWS, COLUMNS], order=1, mode='nearest')",
    "ndimage.correlate1d(BYTES, KERNEL)",
    "ndimage.gaussian_laplace(FLOATS, 1, truncate=2)",
    "photo().resize([50, 70])",
    "photo('P').resize((50, 70), Image.Resampling.LANCZOS)",
    "photo().resize(size=(50, 70), box=(1, 2.5, 100, 80))",
    "photo().resize((11, 9), Image.Resampling.LANCZOS, reducing_gap=2)",
    "thumbnail(photo(size=(125, 93)), (20, 20))",
    "thumbnail(photo('RGBA'), (20, 20))",
]
PASSED_ON = [
    "cv2.resize(BYTES)",
    "cv2.resize(BYTES, fx=2, fy=2)",
    "cv2.resize(BYTES, (50.0, 20.0))",
    "cv2.resize(BYTES, (0, 0))",
    "cv2.resize(BYTES, (50, 20), size=3)",
    "cv2.resize(BYTES, (50, 20), interpolation=9)",
    "cv2.resize(BYTES.tolist(), (50, 20))",
    "cv2.resize(BYTES.astype(bool), (50, 20))",
    "cv2.resize(BYTES[:0], (50, 20))",
    "cv2.resize(cv2.UMat(BYTES), (50, 20)).get()",
    "cv2.resize(BYTES, (50, 20), np.empty((20, 100, 3), np.uint8)[:, ::2])",
    "cv2.warpAffine(BYTES, TURN.tolist(), (50, 20))",
    "cv2.warpAffine(BYTES, TURN, (-50, -20))",
    "cv2.warpAffine(BYTES, TURN, (50, 20), flags=cv2.INTER_NEAREST)",
    "cv2.warpAffine(BYTES, TURN, (40, 30), BYTES.copy(), borderMode=cv2.BORDER_TRANSPARENT)",
    "cv2.warpPerspective(BYTES, TURN, (50, 20))",
    "cv2.remap(BYTES, COLUMNS.astype(float), ROWS.astype(float), cv2.INTER_LINEAR)",
    "cv2.remap(BYTES, COLUMNS, ROWS[1:], cv2.INTER_LINEAR)",
    "cv2.warpAffine(BYTES, TURN, (200, 150), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)",
    "cv2.remap(BYTES, HOLED, ROWS, cv2.INTER_LINEAR)",
    "ndimage.map_coordinates(FLOATS, [ROWS, HOLED], order=1, mode='nearest')",
    "ndimage.correlate1d(BYTES, [0.1, -0.3, 0.2])",
    "cv2.GaussianBlur(BYTES, (4, 3), 1)",
    "cv2.GaussianBlur(BYTES, (0, 0), 0)",
    "cv2.GaussianBlur(BYTES, (-1, -1), 1)",
    "cv2.blur(BYTES, (3, 3), borderType=cv2.BORDER_WRAP)",
    "cv2.blur(BYTES, (3, 3), normalize=False)",
    "cv2.blur(BYTES, (3, 3), anchor=(5, 5))",
    "cv2.boxFilter(FLOATS, cv2.CV_8U, (3, 3))",
    "cv2.sepFilter2D(FLOATS, -1, np.ones((2, 2)), KERNEL)",
    "ndimage.zoom(FLOATS)",
    "ndimage.zoom(FLOATS, 2, mode='edge')",
    "ndimage.zoom(FLOATS, 2, order=6)",
    "ndimage.zoom(FLOATS, (2, 2, 2))",
    "ndimage.zoom(FLOATS, 2, np.empty((3, 3)))",
    "ndimage.zoom(FLOATS, 2, grid_mode=True)",
    "ndimage.zoom(FLOATS, 2, scale=3)",
    "ndimage.zoom(FLOATS.astype('f2'), 2)",
    "ndimage.zoom(FLOATS.astype('>f4'), 2)",
    "ndimage.zoom(FLOATS.reshape(5, 6, 5, 8), 1.5)",
    "ndimage.rotate(FLOATS, np.nan, reshape=False, order=0)",
    "ndimage.shift(FLOATS[:0], 2)",
    "ndimage.affine_transform(FLOATS, np.ones((4, 4)))",
    "ndimage.gaussian_filter(FLOATS, 'a')",
    "ndimage.gaussian_filter(BYTES, 1, order=1)",
    "ndimage.gaussian_filter1d(FLOATS, 1, axis=2)",
    "ndimage.correlate1d(FLOATS, KERNEL, origin=2)",
    "ndimage.sobel(FLOATS > 0.5)",
    "photo().resize((50.0, 70))",
    "photo().resize((0, 70))",
    "photo().resize((50, 70), 99)",
    "photo().resize((50, 70), 6)",
    "photo().resize((50, 70), box=(0, 0, 500, 80))",
    "photo().resize((50, 70), reducing_gap=0.5)",
    "photo().resize((9, 9), box=(20, 20, 110, 80), reducing_gap=2)",
    "photo().resize((120, 90))",
]


@pytest.mark.parametrize("text", TAKEN + PASSED_ON)
def test_calls_as_programs_write_them(text):
    assert check(lambda: eval(text)).taken == (text in TAKEN)


def test_results_go_where_they_are_asked_to():
    dst, output = np.zeros((20, 50, 3), np.uint8), FLOATS.copy()
    with xk.accelerate() as report:
        assert cv2.resize(BYTES, (50, 20), dst) is dst
        assert ndimage.gaussian_filter(output, 1, output=output) is output
    assert report.taken == 2
    np.testing.assert_allclose(dst.astype(int), cv2.resize(BYTES, (50, 20)), atol=1)
    np.testing.assert_allclose(output, ndimage.gaussian_filter(FLOATS, 1), atol=1e-5)


def test_warps_are_left_to_opencv_4(monkeypatch):
    monkeypatch.setattr(cv2, "__version__", "4.12.0")
    assert "1: OpenCV 4 rounds" in str(check(lambda: cv2.warpAffine(BYTES, TURN, (50, 20))))
    assert check(lambda: cv2.resize(BYTES, (50, 20))).taken == 1


def test_an_older_pillow_keeps_the_calls_that_it_orders_differently(monkeypatch):
    monkeypatch.setattr("PIL.__version__", "12.0.0")
    assert "1: Pillow before 13" in str(check(lambda: photo().resize((118, 20))))
    assert check(lambda: photo().resize((20, 80))).taken == 1
