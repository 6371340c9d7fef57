"""Memory of other libraries outlives the launches that use it. The emulator's events stand in for queued work."""

import types
import weakref

import numpy as np
import pytest

import xkern as xk
from tests.emulator import emulated_cuda
from xkern.compat import cv2
from xkern.cuda.runtime import lifetimes

cupy = pytest.importorskip("cupy")


class Foreign:
    """An array of a library with the array API, whose pool takes the memory back as soon as it is dropped."""

    def __init__(self, array):
        self.array, self.dtype = array, array.dtype

    def __dlpack_device__(self):
        return 2, self.array.data.device_id

    def __dlpack__(self, **options):
        raise AssertionError("the emulator has no DLPack")

    def __array_namespace__(self):
        return types.SimpleNamespace(from_dlpack=Foreign)


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(cupy, "from_dlpack", lambda given: given.array)
    with emulated_cuda(2) as driver:
        yield driver


@pytest.mark.parametrize(
    "call",
    [
        lambda x: xk.binary.add(x, 1),
        lambda x: xk.binary.add(xk.to_device(x, "cuda"), 1),
        lambda x: xk.resample(np.ones((2, 2), "f4"), (4, 4), post_ops=[xk.post.binary("mul", x)], device="cuda"),
        lambda x: cv2.resize(x, (3, 3)),
    ],
)
def test_a_dropped_input_lives_until_it_has_been_read(call, driver):
    event = types.SimpleNamespace()
    driver.mark = lambda stream: event
    for _ in range(2):
        event.done, x = False, Foreign(xk.to_device(np.ones((4, 4), "f4"), "cuda"))
        memory = weakref.ref(x.array)
        call(x)
        del x
        assert memory() is not None
        event.done = True
        xk.binary.add([1], [2], device="cuda")
        assert memory() is None


def test_a_result_is_exported_on_its_own_gpu(driver):
    x, current = Foreign(xk.to_device(np.ones(4, "f4"), "cuda:1")), []
    x.__array_namespace__ = lambda: types.SimpleNamespace(from_dlpack=lambda _: current.append(driver.current_device()))
    xk.binary.add(x, 1)
    assert current == [1] and driver.current_device() == 0


def test_a_dropped_result_is_kept_until_the_gpu_has_been_waited_for(driver, monkeypatch):
    monkeypatch.setattr(lifetimes, "_MOST_RETURNED_BYTES", 3 * lifetimes._LEAST_COUNTED_BYTES)
    x = Foreign(xk.to_device(np.ones(4, "f4"), "cuda"))
    memory, driver.waits = weakref.ref(xk.binary.add(x, 1).array.base), 0
    for _ in range(6):
        xk.binary.add(x, 1)
        assert (memory() is None) == (driver.waits > 0)
    assert driver.waits == 1
