"""Arrays that lie flush against memory which may not be touched, so that a stray access kills the process."""

import ctypes
import mmap
import os

import numpy as np
import pytest

_NO_ACCESS = 0


def guarded(x, at_end):
    """A dense copy of `x` whose last byte, or else whose first, borders on a forbidden page."""
    if os.name != "posix":
        pytest.skip("guard pages need mprotect")
    page = mmap.PAGESIZE
    inside = -(-x.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for offset in (0, page + inside):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page, _NO_ACCESS)
    start = page + (inside - x.nbytes) * at_end
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy
