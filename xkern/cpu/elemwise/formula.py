"""The one routine that is compiled for each formula: it applies it to rows of consecutive elements."""

import functools
import operator
from contextlib import nullcontext
from typing import Any, NamedTuple

from xkern.core.dtypes import float32, float64, int64
from xkern.cpu import machine
from xkern.cpu.elemwise import lookup
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import reader
from xkern.cpu.simd.control import Variable, either, only_if
from xkern.cpu.simd.lanes import splat
from xkern.cpu.simd.memory import Pointer, moved, pointer_at
from xkern.cpu.simd.streaming import write
from xkern.formulas.graph import Graph
from xkern.formulas.hoisting import hoisted
from xkern.formulas.value import Value, where

_STEP_BYTES = 2 * machine.VECTOR_BYTES  # two registers at a time, whose chains of dependent operations overlap
_PLAIN_STEPS = machine.VECTOR_REGISTERS // 16  # that are taken at once away from a row's end
_MOST_LANES = 64
_LEAST_ALIGNED_STEPS = 6  # of a row, which then repays one more
# A formula of more operations is not worth compiling twice. Wider steps gain a quarter, since their chains overlap.
# Otherwise the only gain is the test for the end of a row.
_MOST_OPERATIONS_COMPILED_TWICE = 512 if _PLAIN_STEPS > 1 else 96
_MOST_OPERATIONS_AT_MEMORY_SPEED = 12  # up to here, hints for consecutive lines cost a Zen 10 to 20%
LINE_BYTES = 64
# One core keeps too few misses in flight by itself. Asking this far ahead cut the time of a large addition by a third.
PREFETCH_BYTES = 2048


class Rows(NamedTuple):
    """Where the rows of one array's tile lie."""

    address: int
    pitch: int  # in bytes
    advances: int  # all ones, or 0 if a row repeats one element
    lead: int  # the bytes from an element to the one that is prefetched meanwhile


_read_rows = reader(Rows)


@Signature
def apply_formula(arrays: Pointer, rows: int, run: int, in_place: int, values: int) -> None:
    """`arrays` has the `Rows` of the results, and then those of the inputs. `values` is the address of any table."""


