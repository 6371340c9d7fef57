"""Keys for caches, from what a user passes. Two keys are equal only if their values would act alike."""

import abc
import struct

import numpy as np

from xkern.core.conversion import is_instance

_MOST_ITEMS = 4096  # of a sequence or an array, since a cache keeps its keys


class Frozen(abc.ABC):  # noqa: B024
    """A class of xkern's own is registered here if its instances never change, and act alike if they are equal."""


def is_own_key(value: object) -> bool:
    """Tells whether, among values of its type, this one is a sound key as it is.

    That rules out 0.0, which equals -0.0, and (1, 2), which equals (1.0, 2), and a tensor, which hashes by its id.
    """
    if isinstance(value, float):
        return abs(value) > 0
    if type(value) is tuple:
        return all(isinstance(each, str | np.dtype) for each in value)
    is_frozen = value is None or isinstance(value, str | int | type | np.dtype | Frozen)
    return is_frozen or is_instance(value, "torch", "dtype")


def exact(value: object) -> tuple[object, ...] | None:
    """Returns a key for the value as it is now, or None if it is too large or of a type that is not known."""
    if isinstance(value, float):
        return type(value), struct.pack("d", value)
    if is_own_key(value):
        return type(value), value
    if isinstance(value, tuple | list) and len(value) <= _MOST_ITEMS:
        items = [None if isinstance(each, list) else exact(each) for each in value]  # a list may hold itself
        return None if None in items else (type(value), *items)
    if type(value) is np.ndarray or isinstance(value, np.generic):
        is_small = value.size <= _MOST_ITEMS and not value.dtype.hasobject
        return (type(value), value.dtype, value.shape, value.tobytes()) if is_small else None
    return None
