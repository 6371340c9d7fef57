"""Evaluates a graph on NumPy arrays, for planning on the host. NumPy has no `fma`, so the graph must have none."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xkern.core.dtypes import DType
from xkern.formulas.graph import Graph
from xkern.formulas.value import Value, where

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "abs": np.abs,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "shr": np.right_shift,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "where": np.where,
    "floor": np.floor, "rint": np.rint, "trunc": np.trunc, "cast": np.asarray,
    "quotient": lambda a, b: (a - np.fmod(a, b)) // b,
}  # fmt: skip


class _NumPy:
    def constant(self, number: float, dtype: DType) -> Value:
        return Value(self, dtype, np.array(number, dtype))

    def apply(self, operation: str, dtype: DType, *operands: Value) -> Value:
        return Value(self, dtype, _FUNCTIONS[operation](*[each.ref for each in operands]).astype(dtype, copy=False))

    def rarely(self, condition: Value, special: Callable[[], Value], usual: Value) -> Value:
        return where(condition, special(), usual)

    def repeat(self, pending: Callable[[Value], Value], step: Callable[[Value], Value], state: Value) -> Value:
        while (unfinished := pending(state)).ref.any():
            state = where(unfinished, step(state), state)
        return state

    def subroutine(self, graph: Graph, *operands: Value) -> Value:
        return graph(*operands)[0]


def evaluate(graph: Graph, *arrays: Any) -> list[np.ndarray]:
    """The outputs, each with the shape that the arrays broadcast to."""
    target, shape = _NumPy(), np.broadcast_shapes(*map(np.shape, arrays))
    with np.errstate(all="ignore"):
        results = graph(*(Value(target, t, np.asarray(x, t)) for x, t in zip(arrays, graph.inputs, strict=True)))
    return [np.broadcast_to(each.ref, shape) for each in results]
