"""The native function through which Python calls every driver. It reads the arguments from their Python objects.

Packing them with `struct` and calling through ctypes would cost more than a small kernel does. Only CPython's stable
ABI and the public structs of NumPy 2 are used.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from xkern.core.dtypes import DType, float64, int32, int64
from xkern.core.view import Memory
from xkern.cpu import jit
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import address, as_words, words_at
from xkern.cpu.runtime import bounds, driver
from xkern.cpu.runtime.driver import DECLINED, FREE, LACKS_MEMORY, STATUS, must_stop, reserve
from xkern.cpu.runtime.scratch import ALIGNMENT
from xkern.cpu.simd.lowering import llvm_type, lowering_of
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value

ARRAY, LIST, INTEGER, REAL = range(4)  # the kinds of parameter
# What outputs may share with other arrays: nothing, the very same elements, or whatever the caller has allowed.
APART, IN_PLACE, CHECKED = range(3)
_RECORD = len(driver.Array._fields)

_HEADER = object.__basicsize__
# Offsets in bytes: of an object's type, in PyArrayObject, and in PyArray_Descr.
_TYPE, _DATA, _RANK, _SHAPE, _STRIDES, _DESCRIPTOR, _FLAGS = (_HEADER + 8 * i for i in (-1, 0, 1, 2, 3, 5, 6))
_ITEMSIZE = _HEADER + 24
_WRITEABLE = 0x400
_METH_FASTCALL = 0x80


class Types(NamedTuple):
    """The addresses of Python's types."""

    ndarray: int
    memory: int
    list: int
    integer: int
    real: int
    none: int


TYPES = Types(*map(id, (np.ndarray, Memory, list, int, float, type(None))))


class Header(NamedTuple):
    """How an operator's words begin. Then come its parameters' kinds, its constants, and its routines."""

    driver: int
    outputs: int  # how many of the first arrays are written
    sharing: int
    most_bytes: int  # of an output
    parameters: int
    constants: int
    routines: int
    pool: int
    lead: int
    pace: int
    types: Types


_FIXED = len(Header._fields) - 1
HEADER_WORDS = _FIXED + len(Types._fields)


def _field(base: Value, offset: Value | int, dtype: DType = int64) -> Value:
    """It is outside the call's arrays, so its bounds are not checked."""
    return pointer_at(base + offset, dtype)._read(0).astype(int64)


_word, _half_word = traced(_field), traced(_field, dtype=int32)


@traced
def _read_header(at: Value) -> Any:
    words: list[Any] = [_field(at, 8 * i) for i in range(HEADER_WORDS)]
    return Header._make([*words[:_FIXED], Types(*words[_FIXED:])])


def _python(name: str, dtype: DType = int64) -> Callable[..., Any]:
    def call(*words: Value) -> Value:
        target = lowering_of(words[0])
        return Value(target, dtype, target.call(name, llvm_type(dtype), *(word.ref for word in words)))

    return traced(call)


_tuple_size, _tuple_item = _python("PyTuple_Size"), _python("PyTuple_GetItem")
_list_size, _list_item = _python("PyList_Size"), _python("PyList_GetItem")
_as_integer, _as_real = _python("PyLong_AsLongLongAndOverflow"), _python("PyFloat_AsDouble", float64)
_from_integer = _python("PyLong_FromLongLong")
_bits = traced(Value.view, dtype=int64)
_allow = traced(bounds.allow)


@Signature
def _drive(first: int, second: int, third: int, others: Pointer) -> None:
    """A driver."""


@traced
def _drive_without_gil(function: Value, words: Pointer) -> None:
    state = words.target.call("PyEval_SaveThread", llvm_type(int64))
    _drive(function, words[0], words[1], words[2], words + 3)
    words.target.call("PyEval_RestoreThread", ir.VoidType(), state)


@inline
def _integer(context: Pointer, given: int, types: Types) -> int:
    number, overflow = 0, context + driver.CONTEXT_WORDS
    overflow[0] = _word(given, _TYPE) != types.integer
    if not overflow[0]:
        number = _as_integer(given, address(overflow))
    if overflow[0]:
        context[STATUS] = DECLINED
    return number


@inline
def _read_array(context: Pointer, record: Pointer, given: int, types: Types, is_output: bool, is_item: bool) -> None:
    """Fills an `Array`. Shapes are copied, since another thread may change an array's."""
    kind, start, itemsize, rank = _word(given, _TYPE), 0, 8, 0
    if kind == types.ndarray:
        rank = _half_word(given, _RANK)
    elif kind == types.memory:
        rank = _tuple_size(_tuple_item(given, 2))
    numbers = as_words(reserve(context, 16 * rank + 16))
    if must_stop(context):
        return
    misfit = 0
    if kind == types.ndarray:
        start, itemsize = _word(given, _DATA), max(_word(_word(given, _DESCRIPTOR), _ITEMSIZE), 1)
        misfit = is_output and not _half_word(given, _FLAGS) & _WRITEABLE
        for axis in range(rank):
            size, stride = _word(_word(given, _SHAPE), 8 * axis), _word(_word(given, _STRIDES), 8 * axis)
            numbers[axis], numbers[rank + axis] = size, stride >> min(itemsize >> 1, 3)
            misfit |= stride & itemsize - 1
    elif kind == types.memory:
        for i in range(2 * rank + 2):
            part = given if i >= 2 * rank else _tuple_item(given, 2 + (i >= rank))
            numbers[i] = _integer(context, _tuple_item(part, i - rank * ((i >= rank) + (i >= 2 * rank))), types)
        start, itemsize = numbers[2 * rank], numbers[2 * rank + 1]
        misfit = not start and not rank
    elif is_item and not is_output:
        numbers[0] = _bits(_as_real(given)) if kind == types.real else _integer(context, given, types)
        start = address(numbers)
    else:
        misfit = kind != types.none or is_output
    if misfit or start & itemsize - 1:
        context[STATUS] = DECLINED
    record[0], record[1], record[2], record[3], record[4] = (
        start,
        itemsize,
        rank,
        address(numbers),
        address(numbers + rank),
    )


