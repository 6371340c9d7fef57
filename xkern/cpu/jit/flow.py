"""A function's control flow in SSA form, as numba reads it from the bytecode. All variants of a kernel share it."""

from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from numba.core import ir as nodes
from numba.core.compiler import run_frontend
from numba.core.ssa import reconstruct_ssa

__all__ = ["Block", "Flow", "flow_of", "nodes"]


class Block(NamedTuple):
    phis: dict[str, dict[int, str | None]]  # for each variable, what it takes from each predecessor, if anything
    statements: list[Any]
    terminator: Any
    starts_loop: bool


# Each block comes after those that lead to it, loops aside. A loop's body comes before what follows the loop.
Flow = dict[int, Block]

_flows: dict[CodeType, Flow] = {}


def flow_of(function: Callable[..., Any]) -> Flow:
    if function.__code__ not in _flows:
        _flows[function.__code__] = _ordered(reconstruct_ssa(run_frontend(function)).blocks)
    return _flows[function.__code__]


def _ordered(blocks: dict[int, Any]) -> Flow:
    """In reverse postorder."""
    seen, loop_starts = set(), set()
    finished: dict[int, None] = {}

    def visit(label: int) -> None:
        seen.add(label)
        for successor in sorted(blocks[label].terminator.get_targets(), reverse=True):
            if successor not in seen:
                visit(successor)
            elif successor not in finished:
                loop_starts.add(successor)
        finished[label] = None

    visit(min(blocks))
    return {label: _block(blocks[label].body, label in loop_starts) for label in reversed(finished)}


def _block(body: list[Any], starts_loop: bool) -> Block:
    block = Block({}, [], body[-1], starts_loop)
    for statement in body[:-1]:
        phi = getattr(statement, "value", None)
        if isinstance(phi, nodes.Expr) and phi.op == "phi":
            names = [each.name if isinstance(each, nodes.Var) else None for each in phi.incoming_values]
            block.phis[statement.target.name] = dict(zip(phi.incoming_blocks, names, strict=True))
        else:
            block.statements.append(statement)
    return block
