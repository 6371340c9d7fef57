"""A call that keeps coming is replayed in native code, and gives what it would give by the usual route."""

import concurrent.futures
import functools
import gc
import logging
import sys
import weakref

import numpy as np
import pytest

import xkern as xk
from tests.support.launches import forget_calls
from tests.support.replays import replayed_result, until_recorded
from xkern.compat import cv2, ndimage, pillow
from xkern.ops import replay

_PAIR = xk.fuse(lambda a, b: (a * b + 1, a - b))
_ONE = xk.fuse(lambda a, b: (a * b,))
_IMAGE, _MAP, _BATCH = (9, 11, 3), (7, 6), (2, 5, 6, 7)

# Each with the shapes of its arrays.
CALLS = {
    "elemwise": (lambda a, b: xk.elemwise("sub", a, b), (4, 5), (5,)),
    "a number": (lambda a: xk.binary.sub(0.25, a), (4, 5)),
    "a checked number": (lambda a: xk.binary.sub(a.astype(np.int8), 100), (4, 5)),
    "in place": (lambda a, b: xk.binary.sub(a, b, out=a), (4, 5), (4, 5)),
    "keywords": (lambda a, b: xk.elemwise(b=b, a=a, mode="sub"), (4, 5), (4, 5)),
    "transposed": (lambda a: xk.binary.sub(a.T, 1), (4, 5)),
    "two results": (_PAIR, (4, 5), (4, 1)),
    "a tuple of one": (_ONE, (4, 5), (4, 1)),
    "a sum": (lambda a, b: _PAIR.sum(a, b, axis=(0, 2)), (4, 5, 6), (5, 1)),
    "a formula's gradient": (lambda a, b, g: _ONE.backward(a, b, grad_out=(g,)), (4, 5), (5,), (4, 5)),
    "resample": (lambda x: xk.resample(x, [4, 5], interpolation="cubic", out_dtype=np.float64), _BATCH),
    "channels last": (lambda x: xk.resample(x.transpose(0, 3, 1, 2), (4, 5)), _BATCH),
    "resample_backward": (lambda g: xk.resample_backward(g, (4, 5)), _BATCH),
    "gaussian": (lambda x: xk.gaussian(x, (1.0, 2.0), layout="HWC"), _IMAGE),
    "correlate": (lambda x: xk.correlate(x, [np.array([1.0, 2.0]), None], layout="HWC"), _IMAGE),
    "remap": (lambda s, x, y: xk.remap(s, (x, y), layout="HWC", border_value=(1, 2, 3)), _IMAGE, _MAP, _MAP),
    "remap_backward_data": (lambda m, g: xk.remap_backward_data(m, g, (2, 5, 4, 4)), (2, 6, 7, 2), _BATCH),
    "remap_backward_map": (xk.remap_backward_map, (2, 5, 4, 4), (2, 6, 7, 2), _BATCH),
    "warp": (xk.warp, _BATCH, (2, 3)),
    "lrn": (xk.lrn, _BATCH),
    "lrn_backward": (xk.lrn_backward, _BATCH, _BATCH),
    "cv2.resize": (lambda x, dst: cv2.resize(x, (4, 5), dst), _IMAGE, (5, 4, 3)),
    "two calls of apply": (lambda s, x, y: cv2.remap(s, x, y, cv2.INTER_LANCZOS4), _IMAGE, _MAP, _MAP),
    "cv2.warpAffine": (lambda x, m: cv2.warpAffine(x, m, (8, 7)), _IMAGE, (2, 3)),
    "cv2.warpPerspective": (lambda x, m: cv2.warpPerspective(x, m, (8, 7)), _IMAGE, (3, 3)),
    "cv2.GaussianBlur": (lambda x: cv2.GaussianBlur(x, (3, 5), 0), _IMAGE),
    "ndimage.zoom": (lambda x: ndimage.zoom(x, 0.7, order=1), _MAP),
    "pillow.resize": (lambda x: pillow.resize((x * 60).astype(np.uint8), (4, 5)), _IMAGE),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_replay_gives_the_usual_result_for_new_values(name, rng):
    function, *shapes = CALLS[name]

    def drawn():
        return [rng.uniform(0, 3, shape).astype(np.float32) for shape in shapes]

    until_recorded(lambda: function(*drawn()))
    arrays = drawn()
    copies = [each.copy() for each in arrays]
    found = replayed_result(lambda: function(*arrays))
    forget_calls()
    expected = function(*copies)
    assert type(found) is type(expected)
    for ours, usual in zip(*[each if type(each) is tuple else [each] for each in (found, expected)], strict=True):
        np.testing.assert_array_equal(ours, usual, strict=True)
        assert ours.strides == usual.strides
    assert [found is each for each in arrays] == [expected is each for each in copies]


def test_calls_that_take_turns_do_not_keep_each_other_from_being_recorded():
    """Some of so many pairs of keys share a slot."""
    for length in range(2, 3000):
        add, sub = (functools.partial(xk.elemwise, mode, np.zeros(length), 1.0) for mode in ("add", "sub"))
        until_recorded(lambda: (add(), sub()))  # noqa: B023
        replayed_result(add)
        replayed_result(sub)
        forget_calls()


def test_one_array_given_twice_does_not_stand_for_two():
    a, b = np.full(4, 5.0), np.full(4, 3.0)
    until_recorded(lambda: xk.elemwise("sub", a, a))
    until_recorded(lambda: xk.elemwise("sub", a, a, out=np.empty(4)))
    assert xk.elemwise("sub", a, b).tolist() == [2] * 4
    assert xk.elemwise("sub", b, a, out=np.empty(4)).tolist() == [-2] * 4


def test_any_other_argument_tells_calls_apart():
    x = np.ones(2)
    for mode, number in ("add", 1.0), ("sub", 1.0), ("add", 2.0), ("mul", 0.0), ("mul", -0.0), ("add", 2):
        until_recorded(lambda: xk.elemwise(mode, x, number))  # noqa: B023
        expected = {"add": np.add, "sub": np.subtract, "mul": np.multiply}[mode](x, number)
        assert xk.elemwise(mode, x, number).tobytes() == expected.tobytes()
    until_recorded(lambda: xk.elemwise("sub", a=x, b=3 * x))
    assert xk.elemwise("sub", b=x, a=3 * x).tolist() == [2, 2]


def test_arrays_and_lists_that_hold_numbers_are_read_anew():
    x, size, listed, weights = np.ones((4, 4)), np.array([2, 3]), [2, 3], np.array([1.0, 1.0])
    calls = (
        lambda: xk.resample(x, size).shape,
        lambda: xk.resample(x, listed).shape,
        lambda: xk.correlate(x, [weights, None])[0, 0],
        lambda: xk.gaussian(weights[:1], weights[:1], border="constant")[0],
    )
    for call in calls:
        until_recorded(call)
    size[0], listed[0], weights[0] = 5, 6, 0
    assert [call() for call in calls] == [(5, 3), (6, 3), 1, 0]


def test_what_a_formula_reads_from_outside_is_read_anew():
    x, gain = np.ones(3), [2.0]
    scaled = xk.fuse(lambda a: a * gain[0])
    for gain[0] in (2.0, 3.0, 4.0, 3.0):
        until_recorded(lambda: scaled(x))
        assert scaled(x).tolist() == gain * 3


def test_an_index_is_checked_each_time():
    x, matrices, index = np.ones((2, 1, 4, 4)), np.eye(2, 3)[None], np.array([1])
    until_recorded(lambda: xk.warp(x, matrices, index=index))
    index[0] = 2
    with pytest.raises((IndexError, ValueError), match="index"):
        xk.warp(x, matrices, index=index)


def test_an_out_that_overlaps_or_is_read_only_is_noticed():
    x, out = np.arange(9.0), np.empty(8)
    until_recorded(lambda: xk.elemwise("add", x[:-1], 1.0, out=out))
    xk.elemwise("add", x[:-1], 1.0, out=x[1:])
    assert x.tolist() == [0, *range(1, 9)]
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out must be writable"):
        xk.elemwise("add", x[:-1], 1.0, out=out)


def test_a_thread_that_has_no_scratch_memory_yet_gets_the_result(rng):
    x = rng.random((300, 400), np.float32)
    until_recorded(lambda: xk.resample(x, (130, 170), interpolation="cubic"))
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda gain: xk.resample(gain * x, (130, 170), interpolation="cubic"), [1, 2, 4] * 9))
    forget_calls()
    expected = xk.resample(x, (130, 170), interpolation="cubic")
    np.testing.assert_array_equal(results, [gain * expected for gain in [1, 2, 4] * 9])


