"""The caches between a call and its kernels.

Options and types decide a call's primitive. With the sizes and numbers, that decides what `measure` returns.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence

from numpy import ndarray

from xkern.core import dtypes, float_mode, keys
from xkern.core.arrays import NUMPY, Allocator, Kind, kind_of
from xkern.core.dtypes import DType
from xkern.core.images import mode_of
from xkern.core.lru import keep
from xkern.core.view import CPU, View
from xkern.formulas.bounds import SMALL_INTEGERS
from xkern.ops import backends
from xkern.ops.placement import Placement, settle
from xkern.ops.primitive import (
    AnyPrimitive,
    ArrayType,
    HostRun,
    Inputs,
    Numbers,
    OptionsT,
    Outs,
    Record,
    Result,
    Types,
)

_MOST_ENTRIES = 1024  # of each cache. A primitive holds a few kB
_MOST_INPUTS = 256  # of a call that is kept


class Measured:
    """A call that has been checked. `check_call` fills it in."""

    __slots__ = ("allocators", "library", "placement", "primitive", "results", "run_on_host", "sizes")

    primitive: AnyPrimitive
    results: Sequence[Result]
    sizes: Hashable
    placement: Placement | None
    library: Kind  # of the results
    allocators: list[Allocator]  # they make the results where the leading input is
    run_on_host: HostRun | None  # once a call on the host has asked for it

    def bind_host(self, outs: Outs) -> HostRun:
        self.run_on_host = self.primitive.on_host(outs, self.sizes) or _decline
        return self.run_on_host


def _decline(outs: Outs, inputs: Inputs) -> bool:
    return False


# A token is a number that stands for some options in keys. It is never used again for others.
_unused_tokens = itertools.count(1)
_tokens: dict[Hashable, int] = {}
pinned_tokens: dict[int, int] = {}  # by the id of the options
_pinned: list[Record] = []  # which keeps those ids in use
bound: dict[Hashable, AnyPrimitive] = {}
recent: dict[Hashable, Measured] = {}
# The hashes of some calls that were measured and not kept. Keeping one that never comes again would only cost time.
_seen = [0] * 512


def pinned(options: OptionsT) -> OptionsT:
    """Makes this very tuple quicker to look up. It is kept for ever, so a caller must have only few."""
    _pinned.append(options)
    pinned_tokens[id(options)] = next(_unused_tokens)
    return options


def token_of(options: Record) -> int:
    """Returns the token of these options, or 0 if they are too large or of a type that is not known.

    Those that are not sound keys as they are get spelled out exactly, which takes a microsecond or two in each call.
    """
    try:
        return _plain_token(*options)
    except (TypeError, ValueError):
        key = tuple(map(keys.exact, options))
    if None in key:
        return 0
    return _tokens.get(key) or keep(_tokens, key, next(_unused_tokens), _MOST_ENTRIES)


@functools.lru_cache(_MOST_ENTRIES, typed=True)
def _plain_token(*options: object) -> int:
    if not all(map(keys.is_own_key, options)):
        raise TypeError(
            "an option is no sound key"
        )  # as for one that is unhashable, so that the cache does not keep it
    return next(_unused_tokens)


def check_call(
    operator: type[AnyPrimitive],
    options: Record,
    arrays: Sequence[object],
    inputs: Inputs,
    numbers: Numbers,
    out: DType | None,
    device: object,
    token: int,
    key: Hashable,
) -> Measured:
    """Binds and measures a call whose `key` is not among the `recent` ones, and keeps what later calls can use.

    A call whose key is empty is not kept.
    """
    types: list[Hashable] = [operator, token, out]
    is_on_host, position = device is None, 0
    for each in inputs:
        if type(each) is ndarray:
            types += each.dtype, each.ndim, each.flags.c_contiguous
        elif type(each) is View:
            is_converted, is_on_host = arrays[position] is not each.owner, is_on_host and each.place == CPU
            types += each.dtype, len(each.shape), each.is_contiguous, is_converted and mode_of(arrays[position])
        elif each is not None or position in operator.optional:
            types.append(None if each is None else number_type(each))
        else:
            raise TypeError(f"{operator.names(options, arrays)[position]} must be an array, got NoneType")
        position += 1
    types.append(form := operator.form(inputs, numbers))
    primitive = bound.get(whole_types := tuple(types))
    if primitive is None:
        with float_mode.default():
            primitive = operator(options, types_of(arrays, inputs, numbers, form, out))
        if token and len(inputs) <= _MOST_INPUTS:
            keep(bound, whole_types, primitive, _MOST_ENTRIES).is_kept = True

    call, leader = Measured(), inputs[primitive.leader]
    results, call.sizes = primitive.measure(inputs, numbers)
    call.primitive, call.results, call.run_on_host = primitive, results, None
    call.placement = None if is_on_host else settle(primitive, options, arrays, inputs, device)
    call.library = NUMPY if type(leader) is ndarray else kind_of(arrays[primitive.leader])
    place = leader.place if type(leader) is View else CPU
    call.allocators = []
    for result in results:
        call.allocators.append(call.library.allocator(result, place))
    if key and primitive.is_kept and _comes_again(key) and primitive.may_recall(call.sizes):
        keep(recent, key, call, _MOST_ENTRIES)
    if key_of is _no_key:
        _load_key_function()
    return call


def _no_key(*call: object) -> bytes:
    return b""


key_of: Callable[..., bytes] = _no_key  # `cpu.runtime.call_key`, once a call has passed its checks


def _load_key_function() -> None:
    global key_of
    with backends.importing:
        from xkern.cpu.runtime import call_key

    key_of = call_key.load()


def _comes_again(key: Hashable) -> bool:
    slot = (code := hash(key)) % len(_seen)
    earlier, _seen[slot] = _seen[slot], code
    return earlier == code


class LargeInt:
    """The type of a Python integer that int64 holds, but that is not among a formula's small ones."""


class UnsignedInt:
    """The type of a Python integer that only uint64 holds."""


class HugeInt:
    """The type of a Python integer of more than 64 bits."""


def number_type(number: object) -> type:
    if type(number) is not int or -SMALL_INTEGERS <= number < SMALL_INTEGERS:
        return type(number)
    if -(2**63) <= number < 2**63:
        return LargeInt
    return UnsignedInt if 0 < number < 2**64 else HugeInt


def types_of(arrays: Sequence[object], inputs: Inputs, numbers: Numbers, form: Hashable, out: DType | None) -> Types:
    """Returns the types of the `inputs`, which have been read from the user's `arrays`."""
    array_types, scalar_types = {}, {}
    for position, (array, each) in enumerate(zip(arrays, inputs, strict=True)):
        if isinstance(each, View | ndarray):
            is_contiguous = each.is_contiguous if isinstance(each, View) else each.flags.c_contiguous
            array_types[position] = ArrayType(dtypes.CANONICAL[each.dtype], each.shape, is_contiguous, mode_of(array))
        elif each is not None:
            scalar_types[position] = number_type(each)
    return Types(array_types, scalar_types, form, out, numbers)
