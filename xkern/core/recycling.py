"""Reuses the memory of large NumPy results that the user has dropped.

From 32 MB up, malloc takes fresh pages from the system every time, and clearing them costs more than most kernels do.
A kept block is marked as free, so the system may take its pages whenever it needs them.
"""

import collections
import contextlib
import ctypes
import math
import mmap
import sys
import weakref
from collections.abc import Sequence

import numpy as np

from xkern.core.dtypes import DType

_LEAST_BYTES, _MOST_BYTES = 30 << 20, 512 << 20
_HUGE_PAGE = 2 << 20
LEAST_ADVISED_BYTES = 2 * _HUGE_PAGE  # so much always holds a whole one
_MADV_FREE, _MADV_HUGEPAGE = 8, 14  # Linux's. A Python built with old headers, as conda-forge's is, lacks the names

_C_LIBRARY = ctypes.pythonapi  # which finds any symbol of the process
_dropped: collections.deque[mmap.mmap] = collections.deque(maxlen=2)


def prefer_huge_pages(address: int, size: int) -> None:
    """As NumPy does for its large arrays, and torch does not. Faulting in small pages can outlast a kernel."""
    if size >= LEAST_ADVISED_BYTES and sys.platform == "linux":
        skipped = -address % mmap.PAGESIZE
        _C_LIBRARY.madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped), _MADV_HUGEPAGE)


def _keep(block: mmap.mmap) -> None:
    with contextlib.suppress(OSError):
        block.madvise(_MADV_FREE)
        _dropped.append(block)


def _take(size: int) -> mmap.mmap:
    for block in _dropped.copy():
        if len(block) == size:
            with contextlib.suppress(ValueError):  # another thread was quicker
                _dropped.remove(block)
                return block
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        block.madvise(_MADV_HUGEPAGE)
    return block


def empty(shape: Sequence[int], dtype: DType) -> np.ndarray:
    """As `np.empty`, for a shape of Python's integers."""
    size = math.prod(shape) * dtype.itemsize
    if not _LEAST_BYTES <= size <= _MOST_BYTES or sys.platform != "linux":
        return np.empty(shape, dtype)
    try:
        block = _take(size + -size % _HUGE_PAGE)
    except OSError:  # NumPy has its own words for a lack of memory
        return np.empty(shape, dtype)
    whole = np.frombuffer(block, np.uint8, size)  # the base of every view that is ever made of the result
    weakref.finalize(whole, _keep, block).atexit = False
    return whole.view(dtype).reshape(shape)
