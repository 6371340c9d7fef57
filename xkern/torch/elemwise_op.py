"""Differentiable binary operators."""

import numpy as np
import torch
from torch import Tensor

from xkern.core.errors import named
from xkern.ops.elemwise import Elemwise, Options
from xkern.rules import formulas
from xkern.rules.operators import Arrays
from xkern.torch import schemas, sums
from xkern.torch.operators import Fields
from xkern.torch.public import call, traceable

_NUMBERS = (int, float, np.generic, torch.SymInt, torch.SymFloat)


class _Elemwise(sums.FormulaOperator[Options], formulas.Elemwise):
    # The number stands in for the operand that is None.
    released = "str mode, Tensor? a, Tensor? b, Scalar? number, str default_float='float32', int no_axes=0"
    omitted = ("order",)
    may_read_result = True

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        a, b = arrays
        if not isinstance(a, Tensor):
            return {**fields, "b": b, "number": a}
        return {**fields, "a": a, "b" if isinstance(b, Tensor) else "number": b}

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        operands = [fields["number"] if fields[name] is None else fields[name] for name in "ab"]
        return fields, operands


_elemwise = _Elemwise(Elemwise)


@traceable
def elemwise(mode: str, a: Tensor | float, b: Tensor | float) -> Tensor:
    """`xkern.elemwise`, differentiable in both operands to any order. One may be a number, also one of NumPy's.

    Types promote as in torch. Comparisons and "floor_div" have no derivative, and raise if asked for it.
    """
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return call(_elemwise, Options(mode, sums.default_float()), (a, b))
    if (isinstance(a, Tensor) and is_number(b)) or (isinstance(b, Tensor) and is_number(a)):
        operands = as_operand("elemwise", "number", a), as_operand("elemwise", "number", b)
        return call(_elemwise, Options(mode, sums.default_float()), operands)
    kinds = f"{type(a).__name__} and {type(b).__name__}"
    raise TypeError(f"elemwise: a and b must be torch tensors, or one of them a number, got {kinds}")


def is_number(value: object) -> bool:
    """Dynamo turns a NumPy scalar into an array of no axes, so that counts too."""
    return isinstance(value, _NUMBERS) or (isinstance(value, np.ndarray) and value.ndim == 0)


def as_operand(function: str, name: str, value: object) -> object:
    """Returns a tensor as it is, and a number as one of Python's that a schema can hold."""
    if isinstance(value, Tensor) or type(value) is float:
        return value
    value = value.item() if isinstance(value, (np.generic, np.ndarray)) else value
    if torch.compiler.is_dynamo_compiling():
        return value
    with named(function):
        return schemas.number(name, value)
