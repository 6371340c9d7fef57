"""Repeats a small call on the CPU without Python, whose checks would take several times as long as the kernel.

When a call comes a second time, with equal arguments and arrays that lie alike, `apply` reports what it did. If that
was all the function's work, the drivers' calls are kept, and from then on native code only makes the results and runs
those. So a replay knows nothing of any operator, and whatever it cannot do takes the usual route.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable
from logging import DEBUG
from typing import TypeVar, cast

import numpy as np

from xkern.core.known import announce_tensors
from xkern.core.lru import keep
from xkern.core.threads import usable_threads
from xkern.ops import backends, replay_recording
from xkern.ops.binding import pinned_tokens
from xkern.ops.prepared import logger
from xkern.ops.replay_recording import Report
from xkern.plans.replay import BY_IDENTITY, BY_ITEMS, NOT_AT_ALL, SEEN_CALLS, Library, Replayer

Function = TypeVar("Function", bound=Callable[..., object])

_MOST_REPLAYS = 1024
_LASTING_MODULES = ("abc", "builtins", "cupy", "numpy", "PIL", "torch", "xkern")  # a user's classes are not kept alive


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
_replay: Callable[..., object] | None = None

if hasattr(os, "register_at_fork"):  # a thread that was recording is gone
    os.register_at_fork(after_in_child=listeners.clear)


def _way_of(given: object) -> int:
    return BY_IDENTITY if id(given) in pinned_tokens else _ways[type(given)]


def replayed(function: Function) -> Function:
    """Marks a function whose calls may be replayed.

    What it does must follow from its arguments alone. It must not warn, change an array other than through `apply`, or
    look at the values of one that it passes to that or gets from it. It may copy arrays and make views of them, since
    the recording notices that, and such a call is not replayed.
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

        replayer = Replayer(
            find=replays.get,
            seen=np.zeros(SEEN_CALLS, np.int64),
            record=_record,
            listeners=listeners,
            way_of=_way_of,
            libraries=replay_recording.libraries,
            is_logged=functools.partial(logger.isEnabledFor, DEBUG),
            usable_threads=usable_threads,
            caller=scratch.caller,
            memory_name="memory",
            enter=native.entry(),
        )
        _replay = (lambda *_: None) if machine.CHECKS_BOUNDS else replay.load(replayer)
    return result


def take_by_identity(kind: type) -> None:
    """Lets the objects of this type be arguments of a replay. They must never change."""
    _ways[kind] = BY_IDENTITY


def take_tensors(library: Library, tensor: type, parameter: type) -> None:
    """Lets torch's two types of ordinary tensor be the arrays of a replay."""
    replay_recording.libraries.append(library)
    replay_recording.array_types.extend([tensor, parameter])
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
    identified = [each for each in parts if _way_of(each) == BY_IDENTITY]
    replay = replay_recording.replay_of(reports, parts, returned, identified)
    keep(replays, key, tuple(replay) if replay else False, _MOST_REPLAYS)
    return returned
