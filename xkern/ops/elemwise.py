"""Binary elementwise operators."""

from typing import Any

from xkern.core.hints import ArrayT, Device, Mode, Plain
from xkern.ops.entry import run
from xkern.plans import elemwise as plans


def elemwise(mode: Mode, a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """Applies the binary operator `mode` to `a` and `b`, which broadcast and promote as in NumPy.

    Each mode is also a function of `xkern.binary`.
    """
    arguments = mode, a, b
    return run("elemwise", plans.describe, arguments, out, device)
