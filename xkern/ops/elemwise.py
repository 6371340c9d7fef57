"""Binary elementwise operators, which promote as NumPy's do."""

from typing import NamedTuple

import numpy as np

from xkern.core import checks, dtypes
from xkern.core.dtypes import DType, bfloat16, float16, float32, float64, int64, is_float, uint8
from xkern.core.hints import ArrayT, Device, Mode, Plain
from xkern.formulas import binary
from xkern.formulas.binary import COMPARISONS, MODES
from xkern.formulas.convert import stored
from xkern.formulas.typed import ArgumentType, Typed, typed
from xkern.ops.apply import apply
from xkern.ops.binding import pinned
from xkern.ops.formula import Formula, argument_types
from xkern.ops.primitive import Types


class Options(NamedTuple):
    mode: str
    rounds_numbers: bool = True  # a number beside 16-bit floats becomes one of those first, as in NumPy but not torch


class Elemwise(Formula[Options]):
    name = "elemwise"
    inputs = ("a", "b")
    options_type = Options

    def __init__(self, options: Options, types: Types) -> None:
        mode = checks.choice("mode", options.mode, MODES)
        super().__init__(self.inputs, types, _typed(mode, options.rounds_numbers, argument_types(types)))

    @classmethod
    def only_picks(cls, options: Options, position: int) -> bool:
        return isinstance(options.mode, str) and options.mode.lower() in COMPARISONS


_OPTIONS = {mode: pinned(Options(mode)) for mode in MODES}


def elemwise(mode: Mode, a: ArrayT | Plain, b: ArrayT | Plain, *, out: object = None, device: Device = None) -> ArrayT:
    """Applies the binary operator `mode` to `a` and `b`, which broadcast and promote as in NumPy.

    Each mode is also a function of `xkern.binary`.
    """
    return apply(Elemwise, (type(mode) is str and _OPTIONS.get(mode)) or Options(mode), (a, b), (), out, device)


def _typed(mode: str, rounds_numbers: bool, types: tuple[ArgumentType, ...]) -> Typed:
    a, b = (int if each is np.uint64 else each if isinstance(each, type) else stored(each) for each in types)
    dtype = _result_type(mode, a, b)
    if not is_float(dtype):
        return typed(binary.expression(mode, False), types, dtype, (dtype,))
    work, types = dtypes.arithmetic(dtype), tuple([float if isinstance(each, type) else each for each in types])
    return typed(binary.expression(mode, True), types, work, (dtype,), dtype if rounds_numbers else work)


def _promote(a: DType | type, b: DType | type) -> DType:
    if isinstance(a, type):
        if isinstance(b, type):
            return float64 if float in (a, b) else int64 if int in (a, b) else uint8
        return float64 if a is float and not is_float(b) else b
    if isinstance(b, type):
        return _promote(b, a)
    if bfloat16 not in (a, b):
        return dtypes.CANONICAL[np.promote_types(a, b)]
    if float16 in (a, b):
        return float32
    as_half = _promote(*(float16 if each == bfloat16 else each for each in (a, b)))
    return bfloat16 if as_half == float16 else as_half


def _result_type(mode: str, a: DType | type, b: DType | type) -> DType:
    """Returns the dtype of a mode's result. The type of a Python number stands for such a number."""
    dtype = _promote(a, b)
    if not is_float(dtype) and MODES[mode].on_integers is None:
        return float64
    if is_float(dtype) and MODES[mode].on_floats is None:
        names = " and ".join(each.__name__ if isinstance(each, type) else each.name for each in (a, b))
        raise TypeError(f"mode {mode!r} needs a and b to promote to an integer type, got {names}, which give {dtype}")
    if mode == "rmulh" and dtype.itemsize > 4:
        raise TypeError(f"mode 'rmulh' needs a and b to be integers of at most 32 bits, got {dtype}")
    return dtype
