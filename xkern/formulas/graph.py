"""A formula as data. Recording shares equal nodes and drops dead ones, and optimises nothing else."""

from __future__ import annotations

import collections
import functools
import hashlib
from collections.abc import Callable, Container, Iterable, MutableMapping, Sequence
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, is_float
from xkern.formulas.value import Value, rarely, repeat

# An addition is bound by memory, and takes as long as this many operations in registers.
_OPERATIONS_PER_ADDITION = 7
_SLOW_OPERATIONS = {"div": 8, "sqrt": 12, "quotient": 16}  # as so many plain ones
# Compile time grows faster than a graph does. Once it has this many nodes, large functions are called and not inlined.
_MOST_INLINED_NODES = 2000
_LEAST_CALLED_NODES = 16

_Known = MutableMapping[int, Value]


class Node(NamedTuple):
    """Besides the operations of `Value`, there are "input", "constant", "call", "rarely", "repeat" and its "state"."""

    operation: str
    dtype: DType
    operands: tuple[int, ...] = ()  # earlier nodes
    detail: Any = None  # an input's position, a constant (a float in hexadecimal), a called graph, or a state's number

    @property
    def needs(self) -> tuple[int, ...]:
        """The operands that are computed before this node. The others are computed in its branch or loop."""
        return self.operands[: {"rarely": 2, "repeat": 1}.get(self.operation)]


