"""The native function that finds a call among those that `ops.replay` has recorded, and repeats its work."""

from collections.abc import Callable
from typing import Any

from xkern.core.dtypes import int32, int64
from xkern.core.known import Known
from xkern.cpu.jit import Source, source, traced
from xkern.cpu.runtime import objects
from xkern.cpu.runtime.call_key import STACK_WORDS, KeyWriter
from xkern.cpu.runtime.objects import TYPE, called, field, python, release, unpacked
from xkern.cpu.simd.control import Variable, counting, loop, only_if
from xkern.cpu.simd.lowering import lowering_of
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.system import has_default_float_mode
from xkern.formulas.value import Value, where
from xkern.plans.replay import BY_IDENTITY, BY_ITEMS, SEEN_CALLS, Library, Replay, Replayer, ReplayStep

_END = 2**62  # of any list
# Looking costs a tenth of a small call. Once so many of a function's calls in a row have had no replay, as when each
# has a new shape or is on a GPU, several are skipped between two looks.
_PATIENCE, _SKIPPED = 64, 10


class _Call:
    """Traced code that writes a call's key, and lists its `parts`: the arguments, and all that they hold.

    The list has a reference to each, so nothing that another thread does to the user's lists matters.
    """

    def __init__(self, known: Known[Value], replayer: Any, arguments: Value) -> None:
        self._known, self._replayer = known, replayer
        self.words = Pointer(lowering_of(arguments), int64, None)._stack(STACK_WORDS).address()
        self.writer = KeyWriter(known, self.words, arguments.like(STACK_WORDS), STACK_WORDS)
        self.parts = python("PySequence_List", arguments)
        self._has_tensors = Variable(arguments.like(0))

    def _answer(self, function: Value, *arguments: Value) -> Value:
        """Returns the integer that a Python function gives. If it is negative or raises, the call has no key."""
        answer = Variable(function.like(-1))
        with only_if(self.writer.goes_on):
            found = called(function, *arguments)
            with only_if(found != 0):
                answer.value = python("PyLong_AsLongLong", found)
                release(found)
        self.writer.give_up_if(answer.value < 0)
        return answer.value

    def _keywords(self, keywords: Value) -> None:
        found = Pointer(lowering_of(keywords), int64, None)._stack(3)
        found[0] = 0
        with loop(keywords) as leave_if:
            leave_if(python("PyDict_Next", keywords, *[(found + i).address() for i in range(3)], dtype=int32) == 0)
            self.writer.put(python("PyObject_Hash", found[1]))
            self.writer.give_up_if(python("PyList_Append", self.parts, found[2], dtype=int32) != 0)

    def _tensor(self, given: Value) -> None:
        writer, library = self.writer, unpacked(Library, python("PyList_GetItem", self._replayer.libraries, 0))
        with only_if(self._has_tensors.value == 0):
            self._has_tensors.value = 1
            writer.put(self._answer(library.state))
        with only_if(writer.goes_on):
            tensor, is_on_host = objects.read_tensor(self._known, given)
            writer.give_up_if(~is_on_host)
            with only_if(is_on_host):
                writer.put(tensor.dtype)
                writer.put(tensor.rank)
                span = Variable(given.like(1))
                for axis in counting(0, tensor.rank):
                    writer.put(size := field(tensor.shape, 8 * axis))
                    writer.put(stride := field(tensor.strides, 8 * axis))
                    span.value += (size - 1) * stride
                writer.give_up_if(self._answer(library.room, given) < span.value)

    def _part(self, position: Value) -> None:
        given, known, writer = python("PyList_GetItem", self.parts, position), self._known, self.writer
        kind = field(given, TYPE)
        is_scalar, is_numpy, is_tensor = writer.scalar(given), kind == known.ndarray, objects.is_tensor(known, kind)
        with only_if(is_numpy):
            writer.layout(given)
        with only_if(is_tensor):
            self._tensor(given)
        with only_if(is_numpy | is_tensor):  # a recording cannot tell two uses of one array apart
            for earlier in counting(0, position):
                with only_if(python("PyList_GetItem", self.parts, earlier) == given):
                    writer.put(-1 - earlier)
            writer.put(position)
        with only_if(is_text := (kind == known.text) | (kind == known.bytes)):
            writer.put(python("PyObject_Hash", given))  # its 64 bits stand for it
        with only_if(~(is_scalar | is_numpy | is_tensor | is_text)):
            way = Variable(given.like(BY_ITEMS))
            with only_if((kind != known.tuple) & (kind != known.list)):
                way.value = self._answer(self._replayer.way_of, given)
            with only_if(way.value == BY_IDENTITY):
                writer.put(given)
            with only_if(way.value == BY_ITEMS):
                writer.give_up_if(python("PyObject_Size", given) > STACK_WORDS)
                with only_if(writer.goes_on):
                    writer.give_up_if(python("PyList_SetSlice", self.parts, _END, _END, given, dtype=int32) != 0)
                writer.put(python("PyList_Size", self.parts))

    def write(self, function: Value, keywords: Value) -> None:
        writer, position = self.writer, Variable(function.like(0))
        writer.give_up_if((self.parts == 0) | ~has_default_float_mode(function))
        with only_if(writer.goes_on):
            writer.put(function)
            writer.put(python("PyList_Size", self.parts))
            writer.put(python("PyDict_Size", keywords))
            self._keywords(keywords)
            with loop(function) as leave_if:
                leave_if(~writer.goes_on | (position.value >= python("PyList_Size", self.parts)))
                self._part(position.value)
                position.value += 1

    def is_allowed(self) -> Value:
        return self._answer(self._replayer.is_logged) == 0


