"""Chooses the type of each step of an expression, by NumPy's rules or by torch's.

A step has the type that NumPy or torch would give its result, and the type in which it is computed. The second is
written into its node, so that derivatives compute the very values of the forward pass again.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, bfloat16, bool_, float16, float32, float64, int8, int64, is_float, uint64
from xkern.formulas.bounds import limits
from xkern.formulas.expression import COMPARISONS, LOGICAL, Expression, Node, Number, Term, step, trace
from xkern.formulas.functions import FUNCTIONS

# An array's dtype, or a number's type: bool, float, int for a small integer, and np.int64 or np.uint64 for a large one.
ArgumentType: TypeAlias = DType | type
NUMBER_TYPES: dict[type, DType] = {bool: bool_, int: int64, np.int64: int64, np.uint64: uint64, float: float64}

# The ways of computing a step, besides the name of a dtype.
EXACT = "exact"  # a comparison of integers of any types
WIDENED = "widened"  # integers, as if in int64
UNBOUNDED = "unbounded"  # the same, but a float that is made of the result is right even beyond int64

# An operand of a lower standing has a say in the type only if it is a float among integers, or an integer among bools.
NUMBER, NO_AXES, ARRAY = range(3)

_KEEP_BOOLS = (
    *LOGICAL,
    *"where add mul fma abs maximum minimum at_least at_most relu sign floor ceil round detach".split(),
)


class Rules(NamedTuple):
    """Whose promotion holds. By default it is NumPy's."""

    default_float: DType | None = None  # torch's, whose rules then hold in place of NumPy's
    no_axes: int = 0  # a bit for each argument that is a tensor of no axes


class Kind(NamedTuple):
    """What NumPy or torch would make of a value."""

    dtype: DType
    standing: int


class Stepped(NamedTuple):
    expression: Expression  # in which each step says how it is computed
    results: tuple[DType, ...]


def _category(dtype: DType) -> int:
    """Ranks bools below integers, and those below floats."""
    return 2 if is_float(dtype) else int(dtype != bool_)


def _common(rules: Rules, a: DType, b: DType) -> DType:
    if rules.default_float is not None and _category(a) != _category(b):
        return max(a, b, key=_category)
    if bfloat16 not in (a, b):
        return dtypes.CANONICAL[np.promote_types(a, b)]
    if float16 in (a, b):
        return float32
    as_half = _common(rules, *(float16 if each == bfloat16 else each for each in (a, b)))
    return bfloat16 if as_half == float16 else as_half


def default_float(rules: Rules) -> DType:
    """Returns the type of a float that is made of integers."""
    return float64 if rules.default_float is None else rules.default_float


def promoted(kinds: Sequence[Kind], rules: Rules) -> DType:
    """Returns the type of a sum of such values."""
    found = bool_
    for standing in (ARRAY, NO_AXES):
        if own := [each.dtype for each in kinds if each.standing == standing]:
            found = max(found, functools.reduce(functools.partial(_common, rules), own), key=_category)
    numbers = [each.dtype for each in kinds if each.standing == NUMBER]
    if any(map(is_float, numbers)) and not is_float(found):
        return float64 if len(numbers) == len(kinds) else default_float(rules)
    if found == bool_ and any(each != bool_ for each in numbers):
        return uint64 if uint64 in numbers else int64
    return found


def argument_kinds(types: Sequence[ArgumentType], rules: Rules) -> list[Kind]:
    return [
        Kind(NUMBER_TYPES[each], NUMBER) if isinstance(each, type) else Kind(each, ARRAY - (rules.no_axes >> i & 1))
        for i, each in enumerate(types)
    ]


def is_narrow(dtype: DType) -> bool:
    """Tells whether float32 holds every value of a type."""
    return dtype.itemsize <= 2 or dtype == float32


def float_type(node: Node) -> DType | None:
    """Returns the float type in which a step is computed, if it is computed in one."""
    dtype = dtypes.BY_NAME.get(node.spelling) if node.operands else None
    return dtype if dtype is not None and is_float(dtype) else None


def _data(node: Node) -> tuple[int, ...]:
    """Returns the operands that are converted to the step's type, which a condition is not."""
    return node.operands[1:] if node.function == "where" else node.operands


