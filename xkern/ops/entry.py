"""What every public operator does: describe the call, prepare it and run it, or find it prepared already."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from xkern.core import cache, float_mode
from xkern.core.arrays import kind_of
from xkern.core.conversion import is_lazy
from xkern.core.errors import add_name
from xkern.core.lru import Lru
from xkern.core.threads import usable_threads
from xkern.core.view import ALIGNMENT_MASK, DATA_FIELDS
from xkern.formulas.taps import Rule
from xkern.ops import dynamo
from xkern.ops.call import Call
from xkern.ops.direct import REFUSALS
from xkern.ops.prepared import PreparedCall
from xkern.plans.description import Description
from xkern.plans.fuse import Derivative

_LONGEST_SEQUENCE = 64
_EXACT = {int, bool, type, Rule, Derivative}  # equal values of these types mean the same

prepared_calls: Lru[tuple[Any, ...], PreparedCall] = Lru(32 << 20)


def run(
    name: str,
    describe: Callable[..., Description],
    arguments: tuple[Any, ...],
    out: Any,
    device: Any,
    directly: Callable[..., Any] | None = None,
) -> Any:
    """`describe` takes a `Reader` and the arguments, and reads their arrays in the order in which they stand.

    `directly` takes `out` and the arguments, and is tried first: see `ops.direct`.
    """
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(run, name, describe, arguments, out, device, directly)
    if not float_mode.is_default():
        with float_mode.default():
            return run(name, describe, arguments, out, device, directly)
    if directly is not None and (device is None or (type(device) is str and device == "cpu")):
        try:
            if (result := directly(out, *arguments)) is not None:
                return result
        except REFUSALS:
            pass
    key: list[Any] = [describe, usable_threads()]
    arrays: list[Any] = []
    addresses: list[int] = []
    try:
        is_plain = _identify((*arguments, device, out), key, arrays, addresses) and not (
            out is not None and _is_read_only(out)
        )
    except RecursionError:  # a list that holds itself
        is_plain = False
    if is_plain and (prepared := prepared_calls.get(tuple(key))):
        if (result := prepared.run(arrays, addresses)) is not None:
            return result
    try:
        if not is_plain and _holds_lazy(arguments):
            with cache.compile_lock:  # which a fork waits for: a child must not inherit an import in mid-flight
                from xkern.ops.chunked import map_over_chunks

            with float_mode.default():
                return map_over_chunks(run, name, describe, arguments, out, device)
        call = Call(out, device)
        with float_mode.default():
            description = describe(call, *arguments)
            result = call.run(description)
    except Exception as error:
        add_name(name, error)
        raise
    if is_plain and PreparedCall.suits(call, arrays):
        prepared = PreparedCall(call, description.results)
        prepared_calls.put(tuple(key), prepared, prepared.held_bytes)
    return result


def _identify(arguments: Iterable[Any], key: list[Any], arrays: list[Any], addresses: list[int]) -> bool:
    """Appends all that decides a call's launches. False if an argument is of a kind that is not understood here."""
    for argument in arguments:
        kind = type(argument)
        if kind is str or argument is None:
            key.append(argument)
        elif kind is np.ndarray:
            address = DATA_FIELDS[id(argument) >> 3]
            key += argument.shape, argument.strides, argument.dtype, address & ALIGNMENT_MASK
            arrays.append(argument)
            addresses.append(address)
        elif kind in _EXACT:
            key += kind, argument
        elif kind is float:
            key += kind, argument.hex()  # 0.0 equals -0.0
        elif isinstance(argument, tuple | list):
            key += kind, len(argument)
            if len(argument) > _LONGEST_SEQUENCE or not _identify(argument, key, arrays, addresses):
                return False
        elif isinstance(argument, np.dtype):
            key += kind, argument
        elif kind is bytes and len(argument) <= 8 * _LONGEST_SEQUENCE:
            key += kind, argument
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


def _holds_lazy(arguments: Iterable[Any]) -> bool:
    """Also among a tuple of maps, or the operands of post-ops. Lists of numbers are not searched."""

    def may_hold_arrays(given: Any) -> bool:
        return isinstance(given, tuple) or (type(given) is list and bool(given) and hasattr(given[0], "_fields"))

    return any(is_lazy(each) or (may_hold_arrays(each) and _holds_lazy(each[:_LONGEST_SEQUENCE])) for each in arguments)
