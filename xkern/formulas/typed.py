"""Gives an expression types, which makes it a `Graph`.

Arithmetic is done in one working type. Until they meet arithmetic, bools stay bool and integers keep their own types,
so that they compare exactly. What a bitwise operator reads is computed in integers, also in a formula of floats.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xkern.core import checks, dtypes
from xkern.core.dtypes import DType, bool_, float64, int64, is_float, uint8, uint64
from xkern.formulas.convert import convert, stored
from xkern.formulas.expression import Expression, Node, Number
from xkern.formulas.functions import FUNCTIONS, literal_power, whole_power
from xkern.formulas.graph import Graph, inline_or_call, record
from xkern.formulas.value import Value, maximum, minimum, where

# An array's dtype, or the type of a number: bool, int, float, or np.uint64 for an int beyond the range of int64.
ArgumentType: TypeAlias = DType | type

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {name: getattr(operator, name) for name in "lt le eq ne".split()}
_LOGICAL = ("and", "or", "xor", "invert")
_CARRIERS: dict[type, DType] = {bool: bool_, int: int64, np.uint64: uint64}


class Typed(NamedTuple):
    graph: Graph  # it takes and gives a bool as a byte
    expression: Expression
    types: tuple[ArgumentType, ...]
    work: DType
    results: tuple[DType, ...]
    ranges: tuple[tuple[int, DType], ...]  # the position of each integer number that must fit a type, and that type


def _is_float_type(given: ArgumentType) -> bool:
    return given is float if isinstance(given, type) else is_float(given)


def integer_type(expression: Expression, types: Sequence[ArgumentType]) -> DType:
    """That to which the integers among the arguments promote. It is float64 for int64 with uint64."""
    arrays = [each for each in types if not isinstance(each, type) and not is_float(each)]
    if any(each.kind != "b" for each in arrays):
        return dtypes.CANONICAL[np.result_type(*arrays)]
    numbers = [*(each for each in types if isinstance(each, type)), *(type(node.number) for node in expression.nodes)]
    return uint64 if np.uint64 in numbers else int64 if int in numbers else uint8


def _is_whole_power(expression: Expression, node: Node) -> bool:
    exponent = expression.nodes[node.operands[1]].number if node.function == "pow" else None
    return isinstance(exponent, int) and exponent >= 0


def needs_floats(expression: Expression) -> bool:
    """Tells whether it has a float literal, or a function that integers lack."""
    return any(
        type(node.number) is float
        or (node.function in FUNCTIONS and not FUNCTIONS[node.function].on_integers)
        and not _is_whole_power(expression, node)
        for node in expression.nodes
    )


def _bools(expression: Expression, types: Sequence[ArgumentType]) -> list[bool]:
    """Tells whether each node is a bool."""
    found = [each is bool if isinstance(each, type) else each == bool_ for each in types]
    for node in expression.nodes[len(types) :]:
        if node.function in (*_LOGICAL, "where"):
            found.append(all(found[each] for each in node.operands[node.function == "where" :]))
        else:
            found.append(node.function in _COMPARISONS or type(node.number) is bool)
    return found


def result_types(expression: Expression, types: Sequence[ArgumentType], dtype: DType) -> tuple[DType, ...]:
    """`dtype` for each result that is not a bool."""
    bools = _bools(expression, types)
    return tuple([bool_ if bools[each] else dtype for each in expression.results])


def _limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype == bool_ else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def check_range(name: str, number: Number, dtype: DType) -> None:
    low, high = _limits(dtype)
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low} to {high} for {dtype}, got {checks.shown(number)}")


def _compare_within(function: str, a: Value | int, b: Value | int, dtype: DType, like: Value) -> Value:
    """Integers of any types. One is of `dtype`, and the other is compared in that type unless it is out of range."""
    (low, high), compare = _limits(dtype), _COMPARISONS[function]
    is_first = not isinstance(a, Value) or a.dtype != dtype
    own, other = (b, a) if is_first else (a, b)
    assert isinstance(own, Value)

    def outcome(sign: int) -> Value:
        return like.target.constant(compare(sign, 0) if is_first else compare(0, sign), bool_)

    if not isinstance(other, Value):
        return compare(a, b) if low <= other <= high else outcome(-1 if other < low else 1)
    result = compare(other.astype(dtype), own) if is_first else compare(own, other.astype(dtype))
    if _limits(other.dtype)[0] < low:
        result = where(other < low, outcome(-1), result)
    return where(other > high, outcome(1), result) if _limits(other.dtype)[1] > high else result


def _saturated(x: Value, dtype: DType) -> Value:
    """`convert`, which also keeps an integer within the range of another integer type."""
    if x.dtype.kind in "iu" and dtype.kind in "iu":
        (low, high), (least, most) = _limits(dtype), _limits(x.dtype)
        x = maximum(x, low) if least < low else x
        x = minimum(x, high) if most > high else x
    return convert(x, dtype).astype(stored(dtype))


class _Lowering:
    """A node's value is a `Value`, or the number itself for a literal."""

    def __init__(self, expression: Expression, types: Sequence[ArgumentType], work: DType) -> None:
        self._expression, self._types, self._work = expression, types, work
        self._integer = integer_type(expression, types) if is_float(work) else work
        self._bools = _bools(expression, types)
        self._values: dict[tuple[int, DType], Any] = {}  # by node, and the type in which its arithmetic is done
        self.ranges: dict[int, DType] = {}

    def _operand_types(self, index: int, dtype: DType) -> list[DType]:
        function, operands, _ = self._expression.nodes[index]
        if self._bools[index]:
            return [self._work] * len(operands)
        if function == "where":
            return [self._work, dtype, dtype]
        return [self._integer if function in FUNCTIONS and not FUNCTIONS[function].on_floats else dtype] * len(operands)

    def evaluate(self, arguments: Sequence[Value], results: Sequence[DType]) -> list[Value]:
        nodes, self._any = self._expression.nodes, arguments[0]
        wanted: list[dict[DType, None]] = [{} for _ in nodes]
        for index in self._expression.results:
            wanted[index][self._work] = None
        for index in reversed(range(len(nodes))):
            for dtype in wanted[index]:
                for operand, needed in zip(nodes[index].operands, self._operand_types(index, dtype), strict=True):
                    wanted[operand][needed] = None
        for index in range(len(nodes)):
            for dtype in wanted[index]:
                if index < len(arguments):
                    self._values[index, dtype] = arguments[index] != 0 if self._bools[index] else arguments[index]
                else:
                    self._values[index, dtype] = self._node(index, dtype)
        return [self._result(*pair) for pair in zip(self._expression.results, results, strict=True)]

    def _result(self, index: int, dtype: DType) -> Value:
        if self._bools[index]:
            through = dtypes.arithmetic(dtype) if is_float(dtype) else stored(dtype)
            return convert(self._number(index, self._work, through), stored(dtype))
        return _saturated(self._number(index, self._work, self._work), dtype)

    def _number(self, index: int, computed_in: DType, dtype: DType) -> Value:
        """Returns a node's value as a `dtype`."""
        value = self._values[index, computed_in]
        if not is_float(dtype) and (is_float(value.dtype) if isinstance(value, Value) else type(value) is float):
            raise TypeError("& | ^ ~ << and >> take integers or bools, got a float; put comparisons in brackets")
        if not isinstance(value, Value):
            if is_float(dtype):
                return self._any.target.constant(float(dtypes.rounded(float(value), dtype)), dtype)
            check_range("each number in the formula", value, dtype)
            return self._any.target.constant(value, dtype)
        if value.dtype == bool_:
            return where(value, 1, value.target.constant(0, dtype))
        if index < len(self._types) and isinstance(self._types[index], type) and not is_float(dtype):
            self.ranges[index] = dtype
        return convert(value, dtype)

    def _truth(self, index: int) -> Value:
        value = self._values[index, self._work]
        if not isinstance(value, Value):
            return self._any.target.constant(bool(value), bool_)
        return value if value.dtype == bool_ else convert(value, dtypes.arithmetic(value.dtype, self._work)) != 0

    def _node(self, index: int, dtype: DType) -> Value | Number | None:
        node = self._expression.nodes[index]
        function, operands, _ = node
        if function == "literal":
            return node.number
        if function in _COMPARISONS:
            return self._compare(function, *operands)
        if function == "where":
            branches = [self._truth(x) if self._bools[index] else self._number(x, dtype, dtype) for x in operands[1:]]
            return where(self._truth(operands[0]), *branches)
        on_integers, on_floats = FUNCTIONS[function]
        if self._bools[index]:
            assert on_integers is not None
            return on_integers(*map(self._truth, operands))
        dtype = self._operand_types(index, dtype)[0]
        if function == "pow" and (exponent := self._expression.nodes[operands[1]].number) is not None:
            if is_float(dtype):
                return literal_power(self._number(operands[0], dtype, dtype), float(dtypes.rounded(exponent, dtype)))
            if _is_whole_power(self._expression, node):
                return whole_power(self._number(operands[0], dtype, dtype), int(exponent))
        if (compute := on_floats if is_float(dtype) else on_integers) is None:
            cause = "int64 and uint64, which promote to float64" if is_float(dtype) else "a float"
            raise TypeError(f"& | ^ ~ << and >> take integers or bools, got {cause}")
        return inline_or_call(compute, *[self._number(each, dtype, dtype) for each in operands])

    def _compare(self, function: str, *operands: int) -> Value:
        a, b = given = [self._values[each, self._work] for each in operands]
        values = [each for each in given if isinstance(each, Value)]
        if not values:
            return self._any.target.constant(_COMPARISONS[function](a, b), bool_)
        if float in map(type, given) or any(is_float(each.dtype) for each in values):
            return _COMPARISONS[function](*[self._number(each, self._work, self._work) for each in operands])
        if isinstance(a, Value) and a.dtype == bool_ and not isinstance(b, Value) and b == 0 and function != "lt":
            return a if function == "ne" else ~a
        a, b = given = [x.astype(uint8) if isinstance(x, Value) and x.dtype == bool_ else x for x in given]
        # The type of an array rather than that of a number, which is wider.
        is_array = [index >= len(self._types) or not isinstance(self._types[index], type) for index in operands]
        ranked = [
            (array, x.dtype.itemsize, x.dtype) for x, array in zip(given, is_array, strict=True) if isinstance(x, Value)
        ]
        return _compare_within(function, a, b, max(ranked, key=lambda rank: rank[:2])[2], self._any)


