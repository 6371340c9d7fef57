"""The scratch memory of a calling thread, which it shares with the helpers of its job."""

import threading

import numpy as np

from xkern.core import recycling
from xkern.core.dtypes import uint8

ALIGNMENT = 128  # a pair of cache lines, which processors fetch together
# Unused bytes after each thread's scratch, and after those of all threads together. A core's prefetchers run far beyond
# what it touches, and would keep taking the next thread's lines: on Zen 5, a second thread then gained a warp only 15%.
GAP, ALL_GAPS = 64 << 10, 4 << 20
LEAST_BYTES = 4 << 10
_MOST_KEPT_BYTES = recycling.LEAST_BYTES - 1  # more is recycled, so that no size is faulted in at every call
# A driver that lacks more than is kept starts anew in every call. With this to spare it does so once, and not again
# after the work that needed so much. Pages that it never touches cost nothing.
_SPARE_BYTES = 16 << 20


class _Caller(threading.local):
    def __init__(self) -> None:
        # Kept from call to call: freed pages go back to the system, and faulting them in again can outlast a kernel.
        self.memory = np.empty(LEAST_BYTES, np.uint8)


caller = _Caller()


def scratch_memory(size: int) -> np.ndarray:
    """It has `size` bytes after its first aligned address."""
    memory, size = caller.memory, size + ALIGNMENT
    if memory.size < size:
        roomy = size + _SPARE_BYTES if size > _MOST_KEPT_BYTES else max(size, min(2 * memory.size, _MOST_KEPT_BYTES))
        memory = recycling.empty((roomy,), uint8)
        if memory.size <= _MOST_KEPT_BYTES:
            caller.memory = memory
    return memory
