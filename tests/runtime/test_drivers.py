"""How drivers get their arguments, memory, routines and threads."""

from typing import NamedTuple

import numpy as np
import pytest

from tests.support.data import threads
from xkern.core.dtypes import float64, uint8
from xkern.core.view import CPU, View
from xkern.cpu.jit import source, traced
from xkern.cpu.runtime import bound_driver, launch
from xkern.cpu.runtime.bound_driver import BoundDriver, Driver
from xkern.cpu.runtime.driver import Array, Arrays, decline, item, must_stop, reserve, routine, run_kernel
from xkern.cpu.runtime.scratch import scratch_memory
from xkern.cpu.simd.memory import Pointer, pointer_at

reals_at = traced(pointer_at, dtype=float64)


class Constants(NamedTuple):
    offset: float
    spare_bytes: int


class Job(NamedTuple):
    out: Pointer
    step: int
    x: Pointer
    stride: int
    factor: float
    offset: float


@launch.kernel
def _scale(times):
    def loop(first: int, last: int, scratch: Pointer, job: Job) -> None:
        for i in range(first, last):
            job.out[i * job.step] = job.x[i * job.stride] * job.factor * times + job.offset

    return source(loop, scratch=uint8, out=float64, x=float64)


@Driver
def _affine():
    def drive(context: Pointer, constants: Constants, out: Array, x: Array, terms: Arrays, factor: float, key: int) -> None:  # fmt: skip  # noqa: E501
        spare = reserve(context, constants.spare_bytes)
        if out.shape[0] != x.shape[0]:
            decline(context)
        if must_stop(context):
            return
        spare[constants.spare_bytes - 1], offset = 1, constants.offset
        for i in range(terms.length):
            offset += reals_at(item(terms, i).address)[0]
        job = Job(out.address, out.strides[0], x.address, x.strides[0], factor, offset)
        run_kernel(context, routine(context, key), out.shape[0], 1.0, constants.spare_bytes // 64, job)

    return source(drive)


def operator(spare_bytes=8, **settings):
    return BoundDriver(_affine, (), (0.5, spare_bytes), lambda times: _scale(times), **settings)


@pytest.mark.parametrize("spare_bytes", [8, 1 << 20, 40 << 20])
def test_what_is_lacking_is_supplied(spare_bytes):
    x, out, affine = np.arange(40.0)[::-2], np.zeros(20), operator(spare_bytes)
    for count, times, factor in (1, 1, 2), (7, 3, 0.25), (2, 1, -1):
        with threads(count):
            assert affine.run((out, x, [np.ones(2), 2.0] * 300, factor, times))
        np.testing.assert_array_equal(out, x * factor * times + 900.5)


def test_memory_that_is_too_large_to_keep_is_asked_for_once_in_a_call(monkeypatch):
    """Each time the driver starts anew, and may have done much of its work by then."""
    arguments, affine, asked = (np.zeros(20), np.ones(20), [], 1, 1), operator(40 << 20), []
    assert affine.run(arguments)
    monkeypatch.setattr(bound_driver, "scratch_memory", lambda size: asked.append(size) or scratch_memory(size))
    assert affine.run(arguments) and len(asked) == 1


def test_memory_is_read_like_an_array():
    x, out = np.arange(6.0), np.zeros(3)
    assert operator().run((out, View(x.ctypes.data, (3,), (2,), x.dtype, CPU, x), [], 1.0, 1))
    assert out.tolist() == [0.5, 2.5, 4.5]


def test_only_the_very_same_elements_are_shared():
    x = np.arange(8.0)
    assert not operator().run((x, x, [], 1, 1))
    for out, given in (x[1:], x[:-1]), (x, x[::-1]), (x[:4], x[::2]):
        assert not operator(in_place=True).run((out, given, [], 1, 1))
    assert operator().run((x[:4], x[4:], [], 1, 1)) and operator(in_place=True).run((x, x, [], 2, 1))
    assert x.tolist() == [9.5, 11.5, 13.5, 15.5, 8.5, 10.5, 12.5, 14.5]


UNSUITED = {
    "a read-only out": (0, np.broadcast_to(np.zeros(4), 4)),
    "an out that overlaps itself": (0, np.lib.stride_tricks.as_strided(np.zeros(1), (4,), (0,))),
    "no out": (0, None),
    "a size that the driver declines": (1, np.ones(5)),
    "an unaligned address": (1, np.ones(40, "uint8")[1:33].view(float)),
    "an unaligned stride": (1, np.ones(4, "f8,i4")["f0"]),
    "a subclass": (1, np.ma.ones(4)),
    "a null address": (1, View(0, (4,), (1,), np.dtype("float64"), CPU, None)),
    "a tuple": (1, (8, 8, (4,), (1,))),
    "a number for an array": (1, 8),
    "a tuple for a list": (2, (1.0,)),
    "an empty array": (2, [np.ones(0)]),
    "text in a list": (2, ["1"]),
    "an array for a number": (3, np.ones(())),
    "a bool": (3, True),
    "a huge integer": (3, 2**63),
    "a float for an integer": (4, 1.0),
}


@pytest.mark.parametrize("name", UNSUITED)
def test_what_does_not_suit_is_declined(name):
    out, (position, given) = np.zeros(4), UNSUITED[name]
    arguments = [out, np.ones(4), [], 1.0, 1]
    arguments[position] = given
    assert not operator().run(tuple(arguments))
    assert not out.any()
