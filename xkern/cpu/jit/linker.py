"""Loads object files into the process."""

import collections
import ctypes
import functools
import itertools
import weakref
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from xkern.cpu import machine
from xkern.cpu.simd.memory import BOUNDS_SYMBOL

ENTRY = "xkern_entry"
bounds_table = np.zeros(4096, np.int64)


def immortal(holder: Any) -> Any:
    """Helper threads are still inside compiled code when the interpreter exits, so what they use is never freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
    return holder


@functools.cache
def _linker() -> Any:
    return immortal(llvm.create_lljit_compiler(machine.target_machine(), use_jit_link=machine.LINKS_IN_ONE_PIECE))


_library_numbers = itertools.count()
_unused: collections.deque[llvm.ResourceTracker] = collections.deque()


class Code:
    """An object file, loaded at `address` for as long as this is kept. The caller holds the compile lock."""

    def __init__(self, image: bytes) -> None:
        while _unused:  # not in the finaliser, which may run while another thread forks
            _unused.pop().close()
        library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol(ENTRY)
        library.import_symbol(BOUNDS_SYMBOL, bounds_table.ctypes.data)
        tracker = library.link(_linker(), f"xkern{next(_library_numbers)}")
        self.address = int(tracker[ENTRY])
        weakref.finalize(self, _unused.append, tracker).atexit = False
