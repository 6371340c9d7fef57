"""Repeats a small call on the CPU without Python, whose checks would take several times as long as the kernel.

When a call comes a second time, with equal arguments and arrays that lie alike, `apply` reports what it did. If that
was all the function's work, the drivers' calls are kept, and from then on native code only makes the results and runs
those. So a replay knows nothing of any operator, and whatever it cannot do takes the usual route.
"""

import functools
import math
import operator
import os
import sys
import threading
from collections.abc import Callable, Sequence
from logging import DEBUG
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from xkern.core.arrays import NUMPY, SMALL_ELEMENTS, Result, in_order
from xkern.core.known import announce_tensors
from xkern.core.lru import keep
from xkern.core.threads import usable_threads
from xkern.core.view import Slot, View, dense_strides
from xkern.ops import backends
from xkern.ops.binding import Measured
from xkern.ops.driver_calls import DriverCalls, Maker
from xkern.ops.prepared import logger
from xkern.ops.primitive import Inputs
from xkern.plans.replay import BY_IDENTITY, BY_ITEMS, NOT_AT_ALL, SEEN_CALLS, Library, Replay, Replayer, ReplayStep

Function = TypeVar("Function", bound=Callable[..., object])

_MOST_REPLAYS = 1024
_LASTING_MODULES = ("abc", "builtins", "cupy", "numpy", "PIL", "torch", "xkern")  # a user's classes are not kept alive


class Report(NamedTuple):
    """What one call of `apply` did."""

    call: Measured
    arrays: Sequence[object]
    inputs: Inputs
    out: object
    result: object
    is_done_by_drivers: bool


class _Ways(dict[type, int]):
    """How a key takes the objects of each type."""

    def __missing__(self, kind: type) -> int:
        if str(kind.__module__).partition(".")[0] not in _LASTING_MODULES:
            return NOT_AT_ALL
        way = BY_IDENTITY if issubclass(kind, type | np.dtype) else BY_ITEMS if issubclass(kind, tuple) else NOT_AT_ALL
        return self.setdefault(kind, way)


replays: dict[bytes, object] = {}
listeners: dict[int, list[Report]] = {}  # by the thread that is recording
_ways = _Ways()
_libraries: list[Library] = []
_array_types: list[type] = [np.ndarray]
_replay: Callable[..., object] | None = None

if hasattr(os, "register_at_fork"):  # a thread that was recording is gone
    os.register_at_fork(after_in_child=listeners.clear)


def replayed(function: Function) -> Function:
    """Marks a function whose calls may be replayed.

    It must do nothing but translate its arguments and call `apply`: not warn, not change the result in place, and not
    look at the values of an array that it passes on. It may do anything else in a call that does more than that, since
    such a call is not replayed.
    """
    misses = np.zeros(1, np.int64)

    def replaying(*arguments: object, **keywords: object) -> object:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return function(*arguments, **keywords)
        if _replay is None:
            return _first(function, arguments, keywords)
        result = _replay(function, arguments, keywords, misses)
        return function(*arguments, **keywords) if result is None else result

    # Dynamo limits how often it compiles one code object.
    replaying.__code__ = replaying.__code__.replace(co_name=function.__name__)
    return cast(Function, functools.wraps(function)(replaying))


def _first(function: Callable[..., object], arguments: tuple[object, ...], keywords: dict[str, object]) -> object:
    """Loads the native code, once a call has shown that the CPU's drivers are in use."""
    global _replay
    result = function(*arguments, **keywords)
    if "xkern.cpu.runtime.bound_driver" in sys.modules:
        with backends.importing:
            from xkern.cpu import machine
            from xkern.cpu.runtime import arguments as native
            from xkern.cpu.runtime import replay, scratch

        shared = functools.partial(logger.isEnabledFor, DEBUG), usable_threads, scratch.caller, "memory", native.entry()
        own = replays.get, np.zeros(SEEN_CALLS, np.int64), _record, listeners, _ways.__getitem__, _libraries
        _replay = (lambda *_: None) if machine.CHECKS_BOUNDS else replay.load(Replayer(*own, *shared))
    return result


def take_by_identity(kind: type) -> None:
    """Lets the objects of this type be arguments of a replay. They must never change."""
    _ways[kind] = BY_IDENTITY


def take_tensors(library: Library, tensor: type, parameter: type) -> None:
    """Lets torch's two types of ordinary tensor be the arrays of a replay."""
    _libraries.append(library)
    _array_types.extend([tensor, parameter])
    announce_tensors(tensor, parameter)


def _record(
    key: bytes,
    parts: list[object],
    function: Callable[..., object],
    arguments: tuple[object, ...],
    keywords: dict[str, object],
) -> object:
    """Runs a call, and keeps its replay or the fact that it has none. `parts` lists the arguments and all they hold."""
    reports = listeners[thread := threading.get_ident()] = []
    try:
        returned = function(*arguments, **keywords)
    finally:
        listeners.pop(thread, None)
    replay = _replay_of(reports[0], parts, returned) if len(reports) == 1 else None
    keep(replays, key, tuple(replay) if replay else False, _MOST_REPLAYS)
    return returned


def _can_be_repeated(report: Report, parts: list[object]) -> bool:
    """Tells whether drivers did all the work, on the very arrays of the arguments, as they will for any like them."""
    call, arrays, inputs, out, _, is_done_by_drivers = report
    if not (is_done_by_drivers and type(call.run_on_host) is DriverCalls and call.primitive.may_replay(call.sizes)):
        return False
    if any([(each.owner if type(each) is View else each) is not array for array, each in zip(arrays, inputs)]):  # noqa: B905
        return False
    if out is None:
        is_simple = all([0 < math.prod(shape) < SMALL_ELEMENTS for shape, _, _ in call.results])
    else:  # a replay that stops halfway starts anew, so it must not have overwritten an input
        is_simple = type(out) is np.ndarray and len(call.run_on_host.steps) == 1
    # An array that is not passed on as often as it is given has been read, as a size or a matrix may be.
    passed = [id(each) for each in (*arrays, out) if each is not None and type(each) not in (int, float)]
    return is_simple and sorted(passed) == sorted([id(each) for each in parts if type(each) in _array_types])


def _maker(call: Measured, result: Result) -> Maker:
    shape, dtype, order = result
    if call.library is NUMPY:
        return in_order(np.empty, shape, dtype, order)
    return _libraries[0].maker(shape, dense_strides(shape, order), dtype)


def _replay_of(report: Report, parts: list[object], returned: Any) -> Replay | None:
    if not _can_be_repeated(report, parts):
        return None
    call, arrays, _, out, result, _ = report
    calls, outs = cast(DriverCalls, call.run_on_host), result if type(result) is tuple else (result,)
    made = [*(outs if out is None else ()), *calls.makers]
    slots = {id(each): Slot(i) for i, each in enumerate([*parts, *made]) if type(each) in _array_types}
    temporaries = map(Slot, range(len(parts) + len(made) - len(calls.makers), len(parts) + len(made)))
    meanings = [*[slots.get(id(each), each) for each in (*outs, *arrays)], *temporaries]

    def moved(argument: object) -> object:
        if type(argument) is list:
            return [*map(moved, argument)]
        return meanings[argument] if type(argument) is Slot else argument

    if (pick := _picker(returned, slots)) is None:
        return None
    makers = *[_maker(call, each) for each in call.results if out is None], *calls.makers
    steps = [ReplayStep(driver.words, tuple(map(moved, arguments))) for driver, arguments in calls.steps]
    identified = [each for each in parts if _ways.get(type(each)) == BY_IDENTITY]
    return Replay(makers, tuple(steps), pick, (calls, identified))


def _picker(returned: Any, slots: dict[int, Slot]) -> Callable[[list[object]], object] | None:
    """Returns how to take the function's result from the slots, if it is an array or a sequence of arrays."""
    if id(returned) in slots:
        return operator.itemgetter(int(slots[id(returned)]))
    if (kind := type(returned)) not in (tuple, list) or not all([id(each) in slots for each in returned]):
        return None
    positions = [slots[id(each)] for each in returned]
    return lambda arrays: kind(map(arrays.__getitem__, positions))
