"""Post-ops: steps that `resample`, `remap` and `warp` apply to each value v before it is rounded to the output type.

An operand is an array, a list or a number, and broadcasts against the output.
"""

import math as _math
from collections.abc import Callable as _Callable
from typing import Any as _Any

from xkern.core import checks as _options
from xkern.core import dtypes as _dtypes
from xkern.core import float_mode as _float_mode
from xkern.core import hints as _hints
from xkern.formulas import post as _formulas
from xkern.ops.fuse import fuse as _fuse
from xkern.ops.post_formula import post_op as _formula_post_op
from xkern.plans.post import PostOp as _PostOp
from xkern.plans.post import as_operand as _as_operand
from xkern.plans.post import as_statistic as _as_statistic

__all__ = ["binary", "eltwise", "formula", "normalize", "prelu", "sum"]


# The α and β of the usual function, where they are not both 0. None stands for one that has no usual value.
_DEFAULTS: dict[str, tuple[float, float | None]] = {
    "elu": (1, 0),
    "linear": (1, 0),
    "swish": (1, 0),
    "soft_relu": (1, 0),
    "hardsigmoid": (1 / 6, 0.5),
    "hardswish": (1 / 6, 0.5),
    "pow": (1, None),
    "clip": (0, None),
}


def _scalar(name: str, given: _Any) -> float:
    number = _options.real(name, given, finite=False)
    if _math.isnan(number):
        raise ValueError(f"{name} must be a number, got NaN")
    return number + 0.0  # -0 equals 0, so it must also act as 0 for plans to be cached


@_float_mode.default()
def sum(scale: float = 1, zero_point: int = 0) -> _PostOp:
    """v + scale·(d - zero_point), where d is what `out` held before the call."""
    whole = _options.integer("post.sum: zero_point", zero_point)
    return _PostOp("sum", _scalar("post.sum: scale", scale), _options.real("post.sum: zero_point", whole))


@_float_mode.default()
def eltwise(name: _hints.EltwiseName, alpha: float | None = None, beta: float | None = None) -> _PostOp:
    """A function of v, such as "relu", "linear" (alpha·v + beta), "clip" or "gelu_erf".

    A parameter that is left out has its usual value. "pow" needs its exponent as `beta`, and "clip" its upper bound.
    """
    chosen = _options.choice("post.eltwise: name", name, (*_formulas.ELTWISE, "clip_v2")).removesuffix("_v2")
    usual_alpha, usual_beta = _DEFAULTS.get(chosen, (0, 0))
    alpha, beta = usual_alpha if alpha is None else alpha, usual_beta if beta is None else beta
    if beta is None:
        raise ValueError(f"post.eltwise: {chosen!r} needs beta, its {'exponent' if chosen == 'pow' else 'upper bound'}")
    alpha, beta = _scalar("post.eltwise: alpha", alpha), _scalar("post.eltwise: beta", beta)
    if chosen == "clip" and alpha > beta:
        raise ValueError(f"post.eltwise: 'clip' needs alpha <= beta, got alpha={alpha} and beta={beta}")
    if chosen == "soft_relu" and not _dtypes.rounded(alpha, _dtypes.float32):
        raise ValueError(f"post.eltwise: 'soft_relu' needs an alpha that is not 0 as a float32, got {alpha}")
    return _PostOp(chosen, alpha, beta)


@_float_mode.default()
def binary(name: _hints.BinaryName, operand: _Any, condition: _Any = None) -> _PostOp:
    """Arithmetic on, or a comparison of, v and `operand`. "select" keeps v where `condition` is not 0."""
    chosen = _options.choice("post.binary: name", name, _formulas.BINARY)
    if chosen == "select" and condition is None:
        raise ValueError("post.binary: 'select' needs a condition, got None")
    if chosen != "select" and condition is not None:
        raise ValueError(f"post.binary: condition goes only with 'select', got one with {chosen!r}")
    conditions = () if condition is None else (_as_operand("post.binary: condition", condition),)
    return _PostOp(chosen, operands=(_as_operand("post.binary: operand", operand), *conditions))


@_float_mode.default()
def formula(function: _Callable[..., _Any], *operands: _Any) -> _PostOp:
    """`function(v, *operands)`, for a function of `xkern.fuse` that gives one value."""
    return _formula_post_op(_fuse(function), operands)


@_float_mode.default()
def normalize(mean: _hints.Reals, std: _hints.Reals) -> _PostOp:
    """(v - mean) / std, for a float result in any layout. Each is one number, or one for each channel."""
    means, deviations = _as_statistic("post.normalize: mean", mean), _as_statistic("post.normalize: std", std)
    if not deviations.values.all():
        raise ValueError(f"post.normalize: std must not be 0, got {_options.shown(std)}")
    return _PostOp("normalize", operands=(means, deviations))


@_float_mode.default()
def prelu(operand: _Any) -> _PostOp:
    """v if v >= 0, else v·operand."""
    return _PostOp("prelu", operands=(_as_operand("post.prelu: operand", operand),))
