"""Binary elementwise operators."""

import sys
from typing import Any

from numpy import empty, ndarray

from xkern.core import options, recycling
from xkern.core.hints import ArrayT, Device, Mode, Plain
from xkern.formulas.binary import MODES
from xkern.ops import dynamo, elemwise_direct
from xkern.ops.entry import run
from xkern.plans import elemwise as plans

_MOST_QUICK_ELEMENTS = recycling.LEAST_BYTES // 8
# By the mode and the operands' types, of calls that have gone the direct way. There are only so many of those.
_quick: dict[tuple[Any, ...], elemwise_direct.Resolved] = {}


def elemwise(mode: Mode, a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """Applies the binary operator `mode` to `a` and `b`, which broadcast and promote as in NumPy.

    Each mode is also a function of `xkern.binary`.
    """
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(run, "elemwise", plans.describe, (mode, a, b), out, device, directly)
    # Most results are shaped like `a`. That is tried without asking, and the driver declines if `b` does not fit.
    if type(a) is ndarray and out is None and device is None and type(mode) is str:
        found = _quick.get((mode, a.dtype, b.dtype if type(b) is ndarray else type(b)))
        if found and a.size < _MOST_QUICK_ELEMENTS and a.flags.c_contiguous:
            result: Any = empty(a.shape, found[1][0])
            if found[0].run(([result, a, b],)):
                return result
    return run("elemwise", plans.describe, (mode, a, b), out, device, directly)


def directly(
    out: Any, mode: Any, a: Any, b: Any, rounds_numbers: bool = True, order: tuple[int, ...] | None = None
) -> Any:
    settings = mode if mode in MODES else options.choice("mode", mode, MODES), rounds_numbers
    results = elemwise_direct.evaluate(plans.resolve, settings, (a, b), None if out is None else (out,), order)
    if results is None:
        return None
    if type(a) is ndarray and type(b) in (ndarray, int, float) and rounds_numbers:
        types = a.dtype, b.dtype if type(b) is ndarray else type(b)
        _quick[settings[0], *types] = elemwise_direct.resolved(plans.resolve, settings, *types)
    return results[0]
