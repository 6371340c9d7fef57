"""The functions of formulas, for `xkern.fuse`. Outside a formula, each applies to arrays and numbers at once."""

import functools as _functools
from typing import Any as _Any

from xkern.formulas import expression as _expression
from xkern.ops.fuse import Fused as _Fused

__all__ = [
    "where", "minimum", "maximum", "clip", "fma", "fmod", "sqrt", "rsqrt", "hypot", "exp", "exp2", "expm1", "log",
    "log2", "log10", "log1p", "sinh", "cosh", "tanh", "sigmoid", "erf", "sin", "cos", "tan", "asin", "acos", "atan",
    "atan2", "pow", "floor", "ceil", "round", "sign", "isnan", "isinf", "isfinite", "relu", "silu", "gelu", "softplus",
]  # fmt: skip


@_functools.cache
def _on_arrays(function: str) -> _Fused:
    return _Fused(lambda *operands: _expression.apply(function, *operands))


def _apply(function: str, *operands: _Any) -> _Any:
    if _expression.Term in map(type, operands):
        return _expression.apply(function, *operands)
    result = _on_arrays(function)(*operands)
    # A formula may well hold sqrt(2), which must stay a number.
    return result.item() if all(isinstance(_expression.as_number(each), int | float) for each in operands) else result


def where(condition: _Any, chosen: _Any, other: _Any) -> _Any:
    """`chosen` where the condition is true or not 0, else `other`. The branch not taken adds nothing to a gradient."""
    return _apply("where", condition, chosen, other)


def minimum(a: _Any, b: _Any) -> _Any:
    """The smaller, or NaN if either is. A tie splits the gradient evenly."""
    return _apply("minimum", a, b)


def maximum(a: _Any, b: _Any) -> _Any:
    """The larger, or NaN if either is. A tie splits the gradient evenly."""
    return _apply("maximum", a, b)


def clip(x: _Any, low: _Any, high: _Any) -> _Any:
    """x within the bounds, of which one may be None. At a bound the slope is 1."""
    x = x if low is None else _apply("at_least", x, low)
    return x if high is None else _apply("at_most", x, high)


def fma(a: _Any, b: _Any, c: _Any) -> _Any:
    """a·b + c, rounded once."""
    return _apply("fma", a, b, c)


def fmod(a: _Any, b: _Any) -> _Any:
    """The exact remainder with the sign of a, as in C. `%` has the sign of b."""
    return _apply("fmod", a, b)


def sqrt(x: _Any) -> _Any:
    """√x, correctly rounded."""
    return _apply("sqrt", x)


def rsqrt(x: _Any) -> _Any:
    """1 / √x."""
    return _apply("rsqrt", x)


def hypot(a: _Any, b: _Any) -> _Any:
    """√(a² + b²), without overflow or underflow of the squares. At the origin its slopes are 0."""
    return _apply("hypot", a, b)


def exp(x: _Any) -> _Any:
    """eˣ."""
    return _apply("exp", x)


def exp2(x: _Any) -> _Any:
    """2ˣ."""
    return _apply("exp2", x)


def expm1(x: _Any) -> _Any:
    """eˣ - 1, accurate for small x."""
    return _apply("expm1", x)


def log(x: _Any) -> _Any:
    """The natural logarithm."""
    return _apply("log", x)


def log2(x: _Any) -> _Any:
    """The logarithm to base 2."""
    return _apply("log2", x)


def log10(x: _Any) -> _Any:
    """The logarithm to base 10."""
    return _apply("log10", x)


def log1p(x: _Any) -> _Any:
    """log(1 + x), accurate for small x."""
    return _apply("log1p", x)


def sinh(x: _Any) -> _Any:
    """The hyperbolic sine."""
    return _apply("sinh", x)


def cosh(x: _Any) -> _Any:
    """The hyperbolic cosine."""
    return _apply("cosh", x)


def tanh(x: _Any) -> _Any:
    """The hyperbolic tangent."""
    return _apply("tanh", x)


def sigmoid(x: _Any) -> _Any:
    """1 / (1 + e⁻ˣ)."""
    return _apply("sigmoid", x)


def erf(x: _Any) -> _Any:
    """The error function."""
    return _apply("erf", x)


def sin(x: _Any) -> _Any:
    """The sine of an angle of any size, in radians."""
    return _apply("sin", x)


def cos(x: _Any) -> _Any:
    """The cosine of an angle of any size, in radians."""
    return _apply("cos", x)


def tan(x: _Any) -> _Any:
    """The tangent of an angle of any size, in radians."""
    return _apply("tan", x)


def asin(x: _Any) -> _Any:
    """The angle from -π/2 to π/2 whose sine is x."""
    return _apply("asin", x)


def acos(x: _Any) -> _Any:
    """The angle from 0 to π whose cosine is x."""
    return _apply("acos", x)


def atan(x: _Any) -> _Any:
    """The angle from -π/2 to π/2 whose tangent is x."""
    return _apply("atan", x)


def atan2(y: _Any, x: _Any) -> _Any:
    """The angle of the point (x, y), from -π to π."""
    return _apply("atan2", y, x)


def pow(a: _Any, b: _Any) -> _Any:
    """a ** b, by the rules of C99. Two Python numbers give a float."""
    are_numbers = isinstance(a, int | float) and isinstance(b, int | float)
    return _apply("pow", a, float(b) if are_numbers else b)


def floor(x: _Any) -> _Any:
    """The nearest whole number below or at x."""
    return _apply("floor", x)


def ceil(x: _Any) -> _Any:
    """The nearest whole number above or at x."""
    return _apply("ceil", x)


def round(x: _Any) -> _Any:
    """The nearest whole number, ties to even."""
    return _apply("round", x)


def sign(x: _Any) -> _Any:
    """-1, 0 or 1, and NaN for NaN."""
    return _apply("sign", x)


def isnan(x: _Any) -> _Any:
    """Whether x is NaN."""
    return _apply("ne", x, x)


def isinf(x: _Any) -> _Any:
    """Whether x is infinite."""
    return _apply("isinf", x)


def isfinite(x: _Any) -> _Any:
    """Whether x is neither infinite nor NaN."""
    return _apply("isfinite", x)


def relu(x: _Any) -> _Any:
    """0 if x ≤ 0, else x."""
    return _apply("relu", x)


def silu(x: _Any) -> _Any:
    """x·sigmoid(x)."""
    return _apply("silu", x)


def gelu(x: _Any) -> _Any:
    """x·Φ(x), with the exact normal distribution."""
    return _apply("gelu", x)


def softplus(x: _Any) -> _Any:
    """log(1 + eˣ), without overflow."""
    return _apply("softplus", x)
