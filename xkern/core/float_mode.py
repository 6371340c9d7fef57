"""Keeps the caller's floating-point settings out of xkern's Python, as the kernels keep them out of their own code.

After `torch.set_flush_denormal(True)`, Python itself takes 1e-310 for 0 and NumPy rounds 3e-40 to a float32 0. A number
that was rounded so would be compiled into a kernel, and cached on disk.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator

import numpy as np

_SUBNORMAL = float(np.uint64(1).view(np.float64))  # by its bits, since a literal may be read as 0
_NEGLIGIBLE = 2.0**-60
_ENVIRONMENT_BYTES = 64  # more than any system's fenv_t has


def is_default() -> bool:
    """Tells whether this thread keeps subnormal numbers, and rounds to the nearest."""
    return _SUBNORMAL + _SUBNORMAL > 0.0 and 1.0 + _NEGLIGIBLE == 1.0 - _NEGLIGIBLE


@functools.cache
def _c_library() -> tuple[ctypes.CDLL, object]:
    """Returns the library that has `fesetenv`, and what its header defines as FE_DFL_ENV."""
    if sys.platform == "win32":
        return ctypes.CDLL("ucrtbase"), (ctypes.c_uint32 * 2)(0x3F00003F, 0)
    library = ctypes.CDLL(None)
    if sys.platform == "darwin":
        return library, ctypes.byref(ctypes.c_char.in_dll(library, "_FE_DFL_ENV"))
    return library, ctypes.c_void_p(-1)


@contextlib.contextmanager
def default() -> Iterator[None]:
    """Runs its body in IEEE 754's default mode, where NumPy neither warns nor raises of overflow and the like."""
    with contextlib.ExitStack() as restoring:
        restoring.enter_context(np.errstate(all="ignore"))
        if not is_default():
            library, default_environment = _c_library()
            callers = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
            library.fegetenv(callers)
            restoring.callback(library.fesetenv, callers)
            library.fesetenv(default_environment)
        yield
