"""What a driver is written with. A driver is compiled code that plans a call from its sizes, and runs its kernels.

It is `drive(context: Pointer, constants: <a named tuple>, *parameters)`, where a parameter is an `Array`, an `Arrays`,
an `int` or a `float`. It asks its context for memory, routines and threads. If one of them is lacking, Python supplies
it and starts the driver again, so a driver asks for all it needs before it writes what it could not write twice.
"""

from typing import Any, NamedTuple

from xkern.core.dtypes import float64, int64, uint8
from xkern.core.layouts import Axes
from xkern.cpu.jit import traced
from xkern.cpu.jit.declare import flattened, parameter_kinds
from xkern.cpu.runtime import bounds
from xkern.cpu.runtime.launch import CHUNKS_PER_THREAD, PER_CHUNK, PER_THREAD
from xkern.cpu.runtime.pool import JOB_WORDS, STARTED, run_job, takes_short_job
from xkern.cpu.runtime.scratch import ALIGNMENT, ALL_GAPS, GAP
from xkern.cpu.simd.control import only_if
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value, maximum, minimum, quotient, rarely, repeat, where

# The words of a context.
STATUS, FREE, END, THREADS, POOL, LEAD, PACE, ROUTINES, ROUTINE_COUNT = range(9)
# A status is one of these, with its details in the bits above.
DONE, DECLINED, LACKS_MEMORY, LACKS_THREADS, LACKS_ROUTINE, LACKS_DRIVER = range(6)
STATUS_BITS, KEY_BITS, KEY_LENGTH = 3, 15, 4


class Array(NamedTuple):
    """An array with its own axes. None has the address 0, and a number in a list has the rank 0 and 8 bytes."""

    address: int
    itemsize: int
    rank: int
    shape: Pointer
    strides: Pointer  # which count elements


class Arrays(NamedTuple):
    """A list, to be read with `item`."""

    length: int
    records: Pointer


class Image(NamedTuple):
    """An array with the canonical axes."""

    address: int
    sizes: Axes
    strides: Axes


@traced
def item(arrays: Any, index: Any) -> Any:
    record = arrays.records + index * len(Array._fields)
    return Array(record[0], record[1], record[2], pointer_at(record[3], int64), pointer_at(record[4], int64))


@traced
def image(array: Any, axes: Any) -> Any:
    """`axes` is a `Layout`'s. The array must have at least one axis."""
    sizes, strides = (
        Axes(*[where(axis < 0, absent, numbers[maximum(axis, 0)]) for axis in axes])  # type: ignore[arg-type]
        for numbers, absent in ((array.shape, 1), (array.strides, 0))
    )
    return Image(array.address, sizes, strides)


def _report(context: Pointer, happens: Value, status: Value | int) -> None:
    """Sets the status, unless there is one already."""
    context[STATUS] = where(happens & (context[STATUS] == DONE), status, context[STATUS])


@traced
def decline(context: Pointer) -> None:
    """Leaves a call whose arrays do not suit to its primitive's `operations`. Nothing may have been written."""
    context[STATUS] = DECLINED


@traced
def must_stop(context: Pointer) -> Value:
    """Tells whether something is lacking. What `reserve` and `routine` gave may be used only if not."""
    return context[STATUS] != DONE


@traced
def reserve(context: Pointer, size: Value) -> Pointer:
    """Aligned bytes, not zeroed, which last until the driver returns."""
    start, size = context[FREE], maximum(size.astype(int64), 0)
    context[FREE] = start + (size + (ALIGNMENT - 1) & -ALIGNMENT)
    _report(context, context[FREE] > context[END], LACKS_MEMORY)
    bounds.allow(pointer_at(start, uint8), size)
    return pointer_at(start, uint8)


@traced
def routine(context: Pointer, *key: Value) -> Value:
    """Returns the address of a bound driver's routine for this key: up to four integers from 0 to 32,767."""
    assert 1 <= len(key) <= KEY_LENGTH
    packed = sum((each.astype(int64) << KEY_BITS * i for i, each in enumerate(key)), context[STATUS].like(0))
    table, count = pointer_at(context[ROUTINES], int64), context[ROUTINE_COUNT]  # pairs, and then a spare one
    found = repeat(lambda i: (i < count) & (table[2 * i] != packed), lambda i: i + 1, count.like(0))
    _report(context, found == count, packed << STATUS_BITS | LACKS_ROUTINE)
    return table[2 * found + 1]


@traced
def threads_for(context: Pointer, nanoseconds: Value) -> Value:
    """Returns how many threads a job of this length would get.

    A helper that needs no waking pays on an eighth of the work.
    """
    repaid, pool = nanoseconds.astype(float64) / pointer_at(context[PACE], float64)[PER_THREAD], context[POOL]
    is_marginal = (repaid >= 0.25) & (repaid < 2)
    repaid = rarely(is_marginal, lambda: where(takes_short_job(pointer_at(pool, int64)), 2, repaid), repaid)
    return maximum(minimum(repaid, context[THREADS].astype(float64)).astype(int64), 1)


@traced
def run_kernel(context: Pointer, kernel: Value, tasks: Value, nanoseconds: Value, scratch: Value, job: Any) -> None:
    """Runs all tasks, which take one thread about `nanoseconds`, with `scratch` bytes for each thread.

    `job` is the named tuple that the kernel has for its last parameter. A pointer in it may be given as an address.
    Nothing runs if anything is lacking. The first word of each thread's scratch starts as 0, so that a kernel can tell
    what it left there in this run.
    """
    threads = maximum(minimum(tasks, threads_for(context, nanoseconds)), 1)
    _report(context, threads > pointer_at(context[POOL], int64)[STARTED] + 1, threads << STATUS_BITS | LACKS_THREADS)
    share = pointer_at(context[PACE], float64)[PER_CHUNK] / (nanoseconds.astype(float64) + 1)
    timely = (minimum(share, 1) * tasks.astype(float64)).astype(int64)
    chunk = maximum(minimum(quotient(tasks, CHUNKS_PER_THREAD * threads), timely), 1)
    gap = where(threads > 1, minimum(quotient(ALL_GAPS, threads), GAP), 0)
    step = scratch + gap + (ALIGNMENT - 1) & -ALIGNMENT
    record: Any = type(job)
    arguments = [_word(*pair) for pair in zip(flattened(job), parameter_kinds(record), strict=True)]
    block = reserve(context, tasks.like(8 * (JOB_WORDS + len(arguments)))).view(int64)
    memory = reserve(context, threads * step).address()
    with only_if(~must_stop(context) & (tasks > 0), likely=True):
        for i, word in enumerate([kernel, tasks, chunk, threads, memory, step, context[POOL], *arguments]):
            block[i] = word
        repeat(lambda at: at < memory + threads * step, lambda at: _cleared(at) + step, memory)
        run_job(context[LEAD], block.address())


def _cleared(address: Value) -> Value:
    pointer_at(address, int64)[0] = 0
    return address


def _word(argument: Value | Pointer, kind: type) -> Value:
    if isinstance(argument, Pointer):
        return argument.address()
    return argument.astype(float64).view(int64) if kind is float else argument.astype(int64)
