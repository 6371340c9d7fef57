"""Turns an expression whose steps have types into the `Graph` that back ends compile.

Most steps are computed in the type that they name. A *widened* step is on integers and must not wrap: its *lanes* are
the quickest type that holds its `bounds`. If no type is sure to, it also has an *estimate* in float64, which a float
step reads in place of the integer wherever that has wrapped.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xkern.core import checks, dtypes
from xkern.core.dtypes import DType, bool_, float32, float64, int32, int64, is_float, uint8, uint64
from xkern.formulas import bounds
from xkern.formulas.bounds import SMALL_INTEGERS, Bounds, holds, limits
from xkern.formulas.convert import convert, stored
from xkern.formulas.expression import COMPARISONS, LOGICAL, Expression, Node, Number
from xkern.formulas.functions import FUNCTIONS, literal_power, power_by_squaring, whole_power
from xkern.formulas.graph import Graph, inline_or_call, reached, record
from xkern.formulas.promotion import EXACT, NUMBER_TYPES, UNBOUNDED, WIDENED, ArgumentType, float_type
from xkern.formulas.value import Value, maximum, minimum, where

_COMPARISONS: dict[str, Callable[..., Value]] = {name: getattr(operator, name) for name in COMPARISONS}
_MODULAR = ("add", "sub", "mul", "neg", "fma", "pow", "where")  # their low bits are right even if an operand wrapped
_CHOICES = ("abs", "maximum", "minimum", "at_least", "at_most", "relu", "sign", "detach")
_ESTIMATE_ERROR = 2.0**-40  # more than some roundings in float64 add up to
_WHOLE_FLOATS = 2**53  # float64 holds every integer up to here


class Check(NamedTuple):
    """An integer that is passed as a number, or computed from such, and that must be within some bounds."""

    node: int
    low: int
    high: int
    purpose: str


class Typed(NamedTuple):
    graph: Graph  # it takes and gives a bool as a byte
    expression: Expression
    types: tuple[ArgumentType, ...]
    results: tuple[DType, ...]
    checks: tuple[Check, ...]


def enforce(check: Check, name: str, number: Number) -> None:
    if not check.low <= number <= check.high:
        raise ValueError(f"{name} must be from {check.low} to {check.high} {check.purpose}, got {checks.shown(number)}")


@functools.lru_cache(maxsize=256)
def enforce_computed(check: Check, expression: Expression, numbers: tuple[int | None, ...]) -> None:
    """Does the steps that lead to the checked one, exactly. `numbers` has None for each argument that is no integer."""
    spans: dict[int, Bounds] = {}
    for index in reached(expression.nodes, [check.node], lambda node: node.operands):
        node = expression.nodes[index]
        number = numbers[index] if index < len(numbers) else node.number
        if isinstance(number, int):
            spans[index] = number, number
        elif not node.operands or float_type(node) or node.spelling == "bool":  # only its truth counts
            spans[index] = 0, 1
        else:
            spans[index] = bounds.of_step(node.function, [spans[each] for each in node.operands])
    for end in spans[check.node]:
        enforce(check, "each number that the formula computes", end)


def _compare_within(function: str, a: Value | int, b: Value | int, dtype: DType) -> Value:
    """Integers of any types. One is of `dtype`, and the other is compared in that type unless it is out of range."""
    (low, high), compare = limits(dtype), _COMPARISONS[function]
    is_first = not isinstance(a, Value) or a.dtype != dtype
    own, other = (b, a) if is_first else (a, b)
    assert isinstance(own, Value)

    def outcome(sign: int) -> Value:
        return own.target.constant(bool(compare(sign, 0) if is_first else compare(0, sign)), bool_)

    if not isinstance(other, Value):
        return compare(a, b) if low <= other <= high else outcome(-1 if other < low else 1)
    result = compare(other.astype(dtype), own) if is_first else compare(own, other.astype(dtype))
    if limits(other.dtype)[0] < low:
        result = where(other < low, outcome(-1), result)
    return where(other > high, outcome(1), result) if limits(other.dtype)[1] > high else result


def saturated(x: Value, dtype: DType) -> Value:
    """`convert`, which also keeps an integer within the range of another integer type."""
    if x.dtype.kind in "iu" and dtype.kind in "iu":
        (low, high), (least, most) = limits(dtype), limits(x.dtype)
        x = maximum(x, low) if least < low else x
        x = minimum(x, high) if most > high else x
    return convert(x, dtype).astype(stored(dtype))


def _widened_lanes(node: Node, operands: Sequence[Bounds], result: Bounds, has_signed_array: bool) -> DType:
    """Returns the quickest type in which a step has the value that it has in int64, or a truer one."""
    low, high = bounds.hull([*operands, result])
    if holds(int32, low, high):
        return int32
    is_multiplied_out = node.function != "pow" or operands[1] == (2, 2)
    if node.function in (*_MODULAR, *_CHOICES) and is_multiplied_out and max(-low, high) <= _WHOLE_FLOATS:
        return float64  # most processors cannot convert vectors of int64
    if holds(uint64, low, high):
        return int64 if holds(int64, low, high) else uint64
    if all(holds(int64, *each) for each in operands):
        return int64
    if node.function in (*_MODULAR, *LOGICAL):
        return int64 if low < 0 else uint64
    return float64 if node.function in _CHOICES else int64 if has_signed_array else uint64


class _Lowering:
    """Evaluates the nodes in order. A node's value is a `Value`, or the number itself if that is known."""

    def __init__(self, expression: Expression, types: Sequence[ArgumentType]) -> None:
        self._expression, self._types = expression, types
        self._values: list[Value | Number] = []
        self._bounds: dict[int, Bounds] = {}  # of the integers that are known to need less than their type
        self._as_floats: dict[int, Value] = {}  # of the widened steps whose integer may be wrong
        self._has_low_bits: dict[int, Value] = {}  # whether at least the low bits of such an integer are right
        self._is_number = [isinstance(each, type) for each in types]
        for node in expression.nodes[len(types) :]:
            self._is_number.append(all(self._is_number[each] for each in node.operands))
        self.checks: dict[Check, None] = {}

    def evaluate(self, arguments: Sequence[Value], results: Sequence[DType]) -> list[Value]:
        self._constant, needed = arguments[0].target.constant, {*self._expression.used}
        for index, (argument, given) in enumerate(zip(arguments, self._types, strict=True)):
            is_bool = given is bool if isinstance(given, type) else given == bool_
            self._values.append(argument != 0 if is_bool and index in needed else argument)
            if given is int:
                self._bounds[index] = -SMALL_INTEGERS, SMALL_INTEGERS - 1
        for index in range(len(arguments), len(self._expression.nodes)):
            self._values.append(self._node(index))
        return [self._result(*pair) for pair in zip(self._expression.results, results, strict=True)]

    def _result(self, index: int, dtype: DType) -> Value:
        value = self._values[index]
        if isinstance(value, Value) and value.dtype != bool_:
            return saturated(self._as_floats.get(index, value) if is_float(dtype) else value, dtype)
        return convert(self._as(index, dtypes.arithmetic(dtype) if is_float(dtype) else stored(dtype)), stored(dtype))

    def _span(self, index: int) -> Bounds:
        """Returns the bounds of an integer. It may be held in float lanes."""
        value = self._values[index]
        if not isinstance(value, Value):
            return int(value), int(value)
        return self._bounds.get(index) or limits(int64 if is_float(value.dtype) else value.dtype)

    def _require(self, index: int, low: int, high: int, purpose: str) -> None:
        """Sees to it that an operand is within bounds, if it is a number."""
        value, check = self._values[index], Check(index, low, high, purpose)
        if not isinstance(value, Value):
            enforce(check, "each number in the formula", value)
        elif self._is_number[index] and value.dtype != bool_:
            self.checks[check] = None

    def _as(self, index: int, dtype: DType) -> Value:
        """Returns a node's value as a `dtype`. An integer wraps."""
        value = self._as_floats.get(index, self._values[index]) if is_float(dtype) else self._values[index]
        if not isinstance(value, Value):
            if is_float(dtype):
                return self._constant(float(dtypes.rounded(float(value), dtype)), dtype)
            low, high = limits(dtype)
            return self._constant((int(value) - low) % (high - low + 1) + low, dtype)
        if value.dtype == bool_:
            return where(value, 1, value.target.constant(0, dtype))
        return convert(value, dtype)

    def _fitted(self, index: int, dtype: DType) -> Value:
        """As `_as`, but a number that would wrap is refused."""
        if not is_float(dtype):
            self._require(index, *limits(dtype), f"for {dtype}")
        return self._as(index, dtype)

    def _truth(self, index: int) -> Value:
        value = self._values[index]
        if not isinstance(value, Value):
            return self._constant(bool(value), bool_)
        if value.dtype == bool_:
            return value
        return (convert(value, dtypes.arithmetic(value.dtype)) if is_float(value.dtype) else value) != 0

    def _node(self, index: int) -> Value | Number:
        node = self._expression.nodes[index]
        if (number := node.number) is not None:
            return number
        if node.spelling == EXACT:
            return self._compare(node.function, *node.operands)
        if node.spelling in (WIDENED, UNBOUNDED):
            return self._widened(index, node)
        dtype = dtypes.BY_NAME[node.spelling]
        if dtype != bool_:
            return self._computed(node, dtype, self._fitted)
        if node.function in (*LOGICAL, "where", "convert"):
            return self._computed(node, dtype, lambda operand, _: self._truth(operand))
        return self._computed(node, uint8, self._as) != 0

    def _computed(self, node: Node, dtype: DType, read: Callable[[int, DType], Value]) -> Value:
        """Does a step in `dtype`. `read` gives each operand in that type."""
        function, operands, _ = node
        if function == "convert":
            return read(operands[0], dtype)
        if function == "where":
            branches = [read(each, dtype) for each in operands[1:]]
            return where(self._truth(operands[0]), *branches)
        if function in COMPARISONS:
            return _COMPARISONS[function](*[read(each, dtype) for each in operands])
        if function == "pow":
            base, exponent = (self._values[each] for each in operands)
            if not isinstance(exponent, Value) and is_float(dtype):
                return literal_power(read(operands[0], dtype), float(dtypes.rounded(exponent, dtype)))
            if not isinstance(exponent, Value) and exponent >= 0:
                return whole_power(read(operands[0], dtype), int(exponent))
            if node.spelling == dtype.name and not is_float(dtype):
                self._require(operands[1], 0, limits(dtype)[1], "as a power of integers")
            elif dtype == float64 and _is_integer(base) and _is_integer(exponent):
                return inline_or_call(power_by_squaring, read(operands[0], dtype), self._as(operands[1], int64))
        compute = FUNCTIONS[function].on_floats if is_float(dtype) else FUNCTIONS[function].on_integers
        assert compute is not None
        return inline_or_call(compute, *[read(each, dtype) for each in operands])

    def _widened(self, index: int, node: Node) -> Value | Number:
        has_condition = node.function == "where"
        spans = [*[(0, 1)] * has_condition, *map(self._span, node.operands[has_condition:])]
        span = bounds.of_step(node.function, spans)
        if span[0] == span[1] and not any(isinstance(self._values[each], Value) for each in node.operands):
            return span[0]
        pairs = zip(node.operands, spans, strict=True)
        lanes = _widened_lanes(node, spans, span, any(low < 0 and not self._is_number[x] for x, (low, _) in pairs))
        may_be_negative = lanes == uint64 and node.function not in (*_MODULAR, *LOGICAL)
        value = self._computed(node, lanes, self._unsigned if may_be_negative else self._as)
        if is_float(lanes) or holds(lanes, *span):
            self._bounds[index] = span
        if is_float(lanes) and node.function in ("mul", "neg", "fma"):
            value += 0  # integers have no -0
        self._estimate(index, value, may_wrap=index not in self._bounds)
        return value

    def _unsigned(self, index: int, dtype: DType) -> Value:
        """As `_as`, but a negative number is refused."""
        return self._fitted(index, dtype) if self._span(index)[0] < 0 else self._as(index, dtype)

    def _conditions(self, operands: Sequence[int], needs_all_bits: bool) -> list[Value]:
        """Returns what must hold for the integers of some operands to be of use. An array's may wrap, as in int64."""
        found = [self._has_low_bits[each] for each in operands if each in self._has_low_bits]
        for each in operands if needs_all_bits else ():
            if isinstance(value := self._values[each], Value):
                if self._is_number[each] and each in self._as_floats:
                    found.append(_is_within(self._as_floats[each], value.dtype))
        return found

    def _estimate(self, index: int, value: Value, may_wrap: bool) -> None:
        """Does a widened step in float64 as well, if it may be beyond 64 bits, or a fraction as 2 ** -1 is."""
        node = self._expression.nodes[index]
        function, operands, step_type = node
        is_modular, is_shift = function in _MODULAR, function == "shl" and self._is_number[index]
        if not (is_modular or is_shift or FUNCTIONS[function].on_floats):
            return
        conditions = self._conditions(operands, needs_all_bits=not is_modular)
        if function == "pow" and isinstance(self._values[operands[1]], Value):
            conditions.append(self._as(operands[1], float64) >= 0)
        if any(type(x := self._values[each]) is int and not -(2**63) <= x < 2**64 for each in operands):
            conditions.append(self._constant(False, bool_))
        may_wrap = may_wrap and step_type == UNBOUNDED or any(each in self._as_floats for each in operands)
        if not conditions and not (may_wrap and (is_modular or is_shift)):
            return
        if is_shift:
            two = self._constant(2.0, float64)
            estimate = self._as(operands[0], float64) * power_by_squaring(two, self._as(operands[1], int64))
            estimate = where(self._as(operands[1], int64) < 0, 0, estimate)
        else:
            estimate = self._computed(node, float64, self._as)
        if conditions:
            self._has_low_bits[index] = functools.reduce(operator.and_, conditions)
        if is_modular or is_shift:
            conditions.append(_is_within(estimate, value.dtype))
        is_right = functools.reduce(operator.and_, conditions)
        self._as_floats[index] = where(is_right, convert(value, float64), estimate)

    def _compare(self, function: str, *operands: int) -> Value:
        exact = self._compare_integers(function, *operands)
        if not (conditions := self._conditions(operands, needs_all_bits=True)):
            return exact
        estimated = _COMPARISONS[function](*[self._as(each, float64) for each in operands])
        return where(functools.reduce(operator.and_, conditions), exact, estimated)

    def _compare_integers(self, function: str, *operands: int) -> Value:
        a, b = given = [self._values[each] for each in operands]
        if not any(isinstance(each, Value) for each in given):
            return self._constant(bool(_COMPARISONS[function](a, b)), bool_)
        if isinstance(a, Value) and a.dtype == bool_ and not isinstance(b, Value) and b == 0 and function != "lt":
            return a if function == "ne" else ~a
        if any(isinstance(each, Value) and is_float(each.dtype) for each in given):  # widened steps in float lanes
            return _COMPARISONS[function](*[self._as(each, float64) for each in operands])
        exact = [(x.astype(uint8) if x.dtype == bool_ else x) if isinstance(x, Value) else int(x) for x in given]
        # The type of an array rather than that of a number, which is wider.
        ranked = [
            (not self._is_number[index], x.dtype.itemsize, x.dtype)
            for index, x in zip(operands, exact, strict=True)
            if isinstance(x, Value)
        ]
        return _compare_within(function, exact[0], exact[1], max(ranked, key=lambda rank: rank[:2])[2])


