"""Derivatives of expressions, which are expressions again.

A gradient travels with the condition under which it arrives at all. Where that fails it counts as exactly 0, whatever
it has been multiplied by since, so a branch that was not taken cannot contribute its NaNs.

The slope of a step is computed in that step's type. What joins the gradients of several steps gets its type later.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xkern.formulas.binary import h_swish_grad
from xkern.formulas.expression import Expression, Term, apply, trace, where


class _Flow(NamedTuple):
    gradient: Term
    arrives: Term | None = None  # None for always

    def settled(self) -> Term:
        return self.gradient if self.arrives is None else where(self.arrives, self.gradient, 0)


def _tied(g: Term, a: Term, b: Term, a_loses: Term, b_loses: Term) -> tuple[_Flow, _Flow]:
    share = where(a == b, g * 0.5, g)
    return _Flow(share, ~a_loses), _Flow(share, ~b_loses)


def _power(g: Term, y: Term, a: Term, b: Term) -> tuple[_Flow | None, _Flow]:
    for_b = _Flow(g * y * apply("log", a), (a != 0) | (b < 0))
    if (exponent := b.number) is None:
        return _Flow(g * b * a ** (b - 1), b != 0), for_b
    return _Flow(g * exponent * a ** (exponent - 1)) if exponent else None, for_b


def _atan2(g: Term, y: Term, a: Term, b: Term) -> tuple[_Flow, _Flow]:
    square = a * a + b * b
    return _Flow(g * (b / square), square != 0), _Flow(g * (-a / square), square != 0)


def _log_sum_exp(g: Term, y: Term, a: Term, b: Term) -> tuple[Term, Term]:
    gap = where(a == b, 0, a - b)
    return g * apply("sigmoid", gap), g * apply("sigmoid", -gap)


def _silu_curvature(x: Term) -> Term:
    upper, lower = apply("sigmoid", x), apply("sigmoid", -x)
    return upper * lower * (2 + x * (lower - upper))


# From the gradient g of a function's result y, and its operands, to the gradient of each operand.
# Functions that are not here are steps.
_RULES: dict[str, Callable[..., Sequence[Term | _Flow | None]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "neg": lambda g, y, x: (-g,),
    "abs": lambda g, y, x: (_Flow(g * apply("sign", x), x != 0),),
    "fma": lambda g, y, a, b, c: (g * b, g * a, g),
    "div": lambda g, y, a, b: (g / b, -g * (y / b)),
    "mod": lambda g, y, a, b: (g, -g * (a // b)),
    "fmod": lambda g, y, a, b: (g, -g * apply("round", (a - y) / b)),
    "pow": _power,
    "where": lambda g, y, condition, a, b: (None, _Flow(g, condition != 0), _Flow(g, condition == 0)),
    "maximum": lambda g, y, a, b: _tied(g, a, b, a < b, a > b),
    "minimum": lambda g, y, a, b: _tied(g, a, b, a > b, a < b),
    "at_least": lambda g, y, x, low: (_Flow(g, ~(x < low)), _Flow(g, x < low)),
    "at_most": lambda g, y, x, high: (_Flow(g, ~(x > high)), _Flow(g, x > high)),
    "relu": lambda g, y, x: (_Flow(g, y > 0),),
    "float": lambda g, y, x: (g,),
    "convert": lambda g, y, x: (g,),
    "sqrt": lambda g, y, x: (g * 0.5 / y,),
    "rsqrt": lambda g, y, x: (g * (y * -0.5 / x),),
    "exp": lambda g, y, x: (g * y,),
    "exp2": lambda g, y, x: (g * (y * math.log(2)),),
    "expm1": lambda g, y, x: (g * apply("exp", x),),
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (1 + x),),
    "log2": lambda g, y, x: (g * (math.log2(math.e) / x),),
    "log10": lambda g, y, x: (g * (math.log10(math.e) / x),),
    "sinh": lambda g, y, x: (g * apply("cosh", x),),
    "cosh": lambda g, y, x: (g * apply("sinh", x),),
    "tanh": lambda g, y, x: (apply("fma", -y, y, 1) * g,),
    "sigmoid": lambda g, y, x: (y * (1 - y) * g,),
    "erf": lambda g, y, x: (g * (2 / math.sqrt(math.pi) * apply("exp", -x * x)),),
    "hypot": lambda g, y, a, b: (_Flow(g * (a / y), y != 0), _Flow(g * (b / y), y != 0)),
    "sin": lambda g, y, x: (g * apply("cos", x),),
    "cos": lambda g, y, x: (-g * apply("sin", x),),
    "tan": lambda g, y, x: (g * apply("fma", y, y, 1),),
    "asin": lambda g, y, x: (g / apply("sqrt", apply("fma", -x, x, 1)),),
    "acos": lambda g, y, x: (-g / apply("sqrt", apply("fma", -x, x, 1)),),
    "atan": lambda g, y, x: (g / apply("fma", x, x, 1),),
    "atan2": _atan2,
    "log_sum_exp": _log_sum_exp,
    "softplus": lambda g, y, x: (g * apply("sigmoid", x),),
    "h_swish": lambda g, y, x: (h_swish_grad(x, g),),
    "silu": lambda g, y, x: (g * apply("silu_slope", x),),
    "silu_slope": lambda g, y, x: (g * _silu_curvature(x),),
    "gelu": lambda g, y, x: (g * apply("gelu_slope", x),),
    "gelu_slope": lambda g, y, x: (g * ((2 - x * x) * apply("exp", x * x * -0.5) * (1 / math.sqrt(2 * math.pi))),),
}


def _joined(flows: Sequence[_Flow]) -> _Flow:
    conditions = {None if flow.arrives is None else flow.arrives.index: flow.arrives for flow in flows}
    if len(conditions) == 1:
        return _Flow(functools.reduce(operator.add, [flow.gradient for flow in flows]), flows[0].arrives)
    total = functools.reduce(operator.add, [flow.settled() for flow in flows])
    return _Flow(total, None if None in conditions else functools.reduce(operator.or_, conditions.values()))


def _pull_back(expression: Expression, terms: list[Term], seeds: dict[int, Term], wrt: Sequence[int]) -> Any:
    """The gradients of the arguments at `wrt`, from those of some results, by their positions."""
    varying = set(wrt)
    for index, node in enumerate(expression.nodes):
        if node.function in _RULES and not varying.isdisjoint(node.operands):
            varying.add(index)
    flows: dict[int, list[_Flow]] = {}
    for position, seed in seeds.items():
        flows.setdefault(expression.results[position], []).append(_Flow(seed))
    for index in sorted(varying.difference(wrt), reverse=True):
        if index not in flows:
            continue
        (g, arrives), (function, operands, step_type) = _joined(flows[index]), expression.nodes[index]
        g.trace.step_type = "" if function == "where" else step_type  # a condition has a type of its own
        parts = _RULES[function](g, terms[index], *[terms[each] for each in operands])
        g.trace.step_type = ""
        for operand, part in zip(operands, parts, strict=True):
            if part is not None and operand in varying:
                flow = part if isinstance(part, _Flow) else _Flow(part)
                if arrives is not None:
                    flow = flow._replace(arrives=arrives if flow.arrives is None else arrives & flow.arrives)
                flows.setdefault(operand, []).append(flow)
    return tuple([_joined(flows[each]).settled() if each in flows else 0.0 for each in wrt])


def seed_name(expression: Expression, result: int) -> str:
    return f"grad_out[{result}]" if expression.is_tuple else "grad_out"


@functools.lru_cache(maxsize=256)
def gradient(
    expression: Expression, seeded: tuple[int, ...], wrt: tuple[int, ...], reads_results: bool = False
) -> Expression:
    """Takes the arguments, then the gradients of the results at `seeded`. Gives those of the arguments at `wrt`.

    With `reads_results` it takes the results last, and uses them where it would otherwise compute them again.
    """
    count = len(expression.names)

    def backward(*given: Term) -> Any:
        seeds, results = given[count : count + len(seeded)], given[count + len(seeded) :]
        terms = expression.replay(given[:count], dict(zip(expression.results, results, strict=False)))
        return _pull_back(expression, terms, dict(zip(seeded, seeds, strict=True)), wrt)

    seeds = [seed_name(expression, each) for each in seeded]
    return trace(backward, [*expression.names, *seeds, *["result"] * (reads_results * len(expression.results))])


@functools.lru_cache(maxsize=256)
def tangent(expression: Expression, moving: tuple[int, ...]) -> Expression:
    """Takes the arguments, then the tangents of those at `moving`. Gives the tangent of each result."""
    count, results = len(expression.names), len(expression.results)
    # The gradient is linear in what it is given for the results, and its own gradient for those is its transpose.
    backward = gradient(expression, tuple(range(results)), moving)
    transposed = gradient(backward, tuple(range(len(moving))), tuple(range(count, count + results)))
    return transposed.taking([*range(count), *range(count + results, len(transposed.names))])
