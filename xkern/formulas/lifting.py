"""Turns the literals that differ between the traces of a function into arguments, so that one kernel serves all."""

import json
from typing import NamedTuple

from xkern.core.lru import keep
from xkern.formulas.expression import Expression, Node, Number, Term, trace

NAME = "each number in the formula"  # of such an argument, for messages
_MOST_OPERANDS = 40  # of a gradient's kernel, whose parameters on a GPU have 4 kB
_MOST_OUTLINES = 16


class _Use(NamedTuple):
    """Where a literal is read: by which step, counting only those, and as which operand. The results come last."""

    step: int
    operand: int


def _may_be_lifted(reader: Node, operand: int, number: Number) -> bool:
    """Some literals choose a step's type or its method, and so must stay for the bits to be the same."""
    if reader.function == "pow" and operand == 1:
        return 2 * number % 1 > 0
    return type(number) is not int or -(2**63) <= number < 2**63


def _steps(expression: Expression) -> list[tuple[int, Node]]:
    steps = [(index, node) for index, node in enumerate(expression.nodes) if node.function != "literal"]
    return [*steps, (len(expression.nodes), Node("results", expression.results, str(expression.is_tuple)))]


def _outline(expression: Expression) -> tuple[tuple[object, ...], dict[_Use, str]]:
    """Returns all of an expression but the values of its literals, and the spelling of each use of those."""
    steps = _steps(expression)
    places = {index: place for place, (index, _) in enumerate(steps)}
    outline: list[object] = []
    spellings = {}
    for place, (_, node) in enumerate(steps):
        outline += node.function, node.spelling
        for position, index in enumerate(node.operands):
            operand = expression.nodes[index]
            if (number := operand.number) is not None and _may_be_lifted(node, position, number):
                spellings[_Use(place, position)] = operand.spelling
                outline.append(type(number))
            else:
                outline.append(places.get(index, operand.spelling))
    return tuple(outline), spellings


def fixed(expression: Expression, numbers: tuple[Number, ...]) -> Expression:
    """Returns an expression whose last arguments are literals again."""

    def with_literals(*arguments: Term) -> Term | tuple[Term, ...]:
        results = expression(*arguments, *numbers)
        return tuple(results) if expression.is_tuple else results[0]

    return trace(with_literals, expression.names[: -len(numbers)]) if numbers else expression


class Lifter:
    """Remembers which literals of a function have been seen to change."""

    def __init__(self) -> None:
        # By outline: the first spelling of each use, and the group of each that has changed. A group is one argument.
        self._seen: dict[tuple[object, ...], tuple[dict[_Use, str], dict[_Use, int]]] = {}

    def lifted(self, expression: Expression) -> tuple[Expression, tuple[Number, ...]]:
        """Returns the expression with more arguments at the end, and the numbers that they are to be given."""
        outline, spellings = _outline(expression)
        first, earlier = self._seen.get(outline, (spellings, {}))
        # Uses share an argument for as long as they have had equal values.
        keys = {
            use: (earlier.get(use, first[use]), x) for use, x in spellings.items() if use in earlier or x != first[use]
        }
        distinct = [*dict.fromkeys(keys.values())]
        groups = {use: distinct.index(key) for use, key in keys.items()}
        keep(self._seen, outline, (first, groups), _MOST_OUTLINES)
        count = len(expression.names)
        if not groups or 2 * count + len(distinct) + len(expression.results) > _MOST_OPERANDS:
            return expression, ()

        def with_arguments(*arguments: Term) -> Term | tuple[Term, ...]:
            terms, recording = dict(enumerate(arguments[:count])), arguments[0].trace
            for place, (index, node) in enumerate(_steps(expression)[count:], count):
                operands = [
                    arguments[count + groups[use]]
                    if (use := _Use(place, position)) in groups
                    else terms[each] if each in terms else recording.add(expression.nodes[each])
                    for position, each in enumerate(node.operands)
                ]  # fmt: skip
                terms[index] = recording.add(node._replace(operands=tuple([each.index for each in operands])))
            return tuple(operands) if expression.is_tuple else operands[0]

        names = [*expression.names, *[NAME] * len(distinct)]
        return trace(with_arguments, names), tuple([json.loads(spelling) for _, spelling in distinct])