def _is_within(estimate: Value, lanes: DType) -> Value:
    """Tells whether the integer with this estimate is sure to fit 64-bit lanes."""
    return abs(estimate) < limits(uint64 if lanes == uint64 else int64)[1] * (1 - _ESTIMATE_ERROR)


def _is_integer(value: Value | Number) -> bool:
    return not is_float(value.dtype) if isinstance(value, Value) else isinstance(value, int)


def _carrier(expression: Expression, position: int, given: ArgumentType) -> DType:
    """Returns the type in which an argument is passed. That of a float number is the one its steps agree on."""
    if given is not float:
        return stored(NUMBER_TYPES[given] if isinstance(given, type) else given)
    readers = [node for node in expression.nodes if position in node.operands]
    wanted = {float_type(node) or float64 for node in readers} or {float32}
    is_condition = any(node.function == "where" and node.operands[0] == position for node in readers)
    return wanted.pop() if len(wanted) == 1 and not is_condition else float64


@functools.lru_cache(maxsize=256)
def typed(expression: Expression, types: tuple[ArgumentType, ...], results: tuple[DType, ...]) -> Typed:
    """Each step of the expression says how it is computed, as after `promotion.with_types`."""
    lowering = _Lowering(expression, types)
    inputs = [_carrier(expression, *pair) for pair in enumerate(types)]
    graph = record(lambda *arguments: lowering.evaluate(arguments, results), *inputs)
    return Typed(graph, expression, types, results, tuple(lowering.checks))
