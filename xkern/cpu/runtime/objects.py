"""How native code reads Python's objects, and how Python calls it without ctypes.

It uses CPython's stable ABI, the public structs of NumPy 2 and of DLPack, and the slots of a `View`.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from xkern.core.dtypes import DType, int32, int64
from xkern.core.known import KNOWN, Known
from xkern.core.view import View
from xkern.cpu import jit
from xkern.cpu.simd.control import only_if
from xkern.cpu.simd.lowering import llvm_type, lowering_of
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.system import call_address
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
_DL_CPU, _DL_TENSOR_WORDS = 1, 6


class Tensor(NamedTuple):
    """What is used of DLPack's `DLTensor`."""

    address: Value
    rank: Value
    dtype: Value  # a kind in the lowest byte, and the bits of an element in the next
    shape: Value  # the addresses of int64s
    strides: Value  # which count elements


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


def called(function: Value, *arguments: Value) -> Value:
    """Calls a Python function. Returns a new reference, or 0 if it raises."""
    words = Pointer(lowering_of(function), int64, None)._stack(len(arguments))
    for i, each in enumerate(arguments):
        (words + i)._write(each)
    return python("PyObject_Vectorcall", function, words.address(), len(arguments), 0)


def release(*references: Value) -> None:
    """Each may be 0."""
    for each in references:
        lowering_of(each).call("Py_DecRef", ir.VoidType(), each.ref)


def kept(given: Value) -> Value:
    """Returns a new reference."""
    lowering_of(given).call("Py_IncRef", ir.VoidType(), given.ref)
    return given


def has_no_error(beside: Value) -> Value:
    target = lowering_of(beside)
    return Value(target, int64, target.call("PyErr_Occurred", llvm_type(int64))) == 0


def unpacked(record: Any, given: Value) -> Any:
    """Returns the items of a tuple, as a named tuple of this type."""
    return record._make([python("PyTuple_GetItem", given, i) for i in range(len(record._fields))])


def is_tensor(known: Known[Value], kind: Value) -> Value:
    return (kind == known.tensor) | (kind == known.parameter)


def read_tensor(known: Known[Value], given: Value) -> tuple[Tensor, Value]:
    """Also returns whether it lies in the host's memory. If not, as when it is sparse, the rest means nothing."""
    struct = Pointer(lowering_of(given), int64, None)._stack(_DL_TENSOR_WORDS)
    call_address(known.read_tensor, given, struct)
    is_read, start = has_no_error(given), struct.address()
    with only_if(~is_read):
        lowering_of(given).call("PyErr_Clear", ir.VoidType())
    sizes = field(start, 16, int32), field(start, 20, int32), field(start, 24), field(start, 32)
    return Tensor(field(start, 0) + field(start, 40), *sizes), is_read & (field(start, 8, int32) == _DL_CPU)


def known_to(function: Value) -> Known[Value]:
    """Takes the first argument of a `builtin`."""
    addresses = field(python("PyTuple_GetItem", function, 0), DATA)
    return Known._make([field(addresses, 8 * i) for i in range(len(Known._fields))])


def held_by(function: Value) -> Value:
    """Takes the first argument of a `builtin`."""
    return python("PyTuple_GetItem", function, 1)


def builtin(factory: Callable[[], jit.Source], held: object = None) -> Callable[..., Any]:
    """Returns a built-in function, from a routine of `(function, the address of the arguments, their number)`."""
    name = ctypes.create_string_buffer(f"xkern{factory.__name__}".encode())
    address = jit.Variants(jit.Routine, factory)().address
    definition = (ctypes.c_int64 * 4)(ctypes.addressof(name), address, _METH_FASTCALL)
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return create(("PyCFunction_NewEx", ctypes.pythonapi))(definition, (KNOWN, held, name, definition), None)