def _lanes(formula: Graph, numbers: tuple[int, ...]) -> int:
    arrays = [*formula.results, *(dtype for i, dtype in enumerate(formula.inputs) if i not in numbers)]
    arithmetic = [node.dtype for node in hoisted(formula, numbers).rest.nodes if node.dtype in (float32, float64)]
    return min(_STEP_BYTES // max(dtype.itemsize for dtype in arrays + arithmetic), _MOST_LANES)


def worth_hoisting(formula: Graph, numbers: tuple[int, ...]) -> tuple[int, ...]:
    """The positions of the inputs that are numbers, if anything is computed from those alone, and otherwise none."""
    is_wide = any(formula.inputs[each].itemsize * _lanes(formula, numbers) > _STEP_BYTES for each in numbers)
    return numbers if is_wide or hoisted(formula, numbers).once else ()


def _has_gaps(lead: Value) -> Value:
    return (lead < 0) | (lead > PREFETCH_BYTES)


def _load(at: Pointer, advances: Value, width: int, count: Value | None) -> Value:
    """The branch always goes the same way, and spares a variant for each way to broadcast."""
    loaded = Variable(splat(at.target.constant(0, at.dtype), width))
    with either(advances != 0) as (consecutive, repeated):
        with consecutive:
            loaded.value = at.load(width, count)
        with repeated:
            loaded.value = at[0]
    return loaded.value


@apply_formula.routine
def formula_routine(formula: Graph, numbers: tuple[int, ...], streamed: int, looks_up: bool = False) -> Source:
    """The inputs at `numbers` are read before the loop, and what depends on them alone is computed there.

    `streamed` has a bit for each result that is written past the caches. The caller fences those stores.
    If it `looks_up`, its one input is a byte, and the formula only tells the type of the table.
    """
    lanes, outputs, dtypes = _lanes(formula, numbers), len(formula.outputs), (*formula.results, *formula.inputs)
    lanes = _MOST_LANES if looks_up else lanes
    once, formula = hoisted(formula, numbers)
    has_plain_loop, plain_lanes = (
        formula.operations <= _MOST_OPERATIONS_COMPILED_TWICE,
        min(_PLAIN_STEPS * lanes, _MOST_LANES),
    )

    is_light = machine.FOLLOWS_ROWS and formula.operations <= _MOST_OPERATIONS_AT_MEMORY_SPEED
    moving = [i for i in range(len(dtypes)) if i - outputs not in numbers]
    itemsize, long_run = dtypes[0].itemsize, _LEAST_ALIGNED_STEPS * plain_lanes
    aligned = min(machine.VECTOR_BYTES, lanes * itemsize)

    @traced
    def read_arrays(table: Pointer, values: Value) -> Any:
        arrays = [_read_rows(table, i) for i in range(len(dtypes))]
        if looks_up:
            return (*arrays, values, *lookup.planes_of(pointer_at(values, dtypes[0])))
        for i in (outputs + each for each in numbers):
            arrays[i] = pointer_at(arrays[i].address, dtypes[i])[0]
        return (*arrays, *(once(*[arrays[outputs + each] for each in numbers]) if once else ()))

    @traced
    def are_straight(arrays: Any) -> Value:
        """Tells whether steps can do without branches, as they can if no array needs hints.

        The check of bounds would refuse the copies that `straighten` makes, and so leaves those rows to other steps.
        """
        suits = [~_has_gaps(arrays[i].lead) & ((arrays[i].advances != 0) | (not machine.CHECKS_BOUNDS)) for i in moving]
        return functools.reduce(operator.and_, suits)

    @traced
    def straighten(arrays: Any, row: Value) -> Any:
        """Returns where each array's row starts. An element that is repeated is written out as a step's vector."""
        starts = list(arrays)
        for i in moving if is_light else ():
            first = pointer_at(arrays[i].address + row * arrays[i].pitch, dtypes[i])
            address = first.address()
            if i >= outputs:
                (copies := first._stack(plain_lanes))._write(splat(first[0], plain_lanes))
                address = where(arrays[i].advances != 0, address, copies.address())
            starts[i] = arrays[i]._replace(address=address, pitch=row.like(0))
        return tuple(starts)

    def prefetch(at: Pointer, width: int, lead: Value, is_result: bool) -> None:
        with only_if(_has_gaps(lead)) if is_light else nullcontext():
            for offset in range(0, width * at.dtype.itemsize, LINE_BYTES):
                moved(at, lead + offset).prefetch_near(for_writing=is_result)

    def evaluate(inputs: list[Value], held: tuple[Value, ...], width: int) -> list[Value]:
        if looks_up:
            return [lookup.look_up(pointer_at(held[0], dtypes[0]), held[1:], *inputs)]
        return formula(*inputs, *[splat(each, width) for each in held])

    def step(arrays: Any, row: Value, start: Value, count: Value | None, *, width: int, is_straight: bool) -> None:
        def at(i: int) -> Pointer:
            first = pointer_at(arrays[i].address + row * arrays[i].pitch, dtypes[i])
            return first + (start if i < outputs else start & arrays[i].advances)

        def read(i: int) -> Value:
            if i not in moving:
                return splat(arrays[i], width)
            return at(i).load(width) if is_straight else _load(at(i), arrays[i].advances, width, count)

        if count is not None or (is_light if is_straight else has_plain_loop):
            for i in [] if is_straight else [each for each in moving if not streamed >> each & 1]:
                prefetch(at(i), width, arrays[i].lead, i < outputs)
            inputs = [*map(read, range(outputs, len(dtypes)))]
            for i, result in enumerate(evaluate(inputs, arrays[len(dtypes) :], width)):
                if count is None and streamed >> i & 1:
                    write(at(i), splat(result, width), streams=True)
                else:
                    at(i).store(splat(result, width), count)

    any_step = traced(step, width=lanes, is_straight=False)
    plain_step, straight_step = (traced(step, width=plain_lanes, is_straight=each) for each in (False, True))

    def apply(table: Pointer, rows: int, run: int, in_place: int, values: int) -> None:
        arrays = read_arrays(table, values)
        is_straight = are_straight(arrays)
        # If it can, a row ends with a whole vector that overlaps the one before.
        last = run if in_place or run < lanes else run - lanes
        # Straight steps come in pairs. They finish a row only if the last may overlap, and be out of alignment.
        may_overlap = run >= plain_lanes and not (in_place or streamed)
        straight_end = run if may_overlap else run - 2 * plain_lanes + 1
        for row in range(rows):
            # A long row begins with a short step, after which the first result's vectors lie within cache lines.
            head = -(arrays[0].address + row * arrays[0].pitch) % aligned // itemsize if run >= long_run else 0
            i = 0
            while i < run:
                if is_light and is_straight and i >= head:  # the branches of other steps would take as long as its work
                    starts = straighten(arrays, row)
                    while i < straight_end:
                        straight_step(starts, 0, min(i, run - plain_lanes), None)
                        straight_step(starts, 0, min(i + plain_lanes, run - plain_lanes), None)
                        i += 2 * plain_lanes
                while has_plain_loop and i >= head and i + plain_lanes <= run:
                    plain_step(arrays, row, i, None)
                    i += plain_lanes
                if i < run:
                    any_step(arrays, row, min(i, last), head if i < head and in_place else run - min(i, last))
                    i = head if i < head else i + lanes

    return source(apply, table=int64)
