"""The addresses of those of Python's objects that native code must recognise. They differ in each process."""

import ctypes
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from xkern.core.view import Slot, View

Word = TypeVar("Word")

_READ_TENSOR = 5  # the word of DLPack's `DLPackExchangeAPI` that is `dltensor_from_py_object_no_sync`


class Known(NamedTuple, Generic[Word]):
    ndarray: Word
    view: Word
    slot: Word
    list: Word
    tuple: Word
    integer: Word
    real: Word
    bytes: Word
    text: Word
    boolean: Word
    none: Word  # the object, and not its type
    # These are 0 until tensors are announced.
    read_tensor: Word
    tensor: Word
    parameter: Word


_OBJECTS = np.ndarray, View, Slot, list, tuple, int, float, bytes, str, bool, None
KNOWN = np.array(Known._make([*map(id, _OBJECTS), 0, 0, 0]), np.int64)


def announce_tensors(tensor: type, parameter: type) -> None:
    """Lets native code read torch's two types of ordinary tensor, through the C interface that DLPack defines."""
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = tensor.__dlpack_c_exchange_api__  # type: ignore[attr-defined]
    table = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api")
    KNOWN[len(_OBJECTS) :] = ctypes.c_int64.from_address(table + 8 * _READ_TENSOR).value, id(tensor), id(parameter)
