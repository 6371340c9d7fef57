"""Checks of the arguments that are not arrays. The caller adds its name to their messages."""

import math
import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from xkern.core.conversion import is_instance
from xkern.core.dtypes import bfloat16

_REALS = (int, float, np.integer, np.floating, np.bool_, bfloat16.type)
_SYNONYMS = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def shown(given: Any) -> str:
    """An argument for an error message, kept short."""
    if isinstance(given, int) and given.bit_length() > 128:
        return f"{'a negative' if given < 0 else 'an'} integer of {given.bit_length()} bits"
    try:
        text = repr(given)
    except ValueError:  # it holds an integer of thousands of digits
        return f"a {type(given).__name__} of huge numbers"
    return text if len(text) <= 80 else f"{text[:60]}..."


def choice(name: str, given: Any, valid: Collection[str]) -> str:
    """One of the lower-case `valid` strings, given in any letter case."""
    if isinstance(given, str):
        lowered = given.lower()
        chosen = _SYNONYMS.get(lowered, lowered)
        if chosen in valid:
            return chosen
    error = ValueError if isinstance(given, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, valid))}, got {shown(given)}")


def _only_looks_like_number(given: Any) -> bool:
    """NumPy counts a duration among the integers, and converts a masked number to what the mask hides."""
    return isinstance(given, np.timedelta64) or is_instance(given, "numpy.ma", "MaskedArray")


def flag(name: str, given: Any) -> bool:
    if isinstance(given, int | np.bool_ | np.integer) and not _only_looks_like_number(given) and given in (0, 1):
        return bool(given)
    raise TypeError(f"{name} must be True or False, got {shown(given)}")


def is_symbolic(given: Any) -> bool:
    """Whether this is a size that torch is tracing, which must not be pinned to its present value."""
    return type(given).__name__ == "SymInt"


def integer(name: str, given: Any, least: int | None = None) -> int:
    """A Python int, which may be far beyond 64 bits."""
    try:
        if type(given) is not int and (isinstance(given, bool) or _only_looks_like_number(given)):
            raise TypeError
        number = given if is_symbolic(given) else operator.index(given)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {shown(given)}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, got {shown(number)}")
    return number


def is_sequence(given: Any) -> bool:
    return isinstance(given, tuple | list | range) or (isinstance(given, np.ndarray) and given.ndim == 1)


def integers(name: str, given: Any, count: int | None = None, least: int | None = None) -> tuple[int, ...]:
    """A sequence of integers. With a `count` it has that many, or is one integer that stands for them all."""
    if not is_sequence(given):
        if count is None:
            raise TypeError(f"{name} must be a sequence of integers, got {shown(given)}")
        return (integer(name, given, least),) * count
    if count is not None and len(given) != count:
        raise ValueError(f"{name} must be one integer or {count} of them, got {shown(given)}")
    if len(given) > 64:
        raise ValueError(f"{name} must have one entry for each axis, got {len(given)} entries")
    return tuple(integer(f"each entry of {name}", each, least) for each in given)


def real(name: str, given: Any, finite: bool = True) -> float:
    if isinstance(given, np.ndarray) and given.ndim == 0:
        given = given[()]
    if not isinstance(given, _REALS) or isinstance(given, np.timedelta64):
        raise TypeError(f"{name} must be a real number, got {shown(given)}")
    try:
        number = float(given)
    except OverflowError:
        number = math.inf if given > 0 else -math.inf
    if finite and not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {shown(given)}")
    return number