class Graph:
    """Calling it with `Value`s emits the formula on their target. Its repr names kernels in the disk cache."""

    def __init__(self, inputs: tuple[DType, ...], nodes: tuple[Node, ...], outputs: tuple[int, ...]) -> None:
        self.inputs, self.nodes, self.outputs = inputs, nodes, outputs
        self._digest = hashlib.sha256(repr((inputs, nodes, outputs)).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"Graph({self._digest})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and other._digest == self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @functools.cached_property
    def operations(self) -> int:
        """How many it usually does for an element."""
        usual = [self.nodes[i] for i in self.usual(self.outputs)]
        return sum(node.detail.operations if node.operation == "call" else bool(node.operands) for node in usual)

    @functools.cached_property
    def work(self) -> int:
        """Its `operations`, with the slow ones counted several times."""
        return self.work_for(self.outputs)

    def work_for(self, wanted: Sequence[int]) -> int:
        usual = [self.nodes[i] for i in self.usual(wanted) if self.nodes[i].operands]
        return sum(x.detail.work if x.operation == "call" else _SLOW_OPERATIONS.get(x.operation, 1) for x in usual)

    def usual(self, wanted: Sequence[int]) -> list[int]:
        """Returns the nodes that these need outside of branches and loops."""
        return reached(self.nodes, wanted, lambda node: node.needs)

    @property
    def cost(self) -> float:
        """Its time per element, roughly, relative to an addition of arrays. It decides when threads pay."""
        return max(1, self.work / _OPERATIONS_PER_ADDITION)

    @property
    def results(self) -> tuple[DType, ...]:
        return tuple([self.nodes[index].dtype for index in self.outputs])

    def __call__(self, *arguments: Value) -> list[Value]:
        assert tuple(each.dtype for each in arguments) == self.inputs
        return self.values(self.outputs, arguments, {})

    def values(self, wanted: Sequence[int], arguments: Sequence[Value], known: _Known) -> list[Value]:
        """Emits some nodes, and what they need that is not `known`."""
        self._emit(wanted, known, arguments)
        return [known[index] for index in wanted]

    def _emit(self, wanted: Sequence[int], known: _Known, arguments: Sequence[Value]) -> None:
        for index in reached(self.nodes, wanted, lambda node: node.needs, known):
            known[index] = self._emit_node(self.nodes[index], known, arguments)

    def _emit_node(self, node: Node, known: _Known, arguments: Sequence[Value]) -> Value:
        def inside(index: int, state: dict[int, Value]) -> Value:
            """What a branch or a loop computes is unknown after it."""
            self._emit([index], scope := collections.ChainMap(state, known), arguments)
            return scope[index]

        target = arguments[0].target
        match node.operation, *node.operands:
            case ("input",):
                return arguments[node.detail]
            case ("constant",):
                return target.constant(float.fromhex(node.detail) if is_float(node.dtype) else node.detail, node.dtype)
            case "call", *_:
                return target.subroutine(node.detail, *(known[index] for index in node.operands))
            case "rarely", int(condition), int(usual), int(special):
                return rarely(known[condition], lambda: inside(special, {}), known[usual])
            case "repeat", int(start), int(state), int(pending), int(step):
                return repeat(lambda x: inside(pending, {state: x}), lambda x: inside(step, {state: x}), known[start])
        return target.apply(node.operation, node.dtype, *(known[index] for index in node.operands))


def reached(
    nodes: Sequence[Any], roots: Iterable[int], follow: Callable[[Any], Iterable[int]], known: Container[int] = ()
) -> list[int]:
    """In order, the nodes that the roots lead to without passing a known one."""
    found, waiting = set[int](), list(roots)
    while waiting:
        if (index := waiting.pop()) not in found and index not in known:
            found.add(index)
            waiting += follow(nodes[index])
    return sorted(found)


class _Recorder:
    """The `Target` whose values are the numbers of nodes."""

    def __init__(self) -> None:
        self.numbers: dict[Node, int] = {}

    def add(self, operation: str, dtype: DType, *operands: Value, detail: Any = None) -> Value:
        node = Node(operation, dtype, tuple([each.ref for each in operands]), detail)
        return Value(self, dtype, self.numbers.setdefault(node, len(self.numbers)))

    def constant(self, number: float, dtype: DType) -> Value:
        return self.add("constant", dtype, detail=float(number).hex() if is_float(dtype) else int(number))

    def apply(self, operation: str, dtype: DType, *operands: Value) -> Value:
        return self.add(operation, dtype, *operands)

    def rarely(self, condition: Value, special: Callable[[], Value], usual: Value) -> Value:
        return self.add("rarely", usual.dtype, condition, usual, special())

    def repeat(self, pending: Callable[[Value], Value], step: Callable[[Value], Value], state: Value) -> Value:
        current = self.add("state", state.dtype, detail=len(self.numbers))
        return self.add("repeat", state.dtype, state, current, pending(current), step(current))

    def subroutine(self, graph: Graph, *operands: Value) -> Value:
        return self.add("call", graph.results[0], *operands, detail=graph)


def inline_or_call(function: Callable[..., Value], *operands: Value) -> Value:
    """Applies a function while a graph is recorded. In a long graph, all uses of a large function share one copy."""
    recorder = operands[0].target
    assert isinstance(recorder, _Recorder)
    if len(recorder.numbers) > _MOST_INLINED_NODES:
        graph = _recorded(function, *[each.dtype for each in operands])
        if len(graph.nodes) >= _LEAST_CALLED_NODES:
            return recorder.subroutine(graph, *operands)
    return function(*operands)


@functools.cache
def _recorded(function: Callable[..., Value], *inputs: DType) -> Graph:
    return record(function, *inputs)


def record(formula: Callable[..., Value | Sequence[Value]], *inputs: DType) -> Graph:
    """The graph of a formula that takes values of these types, and gives one or several."""
    recorder = _Recorder()
    results = formula(*(recorder.add("input", dtype, detail=i) for i, dtype in enumerate(inputs)))
    outputs, nodes = [each.ref for each in ([results] if isinstance(results, Value) else results)], [*recorder.numbers]
    live = {old: new for new, old in enumerate(reached(nodes, outputs, lambda node: node.operands))}
    kept = tuple([nodes[old]._replace(operands=tuple([live[each] for each in nodes[old].operands])) for old in live])
    return Graph(inputs, kept, tuple([live[each] for each in outputs]))
