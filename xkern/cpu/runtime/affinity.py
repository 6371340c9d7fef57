"""Keeps a helper from waking on the processor of the thread that wakes it.

In a virtual machine Linux often leaves both threads on one processor for several milliseconds, though another is
idle. A call is then slower than on one thread. No thread stays pinned: Linux chooses the processor during the
waking, so the waker can lift the ban at once. Other systems are left to themselves.
"""

from xkern.core.dtypes import int32, int64
from xkern.cpu import machine
from xkern.cpu.jit import traced
from xkern.cpu.simd.control import Variable, only_if
from xkern.cpu.simd.lowering import I32, I64, lowering_of
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, where

NO_PROCESSOR = -1
_MASK_WORDS = 16  # of a cpu_set_t


def _flip(thread: Value, processor: Value, is_allowed: bool) -> Value:
    """Allows or forbids a processor. Returns whether that changed anything, which it does not if none would be left."""
    target, size = lowering_of(thread), thread.like(8 * _MASK_WORDS)
    mask, has_changed = Pointer(target, int64, None)._stack(_MASK_WORDS), Variable(thread != thread)

    def succeeds(function: str) -> Value:
        return Value(target, int32, target.call(function, I32, thread.ref, size.ref, mask.ref)) == 0

    with only_if((thread != 0) & (processor >= 0) & (processor < 64 * _MASK_WORDS)):
        word, bit = mask + (processor >> 6), thread.like(1) << (processor & 63)
        with only_if(succeeds("pthread_getaffinity_np") & ((word._read(0) & bit == 0) == is_allowed)):
            word._write(word._read(0) ^ bit)
            has_changed.value = succeeds("pthread_setaffinity_np")
    return has_changed.value


@traced
def own_thread(beside: Value) -> Value:
    target = lowering_of(beside)
    return Value(target, int64, target.call("pthread_self", I64)) if machine.IS_LINUX else beside.like(0)


@traced
def keep_away(thread: Value) -> Value:
    """Forbids a sleeping thread this thread's processor. Returns that processor, or NO_PROCESSOR."""
    if not machine.IS_LINUX:
        return thread.like(NO_PROCESSOR)
    target = lowering_of(thread)
    processor = Value(target, int32, target.call("sched_getcpu", I32)).astype(int64)
    return where(_flip(thread, processor, is_allowed=False), processor, NO_PROCESSOR)


@traced
def let_back(thread: Value, processor: Value) -> None:
    """Undoes `keep_away`."""
    if machine.IS_LINUX:
        _flip(thread, processor, is_allowed=True)
