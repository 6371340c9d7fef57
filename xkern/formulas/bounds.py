"""The least and the greatest value that a step on integers can have, if it does not wrap.

They tell which lanes are wide enough for it. If each operand has only one value, they are the step's exact result.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from xkern.core.dtypes import DType, bool_

Bounds: TypeAlias = tuple[int, int]

SMALL_INTEGERS = 2**23  # a number that is smaller can be multiplied with a byte in 32 bits

_MOST_BITS = 128  # of a shift or an exponent. What needs more is beyond every type anyway
_ANY = (-(2**_MOST_BITS), 2**_MOST_BITS)


def limits(dtype: DType) -> Bounds:
    return (0, 1) if dtype == bool_ else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def holds(dtype: DType, low: int, high: int) -> bool:
    least, most = limits(dtype)
    return least <= low and high <= most


def hull(spans: Sequence[Bounds]) -> Bounds:
    return min(low for low, _ in spans), max(high for _, high in spans)


def _fmod(a: int, b: int) -> int:
    return abs(a) % abs(b) * (-1 if a < 0 else 1) if b else 0


# These have their extremes where each operand is at a bound, or at -1, 0 or 1.
_PIECEWISE_MONOTONE: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in "add sub mul neg abs invert".split()},
    **dict.fromkeys(("floor", "ceil", "round", "convert", "detach"), int),
    **dict.fromkeys(("maximum", "at_least"), max),
    **dict.fromkeys(("minimum", "at_most"), min),
    "where": lambda condition, a, b: a if condition else b,
    "fma": lambda a, b, c: a * b + c,
    "relu": lambda x: max(x, 0),
    "sign": lambda x: (x > 0) - (x < 0),
    "floor_div": lambda a, b: a // b if b else 0,
    "shl": lambda a, b: a << min(b, _MOST_BITS) if b >= 0 else 0,
    "shr": lambda a, b: a >> (b if b >= 0 else _MOST_BITS),
}
_OTHERS: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in "lt le eq ne xor".split()},
    "and": operator.and_,
    "or": operator.or_,
    "mod": lambda a, b: a % b if b else 0,
    "fmod": _fmod,
}


def _turning_points(span: Bounds) -> set[int]:
    return {each for each in (*span, -1, 0, 1) if span[0] <= each <= span[1]}


def _power(bases: Bounds, exponents: Bounds) -> Bounds:
    if not 0 <= exponents[0] == exponents[1]:
        return _ANY
    exponent = min(exponents[0], _MOST_BITS + exponents[0] % 2)
    found = [base**exponent for base in _turning_points(bases)]
    return min(found), max(found)


def _of_others(function: str, a: Bounds, b: Bounds) -> Bounds:
    if a[0] == a[1] and b[0] == b[1]:
        return (int(_OTHERS[function](a[0], b[0])),) * 2
    if function == "mod":
        return hull([b, (0, 0)])
    if function == "fmod":
        return hull([a, (0, 0)])
    if function == "and" and (positive := [high for low, high in (a, b) if low >= 0]):
        return 0, min(positive)
    if function in ("and", "or", "xor"):
        top = 1 << max(each.bit_length() for each in (*a, *b))
        return -top if min(a[0], b[0]) < 0 else 0, top - 1
    return 0, 1


def of_step(function: str, operands: Sequence[Bounds]) -> Bounds:
    if function == "pow":
        low, high = _power(*operands)
    elif function in _OTHERS:
        low, high = _of_others(function, *operands)
    else:
        found = [_PIECEWISE_MONOTONE[function](*x) for x in itertools.product(*map(_turning_points, operands))]
        low, high = min(found), max(found)
    return (low, high) if max(-low, high).bit_length() <= 8 * _MOST_BITS else _ANY
