"""Reuses the memory of large NumPy results that the user has dropped.

From 32 MB up, malloc takes fresh pages from the system every time, and clearing them costs more than most kernels do.
A kept block is marked as free, so the system may take its pages whenever it needs them. That interrupts every busy core
once for each huge page, so it is put off for a moment, in which a loop takes the block again.
"""

import _thread
import collections
import contextlib
import ctypes
import math
import mmap
import os
import sys
import time
import weakref
from collections.abc import Sequence

import numpy as np

from xkern.core.dtypes import DType

LEAST_BYTES = 30 << 20
_MOST_BYTES = 512 << 20
_HUGE_PAGE = 2 << 20
LEAST_ADVISED_BYTES = 2 * _HUGE_PAGE  # so much always holds a whole one
_MARKING_DELAY = 0.2  # seconds
_MADV_FREE, _MADV_HUGEPAGE = 8, 14  # Linux's. A Python built with old headers, as conda-forge's is, lacks the names

_C_LIBRARY = ctypes.pythonapi  # which finds any symbol of the process
_dropped: collections.deque[mmap.mmap] = collections.deque(maxlen=2)
_is_marking_due = False  # a race at worst starts a second thread


def prefer_huge_pages(address: int, size: int) -> None:
    """Asks for huge pages, as NumPy does and torch does not. Faulting in small ones can outlast a kernel."""
    if size >= LEAST_ADVISED_BYTES and sys.platform == "linux":
        skipped = -address % mmap.PAGESIZE
        _C_LIBRARY.madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped), _MADV_HUGEPAGE)


def _claim(block: mmap.mmap) -> bool:
    try:
        _dropped.remove(block)
    except ValueError:  # another thread was quicker
        return False
    return True


def _mark_as_free() -> None:
    global _is_marking_due
    _is_marking_due = False
    for block in filter(_claim, _dropped.copy()):  # marking a block in use could wipe a result
        with contextlib.suppress(OSError):
            block.madvise(_MADV_FREE)
            _dropped.append(block)


def _mark_later() -> None:
    time.sleep(_MARKING_DELAY)
    _mark_as_free()


def _is_address_space_limited() -> bool:
    """Under `ulimit -v` or `-d` a block counts though it is marked, so keeping it could fail anybody's allocation."""
    limits = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return any(resource.getrlimit(each)[0] != resource.RLIM_INFINITY for each in limits)


def _keep(block: mmap.mmap) -> None:
    """A finaliser may run anywhere, even under a lock that `threading` needs to start a thread."""
    global _is_marking_due
    if _is_address_space_limited():
        _dropped.clear()
        return
    _dropped.append(block)
    if not _is_marking_due:
        _is_marking_due = True
        try:
            _thread.start_new_thread(_mark_later, ())
        except RuntimeError:  # no more threads are allowed
            _mark_as_free()


if sys.platform == "linux":
    import resource

    os.register_at_fork(after_in_child=_mark_as_free)  # the thread that would do so is gone


def _take(size: int) -> mmap.mmap:
    for block in _dropped.copy():
        if len(block) == size and _claim(block):
            return block
    _mark_as_free()  # the system may need their pages for this one
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        block.madvise(_MADV_HUGEPAGE)
    return block


def empty(shape: Sequence[int], dtype: DType) -> np.ndarray:
    """Does what `np.empty` does, for a shape of Python's integers."""
    size = math.prod(shape) * dtype.itemsize
    if size < LEAST_BYTES or sys.platform != "linux":
        return np.empty(shape, dtype)
    if size <= _MOST_BYTES:
        with contextlib.suppress(OSError):  # NumPy has its own words for a lack of memory
            block = _take(size + -size % _HUGE_PAGE)
            whole = np.frombuffer(block, np.uint8, size)  # the base of every view that is ever made of the result
            weakref.finalize(whole, _keep, block).atexit = False
            return whole.view(dtype).reshape(shape)
    _dropped.clear()
    return np.empty(shape, dtype)
