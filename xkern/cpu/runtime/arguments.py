"""The native function through which Python calls every driver. It reads the arguments from their Python objects.

Packing them with `struct` and calling through ctypes would cost more than a small kernel does.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from xkern.core.dtypes import float64, int32, int64
from xkern.core.known import Known
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import write_record
from xkern.cpu.runtime import bounds, driver, objects
from xkern.cpu.runtime.driver import DECLINED, FREE, LACKS_MEMORY, STATUS, must_stop, reserve
from xkern.cpu.runtime.objects import (
    DATA,
    DESCRIPTOR,
    FLAGS,
    ITEMSIZE,
    RANK,
    SHAPE,
    STRIDES,
    TYPE,
    VIEW,
    Tensor,
    field,
    python,
)
from xkern.cpu.runtime.scratch import ALIGNMENT
from xkern.cpu.simd.control import Variable, counting, only_if
from xkern.cpu.simd.lowering import llvm_type
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.system import set_float_mode
from xkern.formulas.value import Value, minimum, where

ARRAY, LIST, INTEGER, REAL = range(4)  # the kinds of parameter
# What outputs may share with other arrays: nothing, the very same elements, or whatever the caller has allowed.
APART, IN_PLACE, CHECKED = range(3)
_RECORD = len(driver.Array._fields)


class Header(NamedTuple):
    """How a bound driver's words begin. Then come its parameters' kinds, its constants, and its routines."""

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


@Signature
def _drive(first: int, second: int, third: int, others: Pointer) -> None:
    """Calls a driver, whose words are the first three and then the others."""


class _Reader:
    """Traced code that turns Python objects into a driver's words, and declines those that it does not know."""

    def __init__(self, context: Pointer, header: Any, known: Known[Value], slots: Value) -> None:
        self._context, self._header, self._known, self._slots = context, header, known, slots

    def _resolved(self, given: Value) -> Value:
        found = Variable(given)
        with only_if(field(given, TYPE) == self._known.slot):
            found.value = python("PyList_GetItem", self._slots, python("PyLong_AsLongLong", given))
        return found.value

    def _decline_if(self, condition: Value) -> None:
        self._context[STATUS] = where(condition, DECLINED, self._context[STATUS])

    def integer(self, given: Value) -> Value:
        number, is_integer = Variable(given.like(0)), field(given, TYPE) == self._known.integer
        self._decline_if(~is_integer)
        with only_if(is_integer):
            number.value, fits = objects.integer(given)
            self._decline_if(~fits)
        return number.value

    def _number(self, given: Value, may_be_real: Value, must_be_real: Value) -> Value:
        """Returns the bits of an int64 or a float64."""
        bits, is_real = Variable(given), may_be_real & (field(given, TYPE) == self._known.real)
        with only_if(is_real):
            bits.value = python("PyFloat_AsDouble", given, dtype=float64).view(int64)
        with only_if(~is_real):
            whole = self.integer(given)
            bits.value = where(must_be_real, whole.astype(float64).view(int64), whole)
        return bits.value

    def _array(self, record: Pointer, given: Value, is_output: Value, is_item: Value) -> None:
        """Fills an `Array`. Shapes are copied, since another thread may change an array's."""
        kind, found = field(given, TYPE), Variable(given.like(0))
        is_numpy, is_view = kind == self._known.ndarray, kind == self._known.view
        is_tensor, tensor = objects.is_tensor(self._known, kind), [Variable(given.like(0)) for _ in Tensor._fields]
        is_other = ~(is_numpy | is_view | is_tensor)
        self._decline_if(is_other & (is_output | (~is_item & (given != self._known.none))))
        with only_if(is_numpy):
            found.value = field(given, RANK, int32)
        with only_if(is_view):
            found.value = python("PyTuple_Size", field(given, VIEW["shape"]))
        with only_if(is_tensor):
            read, is_on_host = objects.read_tensor(self._known, given)
            self._decline_if(~is_on_host)
            found.value = where(is_on_host, read.rank, 0)
            for variable, each in zip(tensor, read, strict=True):
                variable.value = each
        rank = found.value
        shape = reserve(self._context, 16 * rank + 8).view(int64)
        write_record(record, 0, (rank.like(0), rank.like(8), rank, shape.address(), (shape + rank).address()))
        has_room = ~must_stop(self._context)
        with only_if(is_numpy & has_room):
            record[0], record[1] = field(given, DATA), field(field(given, DESCRIPTOR), ITEMSIZE)
            self._decline_if(is_output & (field(given, FLAGS, int32) & objects.WRITEABLE == 0))
            for axis in counting(0, rank):
                stride = field(field(given, STRIDES), 8 * axis)
                shape[axis] = field(field(given, SHAPE), 8 * axis)
                shape[rank + axis] = stride >> minimum(record[1] >> 1, 3)
                self._decline_if(stride & record[1] - 1 != 0)
        with only_if(is_view & has_room):
            record[0] = self.integer(field(given, VIEW["address"]))
            record[1] = field(field(given, VIEW["dtype"]), ITEMSIZE)
            for part in counting(0, rank.like(2)):
                numbers = field(given, where(part == 0, VIEW["shape"], part.like(VIEW["strides"])))
                for axis in counting(0, rank):
                    shape[part * rank + axis] = self.integer(python("PyTuple_GetItem", numbers, axis))
        with only_if(is_tensor & has_room):
            read = Tensor._make([each.value for each in tensor])
            record[0], record[1] = read.address, (read.dtype >> 8 & 0xFF) >> 3
            for axis in counting(0, rank):
                shape[axis], shape[rank + axis] = field(read.shape, 8 * axis), field(read.strides, 8 * axis)
        self._decline_if((is_view | is_tensor) & has_room & ((record[0] | rank) == 0))  # it would pass for None
        with only_if(is_other & is_item & has_room):
            record[0], shape[0] = shape.address(), self._number(given, is_item, ~is_item)
        self._decline_if(record[0] & record[1] - 1 != 0)

    def parameters(self, arguments: Value, kinds: Value, words: Pointer, records: Pointer) -> Value:
        """Writes their `words`, and a record for each array. Returns the number of those."""
        used, arrays = Variable(kinds.like(0)), Variable(kinds.like(0))
        for i in counting(0, self._header.parameters):
            given, kind, word = python("PyTuple_GetItem", arguments, i), field(kinds, 8 * i), words + used.value
            with only_if(kind >= INTEGER):
                word[0] = self._number(given, kind == REAL, kind == REAL)
            is_list, first = kind == LIST, arrays.value
            self._decline_if(is_list & (field(given, TYPE) != self._known.list))
            with only_if((kind < INTEGER) & ~must_stop(self._context)):
                length = _length(given, is_list)
                for k in counting(0, length):
                    each = Variable(given)
                    with only_if(is_list):
                        each.value = python("PyList_GetItem", given, k)
                    is_output = first + k < self._header.outputs
                    self._array(records + _RECORD * (first + k), self._resolved(each.value), is_output, is_list)
                word[0], word[1] = length, (records + _RECORD * first).address()
                with only_if(~is_list):
                    word.store((records + _RECORD * first).load(_RECORD))
                arrays.value = first + length
            used.value += where(kind == ARRAY, _RECORD, where(is_list, 2, kind.like(1)))
        return arrays.value

    def check_sharing(self, arrays: driver.Arrays, extents: Pointer) -> None:
        """All arrays must have elements and memory, and outputs surely overlap neither themselves nor the others."""
        header: Any = self._header
        for i in counting(0, arrays.length):
            array, is_output = driver.item(arrays, i), i < header.outputs
            extent = extents + 2 * i
            extent[0], extent[1] = array.address, array.address + array.itemsize
            for axis in counting(0, array.rank):
                size, stride = array.shape[axis], array.strides[axis]
                self._decline_if((size == 0) | (array.address == 0))
                extent[(stride > 0).astype(int64)] += stride * (size - 1) * array.itemsize
                inner = Variable(-abs(stride) * (size - 1))  # the reach of the other axes that are no slower
                for other in counting(0, where(is_output, array.rank, 0)):
                    step = abs(array.strides[other])
                    inner.value += where(step <= abs(stride), step * (array.shape[other] - 1), 0)
                self._decline_if(is_output & (size > 1) & (abs(stride) <= inner.value))
            self._decline_if(is_output & (extent[1] - extent[0] > header.most_bytes))
            for j in counting(0, minimum(i, header.outputs)):
                with only_if((extent[0] < extents[2 * j + 1]) & (extents[2 * j] < extent[1])):
                    out = driver.item(arrays, j)
                    self._decline_if(is_output | (header.sharing != IN_PLACE) | (out.address != array.address))
                    self._decline_if((out.itemsize != array.itemsize) | (out.rank != array.rank))
                    for k in counting(0, 2 * minimum(out.rank, array.rank)):  # the strides follow the shape
                        self._decline_if(out.shape[k] != array.shape[k])


