"""The cache of bound primitives."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from xkern.core import dtypes, float_mode, keys
from xkern.core.conversion import has_alpha
from xkern.core.dtypes import DType
from xkern.core.view import View
from xkern.ops.primitive import ArrayType, Inputs, Numbers, Primitive, Record, Types

_MOST_PRIMITIVES = 1024  # each holds a few kB
_MOST_INPUTS = 256  # of a call that is kept

bound: dict[Hashable, Primitive[Any, Any]] = {}


class UnsignedInt:
    """The type of a Python integer that only uint64 holds."""


class HugeInt:
    """The type of a Python integer of more than 64 bits."""


def number_type(number: object) -> type:
    if type(number) is not int or -(2**63) <= number < 2**63:
        return type(number)
    return UnsignedInt if 0 < number < 2**64 else HugeInt


def types_of(arrays: Sequence[object], inputs: Inputs, numbers: Numbers, form: Hashable, out: DType | None) -> Types:
    """Returns the types of the `inputs`, which have been read from the user's `arrays`."""
    array_types, number_types = {}, {}
    for position, (given, each) in enumerate(zip(arrays, inputs, strict=True)):
        if isinstance(each, View | np.ndarray):
            is_contiguous = isinstance(each, np.ndarray) or each.is_contiguous
            array_types[position] = ArrayType(dtypes.CANONICAL[each.dtype], each.shape, is_contiguous, has_alpha(given))
        elif each is not None:
            number_types[position] = number_type(each)
    return Types(array_types, number_types, form, out, numbers)


def bind(
    operator: type[Primitive[Any, Any]],
    options: Record,
    key: tuple[Hashable, ...],
    arrays: Sequence[object],
    inputs: Inputs,
    numbers: Numbers,
) -> Primitive[Any, Any]:
    """Returns the primitive for a `key` that is not among those `bound`, and keeps it.

    The key starts with the options and ends with the form and the dtype of `out`. It is kept as it is only if the
    options are sound keys. Others are spelled out exactly, which takes a microsecond or two in each call.
    """
    is_keepable = len(inputs) <= _MOST_INPUTS
    if not all(map(keys.is_own_key, options)):
        spelled = [keys.exact(each) for each in options]
        key, is_keepable = (*spelled, *key[1:]), is_keepable and None not in spelled
        if (primitive := bound.get(key)) is not None:
            return primitive
    form, out = key[-2:]
    assert out is None or isinstance(out, np.dtype)
    with float_mode.default():
        primitive = operator(options, types_of(arrays, inputs, numbers, form, out))
    if is_keepable:
        if len(bound) >= _MOST_PRIMITIVES:
            bound.clear()
        bound[key], primitive.is_kept = primitive, True
    return primitive
