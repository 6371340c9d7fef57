"""Loads object files into the process."""

import ctypes
import functools
import itertools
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


def load(code: bytes) -> int:
    """The address of its entry."""
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(ENTRY)
    library.import_symbol(BOUNDS_SYMBOL, bounds_table.ctypes.data)
    return int(immortal(library.link(_linker(), f"xkern{next(_library_numbers)}"))[ENTRY])
