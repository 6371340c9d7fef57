"""Takes the steps between numbers or broadcast arrays out of a graph, so that they are not done for each element."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from xkern.core.dtypes import bool_
from xkern.formulas.convert import stored
from xkern.formulas.graph import Graph, record
from xkern.formulas.value import Value

MOST_OPERANDS = 32  # of a graph, which then fit the parameters of a GPU's kernel
_ARRAY_WORK = 3  # what it costs to read one more array, in the units of `Graph.work`
_LEAST_REPEATS = 3  # of each element of a broadcast array

# The inputs that are the same for all elements. Each has its position, and int or float if it comes as one of Python's.
Uniform: TypeAlias = tuple[tuple[int, type | None], ...]


class Hoisted(NamedTuple):
    once: Graph | None  # it takes the numbers, if anything is computed from those alone
    rest: Graph  # it takes all the inputs, and then the results of that


class Stage(NamedTuple):
    """A graph and where its inputs are, in a list of a formula's inputs and then the results of earlier stages."""

    graph: Graph
    positions: tuple[int, ...]
    shape: tuple[int, ...]  # over which it is evaluated


def _frontier(graph: Graph, fixed: tuple[int, ...], numbers: tuple[int, ...] = ()) -> list[int]:
    """Returns the last nodes that depend only on the `fixed` inputs, unless they depend only on the `numbers`."""
    inputs: list[set[int]] = []
    states: list[set[int]] = []  # of the loops that each node is inside
    for index, node in enumerate(graph.nodes):
        inputs.append({node.detail} if node.operation == "input" else {x for i in node.operands for x in inputs[i]})
        states.append({index} if node.operation == "state" else {x for i in node.operands for x in states[i]})
        if node.operation == "repeat":
            states[index].discard(node.operands[1])
    is_fixed = [own.issubset(fixed) for own in inputs]
    read = [each for node, own in zip(graph.nodes, is_fixed, strict=True) if not own for each in node.operands]
    last = [i for i in sorted({*read, *graph.outputs}) if is_fixed[i] and graph.nodes[i].operands]
    return [i for i in last if not inputs[i].issubset(numbers) and not states[i]]


def _cut(graph: Graph, fixed: tuple[int, ...], frontier: list[int]) -> tuple[Graph, Graph]:
    types, count = [graph.nodes[each].dtype for each in frontier], len(graph.inputs)

    def once(*given: Value) -> list[Value]:
        arguments = [given[fixed.index(i) if i in fixed else 0] for i in range(count)]
        return [each.astype(stored(each.dtype)) for each in graph.values(frontier, arguments, {})]

    def rest(*given: Value) -> list[Value]:
        known = [x != 0 if dtype == bool_ else x for x, dtype in zip(given[count:], types, strict=True)]
        return graph.values(graph.outputs, given[:count], dict(zip(frontier, known, strict=True)))

    return record(once, *[graph.inputs[i] for i in fixed]), record(rest, *graph.inputs, *map(stored, types))


@functools.lru_cache(maxsize=256)
def hoisted(graph: Graph, numbers: tuple[int, ...]) -> Hoisted:
    """`numbers` are the positions of the inputs that are the same for all elements."""
    frontier = _frontier(graph, numbers) if numbers else []
    return Hoisted(*_cut(graph, numbers, frontier)) if frontier else Hoisted(None, graph)


def _trimmed(graph: Graph) -> tuple[Graph, list[int]]:
    """Returns the graph without the inputs that it does not read, and the positions of the others."""
    read = sorted(node.detail for node in graph.nodes if node.operation == "input")

    def trimmed(*given: Value) -> list[Value]:
        arguments = [given[read.index(i) if i in read else 0] for i in range(len(graph.inputs))]
        return graph.values(graph.outputs, arguments, {})

    return record(trimmed, *[graph.inputs[i] for i in read]), read


@functools.lru_cache(maxsize=256)
def _split(graph: Graph, fixed: tuple[int, ...], numbers: tuple[int, ...]) -> tuple[int, list[tuple[Graph, list[int]]]]:
    """Returns the work that is spared for each element, and the two `_trimmed` graphs."""
    usual = set(graph.usual(graph.outputs))
    frontier = [i for i in _frontier(graph, fixed, numbers) if i in usual and graph.work_for([i]) > _ARRAY_WORK]
    if not frontier or len(graph.inputs) + len(frontier) + len(graph.outputs) > MOST_OPERANDS:
        return 0, []
    once, rest = _cut(graph, fixed, frontier)
    (once, read_once), (trimmed, read) = _trimmed(once), _trimmed(rest)
    spared = hoisted(graph, numbers).rest.work - hoisted(rest, numbers).rest.work
    spared -= _ARRAY_WORK * max(len(read) - len(graph.inputs), 0)
    return spared, [(once, [fixed[i] for i in read_once]), (trimmed, read)]


def in_stages(
    graph: Graph, shape: tuple[int, ...], shapes: Sequence[tuple[int, ...]], numbers: Sequence[int], least: int
) -> list[Stage]:
    """Gives a stage of its own to what broadcast inputs compute, wherever that spares the `least` work.

    The last stage gives the formula's results. What depends only on the `numbers` is left to the back ends.
    """
    stages, positions, size = [], tuple(range(len(shapes))), math.prod(shape)
    if size * graph.work >= least:
        shapes = [(1,) * (len(shape) - len(each)) + each for each in shapes]
        for small in sorted(set(shapes), key=lambda each: (math.prod(each), each), reverse=True):
            if size < _LEAST_REPEATS * math.prod(small):
                continue
            fixed = [i for i, x in enumerate(positions) if all(map(int.__le__, shapes[x], small))]
            uniform = [i for i, x in enumerate(positions) if x in numbers]
            spared, graphs = _split(graph, tuple(fixed), tuple(uniform))
            if spared * (size - math.prod(small)) >= least:
                (once, read_once), (graph, read) = graphs
                stages.append(Stage(once, tuple([positions[i] for i in read_once]), small))
                available = (*positions, *range(len(shapes), len(shapes) + len(once.outputs)))
                positions, shapes = tuple([available[i] for i in read]), shapes + [small] * len(once.outputs)
    return [*stages, Stage(graph, positions, shape)]
