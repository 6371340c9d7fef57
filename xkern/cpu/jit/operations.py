"""What the operators and built-in functions of numba code mean.

Tuples and constants stay Python objects while compiling, and so cost no code. Arithmetic is numba's.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from xkern.core.dtypes import bool_, int64
from xkern.cpu.jit import bridge
from xkern.cpu.simd.lowering import I64, Lowering
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, where

_POINTER_OPERATORS = (operator.add, operator.iadd, operator.sub, operator.isub, operator.getitem)


class _Range:
    """numba's own takes ten times the code, and a division."""

    def __init__(self, target: Lowering, *arguments: Any) -> None:
        self.target, self.arguments = target, arguments
        start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
        self.start, self.stop, self.step = (_integer(target, each) for each in (start, stop, step))
        self.direction = step if isinstance(step, int) else None


class _RangeIterator:
    def __init__(self, numbers: _Range) -> None:
        self._range, builder = numbers, numbers.target.builder
        with builder.goto_entry_block():
            self._slot = builder.alloca(I64)
        builder.store(numbers.start.ref, self._slot)

    def advance(self) -> tuple[Value, Value]:
        """The next number, and whether it is in the range."""
        target, stop, step, direction = self._range.target, self._range.stop, self._range.step, self._range.direction
        number = Value(target, int64, target.builder.load(self._slot))
        target.builder.store(target.builder.add(number.ref, step.ref, flags=["nsw"]), self._slot)
        if not direction:
            return number, where(step > 0, number < stop, (step < 0) & (number > stop))
        return number, number < stop if direction > 0 else number > stop


def is_constant(x: Any) -> bool:
    """Whether Python may compute with it now. NumPy's scalars are left to numba, which promotes them differently."""
    if isinstance(x, tuple):
        return all(map(is_constant, x))
    return not isinstance(x, Value | Pointer | bridge.Opaque | _Range | _RangeIterator | np.generic)


def like(model: Any, items: list[Any]) -> tuple[Any, ...]:
    """A tuple, named as `model` is."""
    return model._make(items) if hasattr(model, "_fields") else tuple(items)


def as_values(target: Lowering, x: Any) -> Any:
    """With `Value`s for numbers and tuples for lists."""
    if isinstance(x, tuple | list):
        return like(x, [as_values(target, item) for item in x])
    return bridge.as_value(target, x) if isinstance(x, bridge.NUMBERS) else x


def _integer(target: Lowering, x: Any) -> Value:
    x = as_values(target, x)
    if not isinstance(x, Value) or x.lanes or x.dtype.kind not in "iub":
        raise TypeError(f"an index must be an integer, got {bridge.type_of(x)}")
    return x.astype(int64)


def apply(target: Lowering, function: Any, *operands: Any) -> Any:
    """An operator, or a function that numba knows."""
    if special := _SPECIAL.get(function):
        return special(target, *operands)
    if operands and isinstance(operands[0], Pointer) and function in _POINTER_OPERATORS:
        return function(operands[0], _integer(target, operands[1]))
    if _is_done_by_python(function, operands):
        with contextlib.suppress(ArithmeticError, ValueError):  # such code may never be reached
            return function(*operands)
    given = [bridge.apply(target, range, *x.arguments) if isinstance(x, _Range) else x for x in operands]
    return bridge.apply(target, function, *given)


def _is_done_by_python(function: Any, operands: tuple[Any, ...]) -> bool:
    if function in (operator.is_, operator.is_not) and any(each is None for each in operands):
        return True
    if operands and isinstance(operands[0], tuple):
        if function in (len, tuple, operator.add, operator.iadd):
            return True
        if function is operator.getitem:
            return is_constant(operands[1])
    is_operator = getattr(function, "__module__", "") == "_operator" and function is not operator.invert  # ~True
    return (is_operator or function is slice) and is_constant(operands)


def truth(target: Lowering, x: Any) -> Value | bool:
    if is_constant(x):
        return bool(x)
    return x if isinstance(x, Value) and x.dtype == bool_ and not x.lanes else bridge.apply(target, bool, x)


def _extreme(replaces: Callable[[Any, Any], Any], target: Lowering, *items: Any) -> Any:
    """`min` or `max`. As in Python, the first stands unless a later one is better."""

    def better(best: Any, other: Any) -> Any:
        if is_constant((best, other)) and type(best) is type(other):
            return other if replaces(other, best) else best
        common = bridge.common_type([best, other])
        best, other = (bridge.from_llvm(target, common, bridge.to_llvm(target, x, common)) for x in (best, other))
        return where(replaces(other, best), other, best)

    return functools.reduce(better, items[0] if len(items) == 1 else items)


def _contains(target: Lowering, items: tuple[Any, ...], x: Any) -> Any:
    matches = (apply(target, operator.eq, x, item) for item in items)
    return functools.reduce(functools.partial(apply, target, operator.or_), matches, False)


def _set_item(target: Lowering, at: Pointer, index: Any, x: Any) -> None:
    (at + _integer(target, index)).store(as_values(target, x).astype(at.dtype))


def _iterate(target: Lowering, x: Any) -> Any:
    return _RangeIterator(x) if isinstance(x, _Range) else bridge.apply(target, "getiter", x)


def _advance(target: Lowering, x: Any) -> Any:
    return x.advance() if isinstance(x, _RangeIterator) else bridge.apply(target, "iternext", x)


_SPECIAL: dict[Any, Callable[..., Any]] = {
    range: _Range,
    bool: truth,
    min: functools.partial(_extreme, operator.lt),
    max: functools.partial(_extreme, operator.gt),
    operator.contains: _contains,
    operator.setitem: _set_item,
    iter: _iterate,
    next: _advance,
}
