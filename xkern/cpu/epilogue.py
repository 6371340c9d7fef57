"""What resampling and warping do to sums in scratch: divide by weights, apply post-ops, and mark what is missing.

Each routine takes rows of the working type. Distances are in bytes. The rows are padded to a whole `VECTOR`, and are
read and written up to there.
"""

from typing import NamedTuple

from xkern.core.dtypes import DType, float64, unsigned
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import moved
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.convert import convert
from xkern.formulas.graph import Graph
from xkern.formulas.masking import mean_of_present, straight_colour
from xkern.formulas.value import Value, where

VECTOR = 64  # bytes
_FEW = 4  # elements of a row that is the channels of one pixel, for which whole vectors would be slow


class Patch(NamedTuple):
    """A rectangle of an array's elements, and the distance between the rows of its counterpart in scratch."""

    address: int
    pitch: int
    step: int
    rows: int
    length: int
    scratch_pitch: int


class Operands(NamedTuple):
    """Those of one post-op, in scratch. Operand i has one row that serves for all, unless bit i of `varying` is set."""

    address: int
    apart: int
    pitch: int
    varying: int


@Signature
def spread_operand(scratch: Pointer, patch: Patch) -> None:
    """Writes out a patch of an operand in the working type. Each row may spill into the next, which then mends that."""


@Signature
def apply_post_op(values: Pointer, pitch: int, rows: int, length: int, operands: Operands, scalars: Pointer) -> None:
    """Works in place. `scalars` has the post-op's α and β."""


@Signature
def divide_sums(totals: Pointer, weights: Pointer, length: int) -> None:
    """Turns one row of totals into means."""


@Signature
def mark_missing(weights: Pointer, lanes: int, result: Patch, nodata: int, least: Pointer) -> None:
    """Copies the element at `nodata` to each output whose weight is below the `least`. Weights are `lanes` apart."""


@spread_operand.routine
def spreader(dtype: DType, work: DType) -> Source:
    itemsize, width = dtype.itemsize, VECTOR // work.itemsize

    def copy(target: Pointer, at: Value, count: Value, width: int) -> None:
        target.store(convert(pointer_at(at, dtype).load(width, count), work))

    def repeat(target: Pointer, at: Value, width: int) -> None:
        target.store(lanes.splat(convert(pointer_at(at, dtype)[0], work), width))

    copy_many, repeat_many = traced(copy, width=width), traced(repeat, width=width)
    copy_few, repeat_few = traced(copy, width=_FEW), traced(repeat, width=_FEW)

    def spread(scratch: Pointer, patch: Patch) -> None:
        if patch.length <= _FEW and (patch.step == 0 or patch.step == itemsize):
            for row in range(patch.rows):
                target, at = moved(scratch, row * patch.scratch_pitch), patch.address + row * patch.pitch
                if patch.step:
                    copy_few(target, at, patch.length)
                else:
                    repeat_few(target, at)
            return
        for row in range(patch.rows):
            target, at = moved(scratch, row * patch.scratch_pitch), patch.address + row * patch.pitch
            if patch.step == itemsize:
                for i in range(0, patch.length, width):
                    copy_many(target + i, at + i * itemsize, patch.length - i)
            else:
                for i in range(0, patch.length, 1 if patch.step else width):
                    repeat_many(target + i, at + i * patch.step)

    return source(spread, scratch=work)


@apply_post_op.routine
def post_op(formula: Graph) -> Source:
    work, count = formula.inputs[0], len(formula.inputs) - 3
    width = VECTOR // work.itemsize

    @traced
    def rows_of(operands: Operands, row: Value) -> list[Pointer]:
        offsets = [operands.apart * i + ((operands.varying >> i) & 1) * row * operands.pitch for i in range(count)]
        return [pointer_at(operands.address + offset, work) for offset in offsets]

    @traced
    def apply(values: Pointer, operands: list[Pointer], i: Value, alpha: Value, beta: Value) -> None:
        value, *others = ((each + i).load(width) for each in (values, *operands))
        scalars = (lanes.splat(each.astype(work), width) for each in (alpha, beta))
        (values + i).store(lanes.splat(formula(value, *scalars, *others)[0], width))

    def run(values: Pointer, pitch: int, rows: int, length: int, operands: Operands, scalars: Pointer) -> None:
        alpha, beta = scalars[0], scalars[1]
        for row in range(rows):
            others = rows_of(operands, row)
            for i in range(0, length, width):
                apply(moved(values, row * pitch), others, i, alpha, beta)

    return source(run, values=work, scalars=float64)


@divide_sums.routine
def divider(work: DType, by_alpha: bool) -> Source:
    width = VECTOR // work.itemsize

    @traced
    def apply(totals: Pointer, weights: Pointer) -> None:
        total, weight = totals.load(width), weights.load(width)
        totals.store(straight_colour(total, weight) if by_alpha else mean_of_present(total, weight, weight)[0])

    def divide(totals: Pointer, weights: Pointer, length: int) -> None:
        for i in range(0, length, width):
            apply(totals + i, weights + i)

    return source(divide, totals=work, weights=work)


@mark_missing.routine
def marker(work: DType, itemsize: int) -> Source:
    bits, width = unsigned(itemsize), VECTOR // work.itemsize

    def is_missing(weight: Value, least: Value) -> Value:
        return mean_of_present(weight, weight, least.astype(work))[1]

    @traced
    def any_missing(weights: Pointer, least: Value) -> Value:
        return lanes.any_lane(is_missing(weights.load(width), least))

    @traced
    def element_at(address: Value) -> Value:
        return pointer_at(address, bits)[0]

    @traced
    def mark_one(at: Value, nodata: Value, weight: Value, least: Value) -> None:
        element = pointer_at(at, bits)
        element.store(where(is_missing(weight, least), nodata, element[0]))

    @traced
    def mark_many(at: Value, nodata: Value, weights: Pointer, least: Value, count: Value) -> None:
        elements, missing = pointer_at(at, bits), is_missing(weights.load(width), least)
        elements.store(where(missing, lanes.splat(nodata, width), elements.load(width, count)), count)

    def run(weights: Pointer, lanes: int, result: Patch, nodata: int, least: Pointer) -> None:
        together = max(width // lanes, 1)  # outputs whose weights lie in one vector
        element, limit, is_packed = element_at(nodata), least[0], lanes == 1 and result.step == itemsize
        for row in range(result.rows):
            own, at = moved(weights, row * result.scratch_pitch), result.address + row * result.pitch
            for start in range(0, result.length, together):
                if not any_missing(own + start * lanes, limit):
                    continue
                if is_packed:
                    mark_many(at + start * itemsize, element, own + start, limit, result.length - start)
                for i in range(start, start if is_packed else min(start + together, result.length)):
                    mark_one(at + i * result.step, element, own[i * lanes], limit)

    return source(run, weights=work, least=float64)
