"""What every public operator does before its own body: replay a call that it knows, or hand over Dask arrays."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from xkern.core import replay
from xkern.core.arrays import is_lazy, kind_of
from xkern.core.view import DATA_FIELDS

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_KNOWN_CALLS = 1024
_LONGEST_SEQUENCE = 64


def _identify(arguments: Iterable[Any], key: list[Any], arrays: list[Any], addresses: list[int]) -> bool:
    """Appends all that decides a call's launches. False if an argument is of a kind that is not understood here."""
    for argument in arguments:
        kind = type(argument)
        if kind is np.ndarray:
            address = DATA_FIELDS[id(argument) >> 3]
            key += argument.shape, argument.strides, argument.dtype, address & 7
            arrays.append(argument)
            addresses.append(address)
        elif kind is str or argument is None:
            key.append(argument)
        elif kind is int or kind is bool or kind is type or kind is bytes or isinstance(argument, np.dtype):
            key += kind, argument
        elif kind is float:
            key += kind, argument.hex()  # 0.0 equals -0.0
        elif isinstance(argument, tuple | list):
            key += kind, len(argument)
            if len(argument) > _LONGEST_SEQUENCE or not _identify(argument, key, arrays, addresses):
                return False
        elif isinstance(argument, np.number):
            key += kind, argument.tobytes()
        elif identity := kind_of(argument).identify(argument):
            key += kind, identity[0]
            arrays.append(argument)
            addresses.append(identity[1])
        else:
            return False
    return True


def _is_read_only(out: Any) -> bool:
    return any(map(_is_read_only, out)) if type(out) is tuple else type(out) is np.ndarray and not out.flags.writeable


def operator(function: Function) -> Function:
    @functools.wraps(function)
    def entry(*arguments: Any, **options: Any) -> Any:
        key: list[Any] = [function]
        arrays: list[Any] = []
        addresses: list[int] = []
        try:
            understood = _identify(arguments, key, arrays, addresses)
            if understood and options:
                out = options.pop("out", None)
                if out is not None:
                    options["out"] = out  # last of the arrays
                key += options
                understood = _identify(options.values(), key, arrays, addresses) and not _is_read_only(out)
        except RecursionError:  # a list that holds itself
            understood = False
        if not understood:
            if _holds_lazy((*arguments, *options.values())):
                from xkern.ops.chunked import map_over_chunks

                return map_over_chunks(entry, arguments, options)
            return function(*arguments, **options)
        call = tuple(key)
        known = replay.known.get(call)
        if type(known) is replay.Replay:
            result = known(arrays, addresses)
            if result is not None:
                return result
        if known:
            return _record(call, arrays, function, arguments, options)
        result = function(*arguments, **options)
        if known is None:
            if len(replay.known) >= _MOST_KNOWN_CALLS:
                replay.known.clear()
            replay.known[call] = True
        return result

    return cast(Function, entry)


def _record(call: Any, arrays: list[Any], function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    outer = replay.this_thread.recording
    recording = replay.this_thread.recording = replay.Recording(arrays)
    try:
        result = function(*arguments, **options)
    finally:
        replay.this_thread.recording = outer
    replay.known[call] = recording.replay() or False
    return result


def _holds_lazy(arguments: Iterable[Any]) -> bool:
    """Also among a tuple of maps, or the operands of post-ops. Lists of numbers are not searched."""

    def may_hold_arrays(given: Any) -> bool:
        return isinstance(given, tuple) or (type(given) is list and bool(given) and hasattr(given[0], "_fields"))

    return any(is_lazy(each) or (may_hold_arrays(each) and _holds_lazy(each[:_LONGEST_SEQUENCE])) for each in arguments)
