"""The derivatives of the binary modes. Where torch has the same function, they treat its corners as torch does."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import xkern as xk
from xkern.torch.registry import Promise, define, order_of

# Takes the result's gradient g, the operands a and b, and the result y. Those that a mode does not save are None.
Rule = Callable[[Any, Any, Any, Any], Tensor]


class Derivative(NamedTuple):
    saves: str  # which of a, b and y
    for_a: Rule
    for_b: Rule


def _apply(mode: str, a: Tensor, b: Tensor) -> Tensor:
    return torch.ops.xkern.elemwise(mode, a, b, None)


@define(
    "h_swish_of_sum_grad(Tensor a, Tensor b, Tensor g) -> Tensor",
    lambda a, b, g: Promise(g.shape, g.dtype, order_of(g)),
)
def _h_swish_of_sum_in_place(a: Tensor, b: Tensor, g: Tensor) -> Tensor:
    total = xk.binary.add(a, b, out=Promise(g.shape, g.dtype, order_of(g)).empty(g.device))
    return xk.binary.h_swish_grad(total, g, out=total)


def _h_swish_of_sum(g: Tensor, a: Tensor, b: Tensor, y: None) -> Tensor:
    """Unless a second derivative needs the sum, the gradient takes its memory."""
    if torch.is_grad_enabled():
        return _apply("h_swish_grad", _apply("add", a, b), g)
    return _h_swish_of_sum_in_place(a, b, g)


def _of_sum(saves: str, rule: Rule) -> Derivative:
    return Derivative(saves, rule, rule)


def _linear_in_b(mode: str, slope: Callable[[Tensor], Tensor] | None) -> Derivative:
    """For b·f(a). `slope` is f', or None if that is zero."""

    def for_a(g: Tensor, a: Tensor, b: Tensor, y: None) -> Tensor:
        return torch.zeros_like(g) if slope is None else g * b * slope(a)

    return Derivative("ab", for_a, lambda g, a, b, y: _apply(mode, a, g))


def _unless(loses: Tensor, tie: Tensor, g: Tensor) -> Tensor:
    return torch.where(tie, g / 2, g).masked_fill(loses, 0)


def _over_radius_squared(numerator: Tensor, a: Tensor, b: Tensor) -> Tensor:
    square = a * a + b * b
    return numerator / square.masked_fill(square == 0, math.inf)


def _fast_tanh_curvature(a: Tensor) -> Tensor:
    inverse = 1 / (a * a + 3)
    return (1 - 12 * inverse) * a * inverse * inverse * (16 / 3)


def _silu_curvature(a: Tensor) -> Tensor:
    upper, lower = (_apply("fuse_add_sigmoid", each, a.new_zeros(())) for each in (a, -a))
    return upper * lower * (2 + a * (lower - upper))


DERIVATIVES = {
    "add": _of_sum("", lambda g, a, b, y: g),
    "sub": Derivative("", lambda g, a, b, y: g, lambda g, a, b, y: -g),
    "mul": Derivative("ab", lambda g, a, b, y: _apply("mul", g, b), lambda g, a, b, y: _apply("mul", g, a)),
    "true_div": Derivative("ab", lambda g, a, b, y: _apply("true_div", g, b), lambda g, a, b, y: -g * (a / b / b)),
    "max": Derivative("ab", lambda g, a, b, y: _unless(a < b, a == b, g), lambda g, a, b, y: _unless(a > b, a == b, g)),
    "min": Derivative("ab", lambda g, a, b, y: _unless(a > b, a == b, g), lambda g, a, b, y: _unless(a < b, a == b, g)),
    "mod": Derivative("aby", lambda g, a, b, y: g, lambda g, a, b, y: -g * ((a - y) / b).round()),
    "pow": Derivative(
        "aby",
        lambda g, a, b, y: (g * b * _apply("pow", a, b - 1)).masked_fill(b == 0, 0),
        lambda g, a, b, y: (g * y * a.log()).masked_fill((a == 0) & (b >= 0), 0),
    ),
    "atan2": Derivative(
        "ab",
        lambda g, a, b, y: _over_radius_squared(g * b, a, b),
        lambda g, a, b, y: _over_radius_squared(-g * a, a, b),
    ),
    "log_sum_exp": Derivative(
        "ab",
        lambda g, a, b, y: g * _apply("fuse_add_sigmoid", a, -b),
        lambda g, a, b, y: g * _apply("fuse_add_sigmoid", b, -a),
    ),
    "fuse_add_relu": _of_sum("y", lambda g, a, b, y: _apply("switch_gt0", y, g)),
    "fuse_add_sigmoid": _of_sum("y", lambda g, a, b, y: _apply("sigmoid_grad", y, g)),
    "fuse_add_tanh": _of_sum("y", lambda g, a, b, y: _apply("tanh_grad", y, g)),
    "fuse_add_h_swish": _of_sum("ab", _h_swish_of_sum),
    **{
        mode: _linear_in_b(mode, slope)
        for mode, slope in {
            "abs_grad": None,
            "switch_gt0": None,
            "sigmoid_grad": lambda a: 1 - 2 * a,
            "tanh_grad": lambda a: -2 * a,
            "fast_tanh_grad": _fast_tanh_curvature,
            "h_swish_grad": lambda a: (a.abs() <= 3).to(a.dtype) * (1 / 3),
            "silu_grad": _silu_curvature,
            "gelu_grad": lambda a: (2 - a * a) * (a * a * -0.5).exp() * (1 / math.sqrt(2 * math.pi)),
        }.items()
    },
}