def _length(given: Value, is_list: Value) -> Value:
    length = Variable(given.like(1))
    with only_if(is_list):
        length.value = python("PyList_Size", given)
    return length.value


@traced
def _call_driver(function: Value, given: Value) -> Value:
    """`given` points to scratch memory, a bound driver's words, the most threads, its arguments and their slots."""
    memory, words, arguments = field(given, 0), field(field(given, 8), DATA), field(given, 24)
    header: Any = Header._make([field(words, 8 * i) for i in range(len(Header._fields))])
    known, kinds, start = objects.known_to(function), words + 8 * len(header), field(memory, DATA)
    constants, context = kinds + 8 * header.parameters, pointer_at(start + (ALIGNMENT - 1) & -ALIGNMENT, int64)
    bounds.allow(context, ALIGNMENT)
    callers_mode = set_float_mode(start.like(0))  # planning rounds too
    context[STATUS] = where(python("PyTuple_Size", arguments) == header.parameters, driver.DONE, start.like(DECLINED))
    context[FREE], context[driver.END] = context.address() + ALIGNMENT, start + field(field(memory, SHAPE), 0)
    context[driver.POOL], context[driver.LEAD], context[driver.PACE] = header.pool, header.lead, header.pace
    context[driver.ROUTINES], context[driver.ROUTINE_COUNT] = constants + 8 * header.constants, header.routines
    reader, most = _Reader(context, header, known, field(given, 32)), Variable(start.like(0))
    context[driver.THREADS] = reader.integer(field(given, 16))
    for i in counting(0, where(must_stop(context), 0, header.parameters)):
        each = python("PyTuple_GetItem", arguments, i)
        most.value += _length(each, field(each, TYPE) == known.list)
    words = reserve(context, 8 * (3 + header.constants + _RECORD * header.parameters)).view(int64)
    records = reserve(context, 8 * (_RECORD + 2) * most.value).view(int64)
    with only_if(~must_stop(context)):
        words[0] = context.address()
        for i in counting(0, header.constants):
            words[1 + i] = field(constants, 8 * i)
        count: Any = reader.parameters(arguments, kinds, words + 1 + header.constants, records)
        with only_if(~must_stop(context) & (header.sharing != CHECKED)):
            reader.check_sharing(driver.Arrays(count, records), records + _RECORD * count)
    with only_if(~must_stop(context)):
        state = context.target.call("PyEval_SaveThread", llvm_type(int64))
        _drive(header.driver, words[0], words[1], words[2], words + 3)
        context.target.call("PyEval_RestoreThread", ir.VoidType(), state)
    set_float_mode(callers_mode)
    needed = where(context[STATUS] == LACKS_MEMORY, context[FREE] - context.address(), 0)
    return python("PyLong_FromLongLong", context[STATUS] | needed << driver.STATUS_BITS)


def _enter() -> Source:
    def enter(function: int, given: int, count: int) -> int:
        return int(_call_driver(function, given))

    return source(enter)


@functools.cache
def entry() -> Callable[[np.ndarray, np.ndarray, int, tuple[Any, ...], list[Any] | None], int]:
    """Returns a built-in function of the arguments that `_call_driver` lists, which returns the driver's status."""
    return objects.builtin(_enter)
