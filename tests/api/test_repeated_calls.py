"""A call that repeats finds its launches prepared. It must still see its own arrays, and refuse what it refused."""

import weakref

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import threads
from tests.support.samples import SAMPLES


@pytest.mark.parametrize("with_out", [False, True])
@pytest.mark.parametrize("name", SAMPLES)
def test_repeated_calls_compute_on_the_new_arrays(name, with_out, device, rng):
    samples = [SAMPLES[name](rng) for _ in range(4)]
    expected = [call(*arrays) for call, arrays in samples]
    with threads(3):
        given = [[xk.to_device(np.array(x, order="F"), device) for x in arrays] for _, arrays in samples]
        outs = [xk.to_device(np.zeros_like(each), device) if with_out else None for each in expected]
        results = [call(*arrays, out=out) for (call, _), arrays, out in zip(samples, given, outs, strict=True)]
    for result, out, wanted in zip(results, outs, expected, strict=True):
        assert out is None or result is out
        assert_same_bits(xk.to_device(result, "cpu"), wanted)


def test_a_repeated_call_notices_other_overlaps(device):
    for first, second, target in (
        [(0, 50, 100)] * 3 + [(0, 50, 0)] * 3 + [(0, 0, 0)] * 3 + [(0, 50, 100), (0, 50, 2)] * 3
    ):
        host = np.arange(150.0)
        memory = xk.to_device(host.copy(), device)
        views = {start: memory[start : start + 50] for start in (first, second, target)}
        xk.binary.add(views[first], views[second], out=views[target])
        host[target : target + 50] = host[first : first + 50] + host[second : second + 50]
        assert_same_bits(xk.to_device(memory, "cpu"), host)


def test_arguments_that_compare_equal_are_told_apart():
    a = np.ones(3, "int8")
    for number in [1, 1, 1, True, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, -0.0, np.float32(0), np.float32(0), np.float32(-0.0)]:
        assert_same_bits(xk.binary.mul(a, number), a * number)
    for size in (3, 3, 3):
        xk.lrn(np.ones((1, 4)), size)
    with pytest.raises((TypeError, ValueError)):
        xk.lrn(np.ones((1, 4)), 3.0)
    for _ in range(3):
        xk.lrn(np.ones((1, 4)), size=3)
    with pytest.raises(TypeError):
        xk.lrn(np.ones((1, 4)), "size", 3)


def test_arrays_that_python_reads_are_read_each_time():
    x, outside = np.ones((2, 2, 2), "float32"), np.full((1, 1, 2), -5, "float32")
    for i in range(1, 5):
        assert xk.resample(x[0], np.array([i, 2])).shape == (i, 2)
        assert xk.remap(x, outside, border="constant", border_value=np.float32([i, 0]), layout="CHW")[0] == i
        assert xk.binary.add(np.full(3, i, ">i4"), 1).tolist() == [i + 1] * 3


def test_a_read_only_out_is_still_refused():
    a, out = np.ones(4), np.ones(4)
    for _ in range(3):
        xk.binary.add(a, a, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="writable"):
        xk.binary.mul(a, a, out=out)
    with pytest.raises(ValueError, match="writable"):
        xk.binary.add(a, a, out=out)


@pytest.mark.parametrize("name", SAMPLES)
def test_no_cache_holds_an_array_of_the_user(name, rng):
    call, arrays = SAMPLES[name](rng)
    watched = [weakref.ref(x) for x in (*arrays, *(call(*arrays) for _ in range(3)))]
    del arrays
    assert not any(each() is not None for each in watched)
