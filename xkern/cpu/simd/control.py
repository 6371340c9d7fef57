"""Branches and loops inside traced code."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from xkern.core.dtypes import int64
from xkern.cpu.simd.lowering import lowering_of
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value


def only_if(condition: Value, likely: bool) -> AbstractContextManager[None]:
    """The code traced inside runs only if the scalar `condition` holds. No value that it makes may be used outside."""
    return lowering_of(condition).builder.if_then(condition.ref, likely=likely)


def rolled(step: Callable[..., list[Value]], state: list[Value], *columns: Sequence[Value]) -> list[Value]:
    """`for i, items in enumerate(zip(*columns)): state = step(state, i, *items)`, with `step` traced only once."""
    target = lowering_of(state[0])
    state = [target.splat(each, max(item.lanes for item in columns[0])) for each in state]
    builder, tables = target.builder, []
    for column in columns:
        width = column[0].lanes or 1
        table = Pointer(target, column[0].dtype, None)._stack(len(column) * width)
        for i, item in enumerate(column):
            (table + i * width)._write(item)
        tables.append((table, column[0].lanes))
    before, body, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    turn, *current = (target.merge(each, (each.ref, before)) for each in (target.constant(0, int64), *state))
    following = step(current, turn, *((table + turn * (lanes or 1))._read(lanes) for table, lanes in tables))
    for phi, each in zip((turn, *current), (turn + 1, *following), strict=True):
        phi.ref.add_incoming(each.ref, builder.block)
    builder.cbranch((turn < len(columns[0]) - 1).ref, body, done)
    builder.position_at_end(done)
    return following
