"""The typed value that formulas compute with.

A formula is ordinary Python over `Value`s. Running it makes a back end's `Target` emit one instruction per operation.
Nothing is promoted: operands share a type, and a Python number takes the type of the value beside it. Integers wrap.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from xkern.core.dtypes import DType, bfloat16, bool_, float16, int32, is_float

if TYPE_CHECKING:
    from xkern.formulas.graph import Graph


class Target(Protocol):
    """What gives the operations a meaning: LLVM IR, CUDA C++, NumPy, or a graph that only records them."""

    def constant(self, number: float, dtype: DType) -> Value: ...
    def apply(self, operation: str, dtype: DType, *operands: Value) -> Value: ...
    def rarely(self, condition: Value, special: Callable[[], Value], usual: Value) -> Value: ...
    def repeat(self, pending: Callable[[Value], Value], step: Callable[[Value], Value], state: Value) -> Value: ...
    def subroutine(self, graph: Graph, *operands: Value) -> Value: ...


def _operator(operation: str, *, swapped: bool = False, compares: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return _apply(operation, *((other, self) if swapped else (self, other)), dtype=bool_ if compares else None)

    return method


class Value:
    """A number in a kernel. On the CPU it may be a vector of `lanes` numbers, beside which a scalar is repeated."""

    __slots__ = ("dtype", "lanes", "ref", "target")
    __array_ufunc__ = None  # so that NumPy scalars defer to the reflected operators

    def __init__(self, target: Target, dtype: DType, ref: Any, lanes: int = 0) -> None:
        self.target, self.dtype, self.ref, self.lanes = target, dtype, ref, lanes

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")  # by 0 to width - 1 bits
    __lt__, __gt__ = _operator("lt", compares=True), _operator("lt", swapped=True, compares=True)
    __le__, __ge__ = _operator("le", compares=True), _operator("le", swapped=True, compares=True)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _apply("eq", self, other, dtype=bool_)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _apply("ne", self, other, dtype=bool_)

    def __neg__(self) -> Value:
        return _apply("neg", self) if is_float(self.dtype) else 0 - self

    def __abs__(self) -> Value:
        return _apply("abs", self) if is_float(self.dtype) else where(self < 0, -self, self)

    def __invert__(self) -> Value:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value: use where()")

    def like(self, number: Operand) -> Value:
        """`number` as a value of this one's type."""
        if isinstance(number, Value):
            if number.dtype != self.dtype:
                raise TypeError(f"operands differ in type: {self.dtype} and {number.dtype}")
            return number
        if not is_float(self.dtype) and isinstance(number, float):
            raise TypeError(f"{number} is not a {self.dtype}")
        return self.target.constant(number, self.dtype)

    def astype(self, dtype: DType) -> Value:
        """C's conversion. A float must fit the integer type; `formulas.convert` saturates, and knows 16-bit floats."""
        return self if dtype == self.dtype else self.target.apply("cast", dtype, self)

    def view(self, dtype: DType) -> Value:
        """The same bits as another type of the same size."""
        assert dtype.itemsize == self.dtype.itemsize
        return self if dtype == self.dtype else self.target.apply("view", dtype, self)


Operand: TypeAlias = Value | float


def _first_value(*operands: Operand) -> Value:
    return next(operand for operand in operands if isinstance(operand, Value))


def _apply(operation: str, *operands: Operand, dtype: DType | None = None) -> Value:
    first = _first_value(*operands)
    if first.dtype in (float16, bfloat16):
        raise TypeError(f"{first.dtype} is only stored: convert it before computing")
    return first.target.apply(operation, first.dtype if dtype is None else dtype, *map(first.like, operands))


def where(condition: Value, chosen: Operand, other: Operand) -> Value:
    assert condition.dtype == bool_
    first = _first_value(chosen, other)
    return first.target.apply("where", first.dtype, condition, first.like(chosen), first.like(other))


def rarely(condition: Value, special: Callable[[], Value], usual: Value) -> Value:
    """`where(condition, special(), usual)`, skipping `special` when no lane needs it."""
    return usual.target.rarely(condition, special, usual)


def repeat(pending: Callable[[Value], Value], step: Callable[[Value], Value], state: Value) -> Value:
    """`while pending(state): state = step(state)`, in each lane."""
    return state.target.repeat(pending, step, state)


def minimum(a: Operand, b: Operand) -> Value:
    """The smaller; `b` if they are equal or either is NaN."""
    return where(_apply("lt", a, b, dtype=bool_), a, b)


def maximum(a: Operand, b: Operand) -> Value:
    """The larger; `b` if they are equal or either is NaN."""
    return where(_apply("lt", b, a, dtype=bool_), a, b)


def largest(a: Value, b: Value) -> Value:
    """The larger; `b` if they are equal; NaN if either is."""
    return where(isnan(a), a, maximum(a, b)) if is_float(a.dtype) else maximum(a, b)


def smallest(a: Value, b: Value) -> Value:
    """The smaller; `b` if they are equal; NaN if either is."""
    return where(isnan(a), a, minimum(a, b)) if is_float(a.dtype) else minimum(a, b)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    """`x` within the bounds. NaN stays NaN."""
    return minimum(high, maximum(low, x))


def isnan(x: Value) -> Value:
    return x != x


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a·b + c, rounded once. Nothing else is ever fused."""
    return _apply("fma", a, b, c)


def sqrt(x: Value) -> Value:
    return _apply("sqrt", x)


def floor(x: Value) -> Value:
    return _apply("floor", x)


def trunc(x: Value) -> Value:
    return _apply("trunc", x)


def rint(x: Value) -> Value:
    """The nearest whole number, ties to even."""
    return _apply("rint", x)


def rint_int32(x: Value) -> Value:
    """`rint(x)` as an int32, which it must fit."""
    return _apply("rint_int32", x, dtype=int32)


def narrow(x: Value, dtype: DType) -> Value:
    """An integer as a smaller type that it is known to fit, which can be cheaper than wrapping it."""
    return x if dtype == x.dtype else _apply("narrow", x, dtype=dtype)


def quotient(a: Operand, b: Operand) -> Value:
    """Integer division toward zero. `b` must not be 0, and the result must fit."""
    return _apply("quotient", a, b)