def test_each_call_is_logged(caplog):
    x = np.ones(3)
    until_recorded(lambda: xk.elemwise("add", x, x))
    with caplog.at_level(logging.DEBUG, "xkern"):
        xk.elemwise("add", x, x)
    assert caplog.messages == ["elemwise on cpu: its driver, with no copy"]


def test_a_function_whose_calls_all_differed_is_replayed_again():
    for length in range(1, 300):
        xk.elemwise("add", np.ones(length), 1.0)
    x = np.ones((2, 2))
    until_recorded(lambda: xk.elemwise("add", x, 1.0))
    assert replayed_result(lambda: xk.elemwise("add", x, 1.0)).tolist() == [[2, 2], [2, 2]]


def test_no_array_is_kept_and_no_reference_is_lost():
    x, size = np.ones((4, 4), np.float32), (2, 3)
    until_recorded(lambda: xk.resample(x, size, layout="HW"))
    watched = [x, size, *replay.replays.values()]
    before = [*map(sys.getrefcount, watched)]
    results = [weakref.ref(replayed_result(lambda: xk.resample(x, size, layout="HW"))) for _ in range(5)]
    with pytest.raises(TypeError):
        xk.resample(x, size, layout=object())
    gc.collect()
    assert [*map(sys.getrefcount, watched)] == before
    source = weakref.ref(x)
    x = watched = None
    assert [each() for each in (source, *results)] == [None] * 6


def test_arguments_that_are_endless_or_long_have_no_key():
    x, endless = np.ones((4, 4)), []
    endless.append(endless)
    until_recorded(lambda: xk.elemwise("add", x, x))
    with pytest.raises((TypeError, ValueError), match="size"):
        xk.resample(x, endless, layout="WC")
    for last in (1.0, 2.0):
        numbers = [0.0] * 500 + [last]
        until_recorded(lambda: xk.elemwise("add", numbers, 1.0))  # noqa: B023
        assert xk.elemwise("add", numbers, 1.0)[-1] == last + 1
