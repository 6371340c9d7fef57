"""What the operators of formulas share in torch, and the one that evaluates their derivatives."""

import itertools
import json
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from xkern.core import dtypes
from xkern.core.arrays import Order
from xkern.core.lru import keep
from xkern.formulas.expression import Number
from xkern.ops.apply import apply
from xkern.ops.primitive import Numbers, OptionsT
from xkern.ops.replay import replayed
from xkern.ops.sums import Options, Sums
from xkern.rules import formulas
from xkern.rules.operators import Arrays, Results
from xkern.torch.captures import with_numbers
from xkern.torch.framework import XKERN_TYPES
from xkern.torch.internals import constant_result
from xkern.torch.operators import Fields, TorchOperator
from xkern.torch.promises import Promise, measured, order_of

_MOST_ORDERS = 256
_orders: dict[Hashable, tuple[int, ...]] = {}  # by shapes and strides
_FLOAT_NAMES = {each: dtype.name for each, dtype in XKERN_TYPES.items() if dtypes.is_float(dtype)}


def spelled_arguments(arguments: Arrays) -> Fields:
    """Returns a formula's arguments as the `tensors`, `numbers`, `numbers_at` and `fixed` of a schema.

    A model can be stored with neither an empty list of scalars nor a mixed one, and traced with none. There the numbers
    go into `fixed`, as JSON, which has a null for each symbolic one.
    """
    numbers_at = [i for i, each in enumerate(arguments) if not isinstance(each, Tensor)]
    tensors, numbers, fixed = [x for x in arguments if isinstance(x, Tensor)], [arguments[i] for i in numbers_at], ""
    if numbers and (torch.jit.is_tracing() or torch.compiler.is_exporting()):
        from torch.fx.experimental.symbolic_shapes import has_static_value

        fixed = _spelled(*[each if has_static_value(each) else None for each in numbers])
        numbers = [each for each in numbers if not has_static_value(each)]
    return {"tensors": tensors, "numbers": numbers or None, "numbers_at": numbers_at, "fixed": fixed}


@constant_result
def _spelled(*numbers: Number | None) -> str:
    return json.dumps(numbers)


def read_arguments(fields: Fields) -> Arrays:
    """Undoes `spelled_arguments`."""
    arguments, numbers = list(fields["tensors"]), fields["numbers"] or ()
    if fields["fixed"]:
        symbolic = iter(numbers)
        numbers = [next(symbolic) if each is None else each for each in json.loads(fields["fixed"])]
    for position, number in zip(fields["numbers_at"], numbers, strict=True):
        arguments.insert(position, number)
    return arguments


def promised_order(arguments: Arrays, are_real: bool) -> Order:
    """Returns a result's order: channels-last if the largest tensors are, or else C's. It is None if all lie so.

    The sizes of tensors that `are_real` are not symbolic, and so can be keys.
    """
    for each in arguments:
        if isinstance(each, Tensor) and not each.is_contiguous():
            break
    else:
        return None
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    if not are_real:
        return _order(tensors)
    key = tuple([(each.shape, each.stride()) for each in tensors])
    return _orders.get(key) or keep(_orders, key, _order(tensors), _MOST_ORDERS)


def _order(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    rank = max(each.ndim for each in tensors)
    moves = [any(x.ndim >= -axis and x.shape[axis] != 1 for x in tensors) for axis in range(-rank, 0)]
    orders = {order_of(x) for x in tensors if [bool(length != 1) for length in x.shape] == moves}
    return (orders.pop() if len(orders) == 1 else None) or tuple(range(rank))


def default_float() -> str:
    return _FLOAT_NAMES[torch.get_default_dtype()]


class FormulaOperator(TorchOperator[OptionsT]):
    """The operator of a `Formula`, whose last number is the order of its results."""

    def _with_order(self, order: Order, numbers: Numbers) -> Numbers:
        return () if order is None else (order,)

    def placed(self, arguments: Sequence[object]) -> Sequence[Tensor]:
        options, arrays, _ = self.decode(arguments)
        return [each for each in with_numbers(options, arrays, False) if isinstance(each, Tensor)]

    @replayed
    def run(self, options: OptionsT, arrays: Arrays, numbers: Numbers) -> Results:
        arrays = with_numbers(options, arrays, True)
        result = apply(self.primitive_type, options, arrays, self._with_order(promised_order(arrays, True), numbers))
        return result if not self.gives_list else list(result) if type(result) is tuple else [result]

    def predict(self, options: OptionsT, arrays: Arrays, numbers: Numbers) -> list[Promise]:
        arrays = with_numbers(options, arrays, False)
        return measured(self.primitive_type, options, arrays, self._with_order(promised_order(arrays, False), numbers))


class _Sums(FormulaOperator[Options], formulas.Sums):
    # `types` names the working type, and then each result's. `sizes` has the shape over which the formula is
    # evaluated, and then each result's, with as many axes as `ranks` says.
    released = (
        "str formula, Tensor[] tensors, Scalar[]? numbers, int[] numbers_at, str types, SymInt[] sizes, int[] ranks, "
        "str fixed=''"
    )
    omitted = ("work", "results", "has_out", "shape", "shapes", "order")

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        shapes, types = [fields["shape"], *fields["shapes"]], [fields["work"], *fields["results"]]
        sizes = {"sizes": [n for shape in shapes for n in shape], "ranks": [*map(len, shapes)]}
        return {**fields, **spelled_arguments(arrays), **sizes, "types": " ".join([each.name for each in types])}

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        work, *results = [dtypes.BY_NAME[each] for each in fields["types"].split()]
        edges = itertools.pairwise([0, *itertools.accumulate(fields["ranks"])])
        shape, *shapes = [fields["sizes"][start:end] for start, end in edges]
        fields |= {"work": work, "results": tuple(results), "shape": shape, "shapes": shapes}
        return fields, read_arguments(fields)

    def _with_order(self, order: Order, numbers: Numbers) -> Numbers:
        shape, shapes = numbers[0], numbers[1]
        return shape, shapes, order if order is None or len(order) == len(shape) else tuple(range(len(shape)))


_sums = _Sums(Sums, "sums")
