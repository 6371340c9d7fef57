"""Binary elementwise operators."""

import sys
from typing import Any

from numpy import ndarray

from xkern.core import options
from xkern.core.hints import ArrayT, Device, Mode, Plain
from xkern.formulas.binary import MODES
from xkern.ops import dynamo
from xkern.ops.elemwise_direct import Guesses, evaluate, guessed, remember
from xkern.ops.entry import run
from xkern.plans import elemwise as plans

_guesses: Guesses = {}  # by the mode and the types, of which there are only so many


def elemwise(mode: Mode, a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """Applies the binary operator `mode` to `a` and `b`, which broadcast and promote as in NumPy.

    Each mode is also a function of `xkern.binary`.
    """
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(run, "elemwise", plans.describe, (mode, a, b), out, device, directly)
    if device is None and type(mode) is str:
        key = mode, a.dtype if type(a) is ndarray else type(a), b.dtype if type(b) is ndarray else type(b)
        if (guess := _guesses.get(key)) and (result := guessed(guess, [out, a, b])) is not None:
            return result
    return run("elemwise", plans.describe, (mode, a, b), out, device, directly)


def directly(
    out: Any, mode: Any, a: Any, b: Any, rounds_numbers: bool = True, order: tuple[int, ...] | None = None
) -> Any:
    mode = mode if mode in MODES else options.choice("mode", mode, MODES)
    results = evaluate(plans.resolve, (mode, rounds_numbers), (a, b), None if out is None else (out,), order)
    if results is not None and rounds_numbers:
        remember(_guesses, (mode,), plans.resolve, (mode, True), (a, b), results[0])
    return results and results[0]
