"""Takes the steps between numbers out of a graph, so that they are done once and not for each element."""

import functools
from typing import NamedTuple

from xkern.core.dtypes import bool_
from xkern.formulas.convert import stored
from xkern.formulas.graph import Graph, record
from xkern.formulas.value import Value


class Hoisted(NamedTuple):
    once: Graph | None  # it takes the numbers, if anything is computed from those alone
    rest: Graph  # it takes all the inputs, and then the results of that


def _frontier(graph: Graph, numbers: tuple[int, ...]) -> list[int]:
    """Returns the last nodes that depend on numbers and on no array."""
    inputs: list[set[int]] = []
    states: list[set[int]] = []  # of the loops that each node is inside
    for index, node in enumerate(graph.nodes):
        inputs.append({node.detail} if node.operation == "input" else {x for i in node.operands for x in inputs[i]})
        states.append({index} if node.operation == "state" else {x for i in node.operands for x in states[i]})
        if node.operation == "repeat":
            states[index].discard(node.operands[1])
    is_fixed = [own.issubset(numbers) for own in inputs]
    read = [each for node, fixed in zip(graph.nodes, is_fixed, strict=True) if not fixed for each in node.operands]
    last = sorted({*read, *graph.outputs})
    return [i for i in last if is_fixed[i] and inputs[i] and graph.nodes[i].operands and not states[i]]


@functools.lru_cache(maxsize=256)
def hoisted(graph: Graph, numbers: tuple[int, ...]) -> Hoisted:
    """`numbers` are the positions of the inputs that are the same for all elements."""
    if not (frontier := _frontier(graph, numbers) if numbers else []):
        return Hoisted(None, graph)
    types, count = [graph.nodes[each].dtype for each in frontier], len(graph.inputs)

    def once(*given: Value) -> list[Value]:
        arguments = [given[numbers.index(i) if i in numbers else 0] for i in range(count)]
        return [each.astype(stored(each.dtype)) for each in graph.values(frontier, arguments, {})]

    def rest(*given: Value) -> list[Value]:
        known = [x != 0 if dtype == bool_ else x for x, dtype in zip(given[count:], types, strict=True)]
        return graph.values(graph.outputs, given[:count], dict(zip(frontier, known, strict=True)))

    return Hoisted(record(once, *[graph.inputs[i] for i in numbers]), record(rest, *graph.inputs, *map(stored, types)))