def _repeat(replayer: Any, replay: Any, parts: Value) -> Value:
    """Returns the call's result, or 0 if a driver did not do its work or there is an error."""
    is_well = Variable(parts.like(1))

    def if_well(function: Callable[..., Value], *arguments: Value | str | int) -> Value:
        """The function gives a new reference, or 0."""
        found = Variable(parts.like(0))
        with only_if(is_well.value != 0):
            found.value = function(*arguments)
            is_well.value = (found.value != 0).astype(int64)
        return found.value

    for i in counting(0, python("PyTuple_Size", replay.makers)):
        array = if_well(called, python("PyTuple_GetItem", replay.makers, i))
        with only_if(array != 0):
            is_well.value = (python("PyList_Append", parts, array, dtype=int32) == 0).astype(int64)
            release(array)
    memory = if_well(python, "PyObject_GetAttr", replayer.caller, replayer.memory_name)
    threads = if_well(called, replayer.usable_threads)
    for i in counting(0, python("PyTuple_Size", replay.steps)):
        step = unpacked(ReplayStep, python("PyTuple_GetItem", replay.steps, i))
        words = if_well(python, "PySequence_GetItem", step.words, 0)
        status = if_well(called, replayer.enter, memory, words, threads, step.arguments, parts)
        with only_if(status != 0):
            is_well.value = (python("PyLong_AsLongLong", status) == 0).astype(int64)
        release(words, status)
    release(memory, threads)
    return if_well(called, replay.returned, parts)


def _comes_again(seen: Value, key: Value) -> Value:
    """A slot holds the last two hashes, or else two calls that take turns could keep each other out for good."""
    code = python("PyObject_Hash", key)
    slot = pointer_at(field(seen, objects.DATA), int64) + (code & SEEN_CALLS - 2)
    latest, earlier = slot[0], slot[1]
    slot[0], slot[1] = code, latest
    return (latest == code) | (earlier == code)


@traced
def _replayed(builtin: Value, given: Value) -> Value:
    known, replayer = objects.known_to(builtin), unpacked(Replayer, objects.held_by(builtin))
    function, arguments, keywords, counter = (field(given, 8 * i) for i in range(4))
    result, misses = Variable(builtin.like(0)), pointer_at(field(counter, objects.DATA), int64)
    is_worth_a_look = misses[0] < _PATIENCE
    misses[0] = where(misses[0] < _PATIENCE + _SKIPPED - 1, misses[0] + 1, _PATIENCE - 1)
    with only_if(is_worth_a_look & (python("PyDict_Size", replayer.listeners) == 0)):
        call = _Call(known, replayer, arguments)
        call.write(function, keywords)
        with only_if(call.is_allowed()):
            key = python("PyBytes_FromStringAndSize", call.words, 8 * call.writer.length.value)
            with only_if(key != 0):
                found = called(replayer.find, key)
                with only_if((found != 0) & (field(where(found != 0, found, key), TYPE) == known.tuple)):
                    result.value = _repeat(replayer, unpacked(Replay, found), call.parts)
                    misses[0] = where(result.value != 0, 0, misses[0])
                with only_if(found == known.none):
                    with only_if(_comes_again(replayer.seen, key)):
                        result.value = called(replayer.record, key, call.parts, function, arguments, keywords)
                release(found, key)
        release(call.parts)
    with only_if(result.value == 0):
        with only_if(objects.has_no_error(builtin)):
            result.value = objects.kept(known.none)
    return result.value


def _replay() -> Source:
    def replay(builtin: int, given: int, count: int) -> int:
        return int(_replayed(builtin, given))

    return source(replay)


def load(replayer: Replayer) -> Callable[..., Any]:
    """Returns the function of `(function, arguments, keywords, misses)`, which gives the call's result or else None.

    `misses` is the function's own array of one int64, in which this counts.
    """
    return objects.builtin(_replay, replayer)
