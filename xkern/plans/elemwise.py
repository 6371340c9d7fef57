"""Binary elementwise operators: promotion, broadcasting and the choice of memory order."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xkern.core import dtypes, options
from xkern.core.arrays import NUMPY
from xkern.core.dtypes import DType, bfloat16, float16, float32, float64, int64, is_float, uint8
from xkern.core.view import View
from xkern.formulas import binary
from xkern.formulas.binary import MODES
from xkern.formulas.convert import stored
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader, Result, any_strides
from xkern.plans.operations import Elementwise

_WEAK = (bool, int, float)  # Python numbers take the type of the array beside them


def describe(read: Reader, mode: Any, a: Any, b: Any) -> Description:
    mode = options.choice("mode", mode, MODES)
    first, second = _read(read, "a", a), _read(read, "b", b)
    dtype = _result_type(mode, _type_of(first, a), _type_of(second, b))
    x, y = first or _number("a", a, dtype), second or _number("b", b, dtype)
    shape = _broadcast_shapes(x.shape, y.shape)
    x, y = x.broadcast_to(shape), y.broadcast_to(shape)

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        inputs = [fetch(view, fits=any_strides).retype(stored(view.dtype)) for view in (x, y)]
        yield Elementwise(binary.graph(mode, x.dtype, y.dtype, dtype), out, tuple(inputs))

    return Description((Result(shape, dtype, _order(x, y), any_strides, in_place=True),), operations)


def _read(read: Reader, name: str, operand: Any) -> View | None:
    """None for a Python number. Like those, a NumPy scalar has no place, and goes with an array on any device."""
    if type(operand) in _WEAK:
        return None
    return NUMPY.view(name, operand) if isinstance(operand, np.generic) else read(name, operand)


def _type_of(view: View | None, operand: Any) -> DType | type:
    return type(operand) if view is None else stored(view.dtype)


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
    """The dtype of a mode's result. The type of a Python number stands for such a number."""
    dtype = _promote(a, b)
    if not is_float(dtype) and MODES[mode].on_integers is None:
        return float64
    if is_float(dtype) and MODES[mode].on_floats is None:
        names = " and ".join(each.__name__ if isinstance(each, type) else each.name for each in (a, b))
        raise TypeError(f"mode {mode!r} needs a and b to promote to an integer type, got {names}, which give {dtype}")
    if mode == "rmulh" and dtype.itemsize > 4:
        raise TypeError(f"mode 'rmulh' needs a and b to be integers of at most 32 bits, got {dtype}")
    return dtype


def _number(name: str, number: float, dtype: DType) -> View:
    if is_float(dtype):
        exact = options.real(name, number, finite=False)
        if isinstance(number, int) and np.isinf(exact):
            raise ValueError(f"{name} must be within the range of float64, got {options.shown(number)}")
        return NUMPY.view(name, dtypes.rounded(exact, dtype))
    limits = np.iinfo(dtype)
    if not limits.min <= number <= limits.max:
        raise ValueError(f"{name} must be from {limits.min} to {limits.max} for {dtype}, got {options.shown(number)}")
    return NUMPY.view(name, np.array(number, dtype))


def _broadcast_shapes(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if a == b:
        return a
    pairs = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ValueError(f"a and b must broadcast, with each axis equal or 1, got shapes {a} and {b}")
    return tuple([n if m == 1 else m for m, n in pairs])


def _order(*operands: View) -> tuple[int, ...] | None:
    """The result follows the operands that span it, if they agree. Otherwise its last axis is the fastest."""
    orders = {view.order() for view in operands if view.unbroadcast().shape == view.shape}
    return orders.pop() if len(orders) == 1 else None
