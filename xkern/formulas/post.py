"""The table of resample's post-ops. Each maps the value v, the scalars α and β, and its operands to a new v."""

import math
from collections.abc import Callable
from typing import NamedTuple

from xkern.formulas import elementary
from xkern.formulas.binary import largest, smallest
from xkern.formulas.value import Value, clamp, fma, maximum, rint, sqrt, where


class PostFormula(NamedTuple):
    evaluate: Callable[..., Value]  # of (v, α, β, *operands)
    operands: int = 0
    cost: float = 1  # time per element relative to an addition


def _softplus(x: Value) -> Value:
    return maximum(0, x) + elementary.log1p_unit(elementary.exp_nonpositive(-abs(x)))


def _gelu_tanh(v: Value, alpha: Value, beta: Value) -> Value:
    """½·(1 + tanh(u)) is σ(2u), in which nothing cancels."""
    twice = 2 * math.sqrt(2 / math.pi)
    return v * elementary.sigmoid(v * fma(v * v, twice * 0.044715, twice))


def _unary(function: Callable[[Value], Value], cost: float = 1) -> PostFormula:
    return PostFormula(lambda v, alpha, beta: function(v), 0, cost)


def _binary(function: Callable[[Value, Value], Value]) -> PostFormula:
    return PostFormula(lambda v, alpha, beta, y: function(v, y), 1)


def _comparison(holds: Callable[[Value, Value], Value]) -> PostFormula:
    return _binary(lambda v, y: where(holds(v, y), 1, v.like(0)))


ELTWISE: dict[str, PostFormula] = {
    "relu": PostFormula(lambda v, alpha, beta: where(v <= 0, where(alpha == 0, 0, alpha * v), v)),
    "elu": PostFormula(lambda v, alpha, beta: where(v > 0, v, alpha * elementary.expm1(v)), cost=4),
    "linear": PostFormula(lambda v, alpha, beta: fma(alpha, v, beta)),
    "clip": PostFormula(lambda v, alpha, beta: clamp(v, alpha, beta)),
    "hardsigmoid": PostFormula(lambda v, alpha, beta: clamp(fma(alpha, v, beta), 0, 1)),
    "hardswish": PostFormula(lambda v, alpha, beta: v * clamp(fma(alpha, v, beta), 0, 1)),
    "pow": PostFormula(lambda v, alpha, beta: alpha * elementary.power(v, beta), cost=10),
    "abs": _unary(abs),
    "square": _unary(lambda v: v * v),
    "sqrt": _unary(sqrt, 2),
    "logistic": _unary(elementary.sigmoid, 4),
    "swish": PostFormula(lambda v, alpha, beta: v * elementary.sigmoid(alpha * v), cost=4),
    "soft_relu": PostFormula(lambda v, alpha, beta: _softplus(alpha * v) / alpha, cost=7),
    "mish": _unary(lambda v: v * elementary.tanh(_softplus(v)), 10),
    "gelu_erf": _unary(lambda v: 0.5 * v * (1 + elementary.erf(v * math.sqrt(0.5))), 6),
    "gelu_tanh": PostFormula(_gelu_tanh, cost=5),
    "round": _unary(rint),
    "exp": _unary(elementary.exp, 3),
    "log": _unary(elementary.log, 4),
    "tanh": _unary(elementary.tanh, 4),
}

BINARY: dict[str, PostFormula] = {
    "add": _binary(lambda v, y: v + y),
    "sub": _binary(lambda v, y: v - y),
    "mul": _binary(lambda v, y: v * y),
    "div": _binary(lambda v, y: v / y),
    "max": _binary(largest),
    "min": _binary(smallest),
    "ge": _comparison(lambda v, y: v >= y),
    "gt": _comparison(lambda v, y: v > y),
    "le": _comparison(lambda v, y: v <= y),
    "lt": _comparison(lambda v, y: v < y),
    "eq": _comparison(lambda v, y: v == y),
    "ne": _comparison(lambda v, y: v != y),
    "select": PostFormula(lambda v, alpha, beta, y, condition: where(condition != 0, v, y), 2),
}

FORMULAS: dict[str, PostFormula] = {
    **ELTWISE,
    **BINARY,
    "prelu": _binary(lambda v, y: where(v >= 0, v, v * y)),
    "sum": PostFormula(lambda v, scale, zero_point, held: fma(scale, held - zero_point, v), 1),
}
