"""Entering, leaving and reporting."""

import copy
import inspect
import json
import pickle
import threading

import numpy as np
import pytest

import xkern as xk
from tests.support.process import python
from xkern.acceleration import thresholds
from xkern.core.errors import refusal

cv2, ndimage, Image, torch = map(pytest.importorskip, ("cv2", "scipy.ndimage", "PIL.Image", "torch"))
F = torch.nn.functional
IMAGE = np.random.default_rng(0).random((200, 200))


def attributes():
    return [dict(vars(each)) for each in (cv2, ndimage, Image.Image, F)]


def kernel_table():
    return torch._C._dispatch_dump("aten::upsample_bilinear2d") + torch._C._dispatch_dump("aten::grid_sampler_2d")


def test_leaving_restores_everything_even_after_an_exception():
    before = attributes(), kernel_table()
    with pytest.raises(KeyError), xk.accelerate():
        assert all(now != then for now, then in zip(attributes(), before[0], strict=True))
        assert kernel_table() != before[1]
        raise KeyError
    assert (attributes(), kernel_table()) == before


def test_only_the_named_libraries_change():
    before = attributes()
    with xk.accelerate("scipy"):
        assert [now == then for now, then in zip(attributes(), before, strict=True)] == [True, False, True, True]


def test_it_nests_and_stops_in_any_order():
    original = ndimage.zoom
    outer, inner = xk.accelerate().start(), xk.accelerate("scipy").start()
    ndimage.zoom(IMAGE, 2)
    outer.stop()
    ndimage.zoom(IMAGE, 2)
    assert ndimage.zoom is not original
    inner.stop()
    inner.stop()
    assert (outer.taken, inner.taken, ndimage.zoom) == (1, 2, original)


def test_a_function_that_is_kept_is_the_original_between_uses():
    expected = ndimage.zoom(IMAGE, 2)
    with xk.accelerate("scipy") as first:
        kept = ndimage.zoom
    assert np.array_equal(kept(IMAGE, 2), expected) and first.taken == 0
    with xk.accelerate("scipy") as second:
        assert not np.array_equal(kept(IMAGE, 2), expected) and second.taken == 1


def test_it_applies_to_all_threads():
    x = torch.rand(1, 3, 200, 200)

    def work():
        for _ in range(5):
            ndimage.zoom(IMAGE, 2)
            F.interpolate(x, (400, 400), mode="bicubic")

    threads = [threading.Thread(target=work) for _ in range(3)]
    with xk.accelerate() as report:
        for action in threading.Thread.start, threading.Thread.join:
            list(map(action, threads))
    assert report.taken == 30


def test_the_report_says_what_was_passed_on_and_why():
    with xk.accelerate() as report:
        ndimage.zoom(IMAGE, 2)
        ndimage.zoom(IMAGE.astype(complex), 2)
        for _ in range(2):
            cv2.resize(IMAGE[:4, :4], (2, 2))
    assert str(report).splitlines() == [
        "xkern took 1 of 4 calls",
        "  cv2.resize: 0 taken, 2 passed on",
        "    2: not faster for this size and kind of call",
        "  scipy.ndimage.zoom: 1 taken, 1 passed on",
        "    1: an argument is of an unusual type or value",
    ]


@pytest.mark.parametrize("error", [ValueError("a fault"), TypeError("a fault"), MemoryError()])
def test_only_a_refusal_is_passed_on(error, monkeypatch):
    def failing(*arguments):
        raise error

    expected = ndimage.zoom(IMAGE, 2)
    monkeypatch.setattr("xkern.compat.ndimage._geometry.produce", failing)
    with xk.accelerate("scipy") as report:
        with pytest.raises(type(error)):
            ndimage.zoom(IMAGE, 2)
        refusal(error)
        assert np.array_equal(ndimage.zoom(IMAGE, 2), expected) and report.taken == 0


def test_stand_ins_behave_as_the_functions_do():
    signature, text = inspect.signature(ndimage.zoom), cv2.resize.__doc__
    with xk.accelerate():
        assert (inspect.signature(ndimage.zoom), cv2.resize.__doc__, cv2.resize.__name__) == (signature, text, "resize")
        for function in cv2.resize, ndimage.zoom, Image.Image.resize, F.local_response_norm:
            assert pickle.loads(pickle.dumps(function)) is function is copy.deepcopy(function)

        class Transform:
            resize = cv2.resize

        assert Transform().resize(IMAGE, (9, 8)).shape == (8, 9)


def test_bad_arguments(monkeypatch):
    with pytest.raises(ValueError, match="one of 'torch', 'cv2', 'pillow', 'scipy', got 'opencv'"):
        xk.accelerate("opencv")
    with pytest.raises(TypeError, match="cuda must be True or False"):
        xk.accelerate(cuda="yes")
    monkeypatch.setitem(xk.acceleration.MODULES, "cv2", "absent_package")
    with pytest.raises(ModuleNotFoundError, match="absent_package is not installed"):
        xk.accelerate("cv2")


def test_a_library_is_reached_when_the_program_imports_it():
    script = """
import sys, xkern as xk
with xk.accelerate() as report:
    assert not {"torch", "cv2", "PIL", "scipy"} & set(sys.modules)
    import cv2, numpy as np
    from scipy.ndimage import zoom
    zoom(np.ones((200, 200)), 2)
    cv2.resize(np.ones((4, 4)), (2, 2))
from PIL import Image
print(type(cv2.resize).__name__, hasattr(Image.Image.resize, "__wrapped__"), str(report).splitlines()[0])
"""
    assert python(script) == "builtin_function_or_method False xkern took 1 of 2 calls"


@pytest.mark.parametrize(
    "text",
    [
        "F.interpolate(maps, scale_factor=2, mode='bilinear')",
        "F.grid_sample(maps, torch.rand(2, 128, 128, 2), align_corners=False)",
        "F.local_response_norm(maps, 5)",
        "cv2.resize(photo, (1400, 900))",
        "cv2.GaussianBlur(photo, (0, 0), 2)",
        "Image.fromarray(photo).resize((224, 224))",
        "ndimage.gaussian_filter(photo / 255, (2, 2, 0))",
        "ndimage.rotate(IMAGE, 20)",
    ],
)
def test_the_measured_table_takes_ordinary_calls(text):
    given = {"maps": torch.rand(2, 16, 128, 128), "photo": np.zeros((600, 800, 3), np.uint8)}
    with xk.accelerate() as report:
        eval(text, globals(), given)
    assert report.taken == 1


def test_thresholds_decide_by_kind_and_size():
    rows = json.loads(thresholds.FILE.read_bytes())
    assert {row[0].partition(".")[0] for row in rows} == {"cv2", "PIL", "scipy", "torch"}
    for *kind, least in rows:
        assert thresholds.pays((*kind,), least) and not thresholds.pays((*kind,), least - 1)
    assert not thresholds.pays(("cv2.resize", "unknown"), 10**9)
