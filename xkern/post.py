"""Post-ops: steps that `xkern.resample` applies to each interpolated value v before it is rounded to the output type.

An operand is an array, a list or a number, and broadcasts against the output.
"""

import math as _math
from typing import Any as _Any

from xkern.core import dtypes as _dtypes
from xkern.core import hints as _hints
from xkern.core import options as _options
from xkern.formulas import post as _formulas
from xkern.plans.post import PostOp as _PostOp
from xkern.plans.post import as_operand as _as_operand

__all__ = ["binary", "eltwise", "prelu", "sum"]


def _scalar(name: str, given: _Any) -> float:
    number = _options.real(name, given, finite=False)
    if _math.isnan(number):
        raise ValueError(f"{name} must be a number, got NaN")
    return number + 0.0  # -0 equals 0, so it must also act as 0 for plans to be cached


def sum(scale: float = 1, zero_point: int = 0) -> _PostOp:
    """v + scale·(d - zero_point), where d is what `out` held before the call."""
    whole = _options.integer("post.sum: zero_point", zero_point)
    return _PostOp("sum", _scalar("post.sum: scale", scale), _options.real("post.sum: zero_point", whole))


def eltwise(name: _hints.EltwiseName, alpha: float = 0, beta: float = 0) -> _PostOp:
    """A function of v, such as "relu", "linear" (alpha·v + beta), "clip" or "gelu_erf"."""
    chosen = _options.choice("post.eltwise: name", name, (*_formulas.ELTWISE, "clip_v2")).removesuffix("_v2")
    alpha, beta = _scalar("post.eltwise: alpha", alpha), _scalar("post.eltwise: beta", beta)
    if chosen == "clip" and alpha > beta:
        raise ValueError(f"post.eltwise: 'clip' needs alpha <= beta, got alpha={alpha} and beta={beta}")
    if chosen == "soft_relu" and not _dtypes.rounded(alpha, _dtypes.float32):
        raise ValueError(f"post.eltwise: 'soft_relu' needs an alpha that is not 0 as a float32, got {alpha}")
    return _PostOp(chosen, alpha, beta)


def binary(name: _hints.BinaryName, operand: _Any, condition: _Any = None) -> _PostOp:
    """Arithmetic on, or a comparison of, v and `operand`. "select" keeps v where `condition` is not 0."""
    chosen = _options.choice("post.binary: name", name, _formulas.BINARY)
    if chosen == "select" and condition is None:
        raise ValueError("post.binary: 'select' needs a condition, got None")
    if chosen != "select" and condition is not None:
        raise ValueError(f"post.binary: condition goes only with 'select', got one with {chosen!r}")
    conditions = () if condition is None else (_as_operand("post.binary: condition", condition),)
    return _PostOp(chosen, operands=(_as_operand("post.binary: operand", operand), *conditions))


def prelu(operand: _Any) -> _PostOp:
    """v if v >= 0, else v·operand."""
    return _PostOp("prelu", operands=(_as_operand("post.prelu: operand", operand),))