@inline
def _suits(records: Pointer, count: int, extents: Pointer, header: Header) -> bool:
    """Whether all arrays have elements and memory, and the outputs surely overlap neither themselves nor the others."""
    for i in range(count):
        array = driver.item(driver.Arrays(count, records), i)
        low, high = array.address, array.address + array.itemsize
        for axis in range(array.rank):
            size, stride, inner = array.shape[axis], array.strides[axis], 0
            if not size or not array.address:
                return False
            low += min(stride, 0) * (size - 1) * array.itemsize
            high += max(stride, 0) * (size - 1) * array.itemsize
            for other in range(array.rank if i < header.outputs and size > 1 else 0):
                if other != axis and abs(array.strides[other]) <= abs(stride):
                    inner += abs(array.strides[other]) * (array.shape[other] - 1)
            if i < header.outputs and size > 1 and abs(stride) <= inner:
                return False
        extents[2 * i], extents[2 * i + 1] = low, high
        if i < header.outputs and (high - low > header.most_bytes or not low):
            return False
        for j in range(min(i, header.outputs)):
            if low < extents[2 * j + 1] and extents[2 * j] < high:
                out = driver.item(driver.Arrays(count, records), j)
                same = header.sharing == IN_PLACE and i >= header.outputs and out.address == array.address
                same &= out.itemsize == array.itemsize and out.rank == array.rank
                for k in range(2 * out.rank if same else 0):  # the strides follow the shape
                    same &= out.shape[k] == array.shape[k]
                if not same:
                    return False
    return True


def _enter() -> Source:
    def enter(module: int, given: int, count: int) -> int:
        """`given` points to the scratch memory, the operator's words, the most threads and the driver's arguments."""
        start, operator, arguments = _word(_word(given, 0), _DATA), _word(_word(given, 8), _DATA), _word(given, 24)
        header, context = _read_header(operator), words_at(start + ALIGNMENT - 1 & -ALIGNMENT)
        kinds, types = operator + 8 * HEADER_WORDS, header.types
        constants = kinds + 8 * header.parameters
        _allow(context, ALIGNMENT)
        context[STATUS], context[FREE] = driver.DONE, address(context) + ALIGNMENT
        context[driver.END] = start + _word(_word(_word(given, 0), _SHAPE), 0)
        context[driver.POOL], context[driver.LEAD], context[driver.PACE] = header.pool, header.lead, header.pace
        context[driver.ROUTINES], context[driver.ROUTINE_COUNT] = constants + 8 * header.constants, header.routines
        context[driver.THREADS] = _integer(context, _word(given, 16), types)
        if _tuple_size(arguments) != header.parameters:
            return _from_integer(DECLINED)

        most = header.parameters
        for i in range(header.parameters):
            if _word(_tuple_item(arguments, i), _TYPE) == types.list:
                most += _list_size(_tuple_item(arguments, i))
        words = as_words(
            reserve(context, 8 * (1 + header.constants + _RECORD * header.parameters + (_RECORD + 2) * most))
        )
        records, arrays = words + 1 + header.constants + _RECORD * header.parameters, 0
        word = words + 1 + header.constants
        for i in range(0 if must_stop(context) else header.parameters):
            argument, kind = _tuple_item(arguments, i), _word(kinds, 8 * i)
            if kind == REAL and _word(argument, _TYPE) == types.real:
                word[0] = _bits(_as_real(argument))
            elif kind == REAL or kind == INTEGER:
                number = _integer(context, argument, types)
                word[0] = number if kind == INTEGER else _bits(float(number))
            elif kind == LIST and _word(argument, _TYPE) != types.list:
                context[STATUS] = DECLINED
            else:
                length, first = _list_size(argument) if kind == LIST else 1, records + _RECORD * arrays
                for k in range(length):
                    each = _list_item(argument, k) if kind == LIST else argument
                    _read_array(context, first + _RECORD * k, each, types, arrays + k < header.outputs, kind == LIST)
                word[0], word[1] = length, address(first)
                for k in range(_RECORD if kind == ARRAY else 0):
                    word[k] = first[k]
                arrays += length
            word += _RECORD if kind == ARRAY else 2 if kind == LIST else 1

        if not must_stop(context):
            words[0] = address(context)
            for i in range(header.constants):
                words[1 + i] = _word(constants, 8 * i)
            if header.sharing == CHECKED or _suits(records, arrays, records + _RECORD * most, header):
                _drive_without_gil(header.driver, words)
            else:
                context[STATUS] = DECLINED
        needed = context[FREE] - address(context) if context[STATUS] == LACKS_MEMORY else 0
        return _from_integer(context[STATUS] | needed << driver.STATUS_BITS)

    return source(enter)


@functools.cache
def entry() -> Callable[[np.ndarray, np.ndarray, int, tuple[Any, ...]], int]:
    """A built-in function of the arguments that `enter` lists, which returns the driver's status."""
    name = ctypes.create_string_buffer(b"xkern_driver")
    definition = (ctypes.c_int64 * 4)(
        ctypes.addressof(name), jit.Variants(jit.Routine, _enter)().address, _METH_FASTCALL
    )
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return create(("PyCFunction_NewEx", ctypes.pythonapi))(definition, (name, definition), None)  # which keeps both
