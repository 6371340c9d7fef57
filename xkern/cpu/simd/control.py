"""Branches and loops inside traced code."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from xkern.core.dtypes import int64
from xkern.cpu.simd.lowering import Lowering, lowering_of
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Operand, Value


def only_if(condition: Value, likely: bool | None = None) -> AbstractContextManager[None]:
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


def either(condition: Value) -> AbstractContextManager[tuple[AbstractContextManager[None], ...]]:
    """`with either(condition) as (then, otherwise)`, and within it a `with` for each of the two."""
    return lowering_of(condition).builder.if_else(condition.ref)


class Variable:
    """A value that branches and loops may change. LLVM keeps it in a register."""

    def __init__(self, start: Value) -> None:
        self._slot, self._lanes = Pointer(lowering_of(start), start.dtype, None)._stack(start.lanes), start.lanes
        self.value = start

    @property
    def value(self) -> Value:
        return self._slot._read(self._lanes)

    @value.setter
    def value(self, x: Operand) -> None:
        target, dtype = self._slot.target, self._slot.dtype
        self._slot._write(target.splat(target.constant(0, dtype).like(x), self._lanes))


@contextlib.contextmanager
def loop(beside: Value | Pointer) -> Iterator[Callable[[Value], None]]:
    """Repeats the code traced inside. It gives a function that leaves the loop if its condition holds."""
    assert isinstance(beside.target, Lowering)
    builder = beside.target.builder
    body, done = builder.append_basic_block(), builder.append_basic_block()

    def leave_if(condition: Value) -> None:
        builder.cbranch(condition.ref, done, rest := builder.append_basic_block())
        builder.position_at_end(rest)

    builder.branch(body)
    builder.position_at_end(body)
    yield leave_if
    builder.branch(body)
    builder.position_at_end(done)


def counting(start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
    """As `range` with a positive step, for a `for` whose body is traced once. It must not `break` or `continue`."""
    beside = next(each for each in (start, stop, step) if isinstance(each, Value))
    counter = Variable(beside.like(start))
    with loop(beside) as leave_if:
        index = counter.value
        leave_if(index >= stop)
        yield index
        counter.value = index + step
