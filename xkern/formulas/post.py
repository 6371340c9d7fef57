"""The table of post-ops. Each maps the value v, the scalars α and β, and its operands to a new v."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from xkern.core.dtypes import DType
from xkern.formulas import elementary
from xkern.formulas.activations import softplus
from xkern.formulas.graph import Graph, record
from xkern.formulas.value import Value, clamp, fma, largest, rint, smallest, sqrt, where


class PostFormula(NamedTuple):
    evaluate: Callable[..., Value]  # of (v, α, β, *operands)
    operands: int = 0


def _gelu_tanh(v: Value, alpha: Value, beta: Value) -> Value:
    """½·(1 + tanh(u)) is σ(2u), in which nothing cancels."""
    twice = 2 * math.sqrt(2 / math.pi)
    return v * elementary.sigmoid(v * fma(v * v, twice * 0.044715, twice))


def _unary(function: Callable[[Value], Value]) -> PostFormula:
    return PostFormula(lambda v, alpha, beta: function(v))


def _binary(function: Callable[[Value, Value], Value]) -> PostFormula:
    return PostFormula(lambda v, alpha, beta, y: function(v, y), 1)


def _comparison(holds: Callable[[Value, Value], Value]) -> PostFormula:
    return _binary(lambda v, y: where(holds(v, y), 1, v.like(0)))


ELTWISE: dict[str, PostFormula] = {
    "relu": PostFormula(lambda v, alpha, beta: where(v <= 0, where(alpha == 0, 0, alpha * v), v)),
    "elu": PostFormula(lambda v, alpha, beta: where(v > 0, v, alpha * elementary.expm1(v))),
    "linear": PostFormula(lambda v, alpha, beta: fma(alpha, v, beta)),
    "clip": PostFormula(lambda v, alpha, beta: clamp(v, alpha, beta)),
    "hardsigmoid": PostFormula(lambda v, alpha, beta: clamp(fma(alpha, v, beta), 0, 1)),
    "hardswish": PostFormula(lambda v, alpha, beta: v * clamp(fma(alpha, v, beta), 0, 1)),
    "pow": PostFormula(lambda v, alpha, beta: alpha * elementary.power(v, beta)),
    "abs": _unary(abs),
    "square": _unary(lambda v: v * v),
    "sqrt": _unary(sqrt),
    "logistic": _unary(elementary.sigmoid),
    "swish": PostFormula(lambda v, alpha, beta: v * elementary.sigmoid(alpha * v)),
    "soft_relu": PostFormula(lambda v, alpha, beta: softplus(alpha * v) / alpha),
    "mish": _unary(lambda v: v * elementary.tanh(softplus(v))),
    "gelu_erf": _unary(lambda v: 0.5 * v * (1 + elementary.erf(v * math.sqrt(0.5)))),
    "gelu_tanh": PostFormula(_gelu_tanh),
    "round": _unary(rint),
    "exp": _unary(elementary.exp),
    "log": _unary(elementary.log),
    "tanh": _unary(elementary.tanh),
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
    "standardize": PostFormula(lambda v, alpha, beta, mean, std: (v - mean) / std, 2),
    "sum": PostFormula(lambda v, scale, zero_point, held: fma(scale, held - zero_point, v), 1),
}


@functools.cache
def graph(name: str, work: DType) -> Graph:
    return record(FORMULAS[name].evaluate, *[work] * (3 + FORMULAS[name].operands))
