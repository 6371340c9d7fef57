"""A function's control flow, as numba reads it from the bytecode. All variants of a kernel share it."""

from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from numba.core import ir as nodes
from numba.core.compiler import run_frontend

__all__ = ["Block", "Flow", "flow_of", "nodes"]


class Block(NamedTuple):
    statements: list[Any]
    terminator: Any
    live: list[str]  # the variables whose values at its start are still needed
    looped: set[str] | None  # if it starts a loop, the variables that the loop assigns


# Each block comes after those that lead to it, loops aside. A loop's body comes before what follows the loop.
Flow = dict[int, Block]

_flows: dict[CodeType, Flow] = {}


def flow_of(function: Callable[..., Any]) -> Flow:
    if function.__code__ not in _flows:
        _flows[function.__code__] = _read(function)
    return _flows[function.__code__]


def _read(function: Callable[..., Any]) -> Flow:
    program = run_frontend(function)
    blocks, lifetime = program.blocks, program.variable_lifetime
    looped = {
        start: {each.target.name for label in loop.body for each in blocks[label].find_insts(nodes.Assign)}
        for start, loop in lifetime.cfg.loops().items()
    }
    return {
        label: Block(
            blocks[label].body[:-1], blocks[label].terminator, sorted(lifetime.livemap[label]), looped.get(label)
        )
        for label in reversed(_postorder(blocks, min(blocks), set()))
    }


def _postorder(blocks: dict[int, Any], label: int, seen: set[int]) -> list[int]:
    seen.add(label)
    found = []
    for successor in sorted(blocks[label].terminator.get_targets(), reverse=True):
        if successor not in seen:
            found += _postorder(blocks, successor, seen)
    return [*found, label]