class _Typing:
    """Finds the `Kind` of each node from its operands', and then writes into each step how it is computed."""

    def __init__(self, expression: Expression, types: Sequence[ArgumentType], rules: Rules) -> None:
        self._expression, self._nodes, self._rules = expression, expression.nodes, rules
        self._count, self.kinds = len(types), argument_kinds(types, rules)
        # Whether each value is made of an array that float32 cannot hold.
        self._is_wide = [each.standing != NUMBER and not is_narrow(each.dtype) for each in self.kinds]
        for node in self._nodes[len(types) :]:
            self.kinds.append(kind := self._kind(node))
            if node.function == "scalar":
                self._is_wide.append(kind.standing != NUMBER and not is_narrow(kind.dtype))
            elif node.function == "float" and node.spelling:  # as `x.double()` is
                self._is_wide.append(not is_narrow(kind.dtype))
            else:
                self._is_wide.append(kind.dtype != bool_ and any(self._is_wide[each] for each in _data(node)))

    def _literal(self, index: int) -> Number | None:
        node = self._nodes[index]
        return self._literal(node.operands[0]) if node.function == "scalar" else node.number

    def _promoted(self, node: Node) -> DType:
        return promoted([self.kinds[each] for each in _data(node)], self._rules)

    def _kind(self, node: Node) -> Kind:
        function, operands, spelling = node
        if (number := node.number) is not None:
            is_unsigned = type(number) is int and 2**63 <= number < 2**64
            return Kind(uint64 if is_unsigned else NUMBER_TYPES[type(number)], NUMBER)
        if function == "scalar":  # torch takes a NumPy scalar for a number
            is_number = self._rules.default_float is not None
            return self.kinds[operands[0]] if is_number else Kind(dtypes.BY_NAME[spelling], ARRAY)
        if function == "type_as":
            if not is_float((wanted := self.kinds[operands[1]]).dtype):
                raise TypeError(f"a formula can convert a value only to floats, got the type of one of {wanted.dtype}")
            return Kind(wanted.dtype, max(self.kinds[operands[0]].standing, min(wanted.standing, NO_AXES)))
        standing = max(self.kinds[each].standing for each in operands)
        if function in COMPARISONS:
            return Kind(bool_, standing)
        if spelling:
            return Kind(dtypes.BY_NAME.get(spelling, int64), standing)
        dtype = self._promoted(node)
        if is_float(dtype) and function != "where" and not FUNCTIONS[function].on_floats:
            has_float = any(is_float(self.kinds[each].dtype) for each in operands)
            cause = "a float; put comparisons in brackets" if has_float else "int64 and uint64, which give a float"
            raise TypeError(f"& | ^ ~ << and >> take integers or bools, got {cause}")
        if self._needs_floats(node) and not is_float(dtype):
            dtype = float64
        elif dtype == bool_ and standing == NUMBER and function not in (*LOGICAL, "where"):
            dtype = int64
        elif dtype == bool_ and function not in _KEEP_BOOLS:
            dtype = int8
        is_new_float = is_float(dtype) and not any(is_float(x.dtype) and x.standing for x in self._operand_kinds(node))
        return Kind(default_float(self._rules) if is_new_float and standing != NUMBER else dtype, standing)

    def _operand_kinds(self, node: Node) -> list[Kind]:
        return [self.kinds[each] for each in _data(node)]

    def _needs_floats(self, node: Node) -> bool:
        if node.function == "pow":
            return (self._literal(node.operands[1]) or 0) < 0
        return node.function != "where" and not FUNCTIONS[node.function].on_integers

    def _is_on_floats(self, index: int) -> bool:
        node = self._nodes[index]
        if node.function in COMPARISONS:
            return any(is_float(each.dtype) for each in self._operand_kinds(node))
        return is_float(self.kinds[index].dtype)

    def _operand_uses(self, index: int, feeds_float: bool) -> list[tuple[int, bool]]:
        """Returns a step's operands, each with whether it feeds a float, here or in a later step."""
        operands = self._nodes[index].operands
        return [(each, feeds_float or self._is_on_floats(index)) for each in operands]

    def rewritten(self, arguments: Sequence[Term], results: Sequence[DType], least: DType, narrows: bool) -> list[Term]:
        """Records the typed steps on these arguments, and returns the results. `with_types` explains the rest.

        An integer step is there twice if it is both a result, which wraps, and feeds a float.
        """
        self._least, self._narrows = least, narrows
        uses = [(index, is_float(dtype)) for index, dtype in zip(self._expression.results, results, strict=True)]
        wanted = set(uses)
        for index in reversed(range(len(self._nodes))):
            for feeds_float in (False, True):
                if (index, feeds_float) in wanted:
                    wanted.update(self._operand_uses(index, feeds_float))
        terms: dict[tuple[int, bool], Term] = {}
        for index, feeds_float in sorted(wanted):
            node, operands = self._nodes[index], [terms[each] for each in self._operand_uses(index, feeds_float)]
            if index < self._count:
                term = arguments[index]
            elif node.function == "scalar":
                term = operands[0]
            elif node.spelling:
                term = arguments[0].trace.add(node._replace(operands=tuple([each.index for each in operands])))
            else:
                term = self._step(index, operands, feeds_float)
            terms[index, feeds_float] = term
        return [self._result(use[0], terms[use], dtype) for use, dtype in zip(uses, results, strict=True)]

    def result_type(self, index: int) -> DType:
        """A result that is a number is typed as if the arrays had been added to it."""
        kind = self.kinds[index]
        if kind.standing != NUMBER or kind.dtype == bool_:
            return kind.dtype
        arrays = [each for each in self.kinds[: self._count] if each.standing != NUMBER]
        return promoted([*([each for each in arrays if is_float(each.dtype)] or arrays), kind], self._rules)

    def _result(self, index: int, term: Term, dtype: DType) -> Term:
        """Gives a type to a result that is a number, and so has none."""
        if self.kinds[index].standing != NUMBER and term.number is None:
            return term
        own = dtype if is_float(dtype) else self.result_type(index)
        return step("convert", (dtypes.arithmetic(own, self._least) if is_float(own) else own).name, term)

    def _float_type(self, node: Node, dtype: DType) -> DType:
        if all(self.kinds[each].standing == NUMBER for each in node.operands):
            return float64
        if self._narrows and not any(self._is_wide[each] for each in _data(node)):
            return float32
        return dtypes.arithmetic(dtype, self._least)

    def _step(self, index: int, operands: list[Term], feeds_float: bool) -> Term:
        """Records a step, with the name of a dtype or one of EXACT, WIDENED and UNBOUNDED as its spelling."""
        node, (dtype, standing) = self._nodes[index], self.kinds[index]
        function, data = node.function, operands[-len(_data(node)) :]
        if function in COMPARISONS:
            return self._comparison(index, operands)
        if function == "type_as":
            return step("float", self._float_type(node, dtype).name, operands[0])
        if is_float(dtype):
            return step(function, self._float_type(node, dtype).name, *operands)
        if dtype == bool_:
            may_exceed_1 = function in ("add", "fma") or any(each.node.spelling == WIDENED for each in data)
            is_count = feeds_float and may_exceed_1 and function not in LOGICAL
            return step(function, WIDENED if is_count else "bool", *operands)
        if not feeds_float and standing != NUMBER:
            if function in ("at_least", "at_most") and self.kinds[node.operands[1]].standing == NUMBER:
                low, high = limits(dtype)  # a bound that no value reaches need not fit
                limit = ("maximum", low) if function == "at_least" else ("minimum", high)
                operands = [operands[0], step(limit[0], UNBOUNDED, operands[1], limit[1])]
            return step(function, dtype.name, *operands)
        if function == "invert" and dtype.kind == "u":  # it does not wrap, so it keeps its meaning
            function, operands = "xor", [*operands, operands[0].trace.term(limits(dtype)[1])]
        return step(function, UNBOUNDED if standing == NUMBER or dtype == uint64 else WIDENED, *operands)

    def _comparison(self, index: int, operands: list[Term]) -> Term:
        """Where floats are compared in a wider type than their own, a number beside them is rounded to their own."""
        node = self._nodes[index]
        if not self._is_on_floats(index):
            return step(node.function, EXACT, *operands)
        dtype, standings = self._promoted(node), [each.standing for each in self._operand_kinds(node)]
        work = self._float_type(node, dtype)
        if work.itemsize > dtype.itemsize and standings[0] != standings[1]:
            lower = standings.index(min(standings))
            array, number = operands[1 - lower], operands[lower]
            nearest = rounded(number, dtype)
            if array.node.function != "argument" and (number.number is None or nearest.number != number.number):
                # A computed value has more digits than its type, so it may be the number in either precision.
                nearest = step("where", work.name, step("eq", work.name, array, nearest), nearest, number)
            if is_float(self.kinds[node.operands[1 - lower]].dtype):
                operands = [array, nearest] if lower else [nearest, array]
        return step(node.function, work.name, *operands)


def rounded(number: Term, dtype: DType) -> Term:
    """Returns the nearest value of a float type."""
    if number.number is None:
        return step("convert", dtype.name, number)
    return number.trace.term(float(dtypes.rounded(float(number.number), dtype)))


@functools.lru_cache(maxsize=256)
def with_types(
    expression: Expression,
    types: tuple[ArgumentType, ...],
    rules: Rules,
    results: tuple[DType, ...] | None = None,
    least: DType = float32,
) -> Stepped:
    """Types the steps that have no type yet. No float step is computed in less than `least`.

    `results` are the types to which the results are converted. If the floats among them are float32, the call
    *narrows*: every float step that is made only of values which float32 holds is then computed in float32.
    """
    typing = _Typing(expression, types, rules)
    narrows = least == float32 and {each for each in results or () if is_float(each)} == {float32}
    found = results or tuple(map(typing.result_type, expression.results))
    traced = trace(lambda *arguments: tuple(typing.rewritten(arguments, found, least, narrows)), expression.names)
    return Stepped(Expression(traced.nodes, traced.results, expression.is_tuple), found)