@functools.lru_cache(maxsize=256)
def typed(
    expression: Expression,
    types: tuple[ArgumentType, ...],
    work: DType,
    results: tuple[DType, ...],
    float_numbers: DType | None = None,
) -> Typed:
    """A float number is passed as `float_numbers`, by default the working type, and an integer one in 64 bits."""
    lowering = _Lowering(expression, types, work)
    carriers = {**_CARRIERS, float: work if float_numbers is None else float_numbers}
    inputs = [stored(carriers[each] if isinstance(each, type) else each) for each in types]
    graph = record(lambda *arguments: lowering.evaluate(arguments, results), *inputs)
    return Typed(graph, expression, types, work, results, tuple(lowering.ranges.items()))


def data_type(expression: Expression, types: Sequence[ArgumentType]) -> DType:
    """Returns the type of a user's formula: that to which its float arrays promote, or else its integers."""
    floats = {each for each in types if not isinstance(each, type) and is_float(each)}
    if floats:
        return floats.pop() if len(floats) == 1 else dtypes.arithmetic(*floats)
    return float64 if any(map(_is_float_type, types)) or needs_floats(expression) else integer_type(expression, types)


def has_bitwise(expression: Expression) -> bool:
    return any(node.function in FUNCTIONS and not FUNCTIONS[node.function].on_floats for node in expression.nodes)
