"""Under torch.compile, follows the numbers that a formula reads from outside.

A guard has the formula traced again whenever an eager call would. The numbers that have been seen to change enter the
graph as tensors on the host, so that a new value compiles nothing, and turn back into numbers before a kernel runs.
"""

import torch
from torch import Tensor

from xkern.formulas import lifting
from xkern.formulas.captures import reach_of
from xkern.formulas.expression import parse
from xkern.ops.fuse import BY_KEY, Fused
from xkern.ops.primitive import Record
from xkern.rules.operators import Arrays
from xkern.torch import internals
from xkern.torch.internals import constant_result

_TENSOR_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_NUMBER_TYPES = {dtype: kind for kind, dtype in _TENSOR_TYPES.items()}


class _Formulas:
    """Its attribute `<key>_<count>` is the text that a fused function now has for so many arguments."""

    def __getattr__(self, name: str) -> str:
        key, _, count = name.partition("_")
        if key not in BY_KEY:
            raise AttributeError(name)
        fused = BY_KEY[key]
        traced = fused.traced(int(count))
        if vars(fused).get(f"held_trace_{count}") is not traced:
            with torch.inference_mode(False), internals.outside_transforms():
                tensors = [torch.tensor(x, dtype=_TENSOR_TYPES[type(x)], device="cpu") for x in traced.numbers]
            vars(fused).update({f"held_trace_{count}": traced, f"held_numbers_{count}": tuple(tensors)})
        return traced.expression.text


formulas = _Formulas()


@constant_result
def _guarded(key: str, count: int) -> tuple[str, bool, bool]:
    """Returns the formula, whether it gives a tuple, and whether it takes held numbers. Dynamo does not look inside.

    The formula is empty if the compiled code has changed what it reads, since that takes effect only after the graph.
    """
    fused = BY_KEY[key]
    expression, _, reads, _ = fused.traced(count)
    if reads == ():
        return fused.expression(count).text, expression.is_tuple, False
    objects, names = reach_of(fused)
    for changed, attributes in internals.pending_changes():
        if (changed is None or changed in objects) and (not attributes or attributes & names):
            return "", False, False
    if torch.compiler.is_exporting():
        return fused.expression(count).text, expression.is_tuple, False
    text = getattr(formulas, f"{key}_{count}")
    internals.guard_attribute(__name__, "formulas", f"{key}_{count}")
    return text, parse(text).is_tuple, len(parse(text).names) > count


def _now(fused: Fused, count: int) -> tuple[str, bool, tuple[object, ...]]:
    expression, numbers, _, _ = fused.traced(count)
    return expression.text, expression.is_tuple, numbers


_outside_graph = internals.outside_graph(_now, "the compiled code changes a number that a fused function reads")


def compiled(fused: Fused, count: int) -> tuple[str, bool, tuple[object, ...]]:
    """Returns the formula for so many arguments, whether it gives a tuple, and its further arguments, to Dynamo."""
    formula, is_tuple, takes_numbers = _guarded(fused.key, count)
    if not formula:
        return _outside_graph(fused, count)
    return formula, is_tuple, getattr(fused, f"held_numbers_{count}") if takes_numbers else ()


def with_numbers(options: Record, arguments: Arrays, reads_values: bool) -> Arrays:
    """Returns a formula's arguments, with a number for each tensor that holds one. Without values, each is 1."""
    formula = getattr(options, "formula", "")  # a binary mode has none
    if lifting.NAME not in formula:
        return arguments
    return [
        (x.item() if reads_values else _NUMBER_TYPES[x.dtype](1))
        if name == lifting.NAME and isinstance(x, Tensor)
        else x
        for name, x in zip(parse(formula).names, arguments, strict=True)
    ]
