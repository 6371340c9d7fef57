"""Makes the post-op of a user's formula, from the function and its operands as they are now."""

import functools
from collections.abc import Sequence

import numpy as np

from xkern.core import dtypes, float_mode
from xkern.core.arrays import view_of
from xkern.core.conversion import is_lazy
from xkern.core.view import CPU
from xkern.formulas.expression import as_number
from xkern.formulas.promotion import ArgumentType
from xkern.ops.apply import apply
from xkern.ops.binding import number_type
from xkern.ops.devices import to_device
from xkern.ops.formula import scalar_type
from xkern.ops.fuse import Fused, Traced, dtype_of
from xkern.ops.fused_primitives import Fuse, Options
from xkern.plans import post_formula
from xkern.plans.post import Constant, PostOp, as_operand


def post_op(fused: Fused, operands: Sequence[object]) -> PostOp:
    """The post-op is made again for each call if the function reads from outside, or if arrays are read beforehand."""
    traced = fused.traced(1 + len(operands))
    if traced.expression.is_tuple:
        raise ValueError("post.formula: function must return one value, got a tuple")
    names = traced.expression.names[1:]
    checked = [as_operand(f"post.formula: {name}", x) for name, x in zip(names, operands, strict=False)]
    # A list is read now, as for any post-op.
    held = [
        x.values if isinstance(x, Constant) and x.shape else given for x, given in zip(checked, operands, strict=True)
    ]
    lists = tuple([isinstance(x, Constant) and bool(x.shape) for x in checked])
    op, reads_arrays = _made(traced, held, lists)
    if traced.reads == () and not reads_arrays:
        return op
    return op._replace(remake=functools.partial(_remade, fused, held, lists, None if reads_arrays else traced, op))


def _remade(fused: Fused, operands: Sequence[object], lists: Sequence[bool], last: Traced | None, op: PostOp) -> PostOp:
    traced = fused.traced(1 + len(operands))
    if traced is last:
        return op
    with float_mode.default():
        return _made(traced, operands, lists)[0]


def _type_of(name: str, given: object) -> ArgumentType:
    if type(given) in (bool, int, float):
        return scalar_type(number_type(given), huge=float)
    declared = dtype_of(given)  # which spares a lazy array from being read
    return view_of(name, given).dtype if declared is None else declared


def _made(traced: Traced, given: Sequence[object], lists: Sequence[bool]) -> tuple[PostOp, bool]:
    """Returns the post-op, and whether it holds what was computed from arrays."""
    operands, lists = [*map(as_number, given), *traced.numbers], [*lists, *[False] * len(traced.numbers)]
    triples = zip(traced.expression.names[1:], operands, lists, strict=True)
    types = [list if is_list else _type_of(f"post.formula: {name}", x) for name, x, is_list in triples]
    expression, kept, steps = post_formula.divided(traced.expression, tuple(types))
    found = [_constant(operands[i]) if isinstance(types[i], type) else operands[i] for i in kept]
    kinds = [_number_type(types[i]) for i in kept]
    reads_arrays = False
    for step, positions in steps:
        arrays = [operands[i] for i in positions if not isinstance(types[i], type)]
        arguments = [_beside(arrays[0], operands[i]) if lists[i] and arrays else operands[i] for i in positions]
        result = apply(Fuse, Options(step.text, dtypes.float64), arguments)
        found.append(result if arrays else _constant(result))
        kinds.append(None if arrays or result.ndim else float)
        reads_arrays |= bool(arrays)
    return PostOp("formula", operands=tuple(found), formula=expression.text, number_types=tuple(kinds)), reads_arrays


def _beside(array: object, values: object) -> object:
    """Returns the values of a list, which goes with any device, in the place of an array."""
    place = CPU if is_lazy(array) else view_of("post.formula: an operand", array).place
    return values if place == CPU else to_device(np.asarray(values), f"cuda:{place}")


def _number_type(given: ArgumentType) -> type | None:
    """An integer that float32 may not hold is taken for a float."""
    if not isinstance(given, type) or given is list:
        return None
    return given if given in (bool, int) else float


def _constant(given: object) -> Constant:
    values = np.asarray(given, dtypes.float64)
    return Constant(values.shape, values.tobytes())
