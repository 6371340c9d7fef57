"""The table of binary modes. Each is an expression, as a user's formula is, and so has derivatives too."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from xkern.core.dtypes import DType, arithmetic, is_float
from xkern.formulas.expression import COMPARISONS as COMPARISON_STEPS
from xkern.formulas.expression import Expression, Term, apply, trace, where
from xkern.formulas.promotion import EXACT, rounded

Formula = Callable[[Term, Term], Term]


class Mode(NamedTuple):
    on_integers: Formula | None
    on_floats: Formula | None


def _fast_tanh_grad(a: Term, b: Term) -> Term:
    root = 1 - 12 / apply("fma", a, a, 3)
    return b * (root * root) / 9


def h_swish_grad(a: Term, b: Term) -> Term:
    return where(a < -3, 0, where(a > 3, b, b * (apply("fma", a, 2, 3) * (1 / 6))))


def _both(formula: Formula) -> Mode:
    return Mode(formula, formula)


MODES: dict[str, Mode] = {
    "add": _both(lambda a, b: a + b),
    "sub": _both(lambda a, b: a - b),
    "mul": _both(lambda a, b: a * b),
    "max": _both(lambda a, b: apply("maximum", a, b)),
    "min": _both(lambda a, b: apply("minimum", a, b)),
    "lt": _both(lambda a, b: a < b),
    "leq": _both(lambda a, b: a <= b),
    "eq": _both(lambda a, b: a == b),
    "floor_div": Mode(lambda a, b: a // b, lambda a, b: apply("floor", a / b)),
    "mod": Mode(lambda a, b: a % b, lambda a, b: apply("fmod", a, b)),
    "abs_grad": _both(lambda a, b: where(a > 0, b, -b)),
    "switch_gt0": _both(lambda a, b: where(a > 0, b, 0)),
    "sigmoid_grad": _both(lambda a, b: a * (1 - a) * b),
    "tanh_grad": _both(lambda a, b: apply("fma", -a, a, 1) * b),
    "fuse_add_relu": _both(lambda a, b: apply("relu", a + b)),
    "shl": Mode(lambda a, b: a << b, None),
    "shr": Mode(lambda a, b: a >> b, None),
    "rmulh": Mode(lambda a, b: apply("rmulh", a, b), None),
    "true_div": Mode(None, lambda a, b: a / b),
    "pow": Mode(None, lambda a, b: apply("float", a) ** b),
    "atan2": Mode(None, lambda a, b: apply("atan2", a, b)),
    "log_sum_exp": Mode(None, lambda a, b: apply("log_sum_exp", a, b)),
    "fuse_add_sigmoid": Mode(None, lambda a, b: apply("sigmoid", a + b)),
    "fuse_add_tanh": Mode(None, lambda a, b: apply("tanh", a + b)),
    "fuse_add_h_swish": Mode(None, lambda a, b: apply("h_swish", a + b)),
    "fast_tanh_grad": Mode(None, _fast_tanh_grad),
    "h_swish_grad": Mode(None, h_swish_grad),
    "silu_grad": Mode(None, lambda a, b: b * apply("silu_slope", a)),
    "gelu_grad": Mode(None, lambda a, b: b * apply("gelu_slope", a)),
}
COMPARISONS = ("lt", "leq", "eq")
STEPS = (*COMPARISONS, "floor_div")


@functools.cache
def expression(mode: str, dtype: DType, rounds: tuple[bool, ...] = (False, False)) -> Expression:
    """Returns a mode whose steps are all computed as `dtype` is. The operands that it `rounds` first become one."""
    formula = MODES[mode].on_floats if is_float(dtype) else MODES[mode].on_integers
    assert formula is not None

    def in_one_type(*operands: Term) -> Term:
        operands[0].trace.step_type = (arithmetic(dtype) if is_float(dtype) else dtype).name
        return formula(
            *[rounded(x, dtype) if is_rounded else x for x, is_rounded in zip(operands, rounds, strict=True)]
        )

    traced = trace(in_one_type, ("a", "b"))
    if is_float(dtype):
        return traced
    nodes = [node._replace(spelling=EXACT) if node.function in COMPARISON_STEPS else node for node in traced.nodes]
    return Expression(nodes, traced.results, False)
