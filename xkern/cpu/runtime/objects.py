"""How native code reads Python's objects, and how Python calls it without ctypes.

It uses CPython's stable ABI, the public structs of NumPy 2, and the slots of a `View`.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import DType, int32, int64
from xkern.core.view import View
from xkern.cpu import jit
from xkern.cpu.simd.lowering import llvm_type, lowering_of
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value

_HEADER = object.__basicsize__
# Offsets in bytes: of an object's type, in PyArrayObject, and in PyArray_Descr.
TYPE, DATA, RANK, SHAPE, STRIDES, DESCRIPTOR, FLAGS = (_HEADER + 8 * i for i in (-1, 0, 1, 2, 3, 5, 6))
ELEMENT = _HEADER + 8  # one word that holds a dtype's kind, byte order and number
TYPE_NUMBER, ITEMSIZE = _HEADER + 12, _HEADER + 24
NAMES, TYPES_WITH_NAMES = _HEADER + 88, 2056  # only a dtype whose number is below the second has room for the first
# Python lays out an object's slots in alphabetical order.
VIEW = {name: _HEADER + 8 * i for i, name in enumerate(sorted(View.__slots__))}
ALIGNED, WRITEABLE = 0x100, 0x400  # among an array's flags
_METH_FASTCALL = 0x80


class Known(NamedTuple):
    """The addresses of some of Python's objects. They differ in each process, so no compiled code holds them."""

    ndarray: Value
    view: Value
    list: Value
    tuple: Value
    integer: Value
    real: Value
    bytes: Value
    boolean: Value
    none: Value  # the object, and not its type


_KNOWN = np.array([*map(id, (np.ndarray, View, list, tuple, int, float, bytes, bool, None))], int64)


def field(base: Value, offset: Value | int, dtype: DType = int64) -> Value:
    """Reads a word of an object. It is outside the call's arrays, so its bounds are not checked."""
    return pointer_at(base + offset, dtype)._read(0).astype(int64)


def python(name: str, *words: Value | int, dtype: DType = int64) -> Value:
    """Calls a function of the stable ABI. The first argument is a `Value`."""
    assert isinstance(first := words[0], Value)
    refs = [first.like(word).ref for word in words]
    return Value(first.target, dtype, lowering_of(first).call(name, llvm_type(dtype), *refs))


def integer(given: Value) -> tuple[Value, Value]:
    """Returns an `int`'s value, and whether that fits in 64 bits."""
    overflow = Pointer(lowering_of(given), int32, None)._stack(0)
    return python("PyLong_AsLongLongAndOverflow", given, overflow.address()), overflow._read(0) == 0


def known_to(function: Value) -> Known:
    """Takes the first argument of a `builtin`."""
    addresses = field(python("PyTuple_GetItem", function, 0), DATA)
    return Known._make([field(addresses, 8 * i) for i in range(len(Known._fields))])


def builtin(factory: Callable[[], jit.Source]) -> Callable[..., Any]:
    """Returns a built-in function, from a routine of `(function, the address of the arguments, their number)`."""
    name = ctypes.create_string_buffer(f"xkern{factory.__name__}".encode())
    address = jit.Variants(jit.Routine, factory)().address
    definition = (ctypes.c_int64 * 4)(ctypes.addressof(name), address, _METH_FASTCALL)
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return create(("PyCFunction_NewEx", ctypes.pythonapi))(definition, (_KNOWN, name, definition), None)
