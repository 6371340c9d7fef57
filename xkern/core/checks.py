"""Checks of the arguments that are not arrays. The caller adds its name to their messages."""

import math
import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from xkern.core.conversion import is_instance
from xkern.core.dtypes import bfloat16

_REALS = (int, float, np.integer, np.floating, np.bool_, bfloat16.type)
_MOST_AXES = 64  # NumPy's limit
_SYNONYMS = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def shown(value: Any) -> str:
    """Returns an argument for an error message, kept short."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"{'a negative' if value < 0 else 'an'} integer of {value.bit_length()} bits"
    try:
        text = repr(value)
    except ValueError:  # it holds an integer of thousands of digits
        return f"a {type(value).__name__} of huge numbers"
    return text if len(text) <= 80 else f"{text[:60]}..."


def choice(name: str, value: Any, valid: Collection[str]) -> str:
    """Returns one of the lower-case `valid` strings, given in any letter case."""
    if isinstance(value, str):
        lowered = value.lower()
        chosen = _SYNONYMS.get(lowered, lowered)
        if chosen in valid:
            return chosen
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, valid))}, got {shown(value)}")


def _only_looks_like_number(value: Any) -> bool:
    """NumPy counts a duration among the integers, and converts a masked number to what the mask hides."""
    return isinstance(value, np.timedelta64) or is_instance(value, "numpy.ma", "MaskedArray")


def flag(name: str, value: Any) -> bool:
    if isinstance(value, int | np.bool_ | np.integer) and not _only_looks_like_number(value) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, got {shown(value)}")


def is_symbolic(value: Any) -> bool:
    """Tells whether this is a size that torch is tracing, which must not be pinned to its present value."""
    return type(value).__name__ == "SymInt"


def integer(name: str, value: Any, least: int | None = None) -> int:
    """Returns a Python int, which may be far beyond 64 bits."""
    try:
        if type(value) is not int and (isinstance(value, bool) or _only_looks_like_number(value)):
            raise TypeError
        number = value if is_symbolic(value) else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {shown(value)}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, got {shown(number)}")
    return number


def optional_integer(name: str, value: Any) -> int | None:
    return None if value is None else integer(name, value)


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or (isinstance(value, np.ndarray) and value.ndim == 1)


def as_listed(value: Any) -> Any:
    """Returns a short array of integers as a list, which can be part of a key, and anything else as it is."""
    is_short = type(value) is np.ndarray and value.ndim == 1 and len(value) <= _MOST_AXES
    return value.tolist() if is_short and value.dtype.kind in "iu" else value


def integers(name: str, value: Any, count: int | None = None, least: int | None = None) -> tuple[int, ...]:
    """Returns a sequence of integers. With a `count` it has that many, or is one integer that stands for them all."""
    value = value if type(value) is tuple else as_listed(value)
    if type(value) in (tuple, list) and len(value) <= _MOST_AXES and count in (None, len(value)):
        for each in value:
            if type(each) is not int or (least is not None and each < least):
                break
        else:  # as nearly all are, and a small call has time for no more
            return tuple(value)
    if not is_sequence(value):
        if count is None:
            raise TypeError(f"{name} must be a sequence of integers, got {shown(value)}")
        return (integer(name, value, least),) * count
    if count is not None and len(value) != count:
        raise ValueError(f"{name} must be one integer or {count} of them, got {shown(value)}")
    if len(value) > _MOST_AXES:
        raise ValueError(f"{name} must have one entry for each axis, got {len(value)} entries")
    return tuple(integer(f"each entry of {name}", each, least) for each in value)


def real(name: str, value: Any, finite: bool = True) -> float:
    if type(value) is float and value - value == 0:
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, _REALS) or isinstance(value, np.timedelta64):
        raise TypeError(f"{name} must be a real number, got {shown(value)}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf if value > 0 else -math.inf
    if finite and not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {shown(value)}")
    return number
