"""Turns what `apply` reported during a call into a `Replay`, if native code can safely repeat all of the call."""

import collections
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from xkern.core.arrays import NUMPY, SMALL_ELEMENTS, Result, in_order
from xkern.core.view import Slot, View, dense_strides
from xkern.ops.binding import Measured
from xkern.ops.driver_calls import DriverCalls, Maker
from xkern.ops.primitive import Inputs
from xkern.plans.replay import Library, Replay, ReplayStep

Array = TypeVar("Array")

libraries: list[Library] = []  # torch's, once its adapter is imported
array_types: list[type] = [np.ndarray]
_unchanging: "weakref.WeakValueDictionary[int, object]" = weakref.WeakValueDictionary()


class Report(NamedTuple):
    """What one call of `apply` did."""

    call: Measured
    arrays: Sequence[object]
    inputs: Inputs
    out: object
    result: object
    is_done_by_drivers: bool


class Note(NamedTuple):
    """A part of a function's result that holds no array, and that later calls may share."""

    contents: object


def unchanging(array: Array) -> Array:
    """Marks an array that never changes, and whose values follow from a call's sizes and numbers alone."""
    _unchanging[id(array)] = array
    return array


class _Recording:
    """The slots of a replay count the call's `parts`, and then what its makers give."""

    def __init__(self, parts: list[object]) -> None:
        self._given = [id(each) for each in parts if type(each) in array_types]
        self._slots = {id(each): Slot(i) for i, each in enumerate(parts) if type(each) in array_types}
        self._free = map(Slot, itertools.count(len(parts)))
        self._passed: collections.Counter[int] = collections.Counter()
        self._makers: list[Maker] = []
        self._steps: list[ReplayStep] = []
        self._writes_argument = False

    def _made_by(self, maker: Maker) -> Slot:
        self._makers.append(maker)
        return next(self._free)

    def _can_follow(self, array: object, read: object) -> bool:
        """Tells whether this is a number, or a known array that is read as it lies."""
        if array is None or type(array) in (int, float):
            return True
        is_known = id(array) in self._slots or id(array) in _unchanging
        return is_known and (read.owner if type(read) is View else read) is array

    def add(self, report: Report) -> bool:
        """Returns whether drivers did all the work, as they will for any arrays that lie alike."""
        call, arrays, inputs, out, result, is_done_by_drivers = report
        calls, outs = call.run_on_host, result if type(result) is tuple else (result,)
        if not (is_done_by_drivers and type(calls) is DriverCalls and call.primitive.may_replay(call.sizes)):
            return False
        if not all(map(self._can_follow, arrays, inputs)):
            return False
        if out is None:
            if not all([0 < math.prod(shape) < SMALL_ELEMENTS for shape, _, _ in call.results]):
                return False
            for array, described in zip(outs, call.results, strict=True):
                self._slots[id(array)] = self._made_by(_maker(call, described))
        elif id(out) not in self._slots or (id(out) in self._given and type(out) is not np.ndarray):
            return False  # autograd must be told when a user's tensor is written
        self._writes_argument |= id(out) in self._given
        self._passed.update(map(id, (*arrays, out)))
        meanings = [self._slots.get(id(each), each) for each in (*outs, *arrays)]
        meanings += map(self._made_by, calls.makers)
        for driver, arguments in calls.steps:
            self._steps.append(ReplayStep(driver.words, tuple([_moved(each, meanings) for each in arguments])))
        return True

    def _slot_of(self, returned: object) -> Slot | None:
        if returned is None or type(returned) is Note:
            return self._made_by(itertools.repeat(returned).__next__)
        return self._slots.get(id(returned))

    def _picker(self, returned: object) -> Callable[[list[object]], object] | None:
        """Returns how to take the function's result from the slots."""
        if type(returned) is not tuple and type(returned) is not list:
            return None if (slot := self._slot_of(returned)) is None else operator.itemgetter(slot)
        kind, slots = type(returned), [each for each in map(self._slot_of, returned) if each is not None]
        if len(slots) < len(returned):
            return None
        if kind is tuple and len(slots) > 1:
            return operator.itemgetter(*slots)
        return lambda arrays: kind(map(arrays.__getitem__, slots))

    def finished(self, returned: object, held: object) -> Replay | None:
        # An array that is passed on less often than it is given has been read, as a size or a matrix may be.
        if collections.Counter(self._given) - self._passed:
            return None
        # A replay that stops halfway starts anew, so it must not have overwritten an input by then.
        if not self._steps or (self._writes_argument and len(self._steps) > 1):
            return None
        pick = self._picker(returned)
        return pick and Replay(tuple(self._makers), tuple(self._steps), pick, held)


def _maker(call: Measured, result: Result) -> Maker:
    shape, dtype, order = result
    if call.library is NUMPY:
        return in_order(np.empty, shape, dtype, order)
    return libraries[0].maker(shape, dense_strides(shape, order), dtype)


def _moved(argument: object, meanings: Sequence[object]) -> object:
    if type(argument) is list:
        return [_moved(each, meanings) for each in argument]
    return meanings[argument] if type(argument) is Slot else argument


def replay_of(reports: Sequence[Report], parts: list[object], returned: object, held: object) -> Replay | None:
    """`parts` lists a call's arguments and all that they hold. The replay keeps `held` alive."""
    recording = _Recording(parts)
    if not all(map(recording.add, reports)):
        return None
    return recording.finished(returned, (held, [each.call.run_on_host for each in reports]))
