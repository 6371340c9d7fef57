"""The native function that gives a call its key among the recent ones. Python would take as long as a small kernel."""

from collections.abc import Callable, Iterator

from xkern.core.dtypes import float64, int32, int64, uint8, uint32
from xkern.core.known import Known
from xkern.cpu.jit import Source, source, traced
from xkern.cpu.runtime import objects
from xkern.cpu.runtime.objects import DESCRIPTOR, ELEMENT, FLAGS, RANK, SHAPE, STRIDES, TYPE, field, python
from xkern.cpu.simd.control import Variable, counting, loop, only_if
from xkern.cpu.simd.lowering import lowering_of
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.system import has_default_float_mode
from xkern.formulas.bounds import SMALL_INTEGERS
from xkern.formulas.value import Value, where

STACK_WORDS = 256  # a longer key is measured first, and then written where it stays
_MOST_WORDS = 4096  # of a key, since a cache keeps it
_DEEPEST = 4  # tuples and lists within each other


class KeyWriter:
    """Traced code that writes a key's words for as long as there is room, and counts them up to the `most`."""

    def __init__(self, known: Known[Value], start: Value, room: Value, most: int) -> None:
        self._known, self._start, self._room, self._most = known, start, room, most
        self.length = Variable(room.like(0))

    @property
    def goes_on(self) -> Value:
        return self.length.value <= self._most

    def put(self, word: Value) -> None:
        with only_if(self.length.value < self._room):
            (pointer_at(self._start, int64) + self.length.value)._write(word)
        self.length.value += 1

    def give_up_if(self, condition: Value) -> None:
        self.length.value = where(condition, self._most + 1, self.length.value)

    def scalar(self, given: Value) -> Value:
        """Writes any object's type. Tells whether it is a number or None, which is written exactly: -0.0 is not 0.0."""
        kind, known = field(given, TYPE), self._known
        is_single = (given == known.none) | (kind == known.boolean)
        self.put(where(is_single, given, kind))
        with only_if(is_integer := kind == known.integer):
            value, fits = objects.integer(given)
            self.put(value)
            self.give_up_if(~fits)
        with only_if(is_real := kind == known.real):
            self.put(python("PyFloat_AsDouble", given, dtype=float64).view(int64))
        return is_single | is_integer | is_real

    def layout(self, array: Value) -> None:
        """Writes how a NumPy array lies."""
        rank, dtype = field(array, RANK, int32), field(array, DESCRIPTOR)
        self.put(field(dtype, ELEMENT))
        with only_if(field(dtype, objects.TYPE_NUMBER, uint32) < objects.TYPES_WITH_NAMES):
            self.give_up_if(field(dtype, objects.NAMES) != 0)  # a number with fields would pass for a plain one
        self.put(rank | field(array, FLAGS, int32) & objects.ALIGNED)
        for axis in counting(0, rank):
            self.put(field(field(array, SHAPE), 8 * axis))
            self.put(field(field(array, STRIDES), 8 * axis))


class _Writer(KeyWriter):
    def _items(self, sequence: Value) -> Iterator[Value]:
        """A list is copied first, since another thread may change it."""
        with only_if(self.goes_on):
            items = python("PySequence_Tuple", sequence)
            self.give_up_if(items == 0)
            with only_if(items != 0):
                self.put(length := python("PyTuple_Size", items))
                for i in counting(0, length):
                    yield python("PyTuple_GetItem", items, i)
                objects.release(items)

    def _bytes(self, given: Value) -> None:
        size, start = python("PyBytes_Size", given), python("PyBytes_AsString", given)
        self.put(size)
        self.give_up_if(size > 8 * _MOST_WORDS)
        for at in counting(0, where(size > 8 * _MOST_WORDS, 0, size & -8), 8):
            self.put(field(start, at))
        for at in counting(size & -8, size):
            self.put(field(start, at, uint8))

    def number(self, given: Value, depth: int = 0) -> None:
        """Writes one of Python's own scalars, or tuples and lists of them, exactly: 1 is not 1.0, nor -0.0 0.0."""
        kind, known, is_scalar = field(given, TYPE), self._known, self.scalar(given)
        is_sequence = ((kind == known.tuple) | (kind == known.list)) & (depth < _DEEPEST)
        with only_if(is_bytes := kind == known.bytes):
            self._bytes(given)
        if depth < _DEEPEST:
            with only_if(is_sequence):
                for item in self._items(given):
                    self.number(item, depth + 1)
        self.give_up_if(~(is_scalar | is_sequence | is_bytes))

    def array(self, given: Value) -> None:
        """Writes an object's type, with how a NumPy array lies, or with whether an integer is small."""
        self.put(kind := field(given, TYPE))
        with only_if(kind == self._known.ndarray):
            self.layout(given)
        with only_if(kind == self._known.integer):
            value, fits = objects.integer(given)
            self.put((fits & (value >= -SMALL_INTEGERS) & (value < SMALL_INTEGERS)).astype(int64))

    def call(self, arguments: Value) -> None:
        operator, token, arrays, numbers, out, device = (field(arguments, 8 * i) for i in range(6))
        self.give_up_if(~has_default_float_mode(operator))
        self.put(operator)
        self.put(objects.integer(token)[0])
        self.put((device == self._known.none).astype(int64))
        for array in self._items(arrays):
            self.array(array)
        self.array(out)
        self.number(numbers)


@traced
def _key_of(function: Value, arguments: Value) -> Value:
    known, stack = objects.known_to(function), Pointer(lowering_of(function), int64, None)._stack(STACK_WORDS)
    start, room, key = Variable(stack.address()), Variable(function.like(STACK_WORDS)), Variable(function.like(0))
    with loop(function) as leave_if:
        writer = _Writer(known, start.value, room.value, _MOST_WORDS)
        writer.call(arguments)
        length = writer.length.value
        leave_if((key.value != 0) | (length > _MOST_WORDS))
        is_written = length <= STACK_WORDS
        key.value = python("PyBytes_FromStringAndSize", where(is_written, start.value, 0), 8 * length)
        room.value = length
        leave_if(is_written | (key.value == 0))
        start.value = python("PyBytes_AsString", key.value)
    with only_if((length != room.value) | (length > _MOST_WORDS)):  # it has no key, or has changed in between
        objects.release(key.value)
        key.value = python("PyBytes_FromStringAndSize", function.like(0), 0)
    return key.value


def _key() -> Source:
    def key(function: int, arguments: int, count: int) -> int:
        return int(_key_of(function, arguments))

    return source(key)


def load() -> Callable[..., bytes]:
    """Returns the function of `(operator, token, arrays, numbers, out, device)`.

    A key has all that matters of NumPy's arrays and of scalars, but of any other array only the type, and of the device
    only whether there is one. It is empty if the numbers are not plain or too many, or if the thread's floating-point
    mode is not the default.
    """
    return objects.builtin(_key)
